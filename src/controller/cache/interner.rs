//! Lets equal values share one allocation.

use std::{hash::Hash, sync::Arc};

use crate::{ambient::HashSet, api::resource::Text};

pub struct Interner<T: ?Sized>(HashSet<Arc<T>>);

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self(HashSet::default())
    }
}

impl<T: ?Sized + Eq + Hash> Interner<T> {
    pub fn share(&mut self, value: Arc<T>) -> Arc<T> {
        self.0.get(&value).cloned().unwrap_or_else(|| {
            self.0.insert(value.clone());
            value
        })
    }

    /// Forgets the values that nobody else holds.
    pub fn sweep(&mut self) {
        self.0.retain(|value| Arc::strong_count(value) > 1);
    }
}

impl Interner<str> {
    pub fn text(&mut self, text: &str) -> Text {
        self.0.get(text).cloned().unwrap_or_else(|| self.share(text.into()))
    }
}
