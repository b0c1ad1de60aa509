//! What is failing for each policy, and why.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::text::shorten;
use crate::{
    api::{
        resource::{ObjectKey, Text},
        update_request::Reference,
    },
    controller::{cache::Interner, queue::Alarm},
    plan::ItemId,
    policy::PolicyId,
};

/// A failure that the first retries cure is not worth a write to report.
const REPORT_AFTER: Duration = Duration::from_secs(1);
const MAX_MESSAGE_BYTES: usize = 700;

/// An item, and the downstream or target that fails. The second is `None` where the evaluation itself failed.
type Place = (ItemId, Option<ObjectKey>);

#[derive(Default)]
pub struct Failures {
    /// Each policy's are in order of trigger.
    by_policy: BTreeMap<PolicyId, BTreeMap<Place, Failure>>,
    messages: Interner<str>,
}

pub struct NewFailure {
    pub trigger: Reference,
    /// What the Event is to name, if not the trigger.
    pub related: Option<Reference>,
    pub message: String,
    pub retries: u32,
}

pub struct Failure {
    pub trigger: Reference,
    pub message: Text,
    pub retries: u32,
    related: Option<Reference>,
    is_announced: bool,
    report_at: Instant,
}

impl Failures {
    pub fn set(&mut self, item: &ItemId, object: Option<&ObjectKey>, new: NewFailure) {
        let NewFailure { trigger, related, message, retries } = new;
        let message = self.messages.text(&shorten(&message, MAX_MESSAGE_BYTES));
        let of_policy = self.by_policy.entry(item.rule.policy.clone()).or_default();
        let failure = of_policy.entry((item.clone(), object.cloned())).or_insert_with(|| Failure {
            trigger,
            related,
            message: message.clone(),
            retries,
            is_announced: false,
            report_at: Instant::now() + REPORT_AFTER,
        });
        failure.is_announced &= failure.message == message;
        failure.message = message;
        failure.retries = retries;
    }

    pub fn clear(&mut self, item: &ItemId, object: Option<&ObjectKey>) {
        let Some(of_policy) = self.by_policy.get_mut(&item.rule.policy) else { return };
        of_policy.remove(&(item.clone(), object.cloned()));
        if of_policy.is_empty() {
            self.by_policy.remove(&item.rule.policy);
        }
    }

    pub fn message(&self, item: &ItemId, object: Option<&ObjectKey>) -> Option<String> {
        let failure = self.by_policy.get(&item.rule.policy)?.get(&(item.clone(), object.cloned()))?;
        Some(failure.message.to_string())
    }

    pub fn has(&self, item: &ItemId) -> bool {
        let first =
            self.by_policy.get(&item.rule.policy).and_then(|failures| failures.range((item.clone(), None)..).next());
        first.is_some_and(|((failing, _), _)| failing == item)
    }

    /// Those of a policy that have lasted long enough to be reported.
    pub fn lasting(&self, policy: &PolicyId) -> impl Iterator<Item = (&ItemId, &Failure)> + use<'_> {
        let (all, now) = (self.by_policy.get(policy).into_iter().flatten(), Instant::now());
        all.filter(move |(_, failure)| failure.report_at <= now).map(|((item, _), failure)| (item, failure))
    }

    /// The first lasting failure of each of a policy's items.
    pub fn failing_items(&self, policy: &PolicyId) -> impl Iterator<Item = (&ItemId, &Failure)> + use<'_> {
        let mut last = None;
        self.lasting(policy).filter(move |(item, _)| last.replace(*item) != Some(*item))
    }

    pub fn count_failing_items(&self) -> usize {
        self.by_policy.keys().map(|policy| self.failing_items(policy).count()).sum()
    }

    /// Whether some failure is too young to be reported yet.
    pub fn has_young(&self) -> bool {
        let now = Instant::now();
        self.by_policy.values().flat_map(BTreeMap::values).any(|failure| failure.report_at > now)
    }

    /// The lasting failures that no Event has told of yet, each with the object that the Event is to name.
    pub fn take_unannounced(&mut self, alarm: &mut Alarm) -> Vec<(ItemId, Reference, Text)> {
        let mut due = Vec::new();
        for ((item, _), failure) in self.by_policy.values_mut().flatten() {
            if !failure.is_announced && alarm.has_come(failure.report_at) {
                failure.is_announced = true;
                due.push((
                    item.clone(),
                    failure.related.as_ref().unwrap_or(&failure.trigger).clone(),
                    failure.message.clone(),
                ));
            }
        }
        due
    }

    pub fn retain(&mut self, exists: impl Fn(&PolicyId) -> bool) {
        self.by_policy.retain(|policy, _| exists(policy));
        self.messages.sweep();
    }
}
