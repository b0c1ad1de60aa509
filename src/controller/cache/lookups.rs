//! Which item reads which source or lookup, and whom a change to one has to wake.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::Instant;

use super::{
    calls::Calls,
    lookup_watches::{Applied, Grace, LookupWatches, MAX_OPENED_PER_POLICY, Purpose, widenings},
    memory::MemoryPool,
    shared_results::SharedResults,
    watch::{Watch, Watcher},
};
use crate::{
    ambient::{HashMap, HashSet},
    api::{raw::Raw, resource::ObjectKey, selection::Selection},
    cluster::{ApiError, watch::Update},
    message::draft,
    plan::{Check, ItemId},
    policy::{Call, PolicyId, Read, Unavailable},
};

/// How long a global context stays cached after a rule last used it.
const KEEP_FOR: Duration = Duration::from_secs(3600);

pub struct LookupCache {
    watches: LookupWatches,
    calls: Calls,
    reply_memory: MemoryPool,
    results: SharedResults,
    readers: HashMap<Arc<Read>, HashSet<ItemId>>,
    /// The same the other way round. Each item's reads are sorted.
    reads: HashMap<ItemId, Box<[Arc<Read>]>>,
    /// What rules read whatever their trigger.
    fixed: HashSet<Read>,
    /// Reads that stay open without a reader, with who last used them, and when.
    kept: HashMap<Read, (PolicyId, Instant)>,
}

/// Items that have to be evaluated again.
pub struct Woken {
    pub items: HashSet<ItemId>,
    /// The object that changed, for the record of the roll-out. `None` if only an answer arrived, or trust changed.
    pub changed: Option<ObjectKey>,
}

impl Woken {
    pub fn by_an_answer(items: impl IntoIterator<Item = ItemId>) -> Self {
        Self { items: items.into_iter().collect(), changed: None }
    }
}

fn selection_of(read: &Read) -> Option<&Selection> {
    if let Read::Objects(selection) = read { Some(selection) } else { None }
}

impl LookupCache {
    /// The watches' objects may take `max_bytes`. All other replies draw on `reply_memory`.
    pub fn new(watcher: Watcher, max_bytes: usize, reply_memory: MemoryPool) -> Self {
        Self {
            watches: LookupWatches::new(watcher.clone(), max_bytes),
            calls: Calls::new(watcher, reply_memory.clone()),
            reply_memory,
            results: SharedResults::default(),
            readers: HashMap::default(),
            reads: HashMap::default(),
            fixed: HashSet::default(),
            kept: HashMap::default(),
        }
    }

    /// What has been found, as JSON.
    pub fn answer<'a>(&'a self, read: &'a Read, policy: &PolicyId) -> Result<Vec<&'a str>, Unavailable> {
        if !self.is_open(read) && self.is_over_limit(read, policy) {
            return Err(Unavailable::Failed(draft![
                "the policy follows ",
                MAX_OPENED_PER_POLICY,
                " different lookups already: use one selector for all triggers, and filter with jmesPath"
            ]));
        }
        match read {
            Read::Call(call) => self.calls.answer(call),
            Read::Objects(selection) => self.watches.objects(selection),
        }
    }

    pub fn reply_memory(&self) -> &MemoryPool {
        &self.reply_memory
    }

    pub(super) fn results(&self) -> &SharedResults {
        &self.results
    }

