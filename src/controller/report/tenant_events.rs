//! Warning Events in the namespace that lacks something, for a tenant who cannot read the policy's status.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::{events::Event, text::reference};
use crate::{
    ambient::HashMap,
    api::{
        resource::{ObjectKey, Text},
        update_request::Reference,
    },
    controller::queue::Alarm,
    message::{Draft, Message, Secrecy, draft},
    policy::{PolicyId, RuleId},
};

const WINDOW: Duration = Duration::from_secs(600);
/// In one window. More are dropped, so a tenant who makes rules fail drowns only its own Events.
const MAX_PER_NAMESPACE: u32 = 10;
/// In one window. More wait for the next, so that every namespace is told in the end.
const MAX_PER_POLICY: u32 = 500;
const MAX_QUEUED: usize = 500;

/// The Event for a failure of `object`, or else of its trigger. `None` if neither lies in a namespace.
pub fn event_for(rule: &RuleId, trigger: &Reference, object: Option<&ObjectKey>, message: &Message) -> Option<Event> {
    let regarding = match object.filter(|key| !key.namespace.is_empty()) {
        Some(key) if key.hidden.namespace => return None,
        Some(key) => reference(key, ""),
        None if trigger.name.is_empty() => return None,
        // The server takes an Event only in the namespace of what it regards.
        None if trigger.kind == "Namespace" && trigger.api_version == "v1" => {
            Reference { namespace: trigger.name.clone(), ..trigger.clone() }
        }
        None if trigger.namespace.is_empty() => return None,
        None => trigger.clone(),
    };
    let note = draft!["policy ", Draft::words(rule), " error: ", message.for_tenant(&regarding.namespace)];
    Some(Event::error(&Secrecy::NONE.clear(note)).regarding(regarding))
}

#[derive(Default)]
pub struct TenantEvents {
    queue: VecDeque<Event>,
    by_namespace: HashMap<Text, Window>,
    by_policy: HashMap<PolicyId, Window>,
}

struct Window {
    end: Instant,
    count: u32,
}

impl Window {
    /// The window that is running, which may be a new one.
    fn current<K: Eq + std::hash::Hash>(windows: &mut HashMap<K, Self>, key: K) -> &mut Self {
        let new = || Self { end: Instant::now() + WINDOW, count: 0 };
        let window = windows.entry(key).or_insert_with(new);
        if window.end <= Instant::now() {
            *window = new();
        }
        window
    }
}

impl TenantEvents {
    /// Whether the policy may have another Event now. If not, the alarm or an emptier queue brings another try.
    pub fn has_room(&mut self, policy: &PolicyId, alarm: &mut Alarm) -> bool {
        let window = Window::current(&mut self.by_policy, policy.clone());
        self.queue.len() < MAX_QUEUED && (window.count < MAX_PER_POLICY || alarm.has_come(window.end))
    }

    pub fn emit(&mut self, policy: &PolicyId, event: Event) {
        let of_namespace = Window::current(&mut self.by_namespace, event.namespace().into());
        if of_namespace.count < MAX_PER_NAMESPACE {
            of_namespace.count += 1;
            Window::current(&mut self.by_policy, policy.clone()).count += 1;
            self.queue.push_back(event);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn pop(&mut self) -> Option<Event> {
        self.queue.pop_front()
    }

    pub fn sweep(&mut self) {
        self.by_namespace.retain(|_, window| window.end > Instant::now());
        self.by_policy.retain(|_, window| window.end > Instant::now());
    }
}
