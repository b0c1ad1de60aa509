//! Starting a watch, and how far a running one can be trusted.

use std::sync::{Arc, Weak};

use serde_json::Value;
use tokio::{sync::Semaphore, time::Instant};

use super::permission::{self, Permission, Review};
use crate::{
    api::{
        raw::Raw,
        resource::{Resource, well_known},
        selection::Selection,
    },
    cluster::{
        ApiError, Client, Form, Task, backoff,
        overlay::Follower,
        watch::{self, Health, SharedWatches, Update},
    },
    message::{Draft, Secrecy},
    policy::{Account, Call, Family, Unavailable},
};

/// The watches that run whatever the policies say.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CoreWatch {
    Policies {
        family: Family,
        namespaced: bool,
    },
    Exceptions,
    CelExceptions,
    /// Those in the namespaces where exceptions do not count, so that each can be told so.
    IgnoredExceptions {
        is_classic: bool,
    },
    Settings,
    /// The settings in our own namespace, which count before those in Kyverno's.
    OwnSettings,
    Crds,
    Ledgers,
    Namespaces,
    UpdateRequests,
    /// The webhook configuration by which Kyverno's admission controller is known.
    Kyverno,
    /// Those of its admission controller, which say where its settings are.
    KyvernoDeployments,
    /// Our own webhook configuration.
    Registration,
}

impl CoreWatch {
    /// The watch on the exceptions of a family's policies, and their kind.
    pub fn of_exceptions(family: Family) -> (Self, &'static Arc<Resource>) {
        if family.is_classic() {
            (Self::Exceptions, &well_known::EXCEPTION)
        } else {
            (Self::CelExceptions, &well_known::CEL_EXCEPTION)
        }
    }
}

pub enum WatchId {
    Core(CoreWatch),
    Triggers(Selection),
    Downstreams(Arc<Resource>),
    Lookup(Selection),
}

/// Where watches and calls deliver what they bring.
pub trait Sink: Send + Sync {
    fn on_update(&self, watch: &WatchId, update: Update);

    fn on_answer(&self, call: &Arc<Call>, answer: Result<Vec<Value>, Unavailable>, has_failed: bool);

    fn on_review(&self, account: &Account, wanted: Permission, review: Review);
    fn on_fetch(&self, selection: &Selection, fetched: Result<Vec<Raw>, ApiError>);
}

#[derive(Clone)]
pub struct Watcher {
    client: Client,
    sink: Weak<dyn Sink>,
    shared: SharedWatches,
}

impl Watcher {
    pub fn new(client: Client, sink: Weak<dyn Sink>) -> Self {
        Self { client, sink, shared: SharedWatches::default() }
    }

    #[cfg(test)]
    pub fn shared_watches(&self) -> &SharedWatches {
        &self.shared
    }

    pub fn watch(&self, id: WatchId, selection: Selection) -> Watch {
        let (sink, alive) = (self.sink.clone(), Arc::new(()));
        let still_alive = Arc::downgrade(&alive);
        let secrecy = if matches!(id, WatchId::Lookup(_)) { Secrecy::full() } else { Secrecy::NONE };
        // Schemas make CRDs large, and we need only know that they changed.
        let needs_no_body = matches!(id, WatchId::Core(CoreWatch::Crds | CoreWatch::IgnoredExceptions { .. }));
        let form = if needs_no_body { Form::Metadata } else { Form::Whole };
        // Lookups share their watches in the cache, where they can leave out the objects that nothing reads.
        let may_share = matches!(id, WatchId::Triggers(_)) && !selection.namespace.is_empty();
        let deliver: Arc<Follower> = Arc::new(move |update| {
            // A watch that was just replaced may still have events in hand, which must not pass for its successor's.
            if still_alive.strong_count() > 0
                && let Some(sink) = sink.upgrade()
            {
                sink.on_update(&id, update);
            }
        });
        self.client.overlay().into_iter().for_each(|overlay| overlay.add_follower(&selection, &deliver));
        let deliver = move |update| deliver(update);
        let task = if may_share {
            self.shared.follow(&self.client, selection, deliver)
        } else {
            watch::follow(&self.client, selection, form, secrecy, deliver)
        };
        Watch {
            health: Health::Starting,
            health_since: Instant::now(),
            is_synced: false,
            has_listed: false,
            is_listing: false,
            is_partial: false,
            _task: task,
            _alive: alive,
        }
    }

