//! The work queue. Evaluations, downstreams and patches each have one.

use std::{collections::VecDeque, hash::Hash, time::Duration};

use tokio::time::Instant;

use crate::ambient::HashMap;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// What one event has just caused.
    Fresh,
    /// What a list or a change to a policy has caused, which may be thousands.
    Bulk,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Place {
    Queued(Lane),
    /// With the lane to run in again, if it was pushed meanwhile.
    Running(Option<Lane>),
}

/// `K` names a piece of work, and `W` something that work can wait for.
pub struct WorkQueue<K, W = ()> {
    /// A key that has moved to the other lane or been cancelled stays here until it reaches the front.
    fresh: VecDeque<(K, Instant)>,
    bulk: VecDeque<(K, Instant)>,
    places: HashMap<K, Place>,
    running: usize,
    waiting: HashMap<W, HashMap<K, Lane>>,
}

impl<K, W> Default for WorkQueue<K, W> {
    fn default() -> Self {
        Self {
            fresh: VecDeque::new(),
            bulk: VecDeque::new(),
            places: HashMap::default(),
            running: 0,
            waiting: HashMap::default(),
        }
    }
}

impl<K: Clone + Eq + Hash, W: Eq + Hash> WorkQueue<K, W> {
    fn lane(&mut self, lane: Lane) -> &mut VecDeque<(K, Instant)> {
        match lane {
            Lane::Fresh => &mut self.fresh,
            Lane::Bulk => &mut self.bulk,
        }
    }

    pub fn push(&mut self, key: K, lane: Lane) {
        match self.places.get_mut(&key) {
            Some(Place::Queued(queued)) if *queued <= lane => {}
            Some(Place::Running(again)) => *again = Some(again.map_or(lane, |again| again.min(lane))),
            Some(Place::Queued(_)) | None => {
                self.places.insert(key.clone(), Place::Queued(lane));
                self.lane(lane).push_back((key, Instant::now()));
            }
        }
    }

    /// The key that is next in a lane.
    pub fn peek(&mut self, lane: Lane) -> Option<K> {
        loop {
            let (key, _) = self.lane(lane).front()?.clone();
            if self.places.get(&key) == Some(&Place::Queued(lane)) {
                return Some(key);
            }
            self.lane(lane).pop_front();
        }
    }

    /// Hands the next key to a worker, with the time at which it was queued.
    pub fn start(&mut self, lane: Lane) -> Option<(K, Instant)> {
        let key = self.peek(lane)?;
        self.places.insert(key, Place::Running(None));
        self.running += 1;
        self.lane(lane).pop_front()
    }

    /// Takes a key back from its worker. Returns whether it was pushed meanwhile, and so is queued again.
    pub fn finish(&mut self, key: &K) -> bool {
        self.running -= 1;
        let Some(Place::Running(Some(lane))) = self.places.remove(key) else { return false };
        self.push(key.clone(), lane);
        true
    }

    /// Takes a key out of its lane. Returns whether it was queued.
    pub fn cancel(&mut self, key: &K) -> bool {
        self.is_queued(key) && self.places.remove(key).is_some()
    }

    pub fn sort_bulk_by_key<T: Ord>(&mut self, order: impl Fn(&K) -> T) {
        self.bulk.make_contiguous().sort_by_cached_key(|(key, _)| order(key));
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

    pub fn waiting_for(&self, awaited: &W) -> usize {
        self.waiting.get(awaited).map_or(0, HashMap::len)
    }

    pub fn waits_for(&self, key: &K, awaited: &W) -> bool {
        self.waiting.get(awaited).is_some_and(|keys| keys.contains_key(key))
    }

    pub fn is_queued(&self, key: &K) -> bool {
        matches!(self.places.get(key), Some(Place::Queued(_)))
    }

    pub fn is_running(&self, key: &K) -> bool {
        matches!(self.places.get(key), Some(Place::Running(_)))
    }

    pub fn has_queued(&self) -> bool {
        !self.fresh.is_empty() || !self.bulk.is_empty()
    }

    pub fn running(&self) -> usize {
        self.running
    }

    pub fn is_idle(&self) -> bool {
        self.places.is_empty()
    }

    pub fn depth(&self, lane: Lane) -> usize {
        if lane == Lane::Fresh { self.fresh.len() } else { self.bulk.len() }
    }

    pub fn longest_wait(&self) -> Duration {
        let fronts = [&self.fresh, &self.bulk].into_iter().filter_map(VecDeque::front);
        fronts.map(|(_, since)| since.elapsed()).max().unwrap_or_default()
    }

    /// Forgets the waiting keys that no longer exist, and gives back the memory of a backlog.
    pub fn sweep(&mut self, exists: impl Fn(&K) -> bool) {
        self.waiting.retain(|_, keys| {
            keys.retain(|key, _| exists(key));
            !keys.is_empty()
        });
        self.fresh.shrink_to_fit();
        self.bulk.shrink_to_fit();
        self.places.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(queue: &mut WorkQueue<&'static str>, lane: Lane) -> Vec<&'static str> {
        std::iter::from_fn(|| queue.start(lane)).map(|(key, _)| key).collect()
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
            queue.push(key, lane);
        }
        assert!(queue.cancel(&"c"));
        assert_eq!([drain(&mut queue, Lane::Fresh), drain(&mut queue, Lane::Bulk)], [["b"], ["a"]]);
    }

    #[test]
    fn a_key_that_is_pushed_while_it_runs_runs_again_afterwards() {
        let mut queue = WorkQueue::default();
        queue.push("a", Lane::Bulk);
        queue.start(Lane::Bulk);
        queue.push("a", Lane::Fresh);
        assert!(drain(&mut queue, Lane::Fresh).is_empty());

        assert!(queue.finish(&"a"));
        assert_eq!(drain(&mut queue, Lane::Fresh), ["a"]);
        assert!(!queue.finish(&"a") && queue.is_idle());
    }

    #[test]
    fn only_those_that_wait_for_the_same_are_woken() {
        let mut queue = WorkQueue::default();
        queue.wait(&"a", "ledger", Lane::Fresh);
        queue.wait(&"b", "watch", Lane::Bulk);
        assert_eq!(queue.wake(&"ledger"), [("a", Lane::Fresh)]);
        assert_eq!([queue.waiting_for(&"ledger"), queue.waiting_for(&"watch")], [0, 1]);
    }
}
