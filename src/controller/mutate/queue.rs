//! Gives each policy and trigger that is owed patches a turn, in which the policy's rules run in order.

use tokio::time::Instant;

use crate::{
    api::identity::Uid,
    controller::queue::{Lane, Timers, WorkQueue},
    plan::ItemId,
    policy::PolicyId,
};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct PolicyTrigger {
    pub policy: PolicyId,
    pub trigger: Uid,
}

pub struct PatchTurn {
    pub of: PolicyTrigger,
    lane: Lane,
}

#[derive(Default)]
pub struct PatchQueue {
    /// All that a turn can wait for there is its policy's ledger.
    turns: WorkQueue<PolicyTrigger>,
    timers: Timers<ItemId>,
    bulk_running: usize,
}

impl PatchQueue {
    pub fn is_idle(&self) -> bool {
        self.turns.is_idle() && self.turns.waiting_for(&()) == 0
    }

    pub fn running(&self) -> usize {
        self.turns.running()
    }

    pub fn depth(&self, lane: Lane) -> usize {
        self.turns.depth(lane)
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.next()
    }

    /// This ends any pause of the item.
    pub(super) fn push(&mut self, id: &ItemId, lane: Lane) {
        self.timers.cancel(id);
        self.turns.push(PolicyTrigger { policy: id.rule.policy.clone(), trigger: id.trigger.clone() }, lane);
    }

    pub(super) fn timers(&mut self) -> &mut Timers<ItemId> {
        &mut self.timers
    }

    pub(super) fn start(&mut self, workers: usize, is_ledger_stored: impl Fn(&PolicyId) -> bool) -> Vec<PatchTurn> {
        let mut started = Vec::new();
        for lane in [Lane::Fresh, Lane::Bulk] {
            // A turn can be long, so half the workers are kept for fresh triggers.
            while self.turns.running() < workers
                && (lane == Lane::Fresh || self.bulk_running < workers.div_ceil(2))
                && let Some(of) = self.turns.peek(lane)
            {
                if is_ledger_stored(&of.policy) {
                    self.turns.start(lane);
                    self.bulk_running += usize::from(lane == Lane::Bulk);
                    started.push(PatchTurn { of, lane });
                } else {
                    self.turns.cancel(&of);
                    self.turns.wait(&of, (), lane);
                }
            }
        }
        started
    }

    pub(super) fn finish(&mut self, turn: &PatchTurn) {
        self.bulk_running -= usize::from(turn.lane == Lane::Bulk);
        self.turns.finish(&turn.of);
    }

    pub(super) fn ledger_stored(&mut self) {
        self.turns.wake(&()).into_iter().for_each(|(of, lane)| self.turns.push(of, lane));
    }

    pub(super) fn sweep(&mut self) {
        self.turns.sweep(|_| true);
    }
}