    pub fn review(&self, account: Account, wanted: Permission) -> Task {
        let Self { client, sink, .. } = self.clone();
        Task::spawn(async move {
            let review = permission::review(&client, &account, &wanted).await;
            if let Some(sink) = sink.upgrade() {
                sink.on_review(&account, wanted, review);
            }
        })
    }

    /// Reads a selection live, again and again until the task is dropped.
    pub fn fetch(&self, selection: Selection) -> Task {
        let Self { client, sink, .. } = self.clone();
        Task::spawn(async move {
            for tries in 0.. {
                let fetched = Box::pin(client.read(&selection)).await;
                if let Some(sink) = sink.upgrade() {
                    sink.on_fetch(&selection, fetched);
                }
                tokio::time::sleep(backoff::WORK.delay(tries)).await;
            }
        })
    }

    /// Makes a call that no watch can follow, and again after a failure or when it is to be refreshed. One to the API
    /// server waits for one of `turns`.
    pub fn poll(&self, call: Arc<Call>, turns: Arc<Semaphore>) -> Task {
        let Self { client, sink, .. } = self.clone();
        Task::spawn(async move {
            let mut failures = 0;
            loop {
                let turn = if call.service.is_none() { turns.acquire().await.ok() } else { None };
                // It is boxed because thousands of these tasks spend their lives asleep.
                let answer = Box::pin(client.answer(&call)).await;
                drop(turn);
                let has_failed = answer.as_ref().map_or(true, |found| call.is_failure(found));
                if let Some(sink) = sink.upgrade() {
                    sink.on_answer(&call, answer, has_failed);
                }
                let pause =
                    if has_failed { Some(backoff::WORK.delay(failures)) } else { permission::refresh_of(&call) };
                failures = if has_failed { failures.saturating_add(1) } else { 0 };
                let Some(pause) = pause else { return };
                tokio::time::sleep(pause).await;
            }
        })
    }
}

/// A running watch. It stops when this is dropped.
pub struct Watch {
    health: Health,
    health_since: Instant,
    is_synced: bool,
    has_listed: bool,
    is_listing: bool,
    is_partial: bool,
    _task: Task,
    _alive: Arc<()>,
}

impl Watch {
    /// Returns whether the update changes how far the watch can be trusted.
    pub fn note(&mut self, update: &Update) -> bool {
        match update {
            Update::Seen(_) | Update::Gone(_) => {
                self.is_partial = !self.is_synced;
                false
            }
            Update::Listing => {
                self.is_listing = true;
                false
            }
            Update::Listed => {
                self.is_listing = false;
                self.has_listed = true;
                self.is_partial = false;
                !std::mem::replace(&mut self.is_synced, true)
            }
            Update::Health(health) => {
                self.is_synced &= !matches!(health, Health::Denied(_));
                self.health = health.clone();
                self.health_since = Instant::now();
                true
            }
        }
    }

    pub fn health(&self) -> &Health {
        &self.health
    }

    /// A whole list has been seen, and we have not lost the right to it since.
    pub fn is_synced(&self) -> bool {
        self.is_synced
    }

    /// Unlike [`Self::is_synced`], it stays so through a denial.
    pub fn has_listed(&self) -> bool {
        self.has_listed
    }

    pub fn is_listing(&self) -> bool {
        self.is_listing
    }

    /// It has shown some objects of a list, and not all. Its error may still be that of an earlier try.
    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    /// It is synced, or known not to work for now, so there is no point in waiting for it.
    pub fn has_answered(&self) -> bool {
        self.is_synced || self.error().is_some()
    }

    /// It is synced or denied. One that only fails says nothing of what there is.
    pub fn is_conclusive(&self) -> bool {
        self.is_synced || self.is_denied()
    }

    pub fn is_denied(&self) -> bool {
        matches!(self.health, Health::Denied(_))
    }

    pub fn denied_since(&self) -> Option<Instant> {
        self.is_denied().then_some(self.health_since)
    }

    pub fn is_failing(&self) -> bool {
        matches!(self.health, Health::Failing(_))
    }

    pub fn error(&self) -> Option<&Draft> {
        match &self.health {
            Health::Denied(why) | Health::Failing(why) => Some(why),
            Health::Starting | Health::Live | Health::Polling(_) => None,
        }
    }
}
