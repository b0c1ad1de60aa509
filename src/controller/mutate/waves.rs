//! Holds an edited rule's patches back until the wave of each target's namespace.

use super::{changes, mutator::Mutator};
use crate::{
    controller::{context::Context, policies::Edit, queue::Lane, staging::Standing},
    plan::ItemId,
    policy::{PolicyId, RuleId},
};

/// A patch cannot be put back, so a new namespace gets one only from a roll-out that has not been stopped.
pub(super) fn must_wait(cx: &Context, rule: &RuleId, namespace: &str) -> bool {
    let is_stopped = || cx.ledgers.waves(&rule.policy).is_some_and(|progress| progress.state().is_stopped());
    is_edited(cx, rule)
        && match cx.standing(&rule.policy, namespace) {
            Standing::Unstaged | Standing::Reached(Some(_)) => false,
            Standing::Reached(None) => true,
            Standing::Waiting { latest, is_new, .. } => !is_new || latest.is_none() || is_stopped(),
        }
}

fn is_edited(cx: &Context, rule: &RuleId) -> bool {
    cx.policies.rule(rule).is_some_and(|bound| bound.edit != Edit::None)
}

/// Gives a turn to the work that has a target whose wave has come.
pub fn release(mutator: &mut Mutator, cx: &Context, policy: &PolicyId) {
    let due = mutator.works_of(policy).filter(|(id, work)| work.held().any(|name| !must_wait(cx, &id.rule, name)));
    let due: Vec<ItemId> = due.map(|(id, _)| id.clone()).collect();
    due.iter().for_each(|id| changes::run_now(mutator, id, Lane::Bulk));
}

/// Whether some work of the policy's edited rules is queued or under way.
pub fn has_turns(mutator: &Mutator, cx: &Context, policy: &PolicyId) -> bool {
    let mut works = mutator.works_of(policy);
    works.any(|(id, work)| work.has_a_turn() && mutator.items.get(id).is_some() && is_edited(cx, &id.rule))
}
