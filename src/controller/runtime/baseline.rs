//! What a dry run would write with the cluster as it is, so that a plan can tell what a change adds to that.
//!
//! Without the key, receipts cannot be checked, so an object with the server's defaults looks wrong. Such a write is
//! taken to have been made, for as long as the rule wants the same.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    api::{object::Digest, resource::ObjectKey},
    policy::PolicyId,
};

#[derive(Default)]
pub struct Baseline {
    /// The cluster is still seen as it is. A dry run that no change will be put into keeps no baseline.
    is_open: bool,
    /// The policies of which the controller reports that nothing is pending.
    in_sync: BTreeSet<PolicyId>,
    due: BTreeMap<ObjectKey, Digest>,
    taken_as_made: BTreeMap<ObjectKey, Digest>,
}

impl Baseline {
    pub fn open(in_sync: BTreeSet<PolicyId>) -> Self {
        Self { is_open: true, in_sync, ..Self::default() }
    }

    pub fn close(&mut self, due: impl Iterator<Item = (ObjectKey, Digest)>) {
        (self.is_open, self.due) = (false, due.collect());
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn was_due(&self, key: &ObjectKey, write: Digest) -> bool {
        self.due.get(key) == Some(&write)
    }

    /// For a dry run without the key. `looks_made` says that the object has every value that the rule sets.
    pub fn takes_as_made(&mut self, policy: &PolicyId, key: &ObjectKey, write: Digest, looks_made: bool) -> bool {
        if self.is_open && (looks_made || self.in_sync.contains(policy)) {
            self.taken_as_made.insert(key.clone(), write);
        }
        self.taken_as_made.get(key) == Some(&write)
    }
}
