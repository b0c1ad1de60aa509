//! Which namespaces exist, and their labels.

use std::sync::Arc;

use super::{interner::Interner, store::Store};
use crate::{
    api::{identity::Version, raw::Raw, resource::Text},
    cluster::watch::Update,
    plan::Presence,
};

#[derive(Default)]
pub struct Namespaces {
    by_name: Store<Text, Namespace>,
    /// The highest that has been seen.
    version: Version,
}

pub struct Namespace {
    pub labels: Arc<[(Text, Text)]>,
    pub version: Version,
    pub created: i64,
    /// When it began to terminate.
    deleted: Option<i64>,
}

impl Namespace {
    pub fn has_labels_of(&self, raw: &Raw) -> bool {
        self.labels.iter().map(|(key, value)| (&**key, &**value)).eq(raw.labels())
    }
}

pub struct NamespaceChange {
    pub name: Text,
    /// It came, went, or is terminating.
    pub has_new_presence: bool,
    pub has_new_labels: bool,
}

impl Namespaces {
    pub fn apply(&mut self, update: Update, names: &mut Interner<str>) -> Vec<NamespaceChange> {
        let gone = |name: Text| NamespaceChange { name, has_new_presence: true, has_new_labels: false };
        match update {
            Update::Listing => {
                self.by_name.begin_list();
                Vec::new()
            }
            Update::Seen(raw) => vec![self.see(&raw, names)],
            Update::Gone(raw) => {
                self.by_name.remove(raw.name());
                vec![gone(raw.name().into())]
            }
            Update::Listed => self.by_name.end_list().into_iter().map(|(name, _)| gone(name)).collect(),
            Update::Health(_) => Vec::new(),
        }
    }

    fn see(&mut self, raw: &Raw, names: &mut Interner<str>) -> NamespaceChange {
        let name = names.text(raw.name());
        let namespace = Namespace {
            labels: raw.labels().map(|(key, value)| (names.text(key), names.text(value))).collect(),
            version: raw.version(),
            created: raw.created(),
            deleted: raw.deleted(),
        };
        self.version = self.version.max(raw.version());
        let old = self.by_name.insert(name.clone(), namespace);
        let was_live = old.as_ref().is_some_and(|old| old.deleted.is_none());
        NamespaceChange {
            name,
            has_new_presence: !was_live || raw.is_terminating(),
            has_new_labels: old.is_none_or(|old| !old.has_labels_of(raw)),
        }
    }

    /// For a namespace that a watch on triggers shows terminating before this watch does.
    pub fn note_terminating(&mut self, raw: &Raw) {
        if let Some(namespace) = self.by_name.get_mut(raw.name()).filter(|known| known.version < raw.version()) {
            namespace.deleted = raw.deleted();
        }
    }

    pub fn get(&self, name: &str) -> Option<&Namespace> {
        self.by_name.get(name)
    }

    pub fn live(&self) -> impl Iterator<Item = &Text> {
        self.by_name.iter().filter(|(_, namespace)| namespace.deleted.is_none()).map(|(name, _)| name)
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// Whether an object is about to go with its namespace. Nothing can be created in a terminating namespace, so a
    /// younger object is in a new one of that name, which the watch has not shown yet.
    pub fn is_taking_with_it(&self, namespace: &str, created: i64) -> bool {
        self.by_name.get(namespace).and_then(|namespace| namespace.deleted).is_some_and(|deleted| created <= deleted)
    }

    /// The empty name stands for cluster scope, which is always live.
    pub fn presence(&self, name: &str) -> Presence {
        match self.by_name.get(name) {
            Some(namespace) if namespace.deleted.is_some() => Presence::Terminating,
            None if !name.is_empty() => Presence::Absent,
            _ => Presence::Live,
        }
    }
}
