//! The one check that keeps a namespaced policy in its namespace.

use std::sync::Arc;

use crate::{
    api::resource::{Resource, Text},
    policy::document::id::PolicyId,
};

/// On whose behalf a request is made.
#[derive(Debug, Clone, Default)]
pub enum Scope {
    /// The controller itself, or a ClusterPolicy.
    #[default]
    Cluster,
    Tenant {
        namespace: Text,
        denied_kinds: Arc<[String]>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    /// Reading a source. The caller must drop every object that has not consented.
    Clone,
    Write,
}

impl Scope {
    pub fn of(policy: &PolicyId, denied_kinds: &Arc<[String]>) -> Self {
        if policy.is_namespaced() {
            Self::Tenant { namespace: policy.namespace.clone(), denied_kinds: denied_kinds.clone() }
        } else {
            Self::Cluster
        }
    }

    pub fn tenant(&self) -> Option<&str> {
        match self {
            Self::Cluster => None,
            Self::Tenant { namespace, .. } => Some(namespace),
        }
    }

    pub fn permit_service(&self) -> Result<(), String> {
        match self {
            Self::Cluster => Ok(()),
            Self::Tenant { .. } => Err("a namespaced Policy cannot call a service: use a ClusterPolicy".into()),
        }
    }

    /// Tests a resolved request: the kind as discovered, and the namespace as it will be sent.
    pub fn permit(&self, access: Access, resource: &Resource, namespace: &str) -> Result<(), String> {
        let Self::Tenant { namespace: home, denied_kinds } = self else { return Ok(()) };
        let kind = &resource.kind;
        if !resource.namespaced {
            Err(format!("{kind} is cluster-scoped, which is closed to a namespaced Policy: use a ClusterPolicy"))
        } else if namespace != &**home && (access != Access::Clone || namespace.is_empty()) {
            let place = if namespace.is_empty() { "all namespaces".into() } else { format!("namespace {namespace}") };
            Err(format!("a Policy in namespace {home} cannot reach {kind} in {place}: use a ClusterPolicy"))
        } else if access == Access::Write && denied_kinds.contains(kind) {
            Err(format!("a namespaced Policy may not write {kind} (--namespaced-deny-kinds): use a ClusterPolicy"))
        } else {
            Ok(())
        }
    }
}

pub fn is_namespace_name(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !text.starts_with('-')
        && !text.ends_with('-')
}
