//! Follows a selection of objects: by watch where we may, by polling where we may not.

use std::{
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{StreamExt, future::OptionFuture};
use kube::core::WatchEvent;
use parking_lot::Mutex;
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, sleep, timeout, timeout_at},
};

pub use super::update::{Health, Update};
use super::{
    backoff,
    client::{Client, Form, Page},
    error::ApiError,
    shared_watch::{Event, Member, SharedWatch},
    task::Task,
};
use crate::{
    ambient::HashMap,
    api::{identity::Version, selection::Selection},
    message::Secrecy,
};

/// A watch that is silent for this much longer than the server lets one last has stalled.
const STALL_MARGIN: Duration = Duration::from_secs(5);
/// A watch that lasts this long has recovered, and its next failure starts the backoff anew.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);
/// A server that calls the version of so many fresh lists too old cannot be watched.
const EXPIRIES_IN_A_ROW: u32 = 4;

/// `secrecy` says what the log may show of the selection.
pub fn follow(
    client: &Client,
    selection: Selection,
    form: Form,
    secrecy: Secrecy,
    sink: impl FnMut(Update) + Send + 'static,
) -> Task {
    Task::spawn(Follower::new(client, selection, form, secrecy, sink).run(None))
}

/// The shared watches, by their cluster-wide selections.
#[derive(Clone, Default)]
pub struct SharedWatches(Arc<Mutex<HashMap<Selection, Weak<SharedWatch>>>>);

impl SharedWatches {
    /// Like [`follow`], for a selection in one namespace. Many that differ in nothing else come to share a watch.
    pub fn follow(&self, client: &Client, selection: Selection, sink: impl FnMut(Update) + Send + 'static) -> Task {
        let everywhere = selection.clone().within("");
        let mut all = self.0.lock();
        let shared = all.get(&everywhere).and_then(Weak::upgrade).unwrap_or_else(|| {
            all.retain(|_, other| other.strong_count() > 0);
            let of_same_kind = all.iter().find(|(other, _)| other.resource == everywhere.resource);
            let shared = Arc::new(SharedWatch::new(of_same_kind.and_then(|(_, other)| other.upgrade()).as_deref()));
            all.insert(everywhere.clone(), Arc::downgrade(&shared));
            shared
        });
        let start = || Task::spawn(feed(client.clone(), everywhere, Arc::downgrade(&shared)));
        let member = shared.add_member(selection.namespace.clone(), start);
        Task::spawn(Follower::new(client, selection, Form::Whole, Secrecy::NONE, sink).run(Some(member)))
    }

    /// How many watches there are in the place of so many followed selections.
    #[cfg(test)]
    pub fn count_for(&self, followed: usize) -> usize {
        let counts: Vec<_> = self.0.lock().values().filter_map(Weak::upgrade).map(|one| one.count_watches()).collect();
        let (own, spared): (Vec<_>, Vec<_>) = counts.into_iter().unzip();
        (followed + own.iter().sum::<usize>()).saturating_sub(spared.iter().sum())
    }
}

/// Keeps a shared watch open. It gives up where we have rights in some namespaces only.
async fn feed(client: Client, selection: Selection, shared: Weak<SharedWatch>) {
    let receiver = shared.clone();
    let mut follower = Follower::new(&client, selection, Form::Whole, Secrecy::NONE, move |update| {
        match (receiver.upgrade(), update) {
            (Some(shared), Update::Seen(raw)) => shared.deliver(raw, Event::Seen),
            (Some(shared), Update::Gone(raw)) => shared.deliver(raw, Event::Gone),
            (Some(shared), Update::Health(Health::Failing(_))) => shared.close(),
            _ => {}
        }
    });
    loop {
        let result = follower.watch_from_now(&shared).await;
        shared.upgrade().inspect(|shared| shared.close());
        if result.is_err_and(|error| error.is_denied()) {
            shared.upgrade().inspect(|shared| shared.give_up());
            return;
        }
        follower.pause().await;
    }
}

struct Follower {
    form: Form,
    client: Client,
    selection: Selection,
    secrecy: Secrecy,
    sink: Box<dyn FnMut(Update) + Send>,
    health: Health,
    failures: u32,
    expiries: u32,
    /// The end of the last list, event or failure.
    quiet_since: Instant,
    has_listed: bool,
}

