//! Hands the events of one cluster-wide watch to the followers of single namespaces, so that they need none of their own.
//!
//! Each follower still lists by itself. It joins once it is as far as every event that it was not given, and goes back
//! to a watch of its own whenever the shared one breaks. So a failure is met, and reported, in one way only.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc, watch};

use super::task::Task;
use crate::{
    ambient::HashMap,
    api::{identity::Version, raw::Raw, resource::Text},
};

/// A few narrow watches cost less than the events of every other namespace. The simulation has only four namespaces.
const NARROW_WATCHES: usize = if cfg!(test) { 1 } else { 8 };

/// For each kind. The API server answers 429 to thousands of lists that arrive together, as they would at a start.
const LISTS_AT_ONCE: usize = 16;

/// The objects are boxed because a channel sets aside room for 32 messages.
pub enum Event {
    Seen(Box<Raw>),
    Gone(Box<Raw>),
    /// The watch has broken, after showing every change up to this version.
    End(Version),
}

pub struct SharedWatch {
    state: Mutex<State>,
    /// Its first call is under way.
    is_starting: watch::Sender<bool>,
    turns_to_list: Arc<Semaphore>,
}

#[derive(Default)]
struct State {
    task: Option<Task>,
    /// The last version that the watch has shown. `None` unless it is open.
    position: Option<Version>,
    by_namespace: HashMap<Text, Place>,
    last_number: u64,
}

struct Place {
    /// Tells a follower from the one that has replaced it.
    number: u64,
    /// It has not been given the events up to this version.
    missed: Version,
    events: Option<mpsc::UnboundedSender<Event>>,
}

impl SharedWatch {
    /// Its members take turns to list with those of another shared watch on the same kind, if there is one.
    pub fn new(of_same_kind: Option<&Self>) -> Self {
        let turns_to_list =
            of_same_kind.map_or_else(|| Arc::new(Semaphore::new(LISTS_AT_ONCE)), |other| other.turns_to_list.clone());
        Self { state: Mutex::default(), is_starting: watch::Sender::default(), turns_to_list }
    }

    /// `start` is called if there are enough members, and nothing feeds the watch yet.
    pub fn add_member(self: &Arc<Self>, namespace: Text, start: impl FnOnce() -> Task) -> Member {
        let mut state = self.state.lock();
        state.last_number += 1;
        let (number, missed) = (state.last_number, state.position.unwrap_or_default());
        state.by_namespace.insert(namespace.clone(), Place { number, missed, events: None });
        if state.task.is_none() && state.by_namespace.len() > NARROW_WATCHES {
            self.is_starting.send_replace(true);
            state.task = Some(start());
        }
        Member { shared: self.clone(), namespace, number }
    }

    /// The watch is about to show the changes after this version.
    pub fn open(&self, version: Version) {
        let mut state = self.state.lock();
        state.position = Some(version);
        state.by_namespace.values_mut().for_each(|place| place.missed = version);
        self.is_starting.send_replace(false);
    }

    /// Returns whether it is still open.
    pub fn advance(&self, version: Version) -> bool {
        self.state.lock().position.as_mut().map(|position| *position = version.max(*position)).is_some()
    }

    pub fn deliver(&self, raw: Raw, as_event: fn(Box<Raw>) -> Event) {
        if !self.advance(raw.version()) {
            return;
        }
        if let Some(place) = self.state.lock().by_namespace.get_mut(raw.namespace()) {
            place.missed = raw.version();
            if let Some(events) = &place.events {
                let _ = events.send(as_event(Box::new(raw)));
            }
        }
    }

    pub fn close(&self) {
        let mut state = self.state.lock();
        let position = state.position.take().unwrap_or_default();
        for events in state.by_namespace.values_mut().filter_map(|place| place.events.take()) {
            let _ = events.send(Event::End(position));
        }
        self.is_starting.send_replace(false);
    }

    /// For when it is not allowed. Only a new member has it tried again, so that an idle controller makes no call.
    pub fn give_up(&self) {
        self.state.lock().task = None;
    }

    /// How many watches it needs itself, and how many it spares its members.
    #[cfg(test)]
    pub fn count_watches(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.task.iter().count(), state.by_namespace.values().filter(|place| place.events.is_some()).count())
    }
}

/// One namespace's part in a shared watch. The watch ends with its last member.
pub struct Member {
    shared: Arc<SharedWatch>,
    namespace: Text,
    number: u64,
}

impl Member {
    /// A list that is made after this is recent enough to join with.
    pub async fn until_started(&self) {
        let _ = self.shared.is_starting.subscribe().wait_for(|is_starting| !is_starting).await;
    }

    pub async fn turn_to_list(&self) -> Option<SemaphorePermit<'_>> {
        self.shared.turns_to_list.acquire().await.ok()
    }

    /// For a follower that has seen every change up to `version`. It may be given some of those again.
    pub fn join(&self, version: Version) -> Option<mpsc::UnboundedReceiver<Event>> {
        let mut state = self.shared.state.lock();
        state.position?;
        let place = state.by_namespace.get_mut(&self.namespace)?;
        (place.number == self.number && version.is_known() && version >= place.missed).then(|| {
            let (sender, receiver) = mpsc::unbounded_channel();
            place.events = Some(sender);
            receiver
        })
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let places = &mut self.shared.state.lock().by_namespace;
        if places.get(&self.namespace).is_some_and(|place| place.number == self.number) {
            places.remove(&self.namespace);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_member_joins_only_when_it_has_seen_what_it_was_not_given() {
        let shared = Arc::new(SharedWatch::new(None));
        let [busy, quiet] = ["busy", "quiet"].map(|name| shared.add_member(name.into(), || Task::spawn(async {})));
        let change = |version: u64| {
            let object = json!({"metadata": {"namespace": "busy", "resourceVersion": version.to_string()}});
            shared.deliver(Raw::from(&object), Event::Seen);
        };
        assert!(quiet.join(Version::new(10)).is_none(), "it is not open");

        shared.open(Version::new(10));
        change(12);
        assert!(quiet.join(Version::new(9)).is_none() && busy.join(Version::new(11)).is_none());
        let [mut of_quiet, mut of_busy] =
            [quiet.join(Version::new(10)), busy.join(Version::new(12))].map(Option::unwrap);

        change(13);
        shared.close();
        assert!(matches!(of_busy.recv().await, Some(Event::Seen(raw)) if raw.version() == Version::new(13)));
        assert!(matches!(of_quiet.recv().await, Some(Event::End(version)) if version == Version::new(13)));
    }
}