    /// For a read that is the same for every trigger, and whose objects are known: its selection, and its revision.
    pub(super) fn fixed_revision<'a>(&self, read: &'a Read) -> Option<(&'a Selection, u64)> {
        let selection = selection_of(read).filter(|_| self.fixed.contains(read))?;
        Some((selection, self.watches.revision_of(selection)?))
    }

    /// While this stays the same, so do the selection's objects. `None` unless they are known.
    pub fn version_of(&self, selection: &Selection) -> Option<u64> {
        self.watches.revision_of(selection)
    }

    pub fn watch_for(&self, read: &Read) -> Option<&Watch> {
        self.watches.watch_for(selection_of(read)?)
    }

    pub fn watches(&self) -> impl Iterator<Item = &Watch> {
        self.watches.watches()
    }

    pub fn agrees_with(&self, selection: &Selection, live: &[Raw]) -> bool {
        self.watches.agrees_with(selection, live)
    }

    pub fn reads_of(&self, item: &ItemId) -> &[Arc<Read>] {
        self.reads.get(item).map_or(&[], |reads| reads)
    }

    /// What an item reads that a watch follows.
    pub fn selections_of(&self, item: &ItemId) -> impl Iterator<Item = &Selection> {
        self.reads_of(item).iter().filter_map(|read| selection_of(read))
    }

    pub fn checks_of(&self, item: &ItemId) -> impl Iterator<Item = Check> {
        self.selections_of(item).cloned().map(Check::Objects)
    }

    /// Whether any of the objects that an item asked for is there.
    pub fn has_found_any(&self, item: &ItemId) -> bool {
        self.selections_of(item).any(|selection| self.watches.objects(selection).is_ok_and(|found| !found.is_empty()))
    }

    /// The items that read an object, or would if it were there.
    pub fn readers_of(&self, key: &ObjectKey) -> HashSet<ItemId> {
        self.readers_of_any(
            self.watches.selections_holding(key).into_iter().chain([Selection::one(key)]).map(Read::Objects),
        )
    }

    fn readers_of_any(&self, reads: impl IntoIterator<Item = Read>) -> HashSet<ItemId> {
        reads.into_iter().filter_map(|read| self.readers.get(&read)).flatten().cloned().collect()
    }

    fn readers_where(&self, which: impl Fn(&Read) -> bool) -> Woken {
        let items = self.readers.iter().filter(|(read, _)| which(read)).flat_map(|(_, items)| items);
        Woken { items: items.cloned().collect(), changed: None }
    }

    #[cfg(test)]
    pub fn readers(&self) -> impl Iterator<Item = (&Arc<Read>, &ItemId)> {
        self.readers.iter().flat_map(|(read, items)| items.iter().map(move |item| (read, item)))
    }

    fn is_open(&self, read: &Read) -> bool {
        match read {
            Read::Objects(selection) => self.watches.watch_for(selection).is_some(),
            Read::Call(call) => self.calls.is_open(call),
        }
    }

    fn is_over_limit(&self, read: &Read, policy: &PolicyId) -> bool {
        match read {
            Read::Objects(_) => self.watches.is_over_limit(policy),
            Read::Call(call) => self.calls.is_over_limit(call, policy),
        }
    }

    fn open(&mut self, read: &Read, policy: &PolicyId) {
        selection_of(read).into_iter().for_each(|selection| self.watches.fetch_left_out(selection));
        if self.is_open(read) || self.is_over_limit(read, policy) {
            return;
        }
        match read {
            Read::Objects(selection) => self.watches.open(selection, policy, Purpose::OneTrigger),
            Read::Call(call) => self.calls.open(call, policy),
        }
    }

    /// Opens a read, and keeps it open for a while although no item reads it.
    pub fn keep_open(&mut self, read: &Read, policy: &PolicyId) {
        self.kept.insert(read.clone(), (policy.clone(), Instant::now()));
        self.open(read, policy);
    }

    pub fn stop_keeping(&mut self, policy: &PolicyId) {
        self.kept.retain(|_, (user, _)| user != policy);
    }

    /// Replaces what an item reads, and opens what is not open yet. `reads` must be sorted.
    pub fn set_reads(&mut self, item: &ItemId, reads: Vec<Read>) {
        reads.iter().for_each(|read| self.open(read, &item.rule.policy));
        if self.reads_of(item).iter().map(|read| &**read).eq(&reads) {
            return;
        }
        let earlier = self.reads.remove(item).unwrap_or_default();
        for dropped in earlier.iter().filter(|read| reads.binary_search(read).is_err()) {
            self.remove_reader(dropped, item);
        }
        let mut shared = Vec::with_capacity(reads.len());
        for read in reads {
            let entry = self.readers.entry(Arc::new(read));
            shared.push(entry.key().clone());
            entry.or_default().insert(item.clone());
        }
        if !shared.is_empty() {
            self.reads.insert(item.clone(), shared.into());
        }
    }

    fn remove_reader(&mut self, read: &Read, item: &ItemId) {
        let was_last = self.readers.get_mut(read).is_some_and(|items| items.remove(item) && items.is_empty());
        if was_last {
            self.readers.remove(read);
            // Nothing would keep a call's answer current enough for the next trigger.
            if let Read::Call(call) = read
                && !self.kept.contains_key(read)
            {
                self.calls.close(call);
            }
        }
    }

    /// Watches what every trigger will read, so that a missing right shows before the first trigger does.
    pub fn add_fixed<'a>(&mut self, reads: impl Iterator<Item = (&'a PolicyId, &'a Read)>) {
        for (policy, read) in reads {
            let Some(selection) = selection_of(read) else { continue };
            if self.fixed.insert(read.clone()) && self.watches.watch_for(selection).is_none() {
                self.watches.open(selection, policy, Purpose::EveryTrigger);
            }
        }
    }

    /// Like [`Self::add_fixed`], in the place of all earlier ones.
    pub fn set_fixed<'a>(&mut self, reads: impl Iterator<Item = (&'a PolicyId, &'a Read)>) -> Option<Woken> {
        let earlier = std::mem::take(&mut self.fixed);
        self.add_fixed(reads);
        // A watch that is polled or denied would go on making calls for a policy that is gone.
        if earlier.is_subset(&self.fixed) { None } else { self.sweep(Grace::None) }
    }

    /// Closes what nothing reads. The room that this makes goes to the readers that were over their policy's limit.
    pub fn sweep(&mut self, grace: Grace) -> Option<Woken> {
        let before = self.watches.watches().len() + self.calls.len();
        self.kept.retain(|_, (_, used)| used.elapsed() < KEEP_FOR);
        let wanted = self.readers.keys().map(|read| &**read).chain(&self.fixed).chain(self.kept.keys());
        let readmitted = self.watches.retain(wanted.filter_map(selection_of), grace);
        self.results.retain(|selection, revision| self.watches.revision_of(selection) == Some(revision));
        self.calls.retain(|call| {
            let read = Read::Call(call.clone());
            self.readers.contains_key(&read) || self.kept.contains_key(&read)
        });
        let has_room = self.watches.watches().len() + self.calls.len() < before;
        let waiting = has_room.then(|| self.readers_where(|read| !self.is_open(read)));
        let woken = readmitted.iter().map(|selection| self.readers_of_evicted(selection)).chain(waiting);
        Some(Woken::by_an_answer(woken.flat_map(|woken| woken.items))).filter(|woken| !woken.items.is_empty())
    }

    /// Returns whether the update changes how far the watch can be trusted, and whom it wakes.
    pub fn apply(&mut self, selection: &Selection, update: Update) -> (bool, Vec<Woken>) {
        let is_read = |selection: Selection| {
            let read = Read::Objects(selection);
            self.readers.contains_key(&read) || self.fixed.contains(&read) || self.kept.contains_key(&read)
        };
        let Applied { has_new_trust, changed } = self.watches.apply(selection, update, is_read);
        let mut woken = self.make_room();
        if has_new_trust {
            woken.push(self.readers_within(selection));
        }
        for object in changed {
            woken.push(Woken {
                items: self.readers_of_any(widenings(&object).map(Read::Objects)),
                changed: object.key(),
            });
        }
        (has_new_trust, woken)
    }

    fn readers_within(&self, selection: &Selection) -> Woken {
        self.readers_where(|read| selection_of(read).is_some_and(|asked| widenings(asked).contains(selection)))
    }

    fn readers_of_evicted(&self, selection: &Selection) -> Woken {
        match selection.key() {
            Some(_) => Woken::by_an_answer(self.readers_of_any(widenings(selection).map(Read::Objects))),
            None => self.readers_within(selection),
        }
    }

    fn make_room(&mut self) -> Vec<Woken> {
        self.watches.make_room().iter().map(|selection| self.readers_of_evicted(selection)).collect()
    }

    pub fn note_fetched(&mut self, selection: &Selection, fetched: Result<Vec<Raw>, ApiError>) -> Vec<Woken> {
        let has_answer = self.watches.note_fetched(selection, fetched);
        let mut woken = self.make_room();
        woken.extend(has_answer.then(|| Woken::by_an_answer(self.readers_of_any([Read::Objects(selection.clone())]))));
        woken
    }

    pub fn set_answer(
        &mut self,
        call: &Arc<Call>,
        answer: Result<Vec<Value>, Unavailable>,
        has_failed: bool,
    ) -> Option<Woken> {
        let has_changed = self.calls.set_answer(call, answer, has_failed);
        has_changed.then(|| Woken { items: self.readers_of_any([Read::Call(call.clone())]), changed: None })
    }

    /// Ends the backoff of a policy's failing calls.
    pub fn retry_calls(&mut self, policy: &PolicyId) -> Woken {
        let closed = self.calls.close_failing(policy);
        Woken { items: self.readers_of_any(closed.into_iter().map(Read::Call)), changed: None }
    }
}
