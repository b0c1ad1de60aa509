//! What becomes of a downstream that nothing wants any more.

use super::{
    desired::Carryover,
    observed::{Observed, Owner, Provenance},
};
use crate::api::{object::items, resource::Resource};

/// Why a synchronized rule no longer wants an object.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fate {
    /// The trigger or source is gone, the trigger stopped matching, or the rule renders other names.
    Unwanted,
    /// The rule was edited to name another target or source.
    Retargeted,
    /// The trigger went while an exception covered it.
    Excepted,
    /// The rule or its policy was deleted, with this `orphanDownstreamOnPolicyDelete`.
    RuleDeleted { orphan: Option<bool> },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Removal {
    Keep,
    /// Take our labels off and leave it, for this reason.
    Release(&'static str),
    Delete,
}

pub fn removal(resource: &Resource, owner: &Owner, fate: Fate, delete_stateful: bool) -> Removal {
    match fate {
        _ if owner.provenance != Provenance::Sealed => Removal::Keep,
        Fate::RuleDeleted { orphan } if orphan.unwrap_or(owner.cloned) => Removal::Keep,
        Fate::Retargeted => Removal::Release("the rule now names another target or source"),
        Fate::Excepted => Removal::Release("a PolicyException covered its trigger"),
        _ if owner.taken => Removal::Release("someone else made it"),
        _ if holds_state(resource) && !delete_stateful => Removal::Release(
            "it holds state; annotate the policy with offshoot.dev/delete-stateful=true to delete such objects",
        ),
        _ => Removal::Delete,
    }
}

fn holds_state(resource: &Resource) -> bool {
    ["Namespace", "PersistentVolumeClaim", "PersistentVolume"].iter().any(|kind| resource.is("", kind))
        || resource.is("apiextensions.k8s.io", "CustomResourceDefinition")
}

/// Whether the object may be deleted and made again when an immutable field has to change.
pub fn is_replaceable(resource: &Resource) -> bool {
    ["Secret", "ConfigMap"].iter().any(|kind| resource.is("", kind))
        || ["RoleBinding", "ClusterRoleBinding"].iter().any(|kind| resource.is("rbac.authorization.k8s.io", kind))
}

/// Why this very object may not be deleted to make it anew, with the remedy.
pub fn obstacle_to_replacing(observed: &Observed, carryover: Carryover) -> Option<String> {
    let theirs = observed.theirs();
    let finalizers: Vec<&str> = items(&theirs["metadata"]["finalizers"]).iter().filter_map(|f| f.as_str()).collect();
    if carryover.taken {
        Some("it is not replaced, because someone else made it: delete it, or generate another name".into())
    } else if !finalizers.is_empty() {
        Some(format!("it cannot be replaced while it has the finalizer {}: remove that", finalizers.join(", ")))
    } else {
        None
    }
}
