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
        let is_within_limits = self.is_within_limits(&event);
        match &mut self.queue {
            Some(queue) if is_within_limits && queue.len() < MAX_QUEUED => queue.push_back(event),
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

    fn is_within_limits(&mut self, event: &Event) -> bool {
        let Event { reason, regarding, related, note, .. } = event;
        // Success Events were asked for, and there is one for each object.
        *reason == APPLIED
            || (self.windows.len() < MAX_REMEMBERED
                && self.count(&(regarding, reason, related, note)) <= 1
                && self.count(&(regarding, reason)) <= MAX_PER_REASON)
    }

    fn count(&mut self, what: &impl serde::Serialize) -> u32 {
        let (_, count) = self.windows.entry(Digest::of(what).short()).or_insert_with(|| (Instant::now(), 0));
        *count = count.saturating_add(1);
        *count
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
