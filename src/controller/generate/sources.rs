//! Kyverno follows only the sources that have its label, so it could not take their clones back without it.

use std::collections::BTreeSet;

use crate::{ambient::HashSet, api::resource::ObjectKey};

#[derive(Default)]
pub struct UnlabelledSources {
    due: BTreeSet<ObjectKey>,
    /// Each is labelled only once. Whoever takes the label off again would otherwise have a fight.
    tried: HashSet<ObjectKey>,
}

impl UnlabelledSources {
    pub fn add(&mut self, source: &ObjectKey) {
        if !self.tried.contains(source) {
            self.due.insert(source.clone());
        }
    }

    pub fn pop(&mut self) -> Option<ObjectKey> {
        let source = self.due.pop_first()?;
        self.tried.insert(source.clone());
        Some(source)
    }
}
