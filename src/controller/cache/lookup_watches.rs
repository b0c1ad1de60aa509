//! The watches on sources and looked-up objects. Many narrow ones give way to a wider one.

use super::{
    lookup_objects::{Content, Found, LookupObjects, place_of},
    watch::{Watch, WatchId, Watcher},
};
use crate::{
    ambient::{HashMap, HashSet},
    api::{
        identity::Version,
        raw::{Raw, TooDeep},
        resource::ObjectKey,
        selection::Selection,
    },
    cluster::{ApiError, Task, watch::Update},
    controller::queue::Party,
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
    /// For the selections that have come to be read after a widened watch left some of their objects out.
    fetches: HashMap<Selection, Fetch>,
    max_bytes: usize,
    kept_bytes: usize,
    last_revision: u64,
}

struct Fetch {
    error: Option<Draft>,
    _task: Task,
}

struct LookupWatch {
    watch: Watch,
    objects: LookupObjects,
    /// It changes with any of its objects, and no other watch has had the same.
    revision: u64,
    /// Nothing was reading from it at the last sweep.
    is_unused: bool,
    opened_by: PolicyId,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// A rule reads it whatever its trigger. Such watches do not count towards [`MAX_OPENED_PER_POLICY`].
    EveryTrigger,
    OneTrigger,
}

/// What an update has done to the cache.
#[derive(Default)]
pub struct Applied {
    /// The watch can be trusted more or less than before.
    pub has_new_trust: bool,
    /// A selection of each object that has changed. Those of a first list do not count.
    pub changed: Vec<Selection>,
}

/// The selections whose watch sees everything that this one does, narrowest first.
pub fn widenings(selection: &Selection) -> [Selection; 4] {
    let copy = || selection.clone();
    [copy(), copy().within(""), copy().named(""), copy().within("").named("")]
}

impl LookupWatches {
    pub fn new(watcher: Watcher, max_bytes: usize) -> Self {
        let (watches, fetches) = Default::default();
        Self { watcher, watches, fetches, max_bytes, kept_bytes: 0, last_revision: 0 }
    }

    fn covering(&self, selection: &Selection) -> Option<(&Selection, &LookupWatch)> {
        // We may have rights in some namespaces only, so a wide watch that is denied covers nothing. Nor does one
        // whose reader has asked for too much.
        let is_usable = |(watched, found): &(&Selection, &LookupWatch)| {
            *watched == selection || !(found.watch.is_denied() || found.objects.is_evicted())
        };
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
            selection.resource.is(&key.resource.group, &key.resource.kind) && found.objects.has(&place)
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
        Ok(objects.within(selection))
    }

    /// While this stays the same, so do the selection's objects. `None` unless they are known.
    pub fn revision_of(&self, selection: &Selection) -> Option<u64> {
        self.covering(selection).filter(|(_, found)| found.watch.is_synced()).map(|(_, found)| found.revision)
    }

