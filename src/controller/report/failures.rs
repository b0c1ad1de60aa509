//! What is failing for each policy, and why.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{
    causes,
    events::Event,
    tenant_events::{self, TenantEvents},
    text::shorten,
};
use crate::{
    api::{
        health::Cause,
        resource::{ObjectKey, Text},
        update_request::Reference,
    },
    cluster::advice,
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
/// For each policy.
const MAX_CAUSES: usize = 3;
/// How long a missing right may go without a write that would show it granted.
const TRY_DENIED_EVERY: Duration = Duration::from_secs(15);

/// An item, and the downstream or target that fails. The second is `None` where the evaluation itself failed.
type Place = (ItemId, Option<ObjectKey>);

#[derive(Default)]
pub struct Failures {
    /// Each policy's are in order of trigger.
    by_policy: BTreeMap<PolicyId, BTreeMap<Place, Failure>>,
    messages: Interner<str>,
    /// For the policies that lack a right, or did.
    denials: BTreeMap<PolicyId, Denials>,
}

#[derive(Default)]
struct Denials {
    /// A write that had been denied has gone through.
    is_one_over: bool,
    all_retried_at: Option<Instant>,
    one_tried_at: Option<Instant>,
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
    pub first_seen: Instant,
    pub last_seen: Instant,
    /// The same for failures of one cause.
    likeness: u64,
    is_denial: bool,
    related: Option<Reference>,
    is_announced: bool,
    for_tenant: ForTenant,
}

impl Failure {
    fn report_at(&self) -> Instant {
        self.first_seen + REPORT_AFTER
    }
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
        let first_seen = earlier.as_ref().map_or_else(Instant::now, |earlier| earlier.first_seen);
        let same = earlier.filter(|earlier| earlier.message == text);
        let for_tenant = match same.as_ref().map(|same| &same.for_tenant) {
            Some(ForTenant::Told(at)) if at.elapsed() < RETELL_AFTER => ForTenant::Told(*at),
            _ => tenant_events::event_for(&item.rule, &trigger, object, &message)
                .map_or(ForTenant::Nothing, |event| ForTenant::Untold(event.into())),
        };
        let is_announced = same.is_some_and(|same| same.is_announced);
        let (namespace, name) = object.map(|key| (&*key.namespace, &*key.name)).unwrap_or_default();
        let failure = Failure {
            likeness: causes::likeness(&text, &[namespace, name, &trigger.namespace, &trigger.name]),
            is_denial: advice::asks_for_a_grant(&text),
            last_seen: Instant::now(),
            message: text,
            trigger,
            related,
            retries,
            first_seen,
            is_announced,
            for_tenant,
        };
        if failure.is_denial {
            self.denials.entry(item.rule.policy.clone()).or_default();
        }
        of_policy.insert(place, failure);
    }

    /// For a write that has gone through, before its failure is cleared.
    pub fn note_success(&mut self, item: &ItemId, object: Option<&ObjectKey>) {
        if let Some(denials) = self.denials.get_mut(&item.rule.policy) {
            let failure =
                self.by_policy.get(&item.rule.policy).and_then(|all| all.get(&(item.clone(), object.cloned())));
            denials.is_one_over |= failure.is_some_and(|failure| failure.is_denial);
        }
    }

    /// The policies that seem to have been granted a right. Grants for one namespace after another are taken together.
    pub fn take_granted(&mut self, alarm: &mut Alarm) -> Vec<PolicyId> {
        self.denials.retain(|policy, _| self.by_policy.contains_key(policy));
        let mut granted = Vec::new();
        for (policy, denials) in self.denials.iter_mut().filter(|(_, denials)| denials.is_one_over) {
            if denials.all_retried_at.is_none_or(|last| alarm.has_come(last + TRY_DENIED_EVERY)) {
                (denials.is_one_over, denials.all_retried_at) = (false, Some(Instant::now()));
                granted.push(policy.clone());
            }
        }
        granted
    }

    /// For each of a policy's first missing rights that no write has tried lately, the write that has waited longest.
    pub fn take_denials_to_try(&mut self, alarm: &mut Alarm) -> Vec<Place> {
        let mut due = Vec::new();
        for (policy, denials) in &mut self.denials {
            let mut by_cause = BTreeMap::<u64, Vec<(Instant, &Place)>>::new();
            for (place, failure) in self.by_policy.get(policy).into_iter().flatten().filter(|(_, own)| own.is_denial) {
                by_cause.entry(failure.likeness).or_default().push((failure.last_seen, place));
            }
            let is_due = |tries: &&Vec<(Instant, &Place)>| {
                let last = tries.iter().map(|(seen, _)| *seen).max().max(denials.one_tried_at);
                last.is_some_and(|last| alarm.has_come(last + TRY_DENIED_EVERY))
            };
            let oldest = by_cause.values().filter(is_due).take(MAX_CAUSES).filter_map(|tries| tries.iter().min());
            let before = due.len();
            due.extend(oldest.map(|(_, place)| Place::clone(place)));
            if due.len() > before {
                denials.one_tried_at = Some(Instant::now());
            }
        }
        due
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
                if alarm.has_come(failure.report_at())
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

    /// Each with its item, and the downstream or target that fails.
    pub fn all_of(&self, policy: &PolicyId) -> impl Iterator<Item = (&ItemId, Option<&ObjectKey>, &Failure)> + use<'_> {
        self.by_policy
            .get(policy)
            .into_iter()
            .flatten()
            .map(|((item, object), failure)| (item, object.as_ref(), failure))
    }

    /// Those of a policy that have lasted long enough to be reported.
    pub fn lasting(&self, policy: &PolicyId) -> impl Iterator<Item = (&ItemId, &Failure)> + use<'_> {
        let (all, now) = (self.by_policy.get(policy).into_iter().flatten(), Instant::now());
        all.filter(move |(_, failure)| failure.report_at() <= now).map(|((item, _), failure)| (item, failure))
    }

    /// The first lasting failure of each of a policy's items.
    pub fn failing_items(&self, policy: &PolicyId) -> impl Iterator<Item = (&ItemId, &Failure)> + use<'_> {
        let mut last = None;
        self.lasting(policy).filter(move |(item, _)| last.replace(*item) != Some(*item))
    }

    /// The most frequent causes among a policy's failing items.
    pub fn causes(&self, policy: &PolicyId) -> Vec<Cause> {
        let mut by_likeness = BTreeMap::<u64, (usize, &Failure)>::new();
        for (_, failure) in self.failing_items(policy) {
            by_likeness.entry(failure.likeness).or_insert((0, failure)).0 += 1;
        }
        let mut causes = Vec::from_iter(by_likeness.into_values());
        causes.sort_by_key(|(count, _)| Reverse(*count));
        let cause = |(count, first): (usize, &Failure)| Cause {
            count,
            trigger: first.trigger.to_string(),
            message: first.message.to_string(),
        };
        causes.into_iter().take(MAX_CAUSES).map(cause).collect()
    }

    /// Those that are too young to be reported count too.
    pub fn has_any_of(&self, policy: &PolicyId) -> bool {
        self.by_policy.contains_key(policy)
    }

    pub fn count_failing_items(&self) -> usize {
        self.by_policy.keys().map(|policy| self.failing_items(policy).count()).sum()
    }

    /// Whether some failure is too young to be reported yet.
    pub fn has_young(&self) -> bool {
        let now = Instant::now();
        self.by_policy.values().flat_map(BTreeMap::values).any(|failure| failure.report_at() > now)
    }

    /// The lasting failures that no Event has told of yet, each with the object that the Event is to name.
    pub fn take_unannounced(&mut self, alarm: &mut Alarm) -> Vec<(ItemId, Reference, Message)> {
        let mut due = Vec::new();
        for ((item, _), failure) in self.by_policy.values_mut().flatten() {
            if !failure.is_announced && alarm.has_come(failure.report_at()) {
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
