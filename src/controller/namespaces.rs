//! Which namespaces exist, and their labels.

use super::{
    queue::Lane,
    rules::{Item, ItemId},
    state::State,
};
use crate::{
    ambient::{HashMap, HashSet},
    api::{raw::Raw, resource::Text},
    cluster::watch::Update,
};

#[derive(Default)]
pub struct Namespaces {
    by_name: HashMap<Text, Namespace>,
    /// The highest resourceVersion seen.
    pub version: u64,
    /// The items whose failure is not reported until this watch shows their trigger's namespace.
    pub unreported: HashMap<Text, HashSet<ItemId>>,
}

pub struct Namespace {
    pub labels: Box<[(Text, Text)]>,
    pub version: u64,
    terminating: bool,
    in_this_list: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Presence {
    Live,
    Terminating,
    /// Gone, or so new that the watch has not told us yet.
    Absent,
}

impl Namespaces {
    pub fn get(&self, name: &str) -> Option<&Namespace> {
        self.by_name.get(name)
    }

    pub fn note_terminating(&mut self, raw: &Raw) {
        if let Some(namespace) = self.by_name.get_mut(raw.name()).filter(|known| known.version < raw.version()) {
            namespace.terminating = true;
        }
    }

    /// The empty name stands for cluster scope.
    pub fn presence(&self, name: &str) -> Presence {
        match self.by_name.get(name) {
            Some(namespace) if namespace.terminating => Presence::Terminating,
            None if !name.is_empty() => Presence::Absent,
            _ => Presence::Live,
        }
    }
}

impl Namespace {
    pub fn has_labels_of(&self, raw: &Raw) -> bool {
        self.labels.iter().map(|(key, value)| (&**key, &**value)).eq(raw.labels())
    }
}

impl State {
    pub fn sweep_unreported(&mut self) {
        let mut unreported = std::mem::take(&mut self.namespaces.unreported);
        unreported.retain(|_, items| items.iter().any(|id| self.item(id).is_some()));
        self.namespaces.unreported = unreported;
    }

    pub fn on_namespace(&mut self, update: Update) {
        match update {
            Update::Listing => self.namespaces.by_name.values_mut().for_each(|known| known.in_this_list = false),
            Update::Seen(raw) => {
                let name = self.text(raw.name());
                let namespace = Namespace {
                    labels: raw.labels().map(|(key, value)| (self.text(key), self.text(value))).collect(),
                    version: raw.version(),
                    terminating: raw.is_terminating(),
                    in_this_list: true,
                };
                self.namespaces.version = self.namespaces.version.max(raw.version());
                let old = self.namespaces.by_name.insert(name.clone(), namespace);
                let was_live = old.as_ref().is_some_and(|old| !old.terminating);
                if !was_live || raw.is_terminating() {
                    self.wake_namespace(&name);
                }
                for id in self.namespaces.unreported.remove(&name).unwrap_or_default() {
                    self.queue_item(id, Lane::Fresh);
                }
                if old.is_none_or(|old| !old.has_labels_of(&raw)) {
                    let inside = |item: &Item| item.trigger.key.namespace == name;
                    self.requeue_items(Lane::Fresh, |rule| rule.tests_namespace_labels(), inside);
                }
            }
            Update::Gone(raw) => {
                self.namespaces.by_name.remove(raw.name());
                self.wake_namespace(raw.name());
            }
            Update::Listed => {
                let gone: Vec<_> = self.namespaces.by_name.extract_if(|_, known| !known.in_this_list).collect();
                gone.iter().for_each(|(name, _)| self.wake_namespace(name));
            }
            Update::Health(_) => {}
        }
    }
}
