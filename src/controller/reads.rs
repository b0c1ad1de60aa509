//! Sources and lookups, served from watches that start when a rule first asks.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use serde_json::Value;

use super::{
    queue::Lane,
    rules::ItemId,
    state::{Feed, Link, State},
};
use crate::{
    api::{
        object::{Digest, take},
        raw::{Raw, TooDeep},
        resource::Text,
        selection::Selection,
    },
    cluster::{
        backoff,
        watch::{Task, Update},
    },
    policy::{Lookups, PolicyId, Read, Unavailable},
};

/// Past this many watches on one kind, reads that differ by namespace or name share a wider one.
const NARROW_WATCHES: usize = 8;
/// Reads that differ by selector or path cannot share a watch. The limit is each policy's, so none can starve another.
const MAX_OPENED_PER_POLICY: usize = 256;
const MAX_BYTES_PER_EVALUATION: usize = 32 << 20;
const PATH_POLL: Duration = Duration::from_secs(300);
/// A change that concerns more items than this waits behind fresh triggers.
const FEW_READERS: usize = 16;

#[derive(Default)]
pub struct Reads {
    watches: HashMap<Selection, ReadWatch>,
    paths: HashMap<String, PolledPath>,
    readers: HashMap<Arc<Read>, HashSet<ItemId>>,
    fixed: HashSet<Read>,
}

struct ReadWatch {
    feed: Feed,
    /// By namespace and name.
    objects: BTreeMap<(Text, Text), Found>,
    /// Nothing read from it at the last sweep.
    unused: bool,
    /// Nothing for a read that a rule makes for every trigger alike.
    opened_by: Option<PolicyId>,
}

struct Found {
    json: Result<Box<str>, TooDeep>,
    version: u64,
    /// Of everything but its version.
    digest: u64,
    in_this_list: bool,
}

struct PolledPath {
    answer: Result<Option<Value>, Unavailable>,
    opened_by: Option<PolicyId>,
    _task: Task,
}

/// The selections whose watch sees everything that this one does, narrowest first.
fn widenings(selection: &Selection) -> [Selection; 4] {
    let copy = || selection.clone();
    [copy(), copy().within(""), copy().named(""), copy().within("").named("")]
}

impl Reads {
    fn covering(&self, selection: &Selection) -> Option<(&Selection, &ReadWatch)> {
        // We may have rights in some namespaces only, so a wide watch that is denied covers nothing.
        let usable = |(own, watch): &(&Selection, &ReadWatch)| *own == selection || !watch.feed.is_denied();
        widenings(selection).iter().filter_map(|wider| self.watches.get_key_value(wider)).find(usable)
    }

    pub fn feed(&self, read: &Read) -> Option<&Feed> {
        let Read::Objects(selection) = read else { return None };
        self.covering(selection).map(|(_, watch)| &watch.feed)
    }

    pub fn feeds(&self) -> impl Iterator<Item = &Feed> {
        self.watches.values().map(|watch| &watch.feed)
    }

    pub fn is_settled(&self, read: &Read) -> bool {
        self.feed(read).is_none_or(Feed::is_settled)
    }

    fn found<'a>(&'a self, selection: &'a Selection) -> Result<impl Iterator<Item = &'a Found>, Unavailable> {
        let (_, watch) = self.covering(selection).ok_or(Unavailable::Pending)?;
        if !watch.feed.synced {
            return Err(watch.feed.trouble().map_or(Unavailable::Pending, |why| Unavailable::Failed(why.into())));
        }
        let fits = |wanted: &str, actual: &str| wanted.is_empty() || wanted == actual;
        let from = watch.objects.range((selection.namespace.clone(), selection.name.clone())..);
        let inside = from.take_while(move |((namespace, _), _)| fits(&selection.namespace, namespace));
        let candidates = inside.take(if selection.key().is_some() { 1 } else { usize::MAX });
        Ok(candidates.filter(move |((_, name), _)| fits(&selection.name, name)).map(|(_, found)| found))
    }

    /// Whether the cache holds just these versions of a selection.
    pub fn agrees_with(&self, selection: &Selection, live: &[Raw]) -> bool {
        let sorted = |mut versions: Vec<u64>| {
            versions.sort_unstable();
            versions
        };
        let cached = self.found(selection).map(|found| sorted(found.map(|object| object.version).collect()));
        cached == Ok(sorted(live.iter().map(Raw::version).collect()))
    }

    fn is_open(&self, read: &Read) -> bool {
        match read {
            Read::Objects(selection) => self.covering(selection).is_some(),
            Read::Path(path) => self.paths.contains_key(path),
        }
    }

    fn is_at_limit(&self, policy: &PolicyId) -> bool {
        let openers =
            self.watches.values().map(|watch| &watch.opened_by).chain(self.paths.values().map(|path| &path.opened_by));
        openers.flatten().filter(|opener| *opener == policy).count() >= MAX_OPENED_PER_POLICY
    }

