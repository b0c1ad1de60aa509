//! Kubernetes Events, with Kyverno's reasons and actions, limited so that they cannot flood the cluster.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    failures::{reference, shorten},
    namespaces::Presence,
    rules::ItemId,
    state::{Shared, State},
};
use crate::{
    ambient::{self, HashMap},
    api::{
        object::Digest,
        resource::{ObjectKey, well_known},
        update_request::Reference,
    },
    cluster::{MICRO_TIME, Write, instance_name},
};

const MAX_NOTE_BYTES: usize = 1024;
const MAX_QUEUED: usize = 1_000;
/// In one window an Event is sent once, and one object gets only so many of one reason.
const WINDOW: Duration = Duration::from_secs(600);
const MAX_PER_REASON: u32 = 25;
const MAX_REMEMBERED: usize = 10_000;

pub struct Event {
    warning: bool,
    of_patch: bool,
    reason: &'static str,
    action: &'static str,
    regarding: Reference,
    related: Option<Reference>,
    note: String,
}

impl Event {
    pub fn normal(regarding: &ObjectKey, uid: &str, reason: &'static str, note: String) -> Self {
        let note = shorten(&note, MAX_NOTE_BYTES);
        Self {
            warning: false,
            of_patch: false,
            reason,
            action: "None",
            regarding: reference(regarding, uid),
            related: None,
            note,
        }
    }

    pub fn warning(regarding: &ObjectKey, uid: &str, note: String) -> Self {
        Self { warning: true, ..Self::normal(regarding, uid, "PolicyError", note) }
    }

    pub fn because(self, reason: &'static str) -> Self {
        Self { reason, ..self }
    }

    pub fn about(self, related: &ObjectKey, uid: &str) -> Self {
        self.related_to(reference(related, uid))
    }

    pub fn related_to(self, related: Reference) -> Self {
        Self { related: Some(related), ..self }
    }

    fn to_object(&self, instance: &str) -> (ObjectKey, Value) {
        let namespace = if self.regarding.namespace.is_empty() { "default" } else { &self.regarding.namespace };
        // The object's own name may not be a valid Event name.
        let name = format!("offshoot.{:032x}", ambient::random::<u128>());
        let object = json!({
            "metadata": {"name": name},
            "eventTime": ambient::now().strftime(MICRO_TIME).to_string(),
            "reportingController": if self.of_patch { "kyverno-mutate" } else { "kyverno-generate" },
            "reportingInstance": instance,
            "type": if self.warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "action": self.action,
            "regarding": self.regarding,
            "related": self.related,
            "note": self.note,
        });
        (ObjectKey::new(&well_known::EVENT, namespace, name), object)
    }
}

#[derive(Default)]
pub struct Events {
    queue: VecDeque<Event>,
    /// When each window began, and how many fell in it.
    windows: HashMap<u64, (Instant, u32)>,
}

impl Events {
    fn admit(&mut self, what: &impl serde::Serialize, most: u32) -> bool {
        let (_, count) = self.windows.entry(Digest::of(what).short()).or_insert_with(|| (Instant::now(), 0));
        *count = count.saturating_add(1);
        *count <= most
    }

    pub fn sweep(&mut self) {
        self.windows.retain(|_, (began, _)| began.elapsed() < WINDOW);
    }
}

impl State {
    pub fn emit(&mut self, event: Event) {
        if self.journal.is_some() {
            return;
        }
        let events = &mut self.events;
        let Event { reason, regarding, related, note, .. } = &event;
        // Success Events were asked for, and there is one for each object.
        let within_limits = *reason == "PolicyApplied"
            || (events.windows.len() < MAX_REMEMBERED
                && events.admit(&(regarding, reason, related, note), 1)
                && events.admit(&(regarding, reason), MAX_PER_REASON));
        if within_limits && events.queue.len() < MAX_QUEUED {
            events.queue.push_back(event);
            self.signals.events.notify_one();
        } else {
            self.metrics.events_dropped.inc();
        }
    }

    /// Emits an Event on an item's policy, if that still exists.
    pub fn emit_for(&mut self, id: &ItemId, event: impl FnOnce(&ObjectKey, &str) -> Event) {
        if let Some(live) = self.policies.get(&id.rule.policy).and_then(|policy| policy.live.as_ref()) {
            let of_patch = self.rule(&id.rule).is_some_and(|rule| rule.rule.patches());
            self.emit(Event { of_patch, ..event(&id.rule.policy.key(), &live.uid) });
        }
    }

    fn announce(&mut self, id: &ItemId, action: &'static str, key: &ObjectKey, uid: &str) {
        if self.foundation.settings.announces(action) {
            self.emit_for(id, |policy, own| Event {
                action,
                ..Event::normal(policy, own, "PolicyApplied", action.to_lowercase()).about(key, uid)
            });
        }
    }

    pub fn announce_patch(&mut self, id: &ItemId, key: &ObjectKey, uid: &str) {
        self.announce(id, "Resource Mutated", key, uid);
    }

    pub fn announce_creation(&mut self, id: &ItemId, key: &ObjectKey, uid: &str) {
        self.announce(id, "Resource Generated", key, uid);
        if self.foundation.settings.announces("None") {
            let note = format!("Created {} {} as a result of applying policy {}", key.resource.kind, key.name, id.rule);
            self.emit(Event::normal(key, uid, "PolicyApplied", note));
        }
    }
}

pub async fn send(shared: Arc<Shared>) {
    let instance = instance_name();
    loop {
        let Some(event) = shared.state.lock().events.queue.pop_front() else {
            shared.signals.events.notified().await;
            continue;
        };
        let (key, object) = event.to_object(&instance);
        if shared.state.lock().namespaces.presence(&key.namespace) != Presence::Live {
            continue;
        }
        // The status and the UpdateRequest carry the same news, and those are retried.
        if let Err(error) = shared.client.write(Write::Create, &key, &object).await {
            tracing::warn!(%error, "cannot record an Event");
        }
    }
}
