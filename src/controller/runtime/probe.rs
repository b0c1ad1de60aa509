//! What the HTTP endpoints and the webhook ask of the current term.

use std::sync::{Arc, Weak};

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
    telemetry::{Metrics, server::Health},
    webhook::Knowledge,
};

pub struct Probe {
    pub metrics: Arc<Metrics>,
    term: Mutex<Weak<Shared>>,
}

impl Probe {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, term: Mutex::default() }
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
    pub fn work_in_hand(&self, may_retry: bool) -> Option<String> {
        self.read(|engine| invariants::work_in_hand(engine, may_retry))?
    }
}

impl Health for Probe {
    fn is_ready(&self) -> bool {
        self.read(Engine::is_ready).unwrap_or_default()
    }

    fn metrics(&self) -> prometheus::Result<String> {
        if let Some(shared) = self.shared() {
            self.metrics.leader.set(shared.may_write().into());
            shared.read(gauges::set);
        }
        self.metrics.text()
    }
}

impl Knowledge for Probe {
    fn catalog(&self) -> Option<Arc<Catalog>> {
        self.read(|Engine { cx, .. }| cx.cache.kinds.is_known().then(|| cx.cache.kinds.catalog().clone()))?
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