    fn open(&mut self, read: &Read, policy: Option<&PolicyId>, link: &Link) {
        if self.is_open(read) || policy.is_some_and(|policy| self.is_at_limit(policy)) {
            return;
        }
        let opened_by = policy.cloned();
        match read {
            Read::Objects(selection) => {
                let selection = self.scope_for(selection);
                let own = selection.clone();
                let feed = link.feed(selection.clone(), move |state, update| state.on_read_update(&own, update));
                self.watches.insert(selection, ReadWatch { feed, objects: BTreeMap::new(), unused: false, opened_by });
            }
            Read::Path(path) => {
                let task = Task::spawn(poll_path(link.clone(), path.clone()));
                self.paths
                    .insert(path.clone(), PolledPath { answer: Err(Unavailable::Pending), opened_by, _task: task });
            }
        }
    }

    fn scope_for(&self, wanted: &Selection) -> Selection {
        let [exact, by_name, by_namespace, whole] = widenings(wanted);
        let alike: Vec<&Selection> =
            self.watches.keys().filter(|own| (*own).clone().within("").named("") == whole).collect();
        let sharing = |same: &dyn Fn(&Selection) -> bool| alike.iter().filter(|own| same(own)).count();
        let wider = if sharing(&|own| own.name == wanted.name) >= NARROW_WATCHES {
            by_name
        } else if sharing(&|own| own.namespace == wanted.namespace) >= NARROW_WATCHES {
            by_namespace
        } else if alike.len() >= NARROW_WATCHES * NARROW_WATCHES {
            whole
        } else {
            return exact;
        };
        if self.watches.contains_key(&wider) { exact } else { wider }
    }

    /// Stops what nothing has read for two sweeps, so that a burst of triggers shares one list.
    fn sweep(&mut self) {
        let reads = || self.readers.keys().map(|read| &**read).chain(&self.fixed);
        let objects =
            reads().filter_map(|read| if let Read::Objects(selection) = read { Some(selection) } else { None });
        let used: HashSet<Selection> = objects.filter_map(|s| self.covering(s)).map(|(own, _)| own.clone()).collect();
        let polled: HashSet<Read> = reads().filter(|read| matches!(read, Read::Path(_))).cloned().collect();
        self.paths.retain(|path, _| polled.contains(&Read::Path(path.clone())));
        self.watches.retain(|own, watch| {
            let unused = !used.contains(own);
            !(std::mem::replace(&mut watch.unused, unused) && unused)
        });
    }
}

async fn poll_path(link: Link, path: String) {
    let mut failures = 0;
    loop {
        let answer = link.client.get_path(&path).await.map_err(|error| Unavailable::Failed(error.to_string()));
        let pause = if answer.is_ok() { PATH_POLL } else { backoff::WORK.delay(failures) };
        failures = if answer.is_ok() { 0 } else { failures + 1 };
        if let Some(shared) = link.shared.upgrade() {
            let mut state = shared.state.lock();
            if let Some(polled) = state.reads.paths.get_mut(&path).filter(|polled| polled.answer != answer) {
                polled.answer = answer;
                state.wake_readers(&[Read::Path(path.clone())], None);
                shared.signals.work.notify_one();
            }
        }
        tokio::time::sleep(pause).await;
    }
}

/// Answers one evaluation's lookups, and notes what it asked for.
pub struct CacheLookups<'a> {
    reads: &'a Reads,
    policy: &'a PolicyId,
    asked: RefCell<HashSet<Read>>,
    bytes: Cell<usize>,
}

impl<'a> CacheLookups<'a> {
    pub fn new(reads: &'a Reads, policy: &'a PolicyId) -> Self {
        Self { reads, policy, asked: RefCell::default(), bytes: Cell::new(0) }
    }

    pub fn into_asked(self) -> Vec<Read> {
        let mut asked: Vec<Read> = self.asked.into_inner().into_iter().collect();
        asked.sort();
        asked
    }

    fn parse(&self, found: &Found, selection: &Selection) -> Result<Value, Unavailable> {
        let unreadable = || Unavailable::Failed(format!("cannot read one of the {selection}: {TooDeep}"));
        let json = found.json.as_ref().map_err(|_| unreadable())?;
        self.bytes.set(self.bytes.get() + json.len());
        if self.bytes.get() > MAX_BYTES_PER_EVALUATION {
            let limit = MAX_BYTES_PER_EVALUATION >> 20;
            return Err(Unavailable::Failed(format!("one trigger reads more than {limit} MiB: select fewer objects")));
        }
        serde_json::from_str(json).map_err(|_| unreadable())
    }
}

impl Lookups for CacheLookups<'_> {
    fn read(&self, read: &Read) -> Result<Vec<Value>, Unavailable> {
        self.asked.borrow_mut().insert(read.clone());
        if !self.reads.is_open(read) && self.reads.is_at_limit(self.policy) {
            return Err(Unavailable::Failed(format!(
                "the policy follows {MAX_OPENED_PER_POLICY} different lookups already: use one selector for all \
                 triggers, and filter with jmesPath"
            )));
        }
        match read {
            Read::Objects(selection) => {
                self.reads.found(selection)?.map(|found| self.parse(found, selection)).collect()
            }
            Read::Path(path) => {
                let answer =
                    self.reads.paths.get(path).map_or(Err(Unavailable::Pending), |polled| polled.answer.clone());
                Ok(answer?.into_iter().collect())
            }
        }
    }
}

