//! Who takes turns with whom.

use crate::{api::resource::Text, policy::PolicyId};

/// A cluster-wide policy, or all the policies of one namespace, so that a tenant gains nothing by writing more of them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Party {
    Policy(PolicyId),
    Tenant(Text),
    /// For a downstream that names no policy and that none claims.
    Nobody,
}

impl Party {
    pub fn of(policy: &PolicyId) -> Self {
        if policy.is_namespaced() { Self::Tenant(policy.namespace.clone()) } else { Self::Policy(policy.clone()) }
    }
}
