//! Remembers the Jobs and Pods that have run to their end, so that cleaning one up does not run it again.

use std::collections::BTreeSet;

use super::{rules::ItemId, slots::Claim, state::State};
use crate::{
    api::resource::ObjectKey,
    plan::{Execution, Observed},
    policy::PolicyId,
};

/// For each policy. Past it, a Job or Pod that is deleted is made again like any other downstream.
const MAX_EXECUTIONS: usize = 20_000;

impl State {
    pub fn has_run_to_its_end(&self, claim: &Claim) -> bool {
        let record = self.policies.get(&claim.item.rule.policy).map(|policy| &policy.ledger.record);
        claim
            .execution
            .as_ref()
            .zip(record)
            .is_some_and(|(execution, record)| record.executions.0.contains(&execution.id))
    }

    /// The object in a slot, and the runs that it stands for.
    fn executions_at(&self, key: &ObjectKey) -> Option<(&Observed, Vec<(PolicyId, Execution)>)> {
        let slot = self.slots.get(key)?;
        let is_met = |claim: &&Claim| claim.fingerprint.is_some_and(|fingerprint| fingerprint.short() == slot.settled);
        let met = slot.claims.iter().filter(is_met);
        let executions = met.filter_map(|claim| Some((claim.item.rule.policy.clone(), **claim.execution.as_ref()?)));
        Some((slot.observed.as_ref()?, executions.collect()))
    }

    /// One that removes itself is recorded from the start, because it may finish and go while no controller runs.
    pub fn note_execution(&mut self, key: &ObjectKey) {
        let Some((observed, mut executions)) = self.executions_at(key) else { return };
        executions.retain(|(_, execution)| observed.has_finished || execution.removes_itself);
        let has_finished = observed.has_finished;
        for (id, execution) in executions {
            let Some(record) = self.policies.get_mut(&id).map(|policy| &mut policy.ledger.record) else { continue };
            if record.executions.0.len() < MAX_EXECUTIONS && record.executions.0.insert(execution.id) {
                self.save_progress(&id);
            }
            self.slots.get_or_add(key).has_finished |= has_finished;
        }
    }

    /// If the watch showed the object deleted and never showed it finished, it is owed another run.
    pub fn note_execution_gone(&mut self, key: &ObjectKey, was_watched: bool) {
        let had_finished = self.slots.get_mut(key).is_some_and(|slot| std::mem::take(&mut slot.has_finished));
        let Some((_, executions)) = self.executions_at(key).filter(|_| was_watched && !had_finished) else { return };
        for (id, execution) in executions {
            let record = self.policies.get_mut(&id).map(|policy| &mut policy.ledger.record);
            if record.is_some_and(|record| record.executions.0.remove(&execution.id)) {
                self.save_progress(&id);
            }
        }
    }

    /// For a claim that is about to end. Its Job or Pod may then be deleted before it finishes, and be owed a run.
    pub fn forget_unfinished_execution(&mut self, key: &ObjectKey, item: &ItemId) {
        let Some(slot) = self.slots.get(key).filter(|slot| slot.observed.is_some() && !slot.has_finished) else {
            return;
        };
        let claim = slot.claims.iter().find(|claim| claim.item == *item);
        let Some(execution) = claim.and_then(|claim| claim.execution.as_deref()) else { return };
        let record = self.policies.get_mut(&item.rule.policy).map(|policy| &mut policy.ledger.record);
        if record.is_some_and(|record| record.executions.0.remove(&execution.id)) {
            self.save_progress(&item.rule.policy);
        }
    }

    /// Forgets the runs that nothing renders any more, once every trigger has a verdict.
    pub fn prune_executions(&mut self, id: &PolicyId) {
        let Some(policy) = self.policies.get_mut(id).filter(|policy| !policy.ledger.record.executions.is_empty())
        else {
            return;
        };
        let is_decided = policy.rules.values().all(|rule| rule.sees_every_trigger() && rule.undecided.is_empty());
        if is_decided && policy.live.is_some() && policy.invalid.is_none() && !self.queue.has_items() {
            let claims = self.slots.iter().flat_map(|(_, slot)| &slot.claims);
            let rendered: BTreeSet<u64> = claims.filter_map(|claim| Some(claim.execution.as_ref()?.id)).collect();
            policy.ledger.record.executions.0.retain(|execution| rendered.contains(execution));
        }
    }
}
