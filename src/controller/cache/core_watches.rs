//! The watches that run whatever the policies say.

use std::{collections::BTreeMap, time::Duration};

pub use super::watch::CoreWatch;
use super::{
    store::Store,
    watch::{Watch, WatchId, Watcher},
};
use crate::{
    api::{raw::Raw, resource::ObjectKey, selection::Selection},
    cluster::watch::Update,
    message::Draft,
    policy::{Family, PolicyId, Problem},
};

pub struct CoreWatches {
    watcher: Watcher,
    running: BTreeMap<CoreWatch, Running>,
}

struct Running {
    watch: Watch,
    selection: Selection,
    /// Filled only for the watches whose updates go through [`CoreWatches::objects_of`].
    keys: Store<ObjectKey, ()>,
}

impl CoreWatches {
    pub fn new(watcher: Watcher) -> Self {
        Self { watcher, running: BTreeMap::new() }
    }

    pub fn start(&mut self, id: CoreWatch, selection: Selection) {
        let watch = self.watcher.watch(WatchId::Core(id), selection.clone());
        self.running.insert(id, Running { watch, selection, keys: Store::default() });
    }

    /// Starts, replaces or stops a watch. Returns whether it did any of that.
    pub fn align(&mut self, id: CoreWatch, wanted: Option<Selection>) -> bool {
        match wanted {
            None => self.stop(id),
            Some(wanted) if self.running.get(&id).is_some_and(|running| running.selection == wanted) => false,
            Some(wanted) => {
                self.start(id, wanted);
                true
            }
        }
    }

    /// Starts those anew that have been denied.
    pub fn retry_denied(&mut self) {
        for (id, Running { watch, selection, .. }) in &mut self.running {
            if watch.is_denied() {
                *watch = self.watcher.watch(WatchId::Core(*id), selection.clone());
            }
        }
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
        let Some(Running { selection, keys, .. }) = self.running.get_mut(&id) else { return Vec::new() };
        let key_of = |raw: &Raw| ObjectKey::new(&selection.resource, raw.namespace(), raw.name());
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

    /// Whether an update shows an object that the watch has shown before.
    pub fn is_repeat(&self, id: CoreWatch, update: &Update) -> bool {
        let (Some(Running { selection, keys, .. }), Update::Seen(raw)) = (self.running.get(&id), update) else {
            return false;
        };
        keys.get(&ObjectKey::new(&selection.resource, raw.namespace(), raw.name())).is_some()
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
            CoreWatch::Ledgers | CoreWatch::UpdateRequests | CoreWatch::IgnoredExceptions { .. } => true,
            // A role of an earlier release lacks the right to these, and that must not stop the rest.
            CoreWatch::Policies { family: Family::Generating | Family::Mutating, .. } | CoreWatch::CelExceptions => {
                watch.has_answered()
            }
            CoreWatch::Kyverno | CoreWatch::KyvernoDeployments | CoreWatch::OwnSettings => watch.is_conclusive(),
            _ => watch.is_synced(),
        })
    }

    /// The denial of a watch without which no work begins.
    pub fn denial_lasting(&self, time: Duration) -> Option<&Draft> {
        let is_needed = |id: &CoreWatch| {
            matches!(
                id,
                CoreWatch::Crds
                    | CoreWatch::Namespaces
                    | CoreWatch::Ledgers
                    | CoreWatch::Settings
                    | CoreWatch::Exceptions
                    | CoreWatch::Policies { family: Family::Classic, .. }
            )
        };
        let mut needed = self.running.iter().filter(|(id, _)| is_needed(id)).map(|(_, running)| &running.watch);
        needed.find(|watch| watch.denied_since().is_some_and(|since| since.elapsed() >= time))?.error()
    }

    /// Why a watch of the policy's kind, or of its exceptions, has not shown them.
    pub(super) fn unread_kind(&self, policy: &PolicyId) -> Option<Problem> {
        let needed = [
            CoreWatch::Policies { family: policy.family, namespaced: policy.is_namespaced() },
            CoreWatch::of_exceptions(policy.family).0,
        ];
        let is_read = if policy.family.is_classic() { Watch::has_listed } else { Watch::is_synced };
        let watch = needed.into_iter().filter_map(|id| self.get(id)).find(|watch| !is_read(watch))?;
        Some(Problem::at(
            "",
            watch.error().cloned().unwrap_or("the policies and exceptions have not been listed yet".into()),
        ))
    }
}
