//! Kubernetes Events, with Kyverno's reasons and actions, limited so that they cannot flood the cluster.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::text::{reference, shorten};
use crate::{
    ambient::{self, HashMap},
    api::{
        object::Digest,
        resource::{ObjectKey, well_known},
        update_request::Reference,
    },
    cluster::MICRO_TIME,
    controller::policies::Policies,
    message::{Draft, Message, Secrecy, draft},
    policy::{RuleId, Settings},
    telemetry::Metrics,
};

const MAX_NOTE_BYTES: usize = 1024;
const MAX_QUEUED: usize = 1_000;
/// In one window an Event is sent once, and one object gets only so many of one reason.
const WINDOW: Duration = Duration::from_secs(600);
const MAX_PER_REASON: u32 = 25;
/// However many policies a tenant has.
const MAX_PER_NAMESPACE: u32 = 250;
const MAX_REMEMBERED: usize = 10_000;
const APPLIED: &str = "PolicyApplied";

pub struct Event {
    is_warning: bool,
    is_of_patch: bool,
    reason: &'static str,
    action: &'static str,
    regarding: Reference,
    related: Option<Reference>,
    note: String,
}

impl Event {
    pub fn normal(reason: &'static str, note: &Message) -> Self {
        let note = shorten(&note.to_string(), MAX_NOTE_BYTES);
        Self {
            is_warning: false,
            is_of_patch: false,
            reason,
            action: "None",
            regarding: Reference::default(),
            related: None,
            note,
        }
    }

    pub fn warning(reason: &'static str, note: &Message) -> Self {
        Self { is_warning: true, ..Self::normal(reason, note) }
    }

    pub fn error(note: &Message) -> Self {
        Self::warning("PolicyError", note)
    }

    /// In the words that Kyverno has for a rule's failure.
    pub fn rule_error(rule: &RuleId, message: Message) -> Self {
        Self::error(&Secrecy::NONE.clear(draft!["policy ", Draft::words(rule), " error: ", message]))
    }

    pub(super) fn regarding(self, regarding: Reference) -> Self {
        Self { regarding, ..self }
    }

    pub(super) fn namespace(&self) -> &str {
        if self.regarding.namespace.is_empty() { "default" } else { &self.regarding.namespace }
    }

    pub fn related_to(self, related: Reference) -> Self {
        Self { related: Some(related), ..self }
    }

    pub fn to_object(&self, instance: &str) -> (ObjectKey, Value) {
        // The name of the object that it regards may not be a valid name for an Event.
        let name = format!("offshoot.{:032x}", ambient::random::<u128>());
        let object = json!({
            "metadata": {"name": name},
            "eventTime": ambient::now().strftime(MICRO_TIME).to_string(),
            "reportingController": if self.is_of_patch { "kyverno-mutate" } else { "kyverno-generate" },
            "reportingInstance": instance,
            "type": if self.is_warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "action": self.action,
            "regarding": self.regarding,
            "related": self.related,
            "note": self.note,
        });
        (ObjectKey::new(&well_known::EVENT, self.namespace(), name), object)
    }
}

pub struct Events {
    /// `None` where no Event is ever sent, as in a dry run.
    queue: Option<VecDeque<Event>>,
    /// When each window began, and how many fell in it.
    windows: HashMap<u64, (Instant, u32)>,
    metrics: Arc<Metrics>,
}

impl Events {
    pub fn new(are_sent: bool, metrics: Arc<Metrics>) -> Self {
        Self { queue: are_sent.then(VecDeque::new), windows: HashMap::default(), metrics }
    }

    pub fn emit(&mut self, regarding: &ObjectKey, uid: &str, event: Event) {
        let event = event.regarding(reference(regarding, uid));
        // The Warnings of cluster-wide policies have as much room again, which no tenant and no success can take.
        let room = if event.is_warning && regarding.namespace.is_empty() { 2 } else { 1 };
        // Success Events were asked for, and there is one for each object.
        let is_within_limits =
            event.reason == APPLIED || (self.windows.len() < room * MAX_REMEMBERED && self.count(&event));
        match &mut self.queue {
            Some(queue) if is_within_limits && queue.len() < room * MAX_QUEUED => queue.push_back(event),
            Some(_) => self.metrics.events_dropped.inc(),
            None => {}
        }
    }

    /// Emits an Event on a rule's policy, if that still exists.
    pub fn emit_for(&mut self, policies: &Policies, rule: &RuleId, event: Event) {
        if let Some(live) = policies.live(&rule.policy) {
            self.emit(&rule.policy.key(), &live.uid, Event { is_of_patch: policies.patches(rule), ..event });
        }
    }

    /// Tells that a rule has created or patched an object, if the settings ask for that.
    pub fn emit_success(
        &mut self,
        policies: &Policies,
        settings: &Settings,
        rule: &RuleId,
        key: &ObjectKey,
        uid: &str,
    ) {
        let is_patch = policies.patches(rule);
        let action = if is_patch { "Resource Mutated" } else { "Resource Generated" };
        if settings.announces(action) {
            let event = Event { action, ..Event::normal(APPLIED, &Secrecy::NONE.clear(action.to_lowercase())) };
            self.emit_for(policies, rule, event.related_to(reference(key, uid)));
        }
        if !is_patch && settings.announces("None") {
            let note = format!("Created {} {} as a result of applying policy {rule}", key.resource.kind, key.shown().1);
            self.emit(key, uid, Event::normal(APPLIED, &Secrecy::NONE.clear(note)));
        }
    }

    /// Returns whether the Event is within the limits. One that is not leaves no trace, so a flood takes no room.
    fn count(&mut self, Event { reason, regarding, related, note, .. }: &Event) -> bool {
        let mut limits = vec![
            (Digest::of(&(regarding, reason, related, note)).short(), 1),
            (Digest::of(&(regarding, reason)).short(), MAX_PER_REASON),
        ];
        if !regarding.namespace.is_empty() {
            limits.push((Digest::of(&regarding.namespace).short(), MAX_PER_NAMESPACE));
        }
        if limits.iter().any(|(window, most)| self.windows.get(window).is_some_and(|(_, count)| count >= most)) {
            return false;
        }
        for (window, _) in limits {
            let (_, count) = self.windows.entry(window).or_insert_with(|| (Instant::now(), 0));
            *count += 1;
        }
        true
    }

    pub fn is_empty(&self) -> bool {
        self.queue.as_ref().is_none_or(VecDeque::is_empty)
    }

    pub fn pop(&mut self) -> Option<Event> {
        self.queue.as_mut()?.pop_front()
    }

    pub fn sweep(&mut self) {
        self.windows.retain(|_, (began, _)| began.elapsed() < WINDOW);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn no_flood_takes_the_room_of_another_policys_warning() {
        let mut events = Events::new(true, Arc::new(Metrics::new().unwrap()));
        let mut warn = |namespace: &str, policy: &str, note: String| {
            let key = ObjectKey::new(&well_known::POLICY, namespace, policy);
            events.emit(&key, "uid", Event::error(&Secrecy::NONE.clear(note)));
        };
        for count in 0..=MAX_REMEMBERED {
            warn("", "failing", count.to_string());
            warn("noisy", &count.to_string(), "fails".into());
        }
        warn("", "other", "last".into());
        warn("quiet", "other", "last".into());

        let notes: Vec<String> = std::iter::from_fn(|| events.pop()).map(|event| event.note).collect();
        assert_eq!(notes.len() as u32, MAX_PER_REASON + MAX_PER_NAMESPACE + 2);
        assert!(notes.ends_with(&["last".into(), "last".into()]));
    }
}
