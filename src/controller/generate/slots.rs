//! The slots of all downstreams, and the queue of those that need a turn.

use std::sync::Arc;

use tokio::time::Instant;

use super::{slot::Slot, slot_table::SlotTable};
use crate::{
    ambient::{HashMap, HashSet},
    api::{
        identity::Uid,
        resource::{Hidden, ObjectKey, Resource},
    },
    controller::{
        cache::Interner,
        queue::{Finding, Lane, Party, Seat, Timers, WorkQueue, WorkerShares, Workers},
    },
    plan::{Observed, TriggerKind},
    policy::{PolicyId, RuleId},
};

/// A write holds several copies of its object, so large objects get fewer workers. Small ones are never held back.
const MAX_KIB_IN_FLIGHT: usize = 2048;
const SMALL_KIB: usize = 32;
/// What any turn counts as in its party's share, besides the size of its object.
const KIB_PER_TURN: usize = 16;

/// What a downstream that has been set aside is waiting for.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Awaited {
    /// A watch, or other items' evaluations.
    Progress,
    Ledger(PolicyId),
    Verdict(Uid),
    Resume,
}

/// One downstream in the hands of a worker.
pub struct Turn {
    pub key: ObjectKey,
    pub lane: Lane,
    pub queued_at: Instant,
    kibibytes: usize,
    seat: Seat,
}

#[derive(Default)]
pub struct Slots {
    by_key: SlotTable,
    /// The objects with random values, by their owner's lineage, because their names may not be found otherwise.
    seeded: HashMap<u64, HashSet<ObjectKey>>,
    rule_ids: Interner<RuleId>,
    trigger_kinds: Interner<TriggerKind>,
    queue: WorkQueue<Arc<ObjectKey>, Awaited, Arc<Resource>>,
    workers: WorkerShares,
    timers: Timers<ObjectKey>,
    /// A standby queues nothing, and queues every slot when it takes the lead.
    is_queueing: bool,
    /// Something that [`Awaited::Progress`] stands for may have happened.
    has_progressed: bool,
    /// Some of those that wait for progress wait for evaluations.
    awaits_evaluations: bool,
    /// Those that wait for any ledger.
    awaiting_ledgers: HashSet<ObjectKey>,
    kibibytes_in_flight: usize,
}

impl Slots {
    pub fn get(&self, key: &ObjectKey) -> Option<&Slot> {
        self.by_key.get(key)
    }

    pub fn observed(&self, key: &ObjectKey) -> Option<&Observed> {
        self.get(key)?.observed()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ObjectKey, &Slot)> {
        self.by_key.iter()
    }

    /// Much quicker than [`Self::iter`].
    pub fn unordered(&self) -> impl Iterator<Item = (&ObjectKey, &Slot)> {
        self.by_key.unordered()
    }

    pub fn values(&self) -> impl Iterator<Item = &Slot> {
        self.by_key.unordered().map(|(_, slot)| slot)
    }

    pub fn keys_where(&self, which: impl Fn(&ObjectKey, &Slot) -> bool) -> Vec<ObjectKey> {
        let chosen = self.by_key.unordered().filter(|(key, slot)| which(key, slot));
        let mut keys: Vec<ObjectKey> = chosen.map(|(key, _)| key.clone()).collect();
        keys.sort_unstable();
        keys
    }

    pub fn keys_in(&self, namespace: &str) -> Vec<ObjectKey> {
        self.by_key.keys_in(namespace).cloned().collect()
    }

    /// The slot's own key, which has the API version that its claims use.
    pub fn stored_key(&self, key: &ObjectKey) -> Option<&ObjectKey> {
        self.by_key.stored_key(key).map(Arc::as_ref)
    }

    /// The slot's own key if that is the same in every way, so that no second copy is kept.
    pub fn share(&self, key: &ObjectKey) -> Arc<ObjectKey> {
        let is_same = |stored: &&Arc<ObjectKey>| stored.resource == key.resource && stored.hidden == key.hidden;
        self.by_key.stored_key(key).filter(is_same).cloned().unwrap_or_else(|| Arc::new(key.clone()))
    }

    pub fn seeded_for(&self, lineage: u64) -> impl Iterator<Item = &ObjectKey> {
        self.seeded.get(&lineage).into_iter().flatten()
    }

    pub fn queue(&self) -> &WorkQueue<Arc<ObjectKey>, Awaited, Arc<Resource>> {
        &self.queue
    }

    pub fn workers(&self) -> &WorkerShares {
        &self.workers
    }

    /// This and the next count the wait for a ledger too.
    pub fn awaiting_progress(&self) -> usize {
        self.queue.waiting_for(&Awaited::Progress) + self.awaiting_ledgers.len()
    }

    pub fn awaits_progress(&self, key: &ObjectKey) -> bool {
        self.queue.waits_for(key, &Awaited::Progress) || self.awaiting_ledgers.contains(key)
    }

