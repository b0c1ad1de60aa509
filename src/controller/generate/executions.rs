//! Remembers the Jobs and Pods that have run to their end, so that cleaning one up does not run it again.

use super::slot::Slot;
use crate::{
    controller::ledger::Ledgers,
    plan::{Claim, Execution, ItemId},
    policy::PolicyId,
};

pub fn has_run(ledgers: &Ledgers, claim: &Claim) -> bool {
    let executions = &ledgers.get(&claim.item.rule.policy).content().executions;
    claim.execution.as_ref().is_some_and(|execution| executions.0.contains(&execution.id))
}

/// The runs that the object in a slot stands for.
fn met_by(slot: &Slot) -> impl Iterator<Item = (&PolicyId, Execution)> {
    let met = slot.claims().iter().filter(|claim| slot.observed().is_some() && slot.has_met(claim.fingerprint));
    met.filter_map(|claim| Some((&claim.item.rule.policy, **claim.execution.as_ref()?)))
}

/// A Job that removes itself is recorded from the start, because it may finish and go while no controller runs.
pub fn note(slot: &mut Slot, ledgers: &mut Ledgers) {
    let has_finished = slot.observed().is_some_and(|observed| observed.has_finished);
    let mut is_a_run = false;
    for (policy, execution) in met_by(slot).filter(|(_, execution)| has_finished || execution.removes_itself) {
        ledgers.get_mut(policy).add_execution(execution.id);
        is_a_run = true;
    }
    if is_a_run && has_finished {
        slot.set_finished(true);
    }
}

/// If the watch showed the object deleted and never showed it finished, it is owed another run.
pub fn note_gone(slot: &mut Slot, ledgers: &mut Ledgers, was_watched: bool) {
    if was_watched && !slot.has_finished() {
        met_by(slot).for_each(|(policy, execution)| ledgers.get_mut(policy).remove_execution(execution.id));
    }
    slot.set_finished(false);
}

/// For a claim that is about to end. Its Job or Pod may then be deleted before it finishes, and be owed a run.
pub fn forget_unfinished(slot: &Slot, ledgers: &mut Ledgers, item: &ItemId) {
    if let Some(execution) = slot.claim_of(item).and_then(|claim| claim.execution.as_deref())
        && slot.observed().is_some()
        && !slot.has_finished()
    {
        ledgers.get_mut(&item.rule.policy).remove_execution(execution.id);
    }
}
