//! One thing that a ServiceAccount may be allowed to read, and how the API server is asked about it.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use crate::{
    api::{
        resource::{Resource, Text},
        selection::Selection,
    },
    cluster::{ApiError, Client, Reviewed},
    message::{Draft, draft},
    policy::{Account, Call, Scope},
};

/// An account that has lost a right goes on reading for at most this long.
pub const GRANT_LASTS: Duration = Duration::from_secs(60);

/// One verb on one kind. An empty namespace or name stands for all of them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    verb: &'static str,
    resource: Arc<Resource>,
    namespace: Text,
    name: Text,
}

impl Permission {
    pub fn to_read(selection: &Selection) -> Self {
        let Some(key) = selection.key() else { return Self::to_list(&selection.resource, &selection.namespace) };
        // The server counts a Namespace as lying in itself, so a RoleBinding there can grant this.
        let namespace = if key.resource.is_namespace() { key.name.clone() } else { key.namespace };
        Self { verb: "get", resource: key.resource, namespace, name: key.name }
    }

    pub fn to_list(resource: &Arc<Resource>, namespace: &Text) -> Self {
        Self { verb: "list", resource: resource.clone(), namespace: namespace.clone(), name: Text::default() }
    }

    /// Those that include it, from the widest to itself.
    pub(super) fn widenings(&self) -> Vec<Self> {
        let any_name = Self { name: Text::default(), ..self.clone() };
        let mut all = vec![Self { namespace: Text::default(), ..any_name.clone() }, any_name, self.clone()];
        all.dedup();
        all
    }

    pub(super) fn describe(&self) -> Draft {
        let selection = Selection::all(&self.resource).within(self.namespace.clone()).named(self.name.clone());
        draft![self.verb, " ", &selection]
    }
}

/// The widest permission that includes the one asked for and that the account has, if there is any.
pub type Review = Result<Option<Permission>, ApiError>;

/// Wide ones are asked for first, so that one answer serves many objects.
pub async fn review(client: &Client, account: &Account, wanted: &Permission) -> Review {
    let client = client.scoped(Scope::acting_as(Some(account.clone())));
    // An account's rights in its own namespace seldom come from a cluster-wide grant.
    let is_worth_asking = |wider: &Permission| !wider.namespace.is_empty() || wanted.namespace != account.namespace;
    for wider in wanted.widenings().into_iter().filter(is_worth_asking) {
        let Permission { verb, resource, namespace, name } = &wider;
        let action = json!({
            "verb": verb, "group": resource.group, "resource": resource.plural, "namespace": namespace, "name": name,
        });
        if client.is_allowed(Reviewed::Ourselves, action).await? {
            return Ok(Some(wider));
        }
    }
    Ok(None)
}

/// A call is made as its account, so only making it again shows that the right is still there.
pub fn refresh_of(call: &Call) -> Option<Duration> {
    call.refresh.map(|every| if call.account.is_some() { every.min(GRANT_LASTS) } else { every })
}
