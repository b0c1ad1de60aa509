//! What identifies a policy and a rule. Stamps and ledgers store these.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::api::{
    resource::{ObjectKey, Resource, Text, well_known},
    update_request::{CEL_GENERATE, CEL_MUTATE, GENERATE, MUTATE},
};

/// What to say of a policy's or a rule's name that no label can hold.
pub const LABEL_RULE: &str = "it becomes a label value: use at most 63 letters, digits, '-', '_' and '.'";

/// A pair of policy kinds, one cluster-wide and one namespaced.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    #[default]
    Classic,
    Generating,
    Mutating,
}

impl Family {
    pub const ALL: [Self; 3] = [Self::Classic, Self::Generating, Self::Mutating];

    /// From an UpdateRequest's `requestType`.
    pub fn of_request(request_type: &str) -> Option<Self> {
        match request_type {
            GENERATE | MUTATE | "" => Some(Self::Classic),
            CEL_GENERATE => Some(Self::Generating),
            CEL_MUTATE => Some(Self::Mutating),
            _ => None,
        }
    }

    pub fn resource(self, namespaced: bool) -> &'static Arc<Resource> {
        match (self, namespaced) {
            (Self::Classic, false) => &well_known::CLUSTER_POLICY,
            (Self::Classic, true) => &well_known::POLICY,
            (Self::Generating, false) => &well_known::GENERATING_POLICY,
            (Self::Generating, true) => &well_known::NAMESPACED_GENERATING_POLICY,
            (Self::Mutating, false) => &well_known::MUTATING_POLICY,
            (Self::Mutating, true) => &well_known::NAMESPACED_MUTATING_POLICY,
        }
    }

    /// `None` for a kind that is no policy of ours.
    pub fn of_kind(kind: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|family| [false, true].iter().any(|scope| family.resource(*scope).kind == kind))
    }

    pub fn is_classic(&self) -> bool {
        *self == Self::Classic
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PolicyId {
    /// Empty for a cluster-wide policy.
    pub namespace: Text,
    pub name: Text,
    #[serde(default, skip_serializing_if = "Family::is_classic")]
    pub family: Family,
}

impl PolicyId {
    pub fn new(family: Family, namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into(), family }
    }

    pub fn of(key: &ObjectKey) -> Self {
        Self::new(Family::of_kind(&key.resource.kind).unwrap_or_default(), &key.namespace, &key.name)
    }

    /// Reads the `name` or `namespace/name` of Kyverno's API. Neither part can hold a slash.
    pub fn from_reference(family: Family, reference: &str) -> Self {
        let (namespace, name) = reference.split_once('/').unwrap_or(("", reference));
        Self::new(family, namespace, name)
    }

    pub fn is_namespaced(&self) -> bool {
        !self.namespace.is_empty()
    }

    /// What a tenant's policy writes is the tenant's doing, so a cluster policy gives it no more credit than that.
    pub fn distrusts(&self, writer: &Self) -> bool {
        !self.is_namespaced() && writer.is_namespaced()
    }

    /// As the commands print it.
    pub fn with_kind(&self) -> String {
        format!("{}/{self}", self.family.resource(self.is_namespaced()).kind.to_lowercase())
    }

    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(self.family.resource(self.is_namespaced()), self.namespace.clone(), self.name.clone())
    }
}

impl fmt::Display for PolicyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_namespaced() { write!(f, "{}/{}", self.namespace, self.name) } else { f.write_str(&self.name) }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RuleId {
    pub policy: PolicyId,
    /// A CEL policy is one rule, with the policy's name.
    pub name: Text,
}

impl fmt::Display for RuleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.policy.family.is_classic() { write!(f, "{}/{}", self.policy, self.name) } else { self.policy.fmt(f) }
    }
}
