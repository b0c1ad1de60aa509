//! The task that keeps the catalog of kinds current as CRDs come and go.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::shared::Shared;
use crate::{
    cluster::{backoff, discovery::discover},
    controller::engine::{Engine, updates},
    policy::Scope,
};

/// A CRD is served a moment after it is stored, and shows in discovery a moment after that.
const RECHECKS: [Duration; 4] =
    [Duration::from_millis(300), Duration::from_secs(1), Duration::from_secs(3), Duration::from_secs(10)];
/// An aggregated API arrives without a CRD to announce it.
const SLOW_RECHECK: Duration = Duration::from_secs(300);
const DEBOUNCE: Duration = Duration::from_millis(100);

pub async fn run(shared: Arc<Shared>) {
    let mut rechecks = RECHECKS.iter();
    loop {
        refresh_catalog(&shared).await;
        loop {
            let recheck = rechecks.next().copied();
            forget_changed_schemas(&shared, recheck.is_none());
            if timeout(recheck.unwrap_or(SLOW_RECHECK), shared.signals.discovery.notified()).await.is_ok() {
                rechecks = RECHECKS.iter();
                sleep(DEBOUNCE).await;
                break;
            }
            if shared.read(Engine::awaits_a_kind) {
                break;
            }
        }
    }
}

async fn refresh_catalog(shared: &Shared) {
    for failures in 0.. {
        let previous = shared.read(|engine| engine.cx.cache.kinds.catalog().clone());
        match discover(&shared.client(&Scope::CONTROLLER), &previous).await {
            Ok(found) => return shared.update(|engine| updates::on_catalog(engine, &found)),
            Err(error) => tracing::warn!(%error, "cannot discover the cluster's kinds"),
        }
        sleep(backoff::PLUMBING.delay(failures)).await;
    }
}

/// The server publishes a changed schema some time after the CRD, so it is forgotten at every recheck until the last.
fn forget_changed_schemas(shared: &Shared, is_last_time: bool) {
    shared.update(|Engine { cx, .. }| {
        cx.cache.kinds.changed_groups().for_each(|group| shared.schemas.forget(group));
        if is_last_time {
            cx.cache.kinds.forget_changed_groups();
        }
    });
}
