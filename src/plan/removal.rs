//! What becomes of a downstream that nothing claims, and why. Every doubt means that it stays.

use std::fmt;

use super::{
    claim::ClaimEnd,
    desired::Carryover,
    observed::{Observed, Owner, Provenance},
};
use crate::{
    api::{identity::Uid, object::items, resource::Resource},
    message::{Draft, draft},
};

#[derive(Debug, Clone)]
pub struct RemovalFacts {
    pub object: ObjectFacts,
    pub rule: RuleFacts,
    /// The end of any claim on it has been seen.
    pub has_lost_a_claim: bool,
    /// A trigger that has no verdict, and that may turn out to want the object.
    pub undecided_claimant: Option<Uid>,
    /// The policy has the annotation `offshoot.dev/delete-stateful`.
    pub deletes_stateful: bool,
}

#[derive(Debug, Clone, Default)]
pub struct ObjectFacts {
    pub trigger: Uid,
    pub is_from_another_cluster: bool,
    /// Someone else created it with our stamp, as a restore from a backup does.
    pub is_copy: bool,
    pub is_clone: bool,
    pub was_taken_over: bool,
    pub holds_state: bool,
}

impl ObjectFacts {
    pub fn of(resource: &Resource, observed: &Observed, owner: &Owner) -> Self {
        let is_core =
            ["Namespace", "PersistentVolumeClaim", "PersistentVolume"].iter().any(|kind| resource.is("", kind));
        Self {
            trigger: owner.trigger_uid.clone(),
            is_from_another_cluster: owner.provenance != Provenance::Signed,
            is_copy: observed.is_copy,
            is_clone: owner.cloned,
            was_taken_over: owner.taken,
            holds_state: is_core || resource.is("apiextensions.k8s.io", "CustomResourceDefinition"),
        }
    }
}

/// How the rule that made the object stands.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RuleFacts {
    /// No ledger has it as a synchronized rule.
    Unsynchronized,
    /// Its policy cannot be read, it has no verdict on the object's trigger, or the trigger's wave has not come.
    Undecided,
    /// Its policy went with the policy's CRD.
    Uninstalled,
    /// With the last value of `orphanDownstreamOnPolicyDelete`.
    Deleted { orphan: Option<bool> },
    /// It runs on deletions, and the object's trigger is gone.
    RanOnDeletion,
    /// The object's trigger went with the trigger's CRD.
    LostTriggerKind,
    /// It still applies to the trigger, the object is a clone, and the policy keeps those when their source goes.
    KeepsCopy,
    /// It does not want the object. `end` says why its trigger's claim ended, if that was seen.
    Running { end: Option<ClaimEnd>, has_same_target: bool },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    Keep(&'static str),
    /// Until the trigger with this UID is evaluated or goes, or a policy or a watch changes.
    Undecided(Uid),
    Release(&'static str),
    Delete(DeleteCause),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DeleteCause {
    RuleDeleted,
    ClaimEnded(ClaimEnd),
    /// It was found without a claim, as at a start.
    FoundUnwanted,
}

impl fmt::Display for DeleteCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RuleDeleted => "its rule or policy was deleted",
            Self::ClaimEnded(ClaimEnd::TriggerLeft | ClaimEnd::Excepted) => "its trigger went or stopped matching",
            Self::ClaimEnded(ClaimEnd::TriggerChanged) => "its trigger changed, and the rule no longer renders it",
            Self::ClaimEnded(ClaimEnd::NotListed) => "its trigger is no longer among what the rule matches",
            Self::ClaimEnded(ClaimEnd::InputChanged) => "its rule, a source, a lookup or a namespace's labels changed",
            Self::FoundUnwanted => "its rule renders it for no trigger",
        })
    }
}

pub fn judge(facts: &RemovalFacts) -> Verdict {
    let object = &facts.object;
    let verdict = match facts.rule {
        RuleFacts::Unsynchronized => Verdict::Keep("no synchronized rule is on record for it"),
        // A restore may bring a downstream back long before its trigger.
        _ if object.is_copy && !facts.has_lost_a_claim => {
            Verdict::Keep("it was restored, and its trigger may be yet to come")
        }
        RuleFacts::Undecided => Verdict::Undecided(object.trigger.clone()),
        RuleFacts::Uninstalled => Verdict::Keep("its policy went with its CRD"),
        RuleFacts::RanOnDeletion => Verdict::Keep("it was made for a deletion"),
        RuleFacts::LostTriggerKind => Verdict::Keep("its trigger went with its CRD"),
        RuleFacts::KeepsCopy => Verdict::Keep("its policy keeps a copy whose source has gone"),
        _ if object.is_from_another_cluster => Verdict::Keep("it was made in another cluster"),
        RuleFacts::Deleted { orphan } if orphan.unwrap_or(object.is_clone) => {
            Verdict::Keep("its rule was to leave it behind")
        }
        RuleFacts::Deleted { .. } => delete_if_ours(facts, DeleteCause::RuleDeleted),
        RuleFacts::Running { end: Some(ClaimEnd::Excepted), .. } => {
            Verdict::Release("a PolicyException covered its trigger")
        }
        RuleFacts::Running { has_same_target: false, .. } => {
            Verdict::Release("the rule now names another target or source")
        }
        RuleFacts::Running { end, .. } => {
            delete_if_ours(facts, end.map_or(DeleteCause::FoundUnwanted, DeleteCause::ClaimEnded))
        }
    };
    match (&verdict, &facts.undecided_claimant) {
        (Verdict::Release(_) | Verdict::Delete(_), Some(trigger)) => Verdict::Undecided(trigger.clone()),
        _ => verdict,
    }
}

