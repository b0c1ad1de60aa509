//! The watches on sources and looked-up objects. Many narrow ones give way to a wider one.

use super::{
    store::Store,
    watch::{Watch, WatchId, Watcher},
};
use crate::{
    ambient::{HashMap, HashSet},
    api::{
        identity::Version,
        object::{Digest, take},
        raw::{Raw, TooDeep},
        resource::{ObjectKey, Text},
        selection::Selection,
    },
    cluster::watch::Update,
    message::{Draft, draft},
    policy::{PolicyId, Unavailable},
};

/// Past this many watches on one kind, reads that differ by namespace or name share a wider one.
const NARROW_WATCHES: usize = 8;
/// Reads that differ by selector cannot share a watch. The limit is each policy's, so that none can starve another.
pub const MAX_OPENED_PER_POLICY: usize = 256;

/// How long a watch that nothing reads stays open.
#[derive(Clone, Copy, PartialEq)]
pub enum Grace {
    /// This lets a burst of triggers share one list.
    OneSweep,
    None,
}

pub struct LookupWatches {
    watcher: Watcher,
    watches: HashMap<Selection, LookupWatch>,
}

struct LookupWatch {
    watch: Watch,
    /// By namespace and name.
    objects: Store<(Text, Text), Found>,
    /// Nothing was reading from it at the last sweep.
    is_unused: bool,
    /// `None` for a watch on what a rule reads whatever its trigger. Those count against no limit.
    opened_by: Option<PolicyId>,
}

struct Found {
    json: Result<Box<str>, TooDeep>,
    version: Version,
    /// Of everything but its version.
    digest: u64,
}

impl Found {
    fn read(raw: &Raw, selection: &Selection) -> Self {
        let object = raw.parse(&selection.resource);
        let json = object.as_ref().map(|object| object.to_string().into()).map_err(Clone::clone);
        let mut object = object.unwrap_or_default();
        take(&mut object, &["metadata", "resourceVersion"]);
        Self { json, version: raw.version(), digest: Digest::of(&object).short() }
    }
}

/// The selections whose watch sees everything that this one does, narrowest first.
pub fn widenings(selection: &Selection) -> [Selection; 4] {
    let copy = || selection.clone();
    [copy(), copy().within(""), copy().named(""), copy().within("").named("")]
}

impl LookupWatches {
    pub fn new(watcher: Watcher) -> Self {
        Self { watcher, watches: HashMap::default() }
    }

    fn covering(&self, selection: &Selection) -> Option<(&Selection, &LookupWatch)> {
        // We may have rights in some namespaces only, so a wide watch that is denied covers nothing.
        let is_usable =
            |(watched, found): &(&Selection, &LookupWatch)| *watched == selection || !found.watch.is_denied();
        widenings(selection).iter().filter_map(|wider| self.watches.get_key_value(wider)).find(is_usable)
    }

    pub fn watch_for(&self, selection: &Selection) -> Option<&Watch> {
        self.covering(selection).map(|(_, found)| &found.watch)
    }

    pub fn watches(&self) -> impl ExactSizeIterator<Item = &Watch> {
        self.watches.values().map(|found| &found.watch)
    }

    /// Every selection that a reader may have asked for, and whose answer holds this object.
    pub fn selections_holding(&self, key: &ObjectKey) -> Vec<Selection> {
        let place = (key.namespace.clone(), key.name.clone());
        let holders = self.watches.iter().filter(|(selection, found)| {
            selection.resource.is(&key.resource.group, &key.resource.kind) && found.objects.get(&place).is_some()
        });
        holders
            .flat_map(|(selection, _)| {
                widenings(&selection.clone().within(key.namespace.clone()).named(key.name.clone()))
            })
            .collect()
    }

    fn found<'a>(&'a self, selection: &'a Selection) -> Result<impl Iterator<Item = &'a Found>, Unavailable> {
        let (_, LookupWatch { watch, objects, .. }) = self.covering(selection).ok_or(Unavailable::Pending)?;
        if !watch.is_synced() {
            return Err(watch.error().map_or(Unavailable::Pending, |why| Unavailable::Failed(why.clone())));
        }
        let fits = |wanted: &str, actual: &str| wanted.is_empty() || wanted == actual;
        let from = objects.range((selection.namespace.clone(), selection.name.clone())..);
        let inside = from.take_while(move |((namespace, _), _)| fits(&selection.namespace, namespace));
        let candidates = inside.take(if selection.key().is_some() { 1 } else { usize::MAX });
        Ok(candidates.filter(move |((_, name), _)| fits(&selection.name, name)).map(|(_, found)| found))
    }

