//! Finds a downstream's slot by its key, and lists the slots in order of namespace.

use std::{collections::BTreeSet, sync::Arc};

use super::slot::Slot;
use crate::{
    ambient::HashMap,
    api::resource::{ObjectKey, well_known},
};

/// One write looks its slot up dozens of times, for which a tree alone is too slow. The queue and the items share the keys.
#[derive(Default)]
pub struct SlotTable {
    by_key: HashMap<Arc<ObjectKey>, Box<Slot>>,
    in_order: BTreeSet<Arc<ObjectKey>>,
}

impl SlotTable {
    pub fn get(&self, key: &ObjectKey) -> Option<&Slot> {
        self.by_key.get(key).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, key: &ObjectKey) -> Option<&mut Slot> {
        self.by_key.get_mut(key).map(Box::as_mut)
    }

    pub fn get_or_add(&mut self, key: &ObjectKey) -> &mut Slot {
        let stored = self.stored_key(key).cloned().unwrap_or_else(|| Arc::new(key.clone()));
        self.by_key.entry(stored).or_insert_with_key(|key| {
            self.in_order.insert(key.clone());
            Box::default()
        })
    }

    /// The key as it is stored, which may say more than one that is equal to it.
    pub fn stored_key(&self, key: &ObjectKey) -> Option<&Arc<ObjectKey>> {
        self.by_key.get_key_value(key).map(|(key, _)| key)
    }

    /// Stores a key in the place of one that is equal to it.
    pub fn replace_key(&mut self, key: ObjectKey) {
        if let Some(slot) = self.by_key.remove(&key) {
            let key = Arc::new(key);
            self.in_order.replace(key.clone());
            self.by_key.insert(key, slot);
        }
    }

    pub fn remove(&mut self, key: &ObjectKey) {
        self.by_key.remove(key);
        self.in_order.remove(key);
    }

    /// Gives back the room that a mass deletion has left.
    pub fn shrink(&mut self) {
        self.by_key.shrink_to(2 * self.by_key.len());
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ObjectKey, &Slot)> {
        self.in_order.iter().filter_map(|key| Some((&**key, self.get(key)?)))
    }

    /// Much quicker than [`Self::iter`].
    pub fn unordered(&self) -> impl Iterator<Item = (&ObjectKey, &Slot)> {
        self.by_key.iter().map(|(key, slot)| (&**key, &**slot))
    }

    pub fn unordered_mut(&mut self) -> impl Iterator<Item = (&ObjectKey, &mut Slot)> {
        self.by_key.iter_mut().map(|(key, slot)| (&**key, &mut **slot))
    }

    pub fn keys_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a ObjectKey> {
        let from = self.in_order.range::<ObjectKey, _>(ObjectKey::new(&well_known::NAMESPACE, namespace, "")..);
        from.map(Arc::as_ref).take_while(move |key| *key.namespace == *namespace)
    }
}
