//! The work queue. Evaluations, downstreams and patches each have one.

use std::{borrow::Borrow, collections::VecDeque, hash::Hash, time::Duration};

use tokio::time::Instant;

use super::{fair_lane::FairLane, party::Party};
use crate::ambient::HashMap;

/// A table that is smaller than this is not worth shrinking.
const SMALL_TABLE: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    /// What one event has just caused.
    Fresh,
    /// What a list or a change to a policy has caused, which may be thousands.
    Bulk,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Place {
    /// With the ticket of its entry there.
    Queued(Lane, u32),
    /// With the lane to run in again, if it was pushed meanwhile.
    Running(Option<Lane>),
}

/// One whose key has started, moved to the other lane or been cancelled stays in its lane until it reaches the front.
#[derive(Clone)]
struct Entry<K> {
    key: K,
    ticket: u32,
    queued_at: Instant,
}

impl<K: Eq + Hash> Entry<K> {
    fn is_current(&self, places: &HashMap<K, Place>) -> bool {
        matches!(places.get(&self.key), Some(Place::Queued(_, ticket)) if *ticket == self.ticket)
    }
}

/// The work that is next in a lane.
pub struct Next<K, G = ()> {
    pub key: K,
    pub lane: Lane,
    pub party: Party,
    pub group: G,
    pub queued_at: Instant,
}

/// `K` names a piece of work, `W` something that work can wait for, and `G` a group of one party's work.
pub struct WorkQueue<K, W = (), G = ()> {
    /// This and the depths are by [`Lane`].
    lanes: [FairLane<Entry<K>, G>; 2],
    depths: [usize; 2],
    places: HashMap<K, Place>,
    last_ticket: u32,
    running: usize,
    waiting: HashMap<W, HashMap<K, Lane>>,
}

impl<K, W, G> Default for WorkQueue<K, W, G> {
    fn default() -> Self {
        let (lanes, depths, places, waiting) = Default::default();
        Self { lanes, depths, places, last_ticket: 0, running: 0, waiting }
    }
}

impl<K: Clone + Eq + Hash, W: Eq + Hash, G: Clone + Eq + Hash> WorkQueue<K, W, G> {
    pub fn push(&mut self, key: K, lane: Lane, whose: impl FnOnce() -> (Party, G)) {
        match self.places.get_mut(&key) {
            Some(Place::Queued(queued, _)) if *queued <= lane => return,
            Some(Place::Queued(queued, _)) => self.depths[*queued as usize] -= 1,
            Some(Place::Running(again)) => return *again = Some(again.map_or(lane, |again| again.min(lane))),
            None => {}
        }
        self.enter(key, lane, whose(), VecDeque::push_back);
    }

    /// Puts a key that is queued ahead of the others in its group.
    pub fn hasten(&mut self, key: &K, whose: impl FnOnce() -> (Party, G)) {
        if let Some(lane) = self.cancel(key) {
            self.enter(key.clone(), lane, whose(), VecDeque::push_front);
        }
    }

    fn enter(&mut self, key: K, lane: Lane, (party, group): (Party, G), push: fn(&mut VecDeque<Entry<K>>, Entry<K>)) {
        let ticket = self.last_ticket.wrapping_add(1);
        self.last_ticket = ticket;
        self.places.insert(key.clone(), Place::Queued(lane, ticket));
        self.depths[lane as usize] += 1;
        push(self.lanes[lane as usize].backlog(party, group), Entry { key, ticket, queued_at: Instant::now() });
    }

    /// Every group that may have a key in the lane.
    pub fn groups(&self, lane: Lane) -> impl Iterator<Item = &G> {
        self.lanes[lane as usize].groups()
    }

    /// It stays queued until it is started or cancelled.
    pub fn next(&mut self, lane: Lane, may_run: impl Fn(&Party, &G, &K) -> bool) -> Option<Next<K, G>> {
        let is_current = |entry: &Entry<K>| entry.is_current(&self.places);
        let found =
            self.lanes[lane as usize].front(is_current, |party, group, entry| may_run(party, group, &entry.key));
        found.map(|(party, group, Entry { key, queued_at, .. })| Next { key, lane, party, group, queued_at })
    }

    /// Counts work towards its party's turn.
    pub fn charge(&mut self, done: &Next<K, G>, work: usize) {
        self.lanes[done.lane as usize].charge(&done.party, &done.group, work);
    }

    /// Hands a key to a worker.
    pub fn start(&mut self, key: &K) {
        self.cancel(key);
        self.places.insert(key.clone(), Place::Running(None));
        self.running += 1;
    }

    /// Takes a key back from its worker. If it was pushed meanwhile, the caller has to push it to the lane returned.
    pub fn finish<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<Lane>
    where
        K: Borrow<Q>,
    {
        self.running -= 1;
        if let Some(Place::Running(again)) = self.places.remove(key) { again } else { None }
    }

    /// Takes a key out of its lane. Returns the lane, if it was queued.
    pub fn cancel<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<Lane>
    where
        K: Borrow<Q>,
    {
        let &Place::Queued(lane, _) = self.places.get(key)? else { return None };
        self.depths[lane as usize] -= 1;
        self.places.remove(key);
        self.shrink_if_sparse();
        Some(lane)
    }

