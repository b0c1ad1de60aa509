//! Follows a selection of objects: by watch where we may, by polling where we may not.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use kube::core::WatchEvent;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    backoff,
    client::{Client, Form, Page},
    error::ApiError,
    task::Task,
};
use crate::{
    api::{raw::Raw, selection::Selection},
    message::{Draft, Secrecy},
};

/// Pages are read as a stream, so their size matters only to the server.
pub const PAGE_SIZE: usize = 500;
/// A watch that is silent for this much longer than the server lets one last has stalled.
const STALL_MARGIN: Duration = Duration::from_secs(5);
/// A watch that lasts this long has recovered, and its next failure starts the backoff anew.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);

pub enum Update {
    /// Every object follows as `Seen`. At `Listed`, those that did not are gone.
    Listing,
    Seen(Raw),
    Gone(Raw),
    Listed,
    Health(Health),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Health {
    #[default]
    Starting,
    Live,
    /// We may read, but not watch.
    Polling(Draft),
    /// We may not even list.
    Denied(Draft),
    Failing(Draft),
}

impl Health {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Live => "live",
            Self::Polling(_) => "polling",
            Self::Denied(_) => "denied",
            Self::Failing(_) => "failing",
        }
    }
}

/// `secrecy` says what the log may show of the selection.
pub fn follow(
    client: &Client,
    selection: Selection,
    form: Form,
    secrecy: Secrecy,
    sink: impl FnMut(Update) + Send + 'static,
) -> Task {
    let follower = Follower {
        client: client.clone(),
        sink: Box::new(sink),
        health: Health::Starting,
        failures: 0,
        quiet_since: Instant::now(),
        has_listed: false,
        selection,
        form,
        secrecy,
    };
    Task::spawn(follower.run())
}

struct Follower {
    form: Form,
    client: Client,
    selection: Selection,
    secrecy: Secrecy,
    sink: Box<dyn FnMut(Update) + Send>,
    health: Health,
    failures: u32,
    /// The end of the last list, event or failure.
    quiet_since: Instant,
    has_listed: bool,
}

impl Follower {
    async fn run(mut self) {
        loop {
            // It is boxed because thousands of these tasks spend their lives in a watch.
            match Box::pin(self.list()).await {
                Ok(version) => self.keep_watching(version).await,
                Err(error) if error.is_denied() => Box::pin(self.poll(&error, true)).await,
                Err(error) => self.fail(&error).await,
            }
        }
    }

    /// Returns the version to watch from.
    async fn list(&mut self) -> Result<String, ApiError> {
        (self.sink)(Update::Listing);
        let mut token = String::new();
        let version = loop {
            let page = Page { limit: PAGE_SIZE, token: &token, form: self.form };
            match self.client.visit_page(&self.selection, page, |raw| (self.sink)(Update::Seen(raw))).await? {
                (Some(next), _) => token = next,
                (None, version) => break version,
            }
        };
        if version.is_empty() {
            return Err(ApiError::Transport("the list has no resourceVersion to watch from".into()));
        }
        self.client.metrics.watch_relists.inc_by(std::mem::replace(&mut self.has_listed, true).into());
        if !matches!(self.health, Health::Polling(_)) {
            self.report(Health::Live);
        }
        (self.sink)(Update::Listed);
        self.quiet_since = Instant::now();
        Ok(version)
    }

    /// Returns when the objects have to be listed again.
    async fn keep_watching(&mut self, mut version: String) {
        while !version.is_empty() {
            let result = self.watch(&mut version).await;
            if self.quiet_since.elapsed() >= HEALTHY_AFTER {
                self.failures = 0;
            }
            match result {
                Ok(()) => {}
                Err(error) if error.is_denied() => return Box::pin(self.poll(&error, false)).await,
                Err(error) if error.is_expired() => return self.pause().await,
                Err(error) => self.fail(&error).await,
            }
        }
    }

    /// Follows one watch until it ends or stalls, and keeps `version` at the last that it has shown.
    async fn watch(&mut self, version: &mut String) -> Result<(), ApiError> {
        let patience = Duration::from_secs(self.client.watch_seconds.into()) + STALL_MARGIN;
        let opening = Box::pin(self.client.watch(&self.selection, version, self.form));
        let Ok(events) = timeout(patience, opening).await else { return Ok(()) };
        let (mut events, mut stalled_at) = (pin!(events?), Instant::now() + patience);
        loop {
            let recovered_at = (self.health != Health::Live).then(|| self.quiet_since + HEALTHY_AFTER);
            let recovered_at = recovered_at.filter(|at| *at < stalled_at);
            let event = match timeout_at(recovered_at.unwrap_or(stalled_at), events.next()).await {
                // A new watch would begin with the same event.
                Ok(Some(Err(unreadable @ kube::Error::SerdeError(_)))) => {
                    self.fail(&unreadable.into()).await;
                    continue;
                }
                Ok(Some(event)) => event?,
                Err(_) if recovered_at.is_some() => {
                    self.report(Health::Live);
                    continue;
                }
                Ok(None) | Err(_) => return Ok(()),
            };
            stalled_at = Instant::now() + patience;
            match event {
                WatchEvent::Added(raw) | WatchEvent::Modified(raw) => {
                    raw.resource_version().clone_into(version);
                    self.deliver(Update::Seen(raw));
                }
                WatchEvent::Deleted(raw) => {
                    raw.resource_version().clone_into(version);
                    self.deliver(Update::Gone(raw));
                }
                WatchEvent::Bookmark(bookmark) => *version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(ApiError::Server { status, is_impersonated: false }),
            }
        }
    }

    fn deliver(&mut self, update: Update) {
        self.quiet_since = Instant::now();
        self.report(Health::Live);
        self.failures = 0;
        (self.sink)(update);
    }

    async fn poll(&mut self, denial: &ApiError, cannot_list: bool) {
        match self.selection.key().filter(|_| cannot_list) {
            None if cannot_list => self.report(Health::Denied(denial.into())),
            None => self.report(Health::Polling(denial.into())),
            Some(key) => match self.client.get(&key).await {
                Ok(found) => {
                    self.report(Health::Polling(denial.into()));
                    let updates = found.into_iter().map(Update::Seen).chain([Update::Listed]);
                    std::iter::once(Update::Listing).chain(updates).for_each(&mut self.sink);
                }
                Err(error) if error.is_denied() => self.report(Health::Denied(denial.into())),
                Err(error) => self.report(Health::Failing((&error).into())),
            },
        }
        self.pause().await;
    }

    async fn fail(&mut self, error: &ApiError) {
        self.report(Health::Failing(error.into()));
        self.pause().await;
    }

    async fn pause(&mut self) {
        sleep(backoff::PLUMBING.delay(self.failures)).await;
        self.failures = self.failures.saturating_add(1);
        self.quiet_since = Instant::now();
    }

    fn report(&mut self, health: Health) {
        if health == self.health {
            return;
        }
        let selection = self.secrecy.clear(&self.selection);
        match &health {
            Health::Polling(why) | Health::Denied(why) | Health::Failing(why) => {
                tracing::warn!(%selection, health = health.label(), "cannot watch: {}", self.secrecy.clear(why.clone()));
            }
            Health::Starting | Health::Live => tracing::debug!(%selection, "watching"),
        }
        self.health = health.clone();
        (self.sink)(Update::Health(health));
    }
}
