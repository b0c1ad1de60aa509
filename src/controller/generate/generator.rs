//! The state of generating.

use super::{
    brake::Brakes, cycles::Cycles, downstreams::DownstreamWatches, items::Items, recent_renderings::RecentRenderings,
    requesters::Unattributed, slots::Slots, sources::UnlabelledSources,
};
use crate::{api::resource::ObjectKey, controller::cache::Watcher, plan::ItemId, policy::PolicyId};

/// The functions of this folder change its parts. Other folders can only read them.
pub struct Generator {
    pub(super) items: Items,
    pub(super) slots: Slots,
    pub(super) watches: DownstreamWatches,
    pub(super) renderings: RecentRenderings,
    pub(super) brakes: Brakes,
    pub(super) cycles: Cycles,
    pub(super) sources: UnlabelledSources,
    pub(super) unattributed: Unattributed,
    #[cfg(test)]
    pub times_rendered: usize,
}

impl Generator {
    pub fn new(watcher: Watcher) -> Self {
        Self {
            items: Items::default(),
            slots: Slots::default(),
            watches: DownstreamWatches::new(watcher),
            renderings: RecentRenderings::default(),
            brakes: Brakes::default(),
            cycles: Cycles::default(),
            sources: UnlabelledSources::default(),
            unattributed: Unattributed::default(),
            #[cfg(test)]
            times_rendered: 0,
        }
    }

    pub fn items(&self) -> &Items {
        &self.items
    }

    pub fn slots(&self) -> &Slots {
        &self.slots
    }

    pub fn watches(&self) -> &DownstreamWatches {
        &self.watches
    }

    pub fn brakes(&self) -> &Brakes {
        &self.brakes
    }

    pub fn cycles(&self) -> &Cycles {
        &self.cycles
    }

    /// Whether something is still to happen for an item without anything else changing.
    pub fn is_working_on(&self, id: &ItemId) -> bool {
        let is_busy = |key| self.slots.is_busy(key);
        self.items.is_pending(id)
            || self.items.is_queued(id)
            || self.items.get(id).is_some_and(|item| item.claims().iter().map(AsRef::as_ref).any(is_busy))
    }

    /// The policies with work that no roll-out counts: a deletion that is yet to be made, or a retry that is not
    /// reported as a failure. One can come up many times.
    pub fn policies_with_loose_ends(&self) -> impl Iterator<Item = &PolicyId> {
        let doubtful = self.slots.unordered().filter(|(_, slot)| !slot.is_in_sync() || !slot.has_active_claim());
        doubtful.filter_map(|(key, slot)| {
            let policy = match slot.claims().iter().find(|claim| claim.is_active()) {
                Some(claim) => Some(&claim.item.rule.policy).filter(|_| slot.retry().failures() > 0),
                None => slot.removable().map(|(_, owner)| &owner.rule.policy),
            };
            policy.filter(|_| slot.paused_until().is_some() || self.slots.is_busy(key))
        })
    }

    pub fn next_source_to_label(&mut self) -> Option<ObjectKey> {
        self.sources.pop()
    }

    /// Gives back the memory of what is gone.
    pub fn sweep(&mut self, exists: impl Fn(&PolicyId) -> bool) {
        self.items.sweep();
        self.slots.sweep();
        self.renderings.clear();
        self.cycles.sweep();
        self.brakes.retain(exists);
    }
}