    pub fn is_busy(&self, key: &ObjectKey) -> bool {
        self.queue.is_queued(key) || self.queue.is_running(key) || self.awaits_progress(key)
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.next()
    }

    pub fn get_mut(&mut self, key: &ObjectKey) -> Option<&mut Slot> {
        self.by_key.get_mut(key)
    }

    pub fn get_or_add(&mut self, key: &ObjectKey) -> &mut Slot {
        self.by_key.get_or_add(key)
    }

    /// An object's content depends on the API version that it is read at, so a claim at another one reads it anew.
    pub fn move_to_version_of(&mut self, key: &ObjectKey) {
        if self.stored_key(key).is_none_or(|stored| stored.resource == key.resource) {
            return;
        }
        self.set_observed(key, None);
        self.get_or_add(key).forget_version();
        self.note_listed(key);
        self.by_key.replace_key(key.clone());
    }

    /// Messages name a downstream by the slot's own key, so that has to hide all that a claim or a stamp does.
    pub fn hide(&mut self, key: &ObjectKey, hidden: Hidden) {
        if hidden != Hidden::default()
            && let Some(stored) = self.stored_key(key).filter(|stored| stored.hidden.and(hidden) != stored.hidden)
        {
            self.by_key.replace_key(ObjectKey { hidden: stored.hidden.and(hidden), ..stored.clone() });
        }
    }

    /// Returns the object that was there.
    pub fn set_observed(&mut self, key: &ObjectKey, mut observed: Option<Observed>) -> Option<Observed> {
        if let Some(owner) = observed.as_mut().and_then(|observed| observed.owner.as_mut()) {
            owner.rule = self.rule_ids.share(owner.rule.clone());
            owner.trigger_kind = self.trigger_kinds.share(owner.trigger_kind.clone());
        }
        let lineage = |observed: Option<&Observed>| {
            Some(observed.filter(|observed| observed.seed().is_some())?.owner.as_ref()?.lineage)
        };
        let new_lineage = lineage(observed.as_ref());
        let hidden = observed.as_ref().map(|observed| observed.hidden).unwrap_or_default();
        let old = self.get_or_add(key).replace_observed(observed);
        self.hide(key, hidden);
        if let Some(lineage) = lineage(old.as_ref())
            && self.seeded.get_mut(&lineage).is_some_and(|keys| keys.remove(key) && keys.is_empty())
        {
            self.seeded.remove(&lineage);
        }
        if let Some(lineage) = new_lineage {
            self.seeded.entry(lineage).or_default().insert(key.clone());
        }
        old
    }

    pub fn begin_list(&mut self, kind: &Arc<Resource>) {
        for (_, slot) in self.by_key.unordered_mut().filter(|(key, _)| key.resource == *kind) {
            slot.set_listed(false);
        }
    }

    /// Returns whether the object had been shown since the last list of its kind began.
    pub fn note_listed(&mut self, key: &ObjectKey) -> bool {
        self.get_mut(key).is_some_and(|slot| slot.set_listed(true))
    }

    /// The objects of a kind that its list has left out.
    pub fn unlisted(&self, kind: &Arc<Resource>) -> Vec<ObjectKey> {
        self.keys_where(|key, slot| !slot.is_listed() && key.resource == *kind && slot.observed().is_some())
    }

    pub fn start_queueing(&mut self) {
        self.is_queueing = true;
        self.keys_where(|_, _| true).iter().for_each(|key| self.push(key, Lane::Bulk));
    }

    pub fn push(&mut self, key: &ObjectKey, lane: Lane) {
        if self.is_queueing {
            if let Some(stored) = self.by_key.stored_key(key) {
                self.queue.push(stored.clone(), lane, || backlog_of(&self.by_key, stored));
            }
        } else if self.observed(key).is_none() {
            self.by_key.remove(key);
        }
    }

    /// Like [`Self::push`], for a change that may have cured whatever made its writes fail.
    pub fn push_without_backoff(&mut self, key: &ObjectKey, lane: Lane) {
        if let Some(slot) = self.get_mut(key) {
            slot.cut_backoff_short();
        }
        self.push(key, lane);
    }

    /// Puts those that are queued ahead of their party's others.
    pub fn hasten(&mut self, keys: &[Arc<ObjectKey>]) {
        for key in keys.iter().rev() {
            if let Some(stored) = self.by_key.stored_key(key) {
                self.queue.hasten(stored, || backlog_of(&self.by_key, stored));
            }
        }
    }

    /// For a downstream that may be queued in another party's turn than its own.
    pub fn move_to_its_party(&mut self, key: &ObjectKey) {
        if let Some(lane) = self.queue.cancel(key) {
            self.push(key, lane);
        }
    }

    pub fn push_at(&mut self, key: &ObjectKey, at: Instant) {
        self.timers.set_at_latest(key, at);
    }

    /// Queues the downstreams whose time has come.
    pub fn fire_timers(&mut self) {
        while let Some(key) = self.timers.pop_due() {
            self.push(&key, self.get(&key).map_or(Lane::Fresh, |slot| slot.retry().lane()));
        }
    }

