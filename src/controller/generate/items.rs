//! The items of every rule that generates, and the queue of those that have to be evaluated.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    item::{Changed, Coverage, Item},
    undecided::Undecided,
};
use crate::{
    ambient::{HashMap, HashSet},
    api::{identity::Uid, resource::Text},
    controller::queue::{Lane, Next, Party, WorkQueue},
    plan::ItemId,
    policy::{Extent, PolicyId, RuleId},
};

#[derive(Default)]
pub struct Items {
    by_rule: BTreeMap<Arc<RuleId>, OfRule>,
    /// An item can wait there for the watch on namespaces to show its trigger's namespace.
    queue: WorkQueue<ItemId, Text>,
    /// How many items each rule has in the queue, if any.
    queued: BTreeMap<Arc<RuleId>, usize>,
    /// Some rule's last queued item has left the queue.
    has_drained: bool,
}

#[derive(Default)]
struct OfRule {
    /// Boxed, because up to half of a table is empty.
    items: HashMap<Uid, Box<Item>>,
    /// Those that wait for a lookup's first answer.
    pending: HashSet<Uid>,
    undecided: Undecided,
    one_offs: usize,
}

impl Items {
    pub fn get(&self, id: &ItemId) -> Option<&Item> {
        self.find(&id.rule, &id.trigger)
    }

    pub fn find(&self, rule: &RuleId, trigger: &str) -> Option<&Item> {
        self.by_rule.get(rule)?.items.get(trigger).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: &ItemId) -> Option<&mut Item> {
        self.by_rule.get_mut(&id.rule)?.items.get_mut(&id.trigger).map(Box::as_mut)
    }

