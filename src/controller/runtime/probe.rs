//! What the HTTP endpoints and the webhook ask of the current term, from threads of their own.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;

use super::shared::Shared;
#[cfg(test)]
use crate::controller::engine::invariants;
use crate::{
    controller::{
        engine::{Engine, gauges},
        update_requests::from_webhook,
    },
    policy::Catalog,
    telemetry::{Metrics, heartbeat::Heartbeat, server::Health},
    webhook::Knowledge,
};

/// After this, a scrape gets the gauges as they were at the last one.
const WAIT_FOR_GAUGES: Duration = Duration::from_millis(100);

pub struct Probe {
    pub metrics: Arc<Metrics>,
    pub heartbeat: Arc<Heartbeat>,
    term: Mutex<Weak<Shared>>,
}

impl Probe {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, heartbeat: Arc::default(), term: Mutex::default() }
    }

    pub(super) fn follow(&self, shared: &Arc<Shared>) {
        *self.term.lock() = Arc::downgrade(shared);
    }

    fn shared(&self) -> Option<Arc<Shared>> {
        self.term.lock().upgrade()
    }

    fn read<T>(&self, read: impl FnOnce(&Engine) -> T) -> Option<T> {
        Some(self.shared()?.read(read))
    }

    #[cfg(test)]
    pub fn check_indexes(&self) -> Result<(), String> {
        self.read(invariants::check_indexes).unwrap_or(Ok(()))
    }

    #[cfg(test)]
    pub fn leads(&self) -> bool {
        self.shared().is_some_and(|shared| shared.may_write() && shared.read(|engine| engine.cx.leadership.leads()))
    }

    #[cfg(test)]
    pub fn watches(&self) -> usize {
        self.read(invariants::count_watches).unwrap_or_default()
    }

    #[cfg(test)]
    pub fn times_rendered(&self) -> usize {
        self.read(|engine| engine.work.generator.times_rendered).unwrap_or_default()
    }

    #[cfg(test)]
    pub fn work_in_hand(&self, may_retry: bool) -> Option<String> {
        self.read(|engine| invariants::work_in_hand(engine, may_retry))?
    }
}

impl Health for Probe {
    fn is_stuck(&self) -> bool {
        self.heartbeat.is_stuck()
    }

    fn is_ready(&self) -> bool {
        self.shared().is_some_and(|shared| shared.snapshot().is_ready)
    }

    fn is_unauthorized(&self) -> bool {
        self.metrics.unauthorized.get() > 0
    }

    fn metrics(&self) -> prometheus::Result<String> {
        if let Some(shared) = self.shared() {
            self.metrics.leader.set(shared.may_write().into());
            shared.read_within(WAIT_FOR_GAUGES, gauges::set);
        }
        self.metrics.text()
    }
}

impl Knowledge for Probe {
    fn catalog(&self) -> Option<Arc<Catalog>> {
        self.shared()?.snapshot().catalog
    }

    fn rediscover(&self) {
        if let Some(shared) = self.shared() {
            shared.signals.discovery.notify_one();
        }
    }

    fn update_requests(&self, request: &Value, of_tenants: bool) -> Vec<Value> {
        // A policy that was loaded a moment ago is not Ready until its rules are bound, so nothing relies on it yet.
        self.read(|engine| from_webhook::update_requests(&engine.cx, request, of_tenants)).unwrap_or_default()
    }
}
