//! The state of generating.

use super::{
    brake::Brakes, downstreams::DownstreamWatches, items::Items, recent_renderings::RecentRenderings,
    repetition::Cycles, requesters::Unattributed, slots::Slots, sources::UnlabelledSources,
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