    pub fn set_aside(&mut self, key: &ObjectKey, awaited: Awaited, lane: Lane) {
        self.queue.wait(&self.share(key), awaited, lane);
    }

    pub fn await_evaluations(&mut self, key: &ObjectKey, lane: Lane) {
        self.set_aside(key, Awaited::Progress, lane);
        self.awaits_evaluations = true;
    }

    pub fn await_ledger(&mut self, key: &ObjectKey, policy: &PolicyId, lane: Lane) {
        self.set_aside(key, Awaited::Ledger(policy.clone()), lane);
        self.awaiting_ledgers.insert(key.clone());
    }

    pub fn wake_for_ledger(&mut self, policy: &PolicyId) {
        for (key, lane) in self.queue.wake(&Awaited::Ledger(policy.clone())) {
            self.awaiting_ledgers.remove(&*key);
            self.push(&key, lane);
        }
    }

    /// For when some rule has nothing left to evaluate.
    pub fn note_evaluations_done(&mut self) {
        self.has_progressed |= std::mem::take(&mut self.awaits_evaluations);
    }

    /// Queues the downstreams that waited for a verdict on this trigger, and returns them.
    pub fn wake_for_verdict(&mut self, trigger: &Uid) -> Vec<ObjectKey> {
        let keys: Vec<ObjectKey> = self
            .queue
            .wake(&Awaited::Verdict(trigger.clone()))
            .into_iter()
            .map(|(key, _)| Arc::unwrap_or_clone(key))
            .collect();
        keys.iter().for_each(|key| self.push(key, Lane::Fresh));
        keys
    }

    /// For when a policy or a watch has changed, which may end any wait.
    pub fn wake_all(&mut self) {
        self.note_progress();
        for (key, _) in self.queue.wake_where(|awaited| matches!(awaited, Awaited::Verdict(_) | Awaited::Resume)) {
            self.push(&key, Lane::Bulk);
        }
    }

    pub fn note_progress(&mut self) {
        self.has_progressed = true;
    }

    pub fn wake_if_progressed(&mut self) {
        if std::mem::take(&mut self.has_progressed) {
            self.queue.wake(&Awaited::Progress).into_iter().for_each(|(key, lane)| self.push(&key, lane));
        }
    }

    pub fn start_turn(&mut self, lane: Lane, workers: Workers, may_run: impl Fn(&Party) -> bool) -> Option<Turn> {
        self.workers.note_batch(workers);
        let is_full = |kind| self.workers.is_full_for_all(workers, kind);
        if self.queue.running() >= workers.0 || self.queue.groups(lane).all(is_full) {
            return None;
        }
        let size_of = |key: &ObjectKey| {
            let claims = self.by_key.get(key).into_iter().flat_map(|slot| slot.claims());
            claims.map(|claim| usize::from(claim.kibibytes)).max().unwrap_or_default()
        };
        // Fresh work has an allowance of its own, so that a large roll-out cannot hold it up.
        let allowance = if lane == Lane::Fresh { 2 * MAX_KIB_IN_FLIGHT } else { MAX_KIB_IN_FLIGHT };
        let next = self.queue.next(lane, |party, kind, key| {
            self.workers.has_room(workers, party, kind, lane)
                && may_run(party)
                && (self.kibibytes_in_flight < allowance || size_of(key) <= SMALL_KIB)
        })?;
        let kibibytes = size_of(&next.key);
        self.queue.start(&next.key);
        self.awaiting_ledgers.remove(&*next.key);
        self.queue.charge(&next, KIB_PER_TURN + kibibytes);
        self.kibibytes_in_flight += kibibytes;
        let key = self.stored_key(&next.key).unwrap_or(&next.key).clone();
        let seat = self.workers.take(next.party, next.group, lane);
        Some(Turn { key, lane, queued_at: next.queued_at, kibibytes, seat })
    }

    /// Returns whether the downstream is queued again.
    pub fn end_turn(&mut self, turn: &Turn, finding: Finding) -> bool {
        self.kibibytes_in_flight -= turn.kibibytes;
        self.workers.give_back(&turn.seat, finding);
        self.queue.finish(&turn.key).map(|lane| self.push(&turn.key, lane)).is_some()
    }

    pub fn remove(&mut self, key: &ObjectKey) {
        self.by_key.remove(key);
        self.timers.cancel(key);
    }

    pub fn sweep(&mut self) {
        self.queue.sweep(|key| self.by_key.get(key).is_some());
        self.by_key.shrink();
        self.workers.sweep();
        self.rule_ids.sweep();
        self.trigger_kinds.sweep();
    }
}

fn backlog_of(slots: &SlotTable, key: &ObjectKey) -> (Party, Arc<Resource>) {
    (slots.get(key).map_or(Party::Nobody, Slot::party), key.resource.clone())
}