    pub fn of_rule(&self, rule: &RuleId) -> impl Iterator<Item = (&Uid, &Item)> + use<'_> {
        self.by_rule.get(rule).into_iter().flat_map(|of_rule| &of_rule.items).map(|(uid, item)| (uid, &**item))
    }

    pub fn one_offs(&self, rule: &RuleId) -> usize {
        self.by_rule.get(rule).map_or(0, |of_rule| of_rule.one_offs)
    }

    pub fn undecided(&self, rule: &RuleId) -> Option<&Undecided> {
        self.by_rule.get(rule).map(|of_rule| &of_rule.undecided).filter(|undecided| !undecided.is_empty())
    }

    pub fn has_pending(&self, rule: &RuleId) -> bool {
        self.by_rule.get(rule).is_some_and(|of_rule| !of_rule.pending.is_empty())
    }

    pub fn is_pending(&self, id: &ItemId) -> bool {
        self.by_rule.get(&id.rule).is_some_and(|of_rule| of_rule.pending.contains(&id.trigger))
    }

    pub fn is_queued(&self, id: &ItemId) -> bool {
        self.queue.is_queued(id)
    }

    pub fn queued_rules(&self) -> impl Iterator<Item = &Arc<RuleId>> {
        self.queued.keys()
    }

    pub fn has_queued(&self, rule: &RuleId) -> bool {
        self.queued.contains_key(rule)
    }

    pub fn has_queued_of(&self, policy: &PolicyId) -> bool {
        let first = RuleId { policy: policy.clone(), name: Text::default() };
        self.queued.range::<RuleId, _>(first..).next().is_some_and(|(rule, _)| rule.policy == *policy)
    }

    pub fn queue(&self) -> &WorkQueue<ItemId, Text> {
        &self.queue
    }

    /// Whether the item's claims are all that it wants now. `None` if there is no such item.
    pub fn has_verdict(&self, id: &ItemId) -> Option<bool> {
        Some(matches!(self.get(id)?.coverage(), Coverage::Complete | Coverage::LacksSource) && !self.is_queued(id))
    }

    pub fn get_or_insert(&mut self, id: &ItemId, new: impl FnOnce() -> Item) -> &mut Item {
        let OfRule { items, one_offs, .. } = self.by_rule.entry(id.rule.clone()).or_default();
        items.entry(id.trigger.clone()).or_insert_with(|| {
            let item = new();
            *one_offs += usize::from(item.is_one_off());
            Box::new(item)
        })
    }

    /// The caller has to withdraw its claims, and to take it off the pending ones.
    pub fn remove(&mut self, id: &ItemId) -> Option<Item> {
        let of_rule = self.by_rule.get_mut(&id.rule)?;
        let item = of_rule.items.remove(&id.trigger)?;
        of_rule.one_offs -= usize::from(item.is_one_off());
        of_rule.undecided.remove(&id.trigger);
        self.dequeue(id);
        Some(*item)
    }

    /// Returns whether this ended the rule's last wait for a lookup.
    pub fn set_pending(&mut self, id: &ItemId, is_pending: bool) -> bool {
        let Some(OfRule { pending, .. }) = self.by_rule.get_mut(&id.rule) else { return false };
        if is_pending {
            pending.insert(id.trigger.clone());
            return false;
        }
        pending.remove(&id.trigger) && pending.is_empty()
    }

    pub fn set_undecided(&mut self, id: &ItemId, extents: Vec<Extent>, is_served: bool) {
        let Some(OfRule { items, undecided, .. }) = self.by_rule.get_mut(&id.rule) else { return };
        if let Some(item) = items.get(&id.trigger) {
            undecided.insert(&id.trigger, &item.trigger().key, extents, is_served);
        }
    }

    pub fn set_decided(&mut self, id: &ItemId) {
        if let Some(of_rule) = self.by_rule.get_mut(&id.rule) {
            of_rule.undecided.remove(&id.trigger);
        }
    }

    pub fn push(&mut self, id: ItemId, changed: Changed, lane: Lane) {
        if let Some(item) = self.get_mut(&id) {
            item.note_changed(changed);
            if !self.is_queued(&id) {
                *self.queued.entry(id.rule.clone()).or_default() += 1;
            }
            let rule = id.rule.clone();
            self.queue.push(id, lane, || (Party::of(&rule.policy), ()));
        }
    }

    pub fn await_namespace(&mut self, id: &ItemId, namespace: &Text) {
        self.queue.wait(id, namespace.clone(), Lane::Fresh);
    }

    pub fn take_awaiting(&mut self, namespace: &Text) -> Vec<ItemId> {
        self.queue.wake(namespace).into_iter().map(|(id, _)| id).collect()
    }

    /// It stays queued until it is evaluated.
    pub fn next(&mut self, lane: Lane, may_run: impl Fn(&Party) -> bool) -> Option<Next<ItemId>> {
        self.queue.next(lane, |party, (), _| may_run(party))
    }

    pub fn charge(&mut self, evaluated: &Next<ItemId>, steps: usize) {
        self.queue.charge(evaluated, steps);
    }

    /// Returns whether it was queued.
    pub fn dequeue(&mut self, id: &ItemId) -> bool {
        let was_queued = self.queue.cancel(id).is_some();
        if was_queued && let Some(count) = self.queued.get_mut(&id.rule) {
            *count -= 1;
            if *count == 0 {
                self.queued.remove(&id.rule);
                self.has_drained = true;
            }
        }
        was_queued
    }

    /// Whether some rule has had its last queued item evaluated or removed since the last call.
    pub fn take_drained(&mut self) -> bool {
        std::mem::take(&mut self.has_drained)
    }

    /// Orders each party's bulk work by trigger, as a checkpoint can pass them. The server's quota admission also looks
    /// a namespace up only once for writes that come together.
    pub fn sort_bulk(&mut self) {
        let version = |id: &ItemId| Some(self.by_rule.get(&id.rule)?.items.get(&id.trigger)?.trigger().history.version);
        self.queue.sort_bulk_by_key(version);
    }

    pub fn sweep(&mut self) {
        self.by_rule.retain(|_, of_rule| !of_rule.items.is_empty());
        self.queue
            .sweep(|id| self.by_rule.get(&id.rule).is_some_and(|of_rule| of_rule.items.contains_key(&id.trigger)));
    }

    #[cfg(test)]
    pub fn check_indexes(&self) -> Result<(), String> {
        for (rule, OfRule { items, pending, undecided, one_offs }) in &self.by_rule {
            if let Some(uid) = pending.iter().chain(undecided.uids()).find(|uid| !items.contains_key(*uid)) {
                return Err(format!("{rule} lists {uid} as pending or undecided, and has no such item"));
            }
            let queued = items.keys().filter(|uid| self.is_queued(&ItemId::new(rule, uid))).count();
            if queued != self.queued.get(rule).copied().unwrap_or_default() {
                return Err(format!("{rule} miscounts its queued items"));
            }
            if items.values().filter(|item| item.is_one_off()).count() != *one_offs {
                return Err(format!("{rule} miscounts its one-off items"));
            }
        }
        Ok(())
    }
}
