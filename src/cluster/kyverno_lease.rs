//! Whether Kyverno's background controller is at work, by its Lease.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    client::{Client, Form, Page},
    error::ApiError,
    task::Task,
    watch::{Health, Update, follow},
};
use crate::{
    ambient,
    api::{
        identity::Version,
        labels,
        raw::Raw,
        resource::{ObjectKey, well_known},
        selection::Selection,
    },
    message::Secrecy,
    plan::{Handover, History, Moment},
};

pub const KYVERNO_LEASE: &str = "kyverno-background-controller";
/// More than any two clocks in a cluster differ by. Kyverno leaves its name in the Lease when it stops.
const ABANDONED_AFTER_SECONDS: i64 = 300;

/// Kyverno gives up at the very end of its Lease, and has writes under way then.
pub(super) const KYVERNO_STOPS_WITHIN: Duration = Duration::from_secs(1);

/// A replica's name in a Lease ends like this, and a Pod's name cannot.
pub(super) fn new_identity() -> String {
    format!("{}_{:08x}", super::instance_name(), ambient::random::<u32>())
}

pub fn is_kyverno(holder: &str) -> bool {
    let is_ours = holder.rsplit_once('_').is_some_and(|(_, end)| end.len() == 8);
    !holder.is_empty() && !is_ours
}

/// For how long, from now, the Lease protects its holder.
fn protection(lease: &Raw) -> Option<Duration> {
    let spec: Value = lease.parse(&well_known::LEASE).ok()?["spec"].take();
    let renewed = spec["renewTime"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    let seconds = spec["leaseDurationSeconds"].as_u64().unwrap_or_default().min(86_400);
    let age = renewed.map_or(0, |renewed| ambient::now().as_second() - renewed.as_second());
    let is_abandoned = age > ABANDONED_AFTER_SECONDS.saturating_add_unsigned(seconds);
    spec["holderIdentity"].as_str().filter(|holder| !holder.is_empty() && !is_abandoned)?;
    Some(Duration::from_secs(seconds) + KYVERNO_STOPS_WITHIN)
}

fn key(namespace: &str) -> ObjectKey {
    ObjectKey::new(&well_known::LEASE, namespace, KYVERNO_LEASE)
}

/// When Kyverno last renewed the Lease, by the API server's clock. We note that on it when we take it.
pub(super) fn kyverno_until(lease: &Raw) -> Option<i64> {
    let holder = lease.parse(&well_known::LEASE).unwrap_or_default()["spec"]["holderIdentity"].take();
    if is_kyverno(holder.as_str().unwrap_or_default()) {
        Some(History::of(lease).touched)
    } else {
        lease.annotation(labels::KYVERNO_UNTIL)?.parse().ok()
    }
}

/// For when we begin to lead. `None` if Kyverno has left no Lease, or we may not read it.
pub async fn read_handover(client: &Client, namespace: &str) -> Result<Option<Handover>, ApiError> {
    // A list, unlike a get, tells the version that the cluster has come to.
    let (mut until, page) = (None, Page::whole(""));
    match client.visit_page(&Selection::one(&key(namespace)), page, |lease| until = kyverno_until(&lease)).await {
        Ok((_, version)) => {
            let moment = Moment { version: Version::parse(&version), time: ambient::now().as_second() };
            Ok(until.map(|kyverno_until| Handover { kyverno_until, moment }))
        }
        Err(error) if error.is_denied() => Ok(None),
        Err(error) => Err(error),
    }
}

/// One look, for before there is a watch.
pub async fn may_be_held(client: &Client, namespace: &str) -> bool {
    let Ok(Some(lease)) = client.get(&key(namespace)).await else { return false };
    let holder = lease.parse(&well_known::LEASE).unwrap_or_default()["spec"]["holderIdentity"].take();
    protection(&lease).is_some() && is_kyverno(holder.as_str().unwrap_or_default())
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Sighting {
    NotYet,
    Free,
    HeldUntil(Instant),
    /// We may not read it. An API server that is starting says so too.
    Hidden,
}

/// Follows Kyverno's Lease, for a replica whose own is another.
pub(super) struct KyvernoLease {
    sighting: Arc<Mutex<Sighting>>,
    _watch: Task,
}

impl KyvernoLease {
    /// `changed` is told whether it is held.
    pub fn follow(client: &Client, namespace: &str, changed: impl Fn(bool) + Send + 'static) -> Self {
        let sighting = Arc::new(Mutex::new(Sighting::NotYet));
        let (shared, mut version) = (sighting.clone(), Version::default());
        let watch = follow(client, Selection::one(&key(namespace)), Form::Whole, Secrecy::NONE, move |update| {
            let mut sighting = shared.lock();
            *sighting = match update {
                Update::Seen(lease) if std::mem::replace(&mut version, lease.version()) != lease.version() => {
                    protection(&lease).map_or(Sighting::Free, |left| Sighting::HeldUntil(Instant::now() + left))
                }
                Update::Listed if matches!(*sighting, Sighting::NotYet | Sighting::Hidden) => Sighting::Free,
                Update::Health(Health::Denied(_)) => {
                    version = Version::default();
                    Sighting::Hidden
                }
                // A Lease that was deleted still protects the holder that we last saw in it.
                _ => return,
            };
            changed(matches!(*sighting, Sighting::HeldUntil(_)));
        });
        Self { sighting, _watch: watch }
    }

    pub fn sighting(&self) -> Sighting {
        match *self.sighting.lock() {
            Sighting::HeldUntil(end) if end <= Instant::now() => Sighting::Free,
            other => other,
        }
    }
}
