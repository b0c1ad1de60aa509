//! The watches that run whatever the policies say.

use std::{collections::BTreeMap, sync::Arc};

pub use super::watch::CoreWatch;
use super::{
    store::Store,
    watch::{Watch, WatchId, Watcher},
};
use crate::{
    api::{
        raw::Raw,
        resource::{ObjectKey, Resource},
        selection::Selection,
    },
    cluster::watch::Update,
    policy::{Family, PolicyId, Problem},
};

pub struct CoreWatches {
    watcher: Watcher,
    running: BTreeMap<CoreWatch, Running>,
}

struct Running {
    watch: Watch,
    resource: Arc<Resource>,
    /// Filled only for the watches whose updates go through [`CoreWatches::objects_of`].
    keys: Store<ObjectKey, ()>,
}

impl CoreWatches {
    pub fn new(watcher: Watcher) -> Self {
        Self { watcher, running: BTreeMap::new() }
    }

    pub fn start(&mut self, id: CoreWatch, selection: Selection) {
        let resource = selection.resource.clone();
        let watch = self.watcher.watch(WatchId::Core(id), selection);
        self.running.insert(id, Running { watch, resource, keys: Store::default() });
    }

    /// Returns whether it was running.
    pub fn stop(&mut self, id: CoreWatch) -> bool {
        self.running.remove(&id).is_some()
    }

    /// Returns whether the update changes how far the watch can be trusted.
    pub fn note(&mut self, id: CoreWatch, update: &Update) -> bool {
        self.running.get_mut(&id).is_some_and(|running| running.watch.note(update))
    }

    /// The objects that an update is about, each as it now is, or `None` if it is gone.
    pub fn objects_of(&mut self, id: CoreWatch, update: Update) -> Vec<(ObjectKey, Option<Raw>)> {
        let Some(Running { resource, keys, .. }) = self.running.get_mut(&id) else { return Vec::new() };
        let key_of = |raw: &Raw| ObjectKey::new(resource, raw.namespace(), raw.name());
        match update {
            Update::Listing => {
                keys.begin_list();
                Vec::new()
            }
            Update::Seen(raw) => {
                keys.insert(key_of(&raw), ());
                vec![(key_of(&raw), Some(raw))]
            }
            Update::Gone(raw) => {
                keys.remove(&key_of(&raw));
                vec![(key_of(&raw), None)]
            }
            Update::Listed => keys.end_list().into_iter().map(|(key, ())| (key, None)).collect(),
            Update::Health(_) => Vec::new(),
        }
    }

    pub fn get(&self, id: CoreWatch) -> Option<&Watch> {
        self.running.get(&id).map(|running| &running.watch)
    }

    pub fn is_synced(&self, id: CoreWatch) -> bool {
        self.get(id).is_some_and(Watch::is_synced)
    }

    pub fn watches(&self) -> impl Iterator<Item = &Watch> {
        self.running.values().map(|running| &running.watch)
    }

    /// Whether enough is known to start on the policies.
    pub fn have_synced(&self) -> bool {
        self.running.iter().all(|(id, Running { watch, .. })| match id {
            CoreWatch::Ledgers | CoreWatch::UpdateRequests => true,
            // A role of an earlier release lacks the right to these, and that must not stop the rest.
            CoreWatch::Policies { family: Family::Generating | Family::Mutating, .. }
            | CoreWatch::CelExceptions
            | CoreWatch::Kyverno => watch.has_answered(),
            _ => watch.is_synced(),
        })
    }

    /// Why it cannot be told whether a CEL policy exists, or which exceptions it has.
    pub fn unread_kind(&self, policy: &PolicyId) -> Option<Problem> {
        if policy.family.is_classic() {
            return None;
        }
        let needed = [
            CoreWatch::Policies { family: policy.family, namespaced: policy.is_namespaced() },
            CoreWatch::CelExceptions,
        ];
        let watch = needed.into_iter().filter_map(|id| self.get(id)).find(|watch| !watch.is_synced())?;
        Some(Problem::at(
            "",
            watch.error().cloned().unwrap_or("the policies and exceptions have not been listed yet".into()),
        ))
    }
}
