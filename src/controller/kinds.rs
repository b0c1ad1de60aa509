//! Keeps the catalog of kinds current as CRDs come and go.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::{
    foundation::Base,
    queue::Lane,
    rules::RuleState,
    state::{Shared, State},
};
use crate::{
    ambient::{HashMap, HashSet},
    api::{
        raw::Raw,
        resource::{ObjectKey, Resource, Text},
    },
    cluster::{backoff, discovery::discover, watch::Health},
    plan::Observed,
    policy::Catalog,
};

/// A CRD is served a moment after it is stored, and shows in discovery a moment after that.
const RECHECKS: [Duration; 4] =
    [Duration::from_millis(300), Duration::from_secs(1), Duration::from_secs(3), Duration::from_secs(10)];
/// An aggregated API arrives without a CRD to announce it.
const SLOW_RECHECK: Duration = Duration::from_secs(300);
const DEBOUNCE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Kinds {
    pub catalog: Arc<Catalog>,
    /// Each CRD that is not being deleted, by its name.
    crds: HashMap<Text, Crd>,
    /// Discovery can go on listing the kinds of these for a while.
    departed: HashSet<Text>,
    /// The groups whose schemas may still be changing.
    changed_groups: HashSet<Text>,
}

struct Crd {
    uid: Text,
    created: i64,
    version: u64,
}

impl Kinds {
    pub fn is_known(&self) -> bool {
        self.catalog.resources().next().is_some()
    }

    pub fn crd_uid(&self, resource: &Resource) -> Option<&Text> {
        self.crds.get(resource.qualified_plural().as_str()).map(|crd| &crd.uid)
    }

    /// Whether the kind's CRD was installed after we last wrote a downstream. Versions order what one second holds.
    pub fn is_younger_than(&self, resource: &Resource, downstream: &Observed) -> bool {
        let crd = self.crds.get(resource.qualified_plural().as_str());
        crd.is_some_and(|crd| (crd.created, crd.version) > (downstream.written, downstream.version))
    }
}

impl State {
    pub fn on_crd(&mut self, key: &ObjectKey, raw: Option<&Raw>) {
        self.kinds.changed_groups.extend(key.name.split_once('.').map(|(_, group)| group.into()));
        match raw.filter(|raw| !raw.is_terminating()) {
            Some(raw) => {
                self.kinds.departed.remove(&key.name);
                let crd = Crd { uid: raw.uid().into(), created: raw.created(), version: raw.version() };
                self.kinds.crds.insert(key.name.clone(), crd);
                if self.is_synced(Base::Crds) {
                    self.signals.discovery.notify_one();
                }
            }
            None => {
                self.kinds.crds.remove(&key.name);
                self.kinds.departed.insert(key.name.clone());
                self.set_catalog(&self.kinds.catalog.clone());
            }
        }
    }

    fn set_catalog(&mut self, found: &Catalog) {
        let served =
            found.resources().filter(|resource| !self.kinds.departed.contains(resource.qualified_plural().as_str()));
        let catalog: Catalog = served.cloned().collect();
        if catalog != *self.kinds.catalog {
            self.kinds.catalog = Arc::new(catalog);
            self.align_cel_watches();
            self.stale_policies.extend(self.policies.keys().cloned());
            // A kind named by an expression or in a lookup may be known now, or no longer.
            self.requeue_items(Lane::Bulk, |_| true, |item| !item.is_known() || !item.reads.is_empty());
        }
    }

    fn awaits_a_kind(&self) -> bool {
        // A version that is no longer served may have been in discovery when that was last asked.
        self.rules().any(RuleState::lacks_a_kind) || self.has_failing_watch()
    }

    pub fn has_failing_watch(&self) -> bool {
        let mut feeds = self.triggers.values().map(|watch| &watch.feed).chain(self.slots.feeds.values());
        feeds.any(|feed| matches!(feed.health, Health::Failing(_)))
    }
}

pub async fn keep_current(shared: Arc<Shared>) {
    let (mut failures, mut rechecks) = (0, RECHECKS.iter());
    loop {
        let previous = shared.state.lock().kinds.catalog.clone();
        match discover(&shared.client, &previous).await {
            Ok(found) => shared.state.lock().set_catalog(&found),
            Err(error) => {
                tracing::warn!(%error, "cannot discover the cluster's kinds");
                sleep(backoff::PLUMBING.delay(failures)).await;
                failures += 1;
                continue;
            }
        }
        failures = 0;
        shared.signals.work.notify_one();
        loop {
            let patience = rechecks.next().copied().unwrap_or(SLOW_RECHECK);
            {
                let groups = &mut shared.state.lock().kinds.changed_groups;
                groups.iter().for_each(|group| shared.schemas.forget(group));
                groups.retain(|_| patience != SLOW_RECHECK);
            }
            if timeout(patience, shared.signals.discovery.notified()).await.is_ok() {
                rechecks = RECHECKS.iter();
                sleep(DEBOUNCE).await;
                break;
            }
            if shared.state.lock().awaits_a_kind() {
                break;
            }
        }
    }
}
