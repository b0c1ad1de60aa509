//! Gives each policy and trigger that is owed patches a turn, in which the policy's rules run in order.

use tokio::time::Instant;

use crate::{
    ambient::HashMap,
    api::identity::Uid,
    controller::queue::{Lane, Next, Party, Timers, WorkQueue, Workers},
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
    turns: WorkQueue<PolicyTrigger, PolicyId>,
    timers: Timers<ItemId>,
    bulk_running: usize,
    running_by_party: HashMap<(Party, Lane), usize>,
}

fn running_in(running_by_party: &HashMap<(Party, Lane), usize>, party: &Party, lane: Lane) -> usize {
    running_by_party.get(&(party.clone(), lane)).copied().unwrap_or_default()
}

impl PatchQueue {
    pub fn is_idle(&self) -> bool {
        self.turns.is_idle() && !self.turns.has_waiting()
    }

    pub fn running(&self) -> usize {
        self.turns.running()
    }

    pub fn is_running_for(&self, party: &Party) -> bool {
        [Lane::Fresh, Lane::Bulk].into_iter().any(|lane| running_in(&self.running_by_party, party, lane) > 0)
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
        self.push_turn(PolicyTrigger { policy: id.rule.policy.clone(), trigger: id.trigger.clone() }, lane);
    }

    fn push_turn(&mut self, of: PolicyTrigger, lane: Lane) {
        let party = Party::of(&of.policy);
        self.turns.push(of, lane, || (party, ()));
    }

    pub(super) fn timers(&mut self) -> &mut Timers<ItemId> {
        &mut self.timers
    }

    pub(super) fn start(&mut self, workers: usize, is_ledger_stored: impl Fn(&PolicyId) -> bool) -> Vec<PatchTurn> {
        let mut started = Vec::new();
        for lane in [Lane::Fresh, Lane::Bulk] {
            while let Some(next) = self.next(lane, Workers(workers)) {
                let of = next.key.clone();
                if is_ledger_stored(&of.policy) {
                    self.turns.start(&of);
                    self.turns.charge(&next, 1);
                    self.bulk_running += usize::from(lane == Lane::Bulk);
                    *self.running_by_party.entry((next.party, lane)).or_default() += 1;
                    started.push(PatchTurn { of, lane });
                } else {
                    self.turns.cancel(&of);
                    self.turns.wait(&of, of.policy.clone(), lane);
                }
            }
        }
        started
    }

    /// A turn can be long, so room is kept for fresh triggers, and for the parties that have only a few workers.
    fn next(&mut self, lane: Lane, workers: Workers) -> Option<Next<PolicyTrigger>> {
        let (running, is_bulk) = (self.turns.running(), lane == Lane::Bulk);
        if running >= workers.0 || (is_bulk && self.bulk_running >= workers.unreserved()) {
            return None;
        }
        let has_room_for_all =
            running < workers.unreserved() && !(is_bulk && self.bulk_running >= workers.0.div_ceil(2));
        self.turns.next(lane, |party, (), _| {
            has_room_for_all || running_in(&self.running_by_party, party, lane) < workers.few()
        })
    }

    pub(super) fn finish(&mut self, turn: &PatchTurn) {
        self.bulk_running -= usize::from(turn.lane == Lane::Bulk);
        self.running_by_party.entry((Party::of(&turn.of.policy), turn.lane)).and_modify(|count| *count -= 1);
        if let Some(lane) = self.turns.finish(&turn.of) {
            self.push_turn(turn.of.clone(), lane);
        }
    }

    pub(super) fn ledger_stored(&mut self, policy: &PolicyId) {
        self.turns.wake(policy).into_iter().for_each(|(of, lane)| self.push_turn(of, lane));
    }

    pub(super) fn sweep(&mut self) {
        self.turns.sweep(|_| true);
        self.running_by_party.retain(|_, count| *count > 0);
    }
}
