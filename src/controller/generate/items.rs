//! The items of every rule that generates, and the queue of those that have to be evaluated.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    item::{Changed, Coverage, Item},
    undecided::Undecided,
};
use crate::{
    ambient::{HashMap, HashSet},
    api::{identity::Uid, resource::Text},
    controller::queue::{Lane, WorkQueue},
    plan::ItemId,
    policy::{Extent, RuleId},
};

#[derive(Default)]
pub struct Items {
    by_rule: BTreeMap<Arc<RuleId>, OfRule>,
    /// An item can wait there for the watch on namespaces to show its trigger's namespace.
    queue: WorkQueue<ItemId, Text>,
}

#[derive(Default)]
struct OfRule {
    items: HashMap<Uid, Item>,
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
        self.by_rule.get(rule)?.items.get(trigger)
    }

    pub fn get_mut(&mut self, id: &ItemId) -> Option<&mut Item> {
        self.by_rule.get_mut(&id.rule)?.items.get_mut(&id.trigger)
    }

    pub fn of_rule(&self, rule: &RuleId) -> impl Iterator<Item = (&Uid, &Item)> + use<'_> {
        self.by_rule.get(rule).into_iter().flat_map(|of_rule| &of_rule.items)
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
            item
        })
    }

    /// The caller has to withdraw its claims, and to take it off the pending ones.
    pub fn remove(&mut self, id: &ItemId) -> Option<Item> {
        let of_rule = self.by_rule.get_mut(&id.rule)?;
        let item = of_rule.items.remove(&id.trigger)?;
        of_rule.one_offs -= usize::from(item.is_one_off());
        of_rule.undecided.remove(&id.trigger);
        self.queue.cancel(id);
        Some(item)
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
            self.queue.push(id, lane);
        }
    }

    pub fn await_namespace(&mut self, id: &ItemId, namespace: &Text) {
        self.queue.wait(id, namespace.clone(), Lane::Fresh);
    }

    pub fn take_awaiting(&mut self, namespace: &Text) -> Vec<ItemId> {
        self.queue.wake(namespace).into_iter().map(|(id, _)| id).collect()
    }

    /// It stays queued until it is evaluated.
    pub fn next(&mut self, lane: Lane) -> Option<ItemId> {
        self.queue.peek(lane)
    }

    /// Returns whether it was queued.
    pub fn dequeue(&mut self, id: &ItemId) -> bool {
        self.queue.cancel(id)
    }

    /// Orders the bulk lane by trigger, as a checkpoint can pass them. The server's quota admission also looks a
    /// namespace up only once for writes that come together.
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
            if items.values().filter(|item| item.is_one_off()).count() != *one_offs {
                return Err(format!("{rule} miscounts its one-off items"));
            }
        }
        Ok(())
    }
}
