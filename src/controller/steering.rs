//! Suspending a policy, and retrying its failures at once.

use super::{queue::Lane, rules::ItemId, state::State};
use crate::{api::resource::ObjectKey, policy::PolicyId};

impl State {
    pub fn is_suspended(&self, policy: &PolicyId) -> bool {
        self.policies.get(policy).and_then(|own| own.live.as_ref()).is_some_and(|live| live.suspended)
    }

    /// Puts a downstream aside if its policy is suspended, and says whether it did.
    pub fn waits_for_resume(&mut self, key: &ObjectKey, policy: &PolicyId) -> bool {
        let live = self.policies.get(policy).and_then(|own| own.live.as_ref()).filter(|live| live.suspended);
        live.inspect(|live| self.queue.hold(key, &live.uid)).is_some()
    }

    /// Gives everything that is put aside, failing or backing off for a policy a turn now.
    pub fn retry_now(&mut self, policy: &PolicyId) {
        let is_its = |id: &ItemId| id.rule.policy == *policy;
        let mut keys = Vec::new();
        for (key, slot) in self.slots.iter_mut() {
            let Some(trouble) = &mut slot.trouble else { continue };
            if slot.claims.iter().map(|claim| &claim.item).chain(&trouble.blamed).any(is_its) {
                (trouble.retry_at, trouble.hold_until) = (None, None);
                keys.push(key.clone());
            }
        }
        keys.iter().for_each(|key| self.queue_slot(key, Lane::Bulk));
        let patches: Vec<ItemId> = self.patches.works.keys().filter(|id| is_its(id)).cloned().collect();
        patches.iter().for_each(|id| self.queue_patch(id, Lane::Bulk));
        for call in self.reads.calls.close_failing(policy) {
            self.wake_readers(&[call], None);
        }
        self.requeue_items(Lane::Bulk, |state| state.rule.id.policy == *policy, |item| !item.is_known());
        self.readiness_stale = true;
    }
}
