//! The queues: items to evaluate and downstreams to reconcile, each at most once, fresh work before bulk.

use std::collections::VecDeque;

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender};
use kube::runtime::scheduler::ScheduleRequest;
use tokio::time::Instant;

use super::{
    rules::ItemId,
    slots::Turn,
    state::{Role, State},
};
use crate::{
    ambient::{HashMap, HashSet},
    api::resource::{ObjectKey, Text},
};

/// Evaluations between two looks at the network.
const BULK_BATCH: usize = 128;
/// A write holds several copies of its object, so large objects get fewer workers. Small ones are never held back.
const MAX_KIB_IN_FLIGHT: usize = 2048;
const SMALL_KIB: usize = 32;

pub type Timers = UnboundedReceiver<ScheduleRequest<ObjectKey>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Fresh,
    Bulk,
}

pub struct Lanes<T> {
    pub fresh: VecDeque<T>,
    pub bulk: VecDeque<T>,
}

impl<T> Default for Lanes<T> {
    fn default() -> Self {
        Self { fresh: VecDeque::new(), bulk: VecDeque::new() }
    }
}

impl<T> Lanes<T> {
    pub fn of(&mut self, lane: Lane) -> &mut VecDeque<T> {
        match lane {
            Lane::Fresh => &mut self.fresh,
            Lane::Bulk => &mut self.bulk,
        }
    }

    pub fn shrink(&mut self) {
        self.fresh.shrink_to_fit();
        self.bulk.shrink_to_fit();
    }
}

pub struct Queue {
    pub items: Lanes<ItemId>,
    pub slots: Lanes<(ObjectKey, Instant)>,
    timers: UnboundedSender<ScheduleRequest<ObjectKey>>,
    /// Downstreams that wait for a watch, the ledger or other evaluations.
    parked: HashMap<ObjectKey, Lane>,
    /// Downstreams that wait for a verdict on one trigger, by its UID.
    held: HashMap<Text, HashSet<ObjectKey>>,
    /// Something that parked downstreams wait for may have happened.
    pub progressed: bool,
    /// Downstreams and patch turns that a worker has.
    pub running: usize,
    pub kibibytes_running: usize,
}

impl Queue {
    pub fn new(timers: UnboundedSender<ScheduleRequest<ObjectKey>>) -> Self {
        let (parked, held) = Default::default();
        Self {
            items: Lanes::default(),
            slots: Lanes::default(),
            timers,
            parked,
            held,
            progressed: false,
            running: 0,
            kibibytes_running: 0,
        }
    }

    pub fn wake_at(&self, key: &ObjectKey, run_at: Instant) {
        // The receiver goes only when the controller stops.
        let _ = self.timers.unbounded_send(ScheduleRequest { message: key.clone(), run_at });
    }

    pub fn park(&mut self, key: &ObjectKey, lane: Lane) {
        self.parked.insert(key.clone(), lane);
    }

    pub fn hold(&mut self, key: &ObjectKey, trigger: &Text) {
        self.held.entry(trigger.clone()).or_default().insert(key.clone());
    }

    pub fn has_items(&self) -> bool {
        !self.items.fresh.is_empty() || !self.items.bulk.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        !self.has_items() && self.slots.fresh.is_empty() && self.slots.bulk.is_empty() && self.running == 0
    }

    pub fn parked(&self) -> usize {
        self.parked.len()
    }

    pub fn is_parked(&self, key: &ObjectKey) -> bool {
        self.parked.contains_key(key)
    }

    #[cfg(test)]
    pub fn parked_keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.parked.keys()
    }

    pub fn forget_held(&mut self, exists: impl Fn(&ObjectKey) -> bool) {
        self.held.retain(|_, keys| {
            keys.retain(&exists);
            !keys.is_empty()
        });
    }
}

impl State {
    pub fn queue_item(&mut self, id: ItemId, lane: Lane) {
        if let Some(item) = self.item_mut(&id).filter(|item| item.queued.is_none_or(|queued| lane < queued)) {
            item.queued = Some(lane);
            self.queue.items.of(lane).push_back(id);
        }
    }

