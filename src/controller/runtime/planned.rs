//! A write that a dry run has only planned, and how to ask the server about it.

use std::{fmt, sync::Arc};

use serde_json::Value;

use super::shared::Shared;
use crate::{
    api::{
        identity::Uid,
        object::{Digest, Object, take},
        resource::ObjectKey,
    },
    cluster::{ApiError, Write},
    message::Secrecy,
    plan::{self, Decision, ItemId},
    policy::{RuleId, Scope},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Create,
    Update,
    Patch,
    Delete,
    Release,
}

impl Action {
    /// Those that count as creating, changing and deleting.
    pub const SORTS: [&[Self]; 3] = [&[Self::Create], &[Self::Update, Self::Patch, Self::Release], &[Self::Delete]];
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::Release => "release",
        })
    }
}

#[derive(Clone)]
pub struct PlannedWrite {
    pub action: Action,
    pub rule: Arc<RuleId>,
    pub trigger: Uid,
    /// `None` for a patch.
    pub decision: Option<Decision>,
    /// The object as it is, and as it would be sent. Null where there is none, or bodies are not kept.
    pub before: Value,
    pub after: Value,
    /// What may be shown of the two.
    pub secrecy: Secrecy,
    /// Pointers to the random values and times in `after` that the controller would draw otherwise.
    pub unknown: Vec<String>,
    /// The rule of another policy that has the object now.
    pub inherited_from: Option<Arc<RuleId>>,
    /// It is due without the change that is being planned, too.
    pub was_due: bool,
    /// The same for two writes that would leave the same object.
    pub(super) digest: Digest,
    /// It is work that is done once. That leaves no claim, so no later turn would plan it again.
    pub(super) is_once: bool,
    pub(super) scope: Scope,
    pub(super) method: Method,
}

/// How a write differs from a plain one.
#[derive(Clone, Default)]
pub(super) struct Method {
    pub is_apply: bool,
    pub refuses_unknown_fields: bool,
    pub subresource: String,
}

impl PlannedWrite {
    pub fn refuses_unknown_fields(&self) -> bool {
        self.method.refuses_unknown_fields
    }

    pub(super) fn new(action: Action, item: &ItemId, scope: &Scope, digest: Digest) -> Self {
        Self {
            action,
            rule: item.rule.clone(),
            trigger: item.trigger.clone(),
            decision: None,
            before: Value::Null,
            after: Value::Null,
            secrecy: Secrecy::NONE,
            unknown: Vec::new(),
            inherited_from: None,
            was_due: false,
            digest,
            is_once: false,
            scope: scope.clone(),
            method: Method::default(),
        }
    }
}

/// The object as the server would store it. Null for a deletion or a replacement.
pub async fn try_planned(shared: &Shared, key: &ObjectKey, write: &PlannedWrite) -> Result<Value, ApiError> {
    let PlannedWrite { action, before, after, method, .. } = write;
    let client = shared.client(&write.scope).refusing_unknown_fields(method.refuses_unknown_fields);
    let reply = match action {
        Action::Delete => return client.try_delete(key, before.meta("uid")).await.map(|()| Value::Null),
        Action::Create => client.write(Write::TryCreate, key, after).await,
        Action::Patch => client.try_update_part(key, &method.subresource, after).await,
        Action::Update if method.is_apply => client.write(Write::TryApply, key, after).await,
        Action::Update | Action::Release => client.write(Write::TryUpdate, key, after).await,
    };
    match reply {
        Err(error)
            if *action == Action::Update && error.is_immutable_field() && plan::is_replaceable(&key.resource) =>
        {
            let mut successor = after.clone();
            ["uid", "resourceVersion"].into_iter().for_each(|field| drop(take(&mut successor, &["metadata", field])));
            let refusal = client.write(Write::TryCreate, key, &successor).await.err();
            refusal.filter(|refusal| !refusal.is_name_taken()).map_or(Ok(Value::Null), Err)
        }
        reply => Ok(reply?.parse(&key.resource).unwrap_or_default()),
    }
}
