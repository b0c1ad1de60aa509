//! The state of patching.

use super::{item::PatchItems, keeping::Keeping, own_writes::OwnWrites, queue::PatchQueue, work::PatchWork};
use crate::{ambient::HashMap, plan::ItemId, policy::PolicyId};

/// The functions of this folder change its parts. Other folders can only read them.
#[derive(Default)]
pub struct Mutator {
    pub(super) items: PatchItems,
    /// A round that the last leader had started is here before its item is.
    pub(super) works: HashMap<ItemId, PatchWork>,
    pub(super) queue: PatchQueue,
    pub(super) own_writes: OwnWrites,
    pub(super) keeping: Keeping,
}

impl Mutator {
    pub fn items(&self) -> &PatchItems {
        &self.items
    }

    pub fn work(&self, id: &ItemId) -> Option<&PatchWork> {
        self.works.get(id)
    }

    pub fn works_of<'a>(&'a self, policy: &'a PolicyId) -> impl Iterator<Item = (&'a ItemId, &'a PatchWork)> {
        self.works.iter().filter(move |(id, _)| id.rule.policy == *policy)
    }

    #[cfg(test)]
    pub fn works(&self) -> impl Iterator<Item = (&ItemId, &PatchWork)> {
        self.works.iter()
    }

    pub fn queue(&self) -> &PatchQueue {
        &self.queue
    }

    /// Whether a patch for the item is on its way, and has neither failed nor stopped to wait for a target.
    pub fn is_working_on(&self, id: &ItemId) -> bool {
        self.works.get(id).is_some_and(|work| work.retry().failures() == 0 && !work.awaits_targets())
    }
}