impl Follower {
    fn new(
        client: &Client,
        selection: Selection,
        form: Form,
        secrecy: Secrecy,
        sink: impl FnMut(Update) + Send + 'static,
    ) -> Self {
        Self {
            client: client.clone(),
            sink: Box::new(sink),
            health: Health::Starting,
            failures: 0,
            expiries: 0,
            quiet_since: Instant::now(),
            has_listed: false,
            selection,
            form,
            secrecy,
        }
    }

    async fn run(mut self, member: Option<Member>) {
        if let Some(member) = &member {
            member.until_started().await;
        }
        loop {
            let turn = OptionFuture::from(member.as_ref().map(Member::turn_to_list)).await;
            // It is boxed because thousands of these tasks spend their lives in a watch.
            let listed = Box::pin(self.list()).await;
            drop(turn);
            match listed {
                Ok(version) if version.is_empty() => self.pause().await,
                Ok(version) => self.keep_watching(version, member.as_ref()).await,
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
            let page = Page { form: self.form, ..Page::whole(&token) };
            match self.client.visit_page(&self.selection, page, |raw| (self.sink)(Update::Seen(raw))).await? {
                (Some(next), _) => token = next,
                (None, version) => break version,
            }
        };
        self.client.metrics.watch_relists.inc_by(std::mem::replace(&mut self.has_listed, true).into());
        if version.is_empty() {
            self.report(Health::Polling("its lists have no resourceVersion to watch from".into()));
        } else if !matches!(self.health, Health::Polling(_)) {
            self.report(Health::Live);
        }
        (self.sink)(Update::Listed);
        self.quiet_since = Instant::now();
        Ok(version)
    }

    /// Returns when the objects have to be listed again.
    async fn keep_watching(&mut self, mut version: String, member: Option<&Member>) {
        while !version.is_empty() {
            let seen = Version::parse(&version);
            if let Some(events) = member.and_then(|member| member.join(seen)) {
                version = self.take_shared_events(events, seen).await.to_string();
            }
            let result = Box::pin(self.watch(&mut version)).await.map_err(|error| error.met_by(self.client.caller));
            if self.quiet_since.elapsed() >= HEALTHY_AFTER {
                (self.failures, self.expiries) = (0, 0);
            }
            match result {
                Ok(()) => {}
                Err(error) if error.is_denied() => return Box::pin(self.poll(&error, false)).await,
                Err(error) if error.is_expired() => {
                    self.expiries = self.expiries.saturating_add(1);
                    if self.expiries >= EXPIRIES_IN_A_ROW {
                        self.report(Health::Polling((&error).into()));
                    }
                    return self.pause().await;
                }
                Err(error) => self.fail(&error).await,
            }
        }
    }

    /// Returns the version that it has come to when the shared watch breaks.
    async fn take_shared_events(&mut self, mut events: UnboundedReceiver<Event>, mut seen: Version) -> Version {
        self.report(Health::Live);
        while let Some(event) = events.recv().await {
            let (version, update) = match event {
                Event::Seen(raw) => (raw.version(), Update::Seen(*raw)),
                Event::Gone(raw) => (raw.version(), Update::Gone(*raw)),
                Event::End(version) => return seen.max(version),
            };
            if version > seen {
                seen = version;
                self.deliver(update);
            }
        }
        seen
    }

    /// For a shared watch, whose members list for themselves. Returns when it breaks.
    async fn watch_from_now(&mut self, shared: &Weak<SharedWatch>) -> Result<(), ApiError> {
        let first = Page { limit: 1, token: "", form: self.form };
        let (_, mut version) = self.client.visit_page(&self.selection, first, drop).await?;
        self.health = Health::Live;
        shared.upgrade().inspect(|shared| shared.open(Version::parse(&version)));
        loop {
            let result = self.watch(&mut version).await;
            let is_open = shared.upgrade().is_some_and(|shared| shared.advance(Version::parse(&version)));
            if result.is_err() || !is_open {
                return result;
            }
            self.failures = 0;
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
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            }
        }
    }

    fn deliver(&mut self, update: Update) {
        self.quiet_since = Instant::now();
        self.report(Health::Live);
        (self.failures, self.expiries) = (0, 0);
        if let Update::Seen(raw) | Update::Gone(raw) = &update
            && self.client.overlay().is_some_and(|overlay| overlay.hides(&self.selection, raw))
        {
            return;
        }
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
