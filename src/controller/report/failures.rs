//! What is failing for each policy, and why.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{
    events::Event,
    tenant_events::{self, TenantEvents},
    text::shorten,
};
use crate::{
    api::{
        resource::{ObjectKey, Text},
        update_request::Reference,
    },
    controller::{cache::Interner, queue::Alarm},
    message::{Draft, Message, Secrecy},
    plan::ItemId,
    policy::PolicyId,
};

/// A failure that the first retries cure is not worth a write to report.
const REPORT_AFTER: Duration = Duration::from_secs(1);
/// The API server keeps an Event for an hour, so a retry that fails after this tells the tenant again.
const RETELL_AFTER: Duration = Duration::from_secs(3000);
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
    pub message: Message,
    pub retries: u32,
}

pub struct Failure {
    pub trigger: Reference,
    pub message: Text,
    pub retries: u32,
    related: Option<Reference>,
    is_announced: bool,
    report_at: Instant,
    for_tenant: ForTenant,
}

enum ForTenant {
    Untold(Box<Event>),
    Told(Instant),
    Nothing,
}

impl Failures {
    pub fn set(&mut self, item: &ItemId, object: Option<&ObjectKey>, new: NewFailure) {
        let NewFailure { trigger, related, message, retries } = new;
        let text = self.messages.text(&shorten(&message.to_string(), MAX_MESSAGE_BYTES));
        let of_policy = self.by_policy.entry(item.rule.policy.clone()).or_default();
        let place = (item.clone(), object.cloned());
        let earlier = of_policy.remove(&place);
        let report_at = earlier.as_ref().map_or_else(|| Instant::now() + REPORT_AFTER, |earlier| earlier.report_at);
        let same = earlier.filter(|earlier| earlier.message == text);
        let for_tenant = match same.as_ref().map(|same| &same.for_tenant) {
            Some(ForTenant::Told(at)) if at.elapsed() < RETELL_AFTER => ForTenant::Told(*at),
            _ => tenant_events::event_for(&item.rule, &trigger, object, &message)
                .map_or(ForTenant::Nothing, |event| ForTenant::Untold(event.into())),
        };
        let is_announced = same.is_some_and(|same| same.is_announced);
        of_policy
            .insert(place, Failure { trigger, related, message: text, retries, is_announced, report_at, for_tenant });
    }

    /// Hands over the Events of the lasting failures, as far as there is room. `has_own_events` tells the policies whose
    /// Events their tenant can read anyway.
    pub fn tell_tenants(
        &mut self,
        events: &mut TenantEvents,
        has_own_events: impl Fn(&PolicyId) -> bool,
        alarm: &mut Alarm,
    ) {
        for (policy, failures) in self.by_policy.iter_mut().filter(|(policy, _)| !has_own_events(policy)) {
            for failure in failures.values_mut().filter(|failure| matches!(failure.for_tenant, ForTenant::Untold(_))) {
                if !events.has_room(policy, alarm) {
                    break;
                }
                if alarm.has_come(failure.report_at)
                    && let ForTenant::Untold(event) =
                        std::mem::replace(&mut failure.for_tenant, ForTenant::Told(Instant::now()))
                {
                    events.emit(policy, *event);
                }
            }
        }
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
    pub fn take_unannounced(&mut self, alarm: &mut Alarm) -> Vec<(ItemId, Reference, Message)> {
        let mut due = Vec::new();
        for ((item, _), failure) in self.by_policy.values_mut().flatten() {
            if !failure.is_announced && alarm.has_come(failure.report_at) {
                failure.is_announced = true;
                due.push((
                    item.clone(),
                    failure.related.as_ref().unwrap_or(&failure.trigger).clone(),
                    // It was a message when it was set.
                    Secrecy::NONE.clear(Draft::words(&failure.message)),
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
