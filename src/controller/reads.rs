//! Sources and lookups, served from watches that start when a rule first asks.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    calls::Calls,
    queue::Lane,
    rules::ItemId,
    state::{Feed, Link, State},
};
use crate::{
    ambient::{HashMap, HashSet},
    api::{
        object::{Digest, take},
        raw::{Raw, TooDeep},
        resource::{ObjectKey, Text},
        selection::Selection,
    },
    cluster::watch::Update,
    policy::{PolicyId, Read, Unavailable},
};

/// Past this many watches on one kind, reads that differ by namespace or name share a wider one.
const NARROW_WATCHES: usize = 8;
/// Reads that differ by selector cannot share a watch. The limit is each policy's, so none can starve another.
const MAX_OPENED_PER_POLICY: usize = 256;
/// How long a global context stays cached after a rule last used it.
const KEEP_FOR: Duration = Duration::from_secs(3600);
/// A change that concerns more items than this waits behind fresh triggers.
const FEW_READERS: usize = 16;

#[derive(Default)]
pub struct Reads {
    watches: HashMap<Selection, ReadWatch>,
    pub calls: Calls,
    readers: HashMap<Arc<Read>, HashSet<ItemId>>,
    fixed: HashSet<Read>,
    /// Reads that stay open without a reader, with who last used them, and when.
    kept: HashMap<Read, (PolicyId, Instant)>,
}

/// How long a watch that nothing reads stays open.
#[derive(Clone, Copy, PartialEq)]
pub enum Grace {
    /// So that a burst of triggers shares one list.
    OneSweep,
    None,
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

    /// The items that read an object, or would if it were there.
    pub fn readers_of(&self, key: &ObjectKey) -> HashSet<&ItemId> {
        let place = (key.namespace.clone(), key.name.clone());
        let holds_it = |(_, watch): &(&Selection, &ReadWatch)| watch.objects.contains_key(&place);
        let of_its_kind =
            self.watches.iter().filter(|(own, _)| own.resource.is(&key.resource.group, &key.resource.kind));
        let selections = of_its_kind
            .filter(holds_it)
            .flat_map(|(own, _)| widenings(&own.clone().within(place.0.clone()).named(place.1.clone())));
        selections
            .chain([Selection::one(key)])
            .filter_map(|own| self.readers.get(&Read::Objects(own)))
            .flatten()
            .collect()
    }

    #[cfg(test)]
    pub fn readers(&self) -> impl Iterator<Item = (&Arc<Read>, &ItemId)> {
        self.readers.iter().flat_map(|(read, items)| items.iter().map(move |id| (read, id)))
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
            Read::Call(call) => self.calls.is_open(call),
        }
    }

    fn is_refused(&self, read: &Read, policy: &PolicyId) -> bool {
        let opened = || self.watches.values().filter(|watch| watch.opened_by.as_ref() == Some(policy)).count();
        match read {
            _ if self.is_open(read) => false,
            Read::Objects(_) => opened() >= MAX_OPENED_PER_POLICY,
            Read::Call(call) => self.calls.is_refused(call, policy),
        }
    }

    pub fn open(&mut self, read: &Read, policy: Option<&PolicyId>, link: &Link) {
        if self.is_open(read) || policy.is_some_and(|policy| self.is_refused(read, policy)) {
            return;
        }
        match read {
            Read::Objects(selection) => {
                let (selection, opened_by) = (self.scope_for(selection), policy.cloned());
                let own = selection.clone();
                let feed = link.feed(selection.clone(), move |state, update| state.on_read_update(&own, update));
                self.watches.insert(selection, ReadWatch { feed, objects: BTreeMap::new(), unused: false, opened_by });
            }
            Read::Call(call) => policy.into_iter().for_each(|policy| self.calls.open(call, policy, link)),
        }
    }

    pub fn keep(&mut self, read: Read, policy: &PolicyId) {
        self.kept.insert(read, (policy.clone(), Instant::now()));
    }

    pub fn stop_keeping(&mut self, policy: &PolicyId) {
        self.kept.retain(|_, (user, _)| user != policy);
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

    fn sweep(&mut self, grace: Grace) {
        self.kept.retain(|_, (_, used)| used.elapsed() < KEEP_FOR);
        let reads = self.readers.keys().map(|read| &**read).chain(&self.fixed).chain(self.kept.keys());
        let objects = reads.filter_map(|read| if let Read::Objects(selection) = read { Some(selection) } else { None });
        let used: HashSet<Selection> = objects.filter_map(|s| self.covering(s)).map(|(own, _)| own.clone()).collect();
        self.calls.retain(|call| {
            let read = Read::Call(call.clone());
            self.readers.contains_key(&read) || self.kept.contains_key(&read)
        });
        self.watches.retain(|own, watch| {
            let was_unused = std::mem::replace(&mut watch.unused, !used.contains(own));
            !watch.unused || (grace == Grace::OneSweep && !was_unused)
        });
    }

    /// What is known of a read, each object as JSON.
    pub fn answer<'a>(&'a self, read: &'a Read, policy: &PolicyId) -> Result<Answer<'a>, Unavailable> {
        if self.is_refused(read, policy) {
            return Err(Unavailable::Failed(format!(
                "the policy follows {MAX_OPENED_PER_POLICY} different lookups already: use one selector for all \
                 triggers, and filter with jmesPath"
            )));
        }
        match read {
            Read::Call(call) => self.calls.answer(call).map(Answer::List),
            Read::Objects(selection) => {
                let json = self.found(selection)?.map(|found| found.json.as_deref()).collect::<Result<_, _>>();
                let unreadable = |error| Unavailable::Failed(format!("cannot read one of the {selection}: {error}"));
                json.map(Answer::Objects).map_err(unreadable)
            }
        }
    }
}

