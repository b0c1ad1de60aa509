//! On whose behalf a request is made: the one check that keeps a namespaced policy in its namespace, and the identity
//! that the API server is to judge.

use std::sync::Arc;

use crate::{
    api::resource::{Resource, Text},
    message::{Draft, draft},
    policy::document::{account::Account, id::PolicyId},
};

/// What the flags say about namespaced policies.
#[derive(Debug, Clone)]
pub struct Tenancy {
    pub denied_kinds: Arc<[String]>,
    /// With this, each acts as a ServiceAccount of its namespace: this one, unless it names another.
    pub default_account: Option<Text>,
}

impl Tenancy {
    /// `named` is the account in the policy's annotation.
    pub fn scope_of(&self, policy: &PolicyId, named: Option<&Account>) -> Scope {
        if !policy.is_namespaced() {
            return Scope { tenant: None, account: named.cloned() };
        }
        let namespace = || policy.namespace.clone();
        let default = || self.default_account.clone().map(|name| Account { namespace: namespace(), name });
        Scope {
            tenant: Some(Tenant { namespace: namespace(), denied_kinds: self.denied_kinds.clone() }),
            account: named.cloned().or_else(default),
        }
    }
}

/// It has no default, so that every route has to say whose rights it uses.
#[derive(Debug, Clone, PartialEq)]
pub struct Scope {
    tenant: Option<Tenant>,
    /// Without one, the controller's own rights are used.
    account: Option<Account>,
}

#[derive(Debug, Clone, PartialEq)]
struct Tenant {
    namespace: Text,
    denied_kinds: Arc<[String]>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    /// Reading a source. The caller must drop every object that has not consented.
    Clone,
    Write,
}

impl Scope {
    /// For the controller's own calls: watches, bookkeeping, and reads whose result no rule gets to see.
    pub const CONTROLLER: Self = Self { tenant: None, account: None };

    /// For a call whose reach was checked when its rule was evaluated.
    pub fn acting_as(account: Option<Account>) -> Self {
        Self { tenant: None, account }
    }

    pub fn tenant(&self) -> Option<&str> {
        self.tenant.as_ref().map(|tenant| &*tenant.namespace)
    }

    pub fn account(&self) -> Option<&Account> {
        self.account.as_ref()
    }

    pub fn permit_service(&self) -> Result<(), Draft> {
        match self.tenant {
            None => Ok(()),
            Some(_) => Err("a namespaced Policy cannot call a service: use a ClusterPolicy".into()),
        }
    }

    /// Tests a resolved request: the kind as discovered, and the namespace as it will be sent.
    pub fn permit(&self, access: Access, resource: &Resource, namespace: &str) -> Result<(), Draft> {
        let Some(Tenant { namespace: home, denied_kinds }) = &self.tenant else { return Ok(()) };
        let refusal = if !resource.namespaced {
            draft![resource, " is cluster-scoped, which is closed to a namespaced Policy"]
        } else if namespace != &**home && (access != Access::Clone || namespace.is_empty()) {
            let place = match namespace {
                "" => "all namespaces".into(),
                name => draft!["namespace ", Draft::namespace(name)],
            };
            draft!["a Policy in namespace ", Draft::words(home), " cannot reach ", resource, " in ", place]
        } else if access == Access::Write && denied_kinds.contains(&resource.kind) {
            draft!["a namespaced Policy may not write ", resource, " (--namespaced-deny-kinds)"]
        } else {
            return Ok(());
        };
        Err(refusal.then(": use a ClusterPolicy"))
    }
}