    /// Each object as JSON.
    pub fn objects<'a>(&'a self, selection: &'a Selection) -> Result<Vec<&'a str>, Unavailable> {
        let text = |found: &'a Found| match &found.content {
            Content::Json(json) => Ok(&**json),
            Content::TooDeep => Err(Unavailable::Failed(draft!["cannot read one of the ", selection, ": ", TooDeep])),
            Content::Unread => {
                let error = self.fetches.get(selection).and_then(|fetch| fetch.error.clone());
                Err(error.map_or(Unavailable::Pending, Unavailable::Failed))
            }
            Content::Evicted(_) => Err(Unavailable::Failed(draft![
                "sources and lookups take more than ",
                self.max_bytes >> 20,
                " MiB of memory, which leaves no room for the ",
                selection,
                ": select fewer objects, name their fields in jmesPath, or raise --cache-memory"
            ])),
        };
        self.found(selection)?.map(text).collect()
    }

    fn has_left_out(&self, selection: &Selection) -> bool {
        self.covering(selection).is_some_and(|(_, LookupWatch { objects, .. })| {
            objects.is_widened() && objects.within(selection).any(|found| matches!(found.content, Content::Unread))
        })
    }

    /// For a selection that is read from now on.
    pub fn fetch_left_out(&mut self, selection: &Selection) {
        if !self.fetches.contains_key(selection) && self.has_left_out(selection) {
            self.fetches.insert(selection.clone(), Fetch { error: None, _task: self.watcher.fetch(selection.clone()) });
        }
    }

    /// Returns whether the selection's readers have their answer.
    pub fn note_fetched(&mut self, selection: &Selection, fetched: Result<Vec<Raw>, ApiError>) -> bool {
        if let Some(watched) = self.covering(selection).map(|(watched, _)| watched.clone()) {
            self.change(&watched, |objects| fetched.iter().flatten().for_each(|raw| objects.fill_in(raw)));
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
        let counts = |found: &&LookupWatch| found.purpose == Purpose::OneTrigger && found.opened_by == *policy;
        self.watches.values().filter(counts).count() >= MAX_OPENED_PER_POLICY
    }

    pub fn open(&mut self, wanted: &Selection, policy: &PolicyId, purpose: Purpose) {
        let selection = self.widen_if_crowded(wanted);
        let watch = self.watcher.watch(WatchId::Lookup(selection.clone()), selection.clone());
        let objects = LookupObjects::new(selection.clone(), selection != *wanted);
        self.watches.insert(
            selection,
            LookupWatch { watch, objects, revision: 0, is_unused: false, opened_by: policy.clone(), purpose },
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
        // A wider watch that is open, and yet did not cover this read, has been denied or evicted.
        if self.watches.contains_key(&wider) { exact } else { wider }
    }

    /// Closes the watches that cover none of these selections. Returns the evicted ones for which there is room now.
    pub fn retain<'a>(&mut self, wanted: impl Iterator<Item = &'a Selection>, grace: Grace) -> Vec<Selection> {
        let wanted: HashSet<&Selection> = wanted.collect();
        self.fetches.retain(|selection, _| wanted.contains(selection));
        let used: HashSet<Selection> =
            wanted.iter().filter_map(|selection| self.covering(selection)).map(|(open, _)| open.clone()).collect();
        self.watches.retain(|selection, found| {
            let was_unused = std::mem::replace(&mut found.is_unused, !used.contains(selection));
            !found.is_unused || (grace == Grace::OneSweep && !was_unused)
        });
        self.count_kept();
        let is_short = self.watches.values().any(|found| found.objects.bytes().evicted > 0);
        if is_short { self.readmit(&wanted) } else { Vec::new() }
    }

    fn count_kept(&mut self) {
        self.kept_bytes = self.watches.values().map(|found| found.objects.bytes().kept).sum();
    }

    /// Lets go of what is no longer read, and gives the room to what was evicted. Its readers have to ask again.
    fn readmit(&mut self, wanted: &HashSet<&Selection>) -> Vec<Selection> {
        let is_read = |object: &Selection| widenings(object).iter().any(|wider| wanted.contains(wider));
        self.watches.values_mut().for_each(|found| found.objects.release_unread(is_read));
        self.count_kept();
        let (mut room, mut readmitted) = (self.max_bytes.saturating_sub(self.kept_bytes), Vec::new());
        let mut take_room = |bytes: usize| room.checked_sub(bytes).map(|left| room = left).is_some();
        self.watches.retain(|selection, LookupWatch { objects, .. }| {
            let is_replaced = objects.is_evicted() && take_room(objects.bytes().evicted);
            readmitted.extend(is_replaced.then(|| selection.clone()));
            readmitted.extend(objects.readmit(&mut take_room));
            !is_replaced
        });
        self.count_kept();
        readmitted
    }

    /// Every change to a watch's objects goes through here, so that none can miss being counted.
    fn change<T>(&mut self, watched: &Selection, change: impl FnOnce(&mut LookupObjects) -> T) -> Option<T> {
        let LookupWatch { objects, .. } = self.watches.get_mut(watched)?;
        self.kept_bytes -= objects.bytes().kept;
        let result = change(objects);
        self.kept_bytes += objects.bytes().kept;
        Some(result)
    }

    fn revise(&mut self, watched: &Selection) {
        self.last_revision += 1;
        if let Some(found) = self.watches.get_mut(watched) {
            found.revision = self.last_revision;
        }
    }

    /// The largest watch of the party that holds the most, so that many small watches cannot push out another's large one.
    fn next_to_evict(&self) -> Option<Selection> {
        let mut by_party = HashMap::<Party, usize>::default();
        for found in self.watches.values() {
            *by_party.entry(Party::of(&found.opened_by)).or_default() += found.objects.bytes().kept;
        }
        let weight = |found: &LookupWatch| (by_party.get(&Party::of(&found.opened_by)), found.objects.bytes().kept);
        self.watches.iter().max_by_key(|(_, found)| weight(found)).map(|(selection, _)| selection.clone())
    }

    /// Evicts while the cache is over its limit. Returns what has been evicted.
    pub fn make_room(&mut self) -> Vec<Selection> {
        let mut evicted = Vec::new();
        while self.kept_bytes > self.max_bytes
            && let Some(largest) = self.next_to_evict()
        {
            evicted.extend(self.change(&largest, LookupObjects::evict));
            self.revise(&largest);
        }
        evicted
    }

    pub fn apply(&mut self, selection: &Selection, update: Update, is_read: impl Fn(Selection) -> bool) -> Applied {
        let Some(LookupWatch { watch, .. }) = self.watches.get_mut(selection) else { return Applied::default() };
        let (was_synced, has_new_trust) = (watch.is_synced(), watch.note(&update));
        let one = |(namespace, name)| selection.clone().within(namespace).named(name);
        let changed = self.change(selection, |objects| match update {
            Update::Listing => {
                objects.begin_list();
                Vec::new()
            }
            Update::Seen(raw) => {
                let has_changed = objects.see(&raw, || widenings(&one(place_of(&raw))).into_iter().any(is_read));
                has_changed.then(|| place_of(&raw)).into_iter().collect()
            }
            Update::Gone(raw) => Some(place_of(&raw)).filter(|place| objects.remove(place)).into_iter().collect(),
            Update::Listed => objects.end_list(),
            Update::Health(_) => Vec::new(),
        });
        let changed = changed.unwrap_or_default();
        if has_new_trust || !changed.is_empty() {
            self.revise(selection);
        }
        Applied { has_new_trust, changed: changed.into_iter().filter(|_| was_synced).map(one).collect() }
    }
}