impl State {
    /// Watches what every trigger will read, so that a missing right shows before the first trigger does.
    pub fn align_fixed_reads(&mut self) {
        let reads = self.rules().flat_map(|rule| &rule.binding.reads);
        let fixed: HashSet<Read> = reads.filter(|read| matches!(read, Read::Objects(_))).cloned().collect();
        let dropped = std::mem::replace(&mut self.reads.fixed, fixed.clone());
        fixed.iter().for_each(|read| self.reads.open(read, None, &self.link));
        if dropped.iter().any(|read| !fixed.contains(read)) {
            // Twice, because one that is polled or denied would go on making calls for a policy that is gone.
            self.sweep_reads();
            self.sweep_reads();
        }
    }

    /// Gives the room that this makes to reads that were over their policy's limit.
    pub fn sweep_reads(&mut self) {
        let open = |reads: &Reads| reads.watches.len() + reads.paths.len();
        let before = open(&self.reads);
        self.reads.sweep();
        if open(&self.reads) < before {
            let refused = self.reads.readers.keys().filter(|read| !self.reads.is_open(read));
            self.wake_readers(&refused.map(|read| (**read).clone()).collect::<Vec<_>>(), None);
        }
    }

    pub fn set_reads(&mut self, id: &ItemId, reads: Vec<Read>) {
        reads.iter().for_each(|read| self.reads.open(read, Some(&id.rule.policy), &self.link));
        let Some(item) = self.item_mut(id).filter(|item| !item.reads.iter().map(|read| &**read).eq(&reads)) else {
            return;
        };
        for read in std::mem::take(&mut item.reads) {
            let readers = &mut self.reads.readers;
            if readers.get_mut(&read).is_some_and(|items| items.remove(id) && items.is_empty()) {
                readers.remove(&read);
            }
        }
        let share = |read: Read| {
            let entry = self.reads.readers.entry(Arc::new(read));
            let read = entry.key().clone();
            entry.or_default().insert(id.clone());
            read
        };
        let shared = reads.into_iter().map(share).collect();
        if let Some(item) = self.item_mut(id) {
            item.reads = shared;
        }
    }

    fn on_read_update(&mut self, selection: &Selection, update: Update) {
        let Some(watch) = self.reads.watches.get_mut(selection) else { return };
        let (was_synced, trust_changed) = (watch.feed.synced, watch.feed.note(&update));
        let place = |raw: &Raw| (Text::from(raw.namespace()), Text::from(raw.name()));
        let changed: Vec<(Text, Text)> = match update {
            Update::Listing => return watch.objects.values_mut().for_each(|found| found.in_this_list = false),
            Update::Seen(raw) => {
                let found = found(&raw, selection);
                let digest = found.digest;
                let same = watch.objects.insert(place(&raw), found).is_some_and(|old| old.digest == digest);
                if same { Vec::new() } else { vec![place(&raw)] }
            }
            Update::Gone(raw) => watch.objects.remove_entry(&place(&raw)).map(|(place, _)| place).into_iter().collect(),
            Update::Listed => {
                watch.objects.extract_if(.., |_, found| !found.in_this_list).map(|(place, _)| place).collect()
            }
            Update::Health(_) => Vec::new(),
        };
        if trust_changed {
            self.readiness_stale = true;
            self.watches_stale = true;
            let covered =
                |read: &&Arc<Read>| matches!(&***read, Read::Objects(own) if widenings(own).contains(selection));
            let reads: Vec<Read> = self.reads.readers.keys().filter(covered).map(|read| (**read).clone()).collect();
            self.wake_readers(&reads, None);
        }
        for (namespace, name) in changed.into_iter().filter(|_| was_synced) {
            let one = selection.clone().within(namespace).named(name);
            let cause = one.key().map(|key| format!("{key} changed"));
            self.wake_readers(&widenings(&one).map(Read::Objects), cause.as_deref());
        }
    }

    fn wake_readers(&mut self, reads: &[Read], cause: Option<&str>) {
        let readers = reads.iter().filter_map(|read| self.reads.readers.get(read)).flatten();
        let readers: HashSet<ItemId> = readers.cloned().collect();
        let lane = if readers.len() > FEW_READERS { Lane::Bulk } else { Lane::Fresh };
        for id in readers {
            if let Some(cause) = cause {
                self.begin_rollout(&id.rule.policy, cause, false);
            }
            self.queue_item(id, lane);
        }
    }
}

fn found(raw: &Raw, selection: &Selection) -> Found {
    let object = raw.parse(&selection.resource);
    let json = object.as_ref().map(|object| object.to_string().into()).map_err(Clone::clone);
    let mut object = object.unwrap_or_default();
    take(&mut object, &["metadata", "resourceVersion"]);
    Found { json, version: raw.version(), digest: Digest::of(&object).short(), in_this_list: true }
}
