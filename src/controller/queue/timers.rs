//! Keys that are to be looked at later, each at one time.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

pub struct Timers<K> {
    by_key: BTreeMap<K, Instant>,
    by_time: BTreeSet<(Instant, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<K: Clone + Ord> Timers<K> {
    pub fn set(&mut self, key: &K, at: Instant) {
        self.cancel(key);
        self.by_key.insert(key.clone(), at);
        self.by_time.insert((at, key.clone()));
    }

    /// Leaves a timer that fires sooner as it is.
    pub fn set_at_latest(&mut self, key: &K, at: Instant) {
        if self.by_key.get(key).is_none_or(|earlier| at < *earlier) {
            self.set(key, at);
        }
    }

    pub fn cancel(&mut self, key: &K) {
        if let Some(at) = self.by_key.remove(key) {
            self.by_time.remove(&(at, key.clone()));
        }
    }

    pub fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self) -> Option<K> {
        self.next().filter(|at| *at <= Instant::now())?;
        let (_, key) = self.by_time.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_key_fires_once_at_its_own_time() {
        let (mut timers, start) = (Timers::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        timers.set(&"moved", at(1));
        timers.set(&"moved", at(9));
        timers.set_at_latest(&"kept", at(2));
        timers.set_at_latest(&"kept", at(8));
        timers.set(&"cancelled", at(3));
        timers.cancel(&"cancelled");

        tokio::time::sleep_until(at(5)).await;
        assert_eq!([timers.pop_due(), timers.pop_due()], [Some("kept"), None]);
        assert_eq!(timers.next(), Some(at(9)));
    }
}
