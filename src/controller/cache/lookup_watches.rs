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
    cluster::{ApiError, Task, watch::Update},
    message::{Draft, draft},
    policy::{PolicyId, Projection, Unavailable},
};

/// Past this many watches on one kind, reads that differ by namespace or name share a wider one.
const NARROW_WATCHES: usize = 8;
/// Reads that differ by selector cannot share a watch. The limit is each policy's, so that none can starve another.
pub const MAX_OPENED_PER_POLICY: usize = 256;

/// A widened watch keeps some small objects that nothing reads yet, because the next trigger may.
const SMALL_OBJECT_BYTES: usize = 4 << 10;
const SPARE_BYTES: usize = 2 << 20;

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
    /// For the selections that have come to be read after a widened watch left some of their objects out.
    fetches: HashMap<Selection, Fetch>,
}

struct Fetch {
    error: Option<Draft>,
    _task: Task,
}

struct LookupWatch {
    watch: Watch,
    /// By namespace and name.
    objects: Store<(Text, Text), Found>,
    /// Nothing was reading from it at the last sweep.
    is_unused: bool,
    /// `None` for a watch on what a rule reads whatever its trigger. Those count against no limit.
    opened_by: Option<PolicyId>,
    /// Only if it is wider than what was asked for: the room that is left for objects that nothing reads.
    spare_bytes: Option<usize>,
}

struct Found {
    /// `None` if it was left out, because nothing read it.
    json: Option<Result<Box<str>, TooDeep>>,
    version: Version,
    /// Of everything but its version.
    digest: u64,
}

impl Found {
    fn read(raw: &Raw, selection: &Selection) -> Self {
        let object = raw.parse(&selection.resource).map(|object| Projection::keep_parts(selection, object));
        let json = Some(object.as_ref().map(|object| object.to_string().into()).map_err(Clone::clone));
        let mut object = object.unwrap_or_default();
        take(&mut object, &["metadata", "resourceVersion"]);
        Self { json, version: raw.version(), digest: Digest::of(&object).short() }
    }

    fn left_out(raw: &Raw) -> Self {
        Self { json: None, version: raw.version(), digest: 0 }
    }
}

/// The selections whose watch sees everything that this one does, narrowest first.
pub fn widenings(selection: &Selection) -> [Selection; 4] {
    let copy = || selection.clone();
    [copy(), copy().within(""), copy().named(""), copy().within("").named("")]
}

fn place(raw: &Raw) -> (Text, Text) {
    (raw.namespace().into(), raw.name().into())
}

fn within<'a>(objects: &'a Store<(Text, Text), Found>, selection: &'a Selection) -> impl Iterator<Item = &'a Found> {
    let fits = |wanted: &str, actual: &str| wanted.is_empty() || wanted == actual;
    let from = objects.range((selection.namespace.clone(), selection.name.clone())..);
    let inside = from.take_while(move |((namespace, _), _)| fits(&selection.namespace, namespace));
    let candidates = inside.take(if selection.key().is_some() { 1 } else { usize::MAX });
    candidates.filter(move |((_, name), _)| fits(&selection.name, name)).map(|(_, found)| found)
}

impl LookupWatches {
    pub fn new(watcher: Watcher) -> Self {
        Self { watcher, watches: HashMap::default(), fetches: HashMap::default() }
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
        Ok(within(objects, selection))
    }

    /// Each object as JSON.
    pub fn objects<'a>(&'a self, selection: &'a Selection) -> Result<Vec<&'a str>, Unavailable> {
        let text = |found: &'a Found| match &found.json {
            Some(json) => json.as_deref().map_err(|error| {
                Unavailable::Failed(draft!["cannot read one of the ", selection, ": ", Draft::words(error)])
            }),
            None => {
                let error = self.fetches.get(selection).and_then(|fetch| fetch.error.clone());
                Err(error.map_or(Unavailable::Pending, Unavailable::Failed))
            }
        };
        self.found(selection)?.map(text).collect()
    }

    fn has_left_out(&self, selection: &Selection) -> bool {
        let Some((_, LookupWatch { objects, spare_bytes: Some(_), .. })) = self.covering(selection) else {
            return false;
        };
        within(objects, selection).any(|found| found.json.is_none())
    }

    /// For a selection that is read from now on.
    pub fn fetch_left_out(&mut self, selection: &Selection) {
        if !self.fetches.contains_key(selection) && self.has_left_out(selection) {
            self.fetches.insert(selection.clone(), Fetch { error: None, _task: self.watcher.fetch(selection.clone()) });
        }
    }

    /// Returns whether the selection's readers have their answer. Only the version that the watch has shown is taken, so
    /// that a read and an event cannot overtake each other.
    pub fn note_fetched(&mut self, selection: &Selection, fetched: Result<Vec<Raw>, ApiError>) -> bool {
        let watched = self.covering(selection).map(|(watched, _)| watched.clone());
        if let Some(LookupWatch { objects, .. }) = watched.and_then(|watched| self.watches.get_mut(&watched)) {
            for raw in fetched.iter().flatten() {
                if let Some(found) = objects.get_mut(&place(raw)).filter(|found| found.version == raw.version()) {
                    *found = Found::read(raw, selection);
                }
            }
        }
        if !self.has_left_out(selection) {
            return self.fetches.remove(selection).is_some();
        }
        let error = fetched.as_ref().err().map(Draft::from);
        self.fetches.get_mut(selection).is_some_and(|fetch| std::mem::replace(&mut fetch.error, error) != fetch.error)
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
        let spare_bytes = (selection != *wanted).then_some(SPARE_BYTES);
        self.watches.insert(
            selection,
            LookupWatch { watch, objects: Store::default(), is_unused: false, opened_by: policy.cloned(), spare_bytes },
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
        let wanted: HashSet<&Selection> = wanted.collect();
        self.fetches.retain(|selection, _| wanted.contains(selection));
        let used: HashSet<Selection> =
            wanted.into_iter().filter_map(|selection| self.covering(selection)).map(|(open, _)| open.clone()).collect();
        self.watches.retain(|selection, found| {
            let was_unused = std::mem::replace(&mut found.is_unused, !used.contains(selection));
            !found.is_unused || (grace == Grace::OneSweep && !was_unused)
        });
    }

    /// Returns whether the update changes how far the watch can be trusted, and a selection of each object that it
    /// changes. The objects of a first list do not count as changed.
    pub fn apply(
        &mut self,
        selection: &Selection,
        update: Update,
        is_read: impl Fn(Selection) -> bool,
    ) -> (bool, Vec<Selection>) {
        let Some(LookupWatch { watch, objects, spare_bytes, .. }) = self.watches.get_mut(selection) else {
            return (false, Vec::new());
        };
        let was_synced = watch.is_synced();
        let has_new_trust = watch.note(&update);

        let mut changed = Vec::new();
        match update {
            Update::Listing => objects.begin_list(),
            Update::Seen(raw) => {
                let is_kept = spare_bytes.as_mut().is_none_or(|spare| {
                    let readable_as = widenings(&selection.clone().within(raw.namespace()).named(raw.name()));
                    let left = spare.checked_sub(raw.json().len()).filter(|_| raw.json().len() <= SMALL_OBJECT_BYTES);
                    readable_as.into_iter().any(&is_read) || left.map(|left| *spare = left).is_some()
                });
                let found = if is_kept { Found::read(&raw, selection) } else { Found::left_out(&raw) };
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
