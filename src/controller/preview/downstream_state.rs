//! How one downstream stands for one item, once a dry run has settled.

use serde::Serialize;

use crate::{
    api::resource::ObjectKey,
    controller::{
        engine::Engine,
        generate::{Coverage, Item, Slot, facts},
        ledger::Eligibility,
        runtime::{Action, DryRun},
    },
    plan::{ClaimMode, ItemId},
};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub enum DownstreamState {
    InSync,
    Missing,
    Differs,
    ToDelete,
    ToRelease,
    Failing,
    Suspended,
    Undecided,
    Excepted,
    Unsynchronized,
    NotServed,
    NotMadeAgain,
    Taken,
    Kept,
    Orphaned,
    /// All that can be said without the right to read its policy.
    Made,
    NotChecked,
}

impl DownstreamState {
    pub fn meaning(self) -> &'static str {
        match self {
            Self::InSync => "it is as the rule wants it",
            Self::Missing => "it is wanted, and has yet to be created",
            Self::Differs => "it is not as the rule wants it, and has yet to be updated",
            Self::ToDelete => "nothing wants it, and it has yet to be deleted",
            Self::ToRelease => "nothing wants it, and it has yet to lose our labels",
            Self::Failing => "the rule cannot have it as it wants",
            Self::Suspended => "its policy is suspended, so nothing is written or deleted",
            Self::Undecided => "its rule cannot be evaluated, so it is left as it is",
            Self::Excepted => "an exception or resourceFilters covers its trigger, so it is left as it is",
            Self::Unsynchronized => "it was made once, and is not kept in step: synchronize is off",
            Self::NotServed => {
                "nothing that the rule runs on has happened to the trigger since the rule was made: change the trigger, \
                 or set generateExisting"
            }
            Self::NotMadeAgain => "it is not there, and without synchronize only a change to the trigger makes it",
            Self::Taken => "someone else's object has this name, and the rule leaves that alone",
            Self::Kept => "no trigger wants it now, but it was made for a deletion, or nothing proves that we made it",
            Self::Orphaned => "its policy or rule is gone, and left it behind",
            Self::NotChecked => "your own account lacks a right that it takes to tell",
            Self::Made => "its labels say that the rule made it, and no recent Event tells of a failure",
        }
    }

    pub(super) fn of(Engine { cx, work, .. }: &Engine, dry_run: &DryRun, key: &ObjectKey, id: &ItemId) -> Self {
        let (generator, policy) = (&work.generator, &id.rule.policy);
        if cx.reports.failures.message(id, Some(key)).is_some() {
            return Self::Failing;
        }
        match dry_run.planned_for(key).filter(|write| write.rule.policy == *policy).map(|write| write.action) {
            Some(Action::Create) => return Self::Missing,
            Some(Action::Update) => return Self::Differs,
            Some(Action::Delete) => return Self::ToDelete,
            Some(Action::Release) => return Self::ToRelease,
            Some(Action::Patch) | None => {}
        }
        let Some(rule) = cx.policies.rule(&id.rule).map(|bound| &bound.rule) else {
            return if cx.policies.may_have_rule(policy, &id.rule.name) { Self::Undecided } else { Self::Orphaned };
        };
        let (slot, item) = (generator.slots().get(key), generator.items().get(id));
        let is_made = slot.and_then(Slot::owner).is_some_and(|owner| owner.is_of(policy));
        let is_right = slot
            .is_some_and(|slot| slot.has_met(facts::winner(generator, cx, slot).and_then(|winner| winner.fingerprint)));
        match (slot.and_then(|slot| slot.claim_of(id)).map(|claim| claim.mode), item.map(Item::coverage)) {
            (_, Some(Coverage::Excepted)) => Self::Excepted,
            (Some(ClaimMode::Synchronized), _) if is_right => Self::InSync,
            (_, Some(Coverage::Unknown)) => Self::Undecided,
            (None, Some(Coverage::LacksSource)) if !is_made => Self::Failing,
            (None | Some(ClaimMode::Dormant), _) if is_made && !rule.synchronize => Self::Unsynchronized,
            _ if cx.policies.is_suspended(policy) => Self::Suspended,
            (Some(ClaimMode::Synchronized | ClaimMode::Once), _) => Self::Undecided,
            _ if is_made => Self::Kept,
            _ if item.is_some_and(|item| item.eligibility() != Eligibility::TooOld) => Self::NotMadeAgain,
            _ => Self::NotServed,
        }
    }
}
