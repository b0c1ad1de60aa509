//! Follows a selection of objects: by watch where we may, by polling where we may not.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    Api,
    runtime::watcher::{self, Event},
};
use tokio::time::{Instant, sleep, timeout};

use super::{backoff, client::Client, error::ApiError, task::Task, transport::DEADLINE};
use crate::{
    api::{raw::Raw, resource::well_known, selection::Selection},
    message::{Draft, Secrecy},
};

/// Lists start with small pages, which grow once the size of the objects is known.
const SMALLEST_PAGE: u32 = 8;
const LARGEST_PAGE: u32 = 500;
const PAGE_BYTES: usize = 512 << 10;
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
    secrecy: Secrecy,
    sink: impl FnMut(Update) + Send + 'static,
) -> Task {
    let follower = Follower {
        client: client.clone(),
        sink: Box::new(sink),
        health: Health::Starting,
        failures: 0,
        page: SMALLEST_PAGE,
        has_listed: false,
        selection,
        secrecy,
    };
    // Schemas make CRDs large, and we need only know that they changed.
    if follower.selection.resource == *well_known::CRD && follower.selection.labels.is_empty() {
        Task::spawn(follower.run::<true>())
    } else {
        Task::spawn(follower.run::<false>())
    }
}

struct Follower {
    client: Client,
    selection: Selection,
    secrecy: Secrecy,
    sink: Box<dyn FnMut(Update) + Send>,
    health: Health,
    failures: u32,
    page: u32,
    has_listed: bool,
}

impl Follower {
    async fn run<const METADATA_ONLY: bool>(mut self) {
        loop {
            self.watch::<METADATA_ONLY>().await;
        }
    }

    /// Returns when the watcher has to be made anew.
    async fn watch<const METADATA_ONLY: bool>(&mut self) {
        let Selection { resource, namespace, labels, .. } = &self.selection;
        let api: Api<Raw<METADATA_ONLY>> = if namespace.is_empty() {
            Api::all_with(self.client.kube.clone(), resource)
        } else {
            Api::namespaced_with(self.client.kube.clone(), namespace, resource)
        };
        let present = |selector: String| Some(selector).filter(|selector| !selector.is_empty());
        let config = watcher::Config {
            label_selector: present(labels.to_string()),
            field_selector: present(self.selection.field_selector()),
            timeout: Some(self.client.watch_seconds),
            page_size: Some(self.page),
            ..watcher::Config::default()
        };
        let mut stream = pin!(watcher::watcher(api, config));
        let (mut listing, mut count, mut largest) = (true, 0, 1);
        loop {
            let asked = Instant::now();
            let patience = match (listing, &self.health) {
                (true, _) => 2 * DEADLINE,
                (false, Health::Live) => Duration::MAX,
                (false, _) => HEALTHY_AFTER,
            };
            let event = match timeout(patience, stream.next()).await {
                Ok(Some(event)) => event,
                Ok(None) => return,
                Err(elapsed) if listing => return self.fail(&ApiError::transport(&elapsed)).await,
                // The watcher says nothing when it reconnects, so no news is good news.
                Err(_) => {
                    self.report(Health::Live);
                    continue;
                }
            };
            if !listing && asked.elapsed() >= HEALTHY_AFTER {
                self.failures = 0;
            }
            match event {
                Ok(Event::Init) => {
                    listing = true;
                    count = 0;
                    (self.sink)(Update::Listing);
                }
                Ok(Event::InitApply(object)) => {
                    let object = object.into_full();
                    count += 1;
                    largest = largest.max(object.json().len());
                    (self.sink)(Update::Seen(object));
                    let fitting = u32::try_from(PAGE_BYTES / largest).unwrap_or(LARGEST_PAGE).min(LARGEST_PAGE);
                    if count == self.page && self.page == SMALLEST_PAGE && fitting > 2 * SMALLEST_PAGE {
                        self.page = fitting;
                        return;
                    }
                }
                Ok(Event::InitDone) => {
                    listing = false;
                    self.client.metrics.watch_relists.inc_by(std::mem::replace(&mut self.has_listed, true).into());
                    if !matches!(self.health, Health::Polling(_)) {
                        self.report(Health::Live);
                    }
                    (self.sink)(Update::Listed);
                }
                Ok(Event::Apply(object)) => self.deliver(Update::Seen(object.into_full())),
                Ok(Event::Delete(object)) => self.deliver(Update::Gone(object.into_full())),
                Err(error) => match cause(error) {
                    error if error.is_denied() => return self.poll(&error, listing).await,
                    error if error.is_expired() && !listing => self.pause().await,
                    error => self.fail(&error).await,
                },
            }
        }
    }

    fn deliver(&mut self, update: Update) {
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

fn cause(error: watcher::Error) -> ApiError {
    use watcher::Error;
    match error {
        Error::InitialListFailed(error) | Error::WatchStartFailed(error) | Error::WatchFailed(error) => error.into(),
        Error::WatchError(status) => ApiError::Server { status, is_impersonated: false },
        other @ Error::NoResourceVersion => ApiError::Transport(other.to_string()),
    }
}
