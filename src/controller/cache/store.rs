//! A map that a watch keeps current, and that knows what a relist has left out.

use std::{borrow::Borrow, collections::BTreeMap, ops::RangeBounds};

pub struct Store<K, V>(BTreeMap<K, Entry<V>>);

struct Entry<V> {
    value: V,
    /// It has been shown since the last list began.
    is_listed: bool,
}

impl<K, V> Default for Store<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V> Store<K, V> {
    /// A list begins. Whatever it does not show by its end is gone.
    pub fn begin_list(&mut self) {
        self.0.values_mut().for_each(|entry| entry.is_listed = false);
    }

    /// Notes that a key has been shown, and keeps its value.
    pub fn note_listed(&mut self, key: &K) {
        if let Some(entry) = self.0.get_mut(key) {
            entry.is_listed = true;
        }
    }

    /// Removes and returns what the list has left out.
    pub fn end_list(&mut self) -> Vec<(K, V)> {
        self.0.extract_if(.., |_, entry| !entry.is_listed).map(|(key, entry)| (key, entry.value)).collect()
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.0.insert(key, Entry { value, is_listed: true }).map(|old| old.value)
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.0.remove(key).map(|entry| entry.value)
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.0.get(key).map(|entry| &entry.value)
    }

    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.0.get_mut(key).map(|entry| &mut entry.value)
    }

    pub fn range<R: RangeBounds<K>>(&self, range: R) -> impl Iterator<Item = (&K, &V)> {
        self.0.range(range).map(|(key, entry)| (key, &entry.value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> + Clone {
        self.0.iter().map(|(key, entry)| (key, &entry.value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.0.iter_mut().map(|(key, entry)| (key, &mut entry.value))
    }

    pub fn values(&self) -> impl Iterator<Item = &V> + Clone {
        self.0.values().map(|entry| &entry.value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.0.values_mut().map(|entry| &mut entry.value)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_removes_only_what_it_did_not_show() {
        let mut store = Store::default();
        for key in ["gone", "kept", "replaced"] {
            store.insert(key, 1);
        }
        store.begin_list();
        store.note_listed(&"kept");
        store.insert("replaced", 2);

        assert_eq!(store.end_list(), [("gone", 1)]);
        assert_eq!(store.iter().collect::<Vec<_>>(), [(&"kept", &1), (&"replaced", &2)]);
    }
}