    /// Evaluating a backlog fills the queue of downstreams, which can then use the memory that this one gives back.
    fn shrink_if_sparse(&mut self) {
        if self.places.capacity() > SMALL_TABLE.max(4 * self.places.len()) {
            self.places.shrink_to_fit();
            self.lanes.iter_mut().flat_map(FairLane::backlogs_mut).for_each(VecDeque::shrink_to_fit);
        }
    }

    /// Orders each party's bulk work.
    pub fn sort_bulk_by_key<T: Ord>(&mut self, order: impl Fn(&K) -> T) {
        for entries in self.lanes[Lane::Bulk as usize].backlogs_mut() {
            entries.make_contiguous().sort_by_cached_key(|entry| order(&entry.key));
        }
    }

    /// Sets a key aside until someone wakes those that wait for the same.
    pub fn wait(&mut self, key: &K, awaited: W, lane: Lane) {
        self.waiting.entry(awaited).or_default().insert(key.clone(), lane);
    }

    /// The keys that waited for this, each with its lane. The caller pushes those that it still has work for.
    pub fn wake(&mut self, awaited: &W) -> Vec<(K, Lane)> {
        self.waiting.remove(awaited).into_iter().flatten().collect()
    }

    pub fn wake_where(&mut self, is_over: impl Fn(&W) -> bool) -> Vec<(K, Lane)> {
        self.waiting.extract_if(|awaited, _| is_over(awaited)).flat_map(|(_, keys)| keys).collect()
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn waiting_for(&self, awaited: &W) -> usize {
        self.waiting.get(awaited).map_or(0, HashMap::len)
    }

    pub fn waits_for<Q: Eq + Hash + ?Sized>(&self, key: &Q, awaited: &W) -> bool
    where
        K: Borrow<Q>,
    {
        self.waiting.get(awaited).is_some_and(|keys| keys.contains_key(key))
    }

    pub fn is_queued<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        matches!(self.places.get(key), Some(Place::Queued(..)))
    }

    pub fn is_running<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        matches!(self.places.get(key), Some(Place::Running(_)))
    }

    pub fn running(&self) -> usize {
        self.running
    }

    pub fn is_idle(&self) -> bool {
        self.places.is_empty()
    }

    pub fn depth(&self, lane: Lane) -> usize {
        self.depths[lane as usize]
    }

    pub fn longest_wait(&self) -> Duration {
        let backlogs = self.lanes.iter().flat_map(FairLane::backlogs);
        let fronts = backlogs.filter_map(|entries| entries.iter().find(|entry| entry.is_current(&self.places)));
        fronts.map(|entry| entry.queued_at.elapsed()).max().unwrap_or_default()
    }

    /// Forgets the waiting keys that no longer exist.
    pub fn sweep(&mut self, exists: impl Fn(&K) -> bool) {
        self.waiting.retain(|_, keys| {
            keys.retain(|key, _| exists(key));
            !keys.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A key's first letter names its party.
    fn push<W: Eq + Hash>(queue: &mut WorkQueue<&'static str, W>, key: &'static str, lane: Lane) {
        queue.push(key, lane, || (Party::Tenant(key[..1].into()), ()));
    }

    /// The longer a key is, the more its work costs.
    fn drain(queue: &mut WorkQueue<&'static str>, lane: Lane) -> Vec<&'static str> {
        let start = || {
            let next = queue.next(lane, |_, (), _| true)?;
            queue.start(&next.key);
            queue.charge(&next, next.key.len());
            Some(next.key)
        };
        std::iter::from_fn(start).collect()
    }

    #[test]
    fn parties_take_turns_by_the_work_done() {
        let mut queue = WorkQueue::default();
        for key in ["a1----", "a2----", "b1", "b2", "b3", "b4", "b5"] {
            push(&mut queue, key, Lane::Bulk);
        }
        assert_eq!(drain(&mut queue, Lane::Bulk), ["a1----", "b1", "b2", "b3", "a2----", "b4", "b5"]);
    }

    #[test]
    fn a_key_is_queued_once_in_its_most_urgent_lane() {
        let mut queue = WorkQueue::default();
        for (key, lane) in [
            ("a", Lane::Bulk),
            ("b", Lane::Bulk),
            ("c", Lane::Bulk),
            ("b", Lane::Fresh),
            ("b", Lane::Bulk),
            ("a", Lane::Bulk),
        ] {
            push(&mut queue, key, lane);
        }
        assert_eq!(queue.cancel(&"c"), Some(Lane::Bulk));
        assert_eq!([drain(&mut queue, Lane::Fresh), drain(&mut queue, Lane::Bulk)], [["b"], ["a"]]);
    }

    #[test]
    fn a_key_that_is_pushed_while_it_runs_runs_again_afterwards() {
        let mut queue = WorkQueue::default();
        push(&mut queue, "a", Lane::Bulk);
        queue.start(&"a");
        push(&mut queue, "a", Lane::Fresh);
        assert!(drain(&mut queue, Lane::Fresh).is_empty());
        assert_eq!((queue.finish(&"a"), queue.is_idle()), (Some(Lane::Fresh), true));
    }

    #[test]
    fn only_those_that_wait_for_the_same_are_woken() {
        let mut queue: WorkQueue<_, _> = WorkQueue::default();
        queue.wait(&"a", "ledger", Lane::Fresh);
        queue.wait(&"b", "watch", Lane::Bulk);
        assert_eq!(queue.wake(&"ledger"), [("a", Lane::Fresh)]);
        assert_eq!([queue.waiting_for(&"ledger"), queue.waiting_for(&"watch")], [0, 1]);
    }
}