    /// Each object as JSON.
    pub fn objects<'a>(&'a self, selection: &'a Selection) -> Result<Vec<&'a str>, Unavailable> {
        let texts: Result<_, _> = self.found(selection)?.map(|found| found.json.as_deref()).collect();
        texts.map_err(|error| {
            Unavailable::Failed(draft!["cannot read one of the ", selection, ": ", Draft::words(error)])
        })
    }

    /// Whether the cache holds just these versions of a selection.
    pub fn agrees_with(&self, selection: &Selection, live: &[Raw]) -> bool {
        let sorted = |mut versions: Vec<Version>| {
            versions.sort_unstable();
            versions
        };
        let cached = self.found(selection).map(|found| sorted(found.map(|object| object.version).collect()));
        cached == Ok(sorted(live.iter().map(Raw::version).collect()))
    }

    pub fn is_over_limit(&self, policy: &PolicyId) -> bool {
        self.watches.values().filter(|found| found.opened_by.as_ref() == Some(policy)).count() >= MAX_OPENED_PER_POLICY
    }

    pub fn open(&mut self, wanted: &Selection, policy: Option<&PolicyId>) {
        let selection = self.widen_if_crowded(wanted);
        let watch = self.watcher.watch(WatchId::Lookup(selection.clone()), selection.clone());
        self.watches.insert(
            selection,
            LookupWatch { watch, objects: Store::default(), is_unused: false, opened_by: policy.cloned() },
        );
    }

    fn widen_if_crowded(&self, wanted: &Selection) -> Selection {
        let [exact, by_name, by_namespace, whole] = widenings(wanted);
        let alike: Vec<&Selection> =
            self.watches.keys().filter(|open| (*open).clone().within("").named("") == whole).collect();
        let wider = if alike.iter().filter(|open| open.name == wanted.name).count() >= NARROW_WATCHES {
            by_name
        } else if alike.iter().filter(|open| open.namespace == wanted.namespace).count() >= NARROW_WATCHES {
            by_namespace
        } else if alike.len() >= NARROW_WATCHES * NARROW_WATCHES {
            whole
        } else {
            return exact;
        };
        // A wider watch that is open, and yet did not cover this read, has been denied.
        if self.watches.contains_key(&wider) { exact } else { wider }
    }

    /// Closes the watches that cover none of these selections.
    pub fn retain<'a>(&mut self, wanted: impl Iterator<Item = &'a Selection>, grace: Grace) {
        let used: HashSet<Selection> =
            wanted.filter_map(|selection| self.covering(selection)).map(|(open, _)| open.clone()).collect();
        self.watches.retain(|selection, found| {
            let was_unused = std::mem::replace(&mut found.is_unused, !used.contains(selection));
            !found.is_unused || (grace == Grace::OneSweep && !was_unused)
        });
    }

    /// Returns whether the update changes how far the watch can be trusted, and a selection of each object that it
    /// changes. The objects of a first list do not count as changed.
    pub fn apply(&mut self, selection: &Selection, update: Update) -> (bool, Vec<Selection>) {
        let Some(LookupWatch { watch, objects, .. }) = self.watches.get_mut(selection) else {
            return (false, Vec::new());
        };
        let was_synced = watch.is_synced();
        let has_new_trust = watch.note(&update);
        let place = |raw: &Raw| (Text::from(raw.namespace()), Text::from(raw.name()));
        let mut changed = Vec::new();
        match update {
            Update::Listing => objects.begin_list(),
            Update::Seen(raw) => {
                let found = Found::read(&raw, selection);
                let digest = found.digest;
                if objects.insert(place(&raw), found).is_none_or(|old| old.digest != digest) {
                    changed.push(place(&raw));
                }
            }
            Update::Gone(raw) => changed.extend(objects.remove(&place(&raw)).map(|_| place(&raw))),
            Update::Listed => changed.extend(objects.end_list().into_iter().map(|(place, _)| place)),
            Update::Health(_) => {}
        }
        if !was_synced {
            changed.clear();
        }
        (
            has_new_trust,
            changed.into_iter().map(|(namespace, name)| selection.clone().within(namespace).named(name)).collect(),
        )
    }
}