fn delete_if_ours(facts: &RemovalFacts, cause: DeleteCause) -> Verdict {
    if facts.object.was_taken_over {
        Verdict::Release("someone else made it")
    } else if facts.object.holds_state && !facts.deletes_stateful {
        Verdict::Release(
            "it holds state; annotate the policy with offshoot.dev/delete-stateful=true to delete such objects",
        )
    } else {
        Verdict::Delete(cause)
    }
}

/// Whether an object of the kind may be deleted and made again when an immutable field has to change.
pub fn is_replaceable(resource: &Resource) -> bool {
    ["Secret", "ConfigMap"].iter().any(|kind| resource.is("", kind))
        || ["RoleBinding", "ClusterRoleBinding"].iter().any(|kind| resource.is("rbac.authorization.k8s.io", kind))
}

/// Why this very object may not be deleted to make it anew, with the remedy.
pub fn obstacle_to_replacing(observed: &Observed, carryover: Carryover) -> Option<Draft> {
    let theirs = observed.theirs();
    let finalizers: Vec<&str> =
        items(&theirs["metadata"]["finalizers"]).iter().filter_map(|name| name.as_str()).collect();
    if !finalizers.is_empty() {
        let names = Draft::words(finalizers.join(", "));
        Some(draft!["it cannot be replaced while it has the finalizer ", names, ": remove that"])
    } else {
        let obstacle = "it is not replaced, because someone else made it: delete it, or generate another name";
        carryover.taken.then(|| obstacle.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEFT: RuleFacts = RuleFacts::Running { end: Some(ClaimEnd::TriggerLeft), has_same_target: true };

    fn facts(rule: RuleFacts, object: ObjectFacts) -> RemovalFacts {
        RemovalFacts { object, rule, has_lost_a_claim: false, undecided_claimant: None, deletes_stateful: false }
    }

    fn outcome(facts: &RemovalFacts) -> &'static str {
        match judge(facts) {
            Verdict::Keep(_) => "keep",
            Verdict::Undecided(_) => "undecided",
            Verdict::Release(_) => "release",
            Verdict::Delete(_) => "delete",
        }
    }

    #[test]
    fn the_rule_and_the_object_decide_between_keeping_releasing_and_deleting() {
        let plain = ObjectFacts::default;
        let clone = || ObjectFacts { is_clone: true, ..plain() };
        let stateful = || ObjectFacts { holds_state: true, ..plain() };
        let copy = || ObjectFacts { is_copy: true, ..plain() };
        let deleted = |orphan| RuleFacts::Deleted { orphan };
        let cases = [
            (facts(LEFT, plain()), "delete"),
            (facts(LEFT, clone()), "delete"),
            (facts(LEFT, ObjectFacts { was_taken_over: true, ..plain() }), "release"),
            (facts(LEFT, ObjectFacts { is_from_another_cluster: true, ..plain() }), "keep"),
            (facts(LEFT, stateful()), "release"),
            (RemovalFacts { deletes_stateful: true, ..facts(LEFT, stateful()) }, "delete"),
            (facts(LEFT, copy()), "keep"),
            (RemovalFacts { has_lost_a_claim: true, ..facts(LEFT, copy()) }, "delete"),
            (RemovalFacts { undecided_claimant: Some("other".into()), ..facts(LEFT, plain()) }, "undecided"),
            (facts(RuleFacts::Running { end: None, has_same_target: false }, plain()), "release"),
            (facts(RuleFacts::Running { end: Some(ClaimEnd::Excepted), has_same_target: true }, plain()), "release"),
            (facts(deleted(None), plain()), "delete"),
            (facts(deleted(None), clone()), "keep"),
            (facts(deleted(Some(true)), plain()), "keep"),
            (facts(deleted(Some(false)), clone()), "delete"),
            (facts(deleted(None), stateful()), "release"),
            (facts(RuleFacts::Undecided, plain()), "undecided"),
            (facts(RuleFacts::Unsynchronized, plain()), "keep"),
            (facts(RuleFacts::Uninstalled, plain()), "keep"),
            (facts(RuleFacts::RanOnDeletion, plain()), "keep"),
            (facts(RuleFacts::LostTriggerKind, plain()), "keep"),
            (facts(RuleFacts::KeepsCopy, clone()), "keep"),
        ];
        for (facts, expected) in cases {
            assert_eq!(outcome(&facts), expected, "{facts:?}");
        }
    }

    #[test]
    fn a_deletion_carries_its_cause() {
        let cases = [
            (LEFT, DeleteCause::ClaimEnded(ClaimEnd::TriggerLeft)),
            (RuleFacts::Running { end: None, has_same_target: true }, DeleteCause::FoundUnwanted),
            (RuleFacts::Deleted { orphan: None }, DeleteCause::RuleDeleted),
        ];
        for (rule, cause) in cases {
            assert_eq!(judge(&facts(rule, ObjectFacts::default())), Verdict::Delete(cause));
        }
    }
}
