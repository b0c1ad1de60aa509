//! Slows down what keeps happening to one object: repairs that are undone, or being deleted and made again.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::{api::resource::ObjectKey, controller::queue::Alarm, policy::PolicyId};

/// So many repeats, each soon after the last, are not slowed down.
const QUICK_REPEATS: u32 = 5;
const ENDS_AFTER: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy)]
pub struct Repetition {
    count: u32,
    last: Instant,
}

impl Repetition {
    /// Counts one more time. One that comes long after the last starts the count anew.
    pub fn after(earlier: Option<Self>) -> Self {
        let count = earlier.filter(|earlier| !earlier.is_over()).map_or(0, |earlier| earlier.count);
        Self { count: count.saturating_add(1), last: Instant::now() }
    }

    pub fn is_slowed(self) -> bool {
        self.count >= QUICK_REPEATS
    }

    pub fn next_allowed(self) -> Instant {
        let pause = self.count.checked_sub(QUICK_REPEATS).map(|extra| Duration::from_secs(1 << extra.min(8)));
        self.last + pause.unwrap_or_default().min(LONGEST_PAUSE)
    }

    /// When it is over, unless it happens again before.
    pub fn end(self) -> Instant {
        self.next_allowed() + ENDS_AFTER
    }

    pub fn is_over(self) -> bool {
        self.end() <= Instant::now()
    }
}

/// The downstreams that each policy has deleted lately.
#[derive(Default)]
pub struct Cycles(BTreeMap<PolicyId, BTreeMap<ObjectKey, Repetition>>);

impl Cycles {
    pub fn note_deleted(&mut self, policy: &PolicyId, key: &ObjectKey) {
        let deleted = self.0.entry(policy.clone()).or_default();
        deleted.insert(key.clone(), Repetition::after(deleted.get(key).copied()));
    }

    /// Until when the object must wait before the policy makes it again.
    pub fn pause(&self, policy: &PolicyId, key: &ObjectKey) -> Option<Instant> {
        Some(self.0.get(policy)?.get(key)?.next_allowed()).filter(|until| *until > Instant::now())
    }

    pub fn notice(&self, policy: &PolicyId, alarm: &mut Alarm) -> Option<String> {
        let (key, _) = self
            .0
            .get(policy)?
            .iter()
            .find(|(_, deletions)| deletions.is_slowed() && !alarm.has_come(deletions.end()))?;
        Some(format!(
            "{key} keeps being created and deleted, so that is slowed down: look for rules whose conditions depend on \
             each other's downstreams"
        ))
    }

    pub fn sweep(&mut self) {
        self.0.retain(|_, deleted| {
            deleted.retain(|_, deletions| !deletions.is_over());
            !deleted.is_empty()
        });
    }
}
