//! A map that a watch keeps current, and that knows what a relist has left out.

use std::{borrow::Borrow, collections::BTreeMap, ops::RangeBounds};

pub struct Store<K, V>(BTreeMap<K, Entry<V>>);

#[derive(Default)]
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
        self.begin_list_of(|_| true);
    }

    /// For a store that several watches fill.
    pub fn begin_list_of(&mut self, is_covered: impl Fn(&K) -> bool) {
        self.0.iter_mut().filter(|(key, _)| is_covered(key)).for_each(|(_, entry)| entry.is_listed = false);
    }

    /// Notes that a key has been shown, and keeps its value. Returns whether it had been shown already.
    pub fn note_listed<Q: Ord + ?Sized>(&mut self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.0.get_mut(key).is_some_and(|entry| std::mem::replace(&mut entry.is_listed, true))
    }

    pub fn unlisted(&self) -> impl Iterator<Item = (&K, &V)> {
        self.0.iter().filter(|(_, entry)| !entry.is_listed).map(|(key, entry)| (key, &entry.value))
    }

    /// Removes and returns what the list has left out.
    pub fn end_list(&mut self) -> Vec<(K, V)> {
        self.0.extract_if(.., |_, entry| !entry.is_listed).map(|(key, entry)| (key, entry.value)).collect()
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.0.insert(key, Entry { value, is_listed: true }).map(|old| old.value)
    }

    /// A new entry does not count as shown.
    pub fn get_or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        &mut self.0.entry(key).or_default().value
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

    /// The key as it is stored, which may say more than one that is equal to it.
    pub fn stored_key<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&K>
    where
        K: Borrow<Q>,
    {
        self.0.get_key_value(key).map(|(key, _)| key)
    }

    /// Stores a key in the place of one that is equal to it.
    pub fn replace_key(&mut self, key: K) {
        if let Some(entry) = self.0.remove(&key) {
            self.0.insert(key, entry);
        }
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
    fn a_list_removes_only_what_it_covers_and_did_not_show() {
        let mut store = Store::default();
        for key in ["gone", "kept", "replaced", "uncovered"] {
            store.insert(key, 1);
        }
        store.begin_list_of(|key| *key != "uncovered");
        assert_eq!([store.note_listed("kept"), store.note_listed("kept")], [false, true]);
        store.insert("replaced", 2);

        assert_eq!(store.end_list(), [("gone", 1)]);
        assert_eq!(store.iter().collect::<Vec<_>>(), [(&"kept", &1), (&"replaced", &2), (&"uncovered", &1)]);
    }
}