pub enum Answer<'a> {
    Objects(Vec<&'a str>),
    List(&'a str),
}

impl State {
    /// Watches what every trigger will read, so that a missing right shows before the first trigger does.
    pub fn align_fixed_reads(&mut self) {
        let reads = self.rules().flat_map(|rule| &rule.binding.reads);
        let fixed: HashSet<Read> = reads.filter(|read| matches!(read, Read::Objects(_))).cloned().collect();
        let dropped = std::mem::replace(&mut self.reads.fixed, fixed.clone());
        fixed.iter().for_each(|read| self.reads.open(read, None, &self.link));
        if dropped.iter().any(|read| !fixed.contains(read)) {
            // One that is polled or denied would go on making calls for a policy that is gone.
            self.sweep_reads(Grace::None);
        }
    }

    /// Gives the room that this makes to reads that were over their policy's limit.
    pub fn sweep_reads(&mut self, grace: Grace) {
        let open = |reads: &Reads| reads.watches.len() + reads.calls.len();
        let before = open(&self.reads);
        self.reads.sweep(grace);
        if open(&self.reads) < before {
            let refused = self.reads.readers.keys().filter(|read| !self.reads.is_open(read));
            self.wake_readers(&refused.map(|read| (**read).clone()).collect::<Vec<_>>(), None);
        }
    }

    /// `reads` is in order.
    pub fn set_reads(&mut self, id: &ItemId, reads: Vec<Read>) {
        reads.iter().for_each(|read| self.reads.open(read, Some(&id.rule.policy), &self.link));
        let Some(item) = self.item_mut(id).filter(|item| !item.reads.iter().map(|read| &**read).eq(&reads)) else {
            return;
        };
        for read in std::mem::take(&mut item.reads).into_iter().filter(|read| reads.binary_search(read).is_err()) {
            let Reads { readers, calls, kept, .. } = &mut self.reads;
            if readers.get_mut(&read).is_some_and(|items| items.remove(id) && items.is_empty()) {
                readers.remove(&read);
                // Nothing keeps its answer current enough for the next trigger.
                if let (Read::Call(call), false) = (&*read, kept.contains_key(&read)) {
                    calls.close(call);
                }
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

    pub fn wake_readers(&mut self, reads: &[Read], cause: Option<&str>) {
        let readers = reads.iter().filter_map(|read| self.reads.readers.get(read)).flatten();
        let readers: HashSet<ItemId> = readers.cloned().collect();
        let lane = if readers.len() > FEW_READERS { Lane::Bulk } else { Lane::Fresh };
        for id in readers {
            if let Some(cause) = cause {
                self.begin_rollout(&id.rule.policy, cause, false);
            }
            // A lookup's first answer only completes the evaluation that asked for it.
            if cause.is_none() && self.rule(&id.rule).is_some_and(|rule| rule.pending.contains(&id.trigger)) {
                self.queue_item(id, lane);
            } else {
                self.input_changed(id, lane);
            }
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
