//! Slows down a downstream that keeps being deleted and made again.

use std::collections::BTreeMap;

use tokio::time::Instant;

use crate::{
    api::resource::ObjectKey,
    controller::queue::{Alarm, Repetition},
    policy::PolicyId,
};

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