    pub fn queue_slot(&mut self, key: &ObjectKey, lane: Lane) {
        let Some((key, slot)) = self.slots.entry_mut(key) else { return };
        match slot.turn {
            // Every slot is queued on promotion.
            _ if matches!(self.role, Role::Standby | Role::Promoted) => {
                if slot.observed.is_none() {
                    self.slots.remove(&key);
                }
            }
            Turn::Queued(queued) if queued <= lane => {}
            Turn::Running(again) => slot.turn = Turn::Running(Some(again.map_or(lane, |again| again.min(lane)))),
            Turn::Idle | Turn::Queued(_) => {
                slot.turn = Turn::Queued(lane);
                self.queue.slots.of(lane).push_back((key, Instant::now()));
            }
        }
    }

    pub fn wake_held(&mut self, trigger: &str) -> HashSet<ObjectKey> {
        let keys = self.queue.held.remove(trigger).unwrap_or_default();
        keys.iter().for_each(|key| self.queue_slot(key, Lane::Fresh));
        keys
    }

    pub fn wake_all_held(&mut self) {
        self.queue.progressed = true;
        for key in std::mem::take(&mut self.queue.held).into_values().flatten() {
            self.queue_slot(&key, Lane::Bulk);
        }
    }

    pub fn evaluate_fresh(&mut self) {
        self.evaluate(Lane::Fresh, usize::MAX);
    }

    fn evaluate(&mut self, lane: Lane, most: usize) {
        for _ in 0..most {
            let Some(id) = self.queue.items.of(lane).pop_front() else { return };
            if self.item(&id).is_some_and(|item| item.queued == Some(lane)) {
                self.evaluate_item(&id, lane);
            }
        }
    }

    /// Does a share of the waiting evaluations, and hands out up to `most` downstreams to reconcile.
    pub fn take_work(&mut self, most: usize) -> Vec<(ObjectKey, Lane, Instant)> {
        self.catch_up();
        if self.role != Role::Leader {
            return Vec::new();
        }
        self.queue.progressed |= self.queue.has_items();
        self.evaluate(Lane::Bulk, BULK_BATCH);
        // Every claim is in before bulk writes start, so that the first write is already the winner's.
        let evaluated = !self.queue.has_items();
        if evaluated && std::mem::take(&mut self.queue.progressed) {
            std::mem::take(&mut self.queue.parked).into_iter().for_each(|(key, lane)| self.queue_slot(&key, lane));
        }
        // Bulk work would only be parked, all of it, for the moment that a ledger takes to store.
        let bulk_may_start = evaluated && !self.policies.values().any(|policy| policy.ledger.is_being_stored());
        let mut taken = Vec::new();
        for lane in [Lane::Fresh, Lane::Bulk].into_iter().filter(|lane| bulk_may_start || *lane == Lane::Fresh) {
            while taken.len() < most
                && let Some((key, since)) = self.start_turn(lane)
            {
                taken.push((key, lane, since));
            }
        }
        taken
    }

    fn start_turn(&mut self, lane: Lane) -> Option<(ObjectKey, Instant)> {
        loop {
            let (key, since) = self.queue.slots.of(lane).pop_front()?;
            let Some((key, slot)) = self.slots.entry_mut(&key).filter(|(_, slot)| slot.turn == Turn::Queued(lane))
            else {
                continue;
            };
            slot.kibibytes = slot.claims.iter().map(|claim| claim.kibibytes).max().unwrap_or_default();
            let (size, in_flight) = (usize::from(slot.kibibytes), self.queue.kibibytes_running);
            // Fresh work has an allowance of its own, so that a large roll-out cannot hold it up.
            let allowance = if lane == Lane::Fresh { 2 * MAX_KIB_IN_FLIGHT } else { MAX_KIB_IN_FLIGHT };
            if size > SMALL_KIB && in_flight >= allowance {
                self.queue.slots.of(lane).push_front((key, since));
                return None;
            }
            slot.turn = Turn::Running(None);
            self.queue.running += 1;
            self.queue.kibibytes_running += size;
            return Some((key, since));
        }
    }
}
