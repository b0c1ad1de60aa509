//! Readiness, and the gauges, which are read from the state when they are scraped.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use prometheus::IntGaugeVec;

use super::state::{Role, Shared, State};
use crate::{
    api::update_request::{COMPLETED, FAILED, PENDING},
    telemetry::{Metrics, server::Health},
};

pub struct Probe {
    pub metrics: Arc<Metrics>,
    shared: Mutex<Weak<Shared>>,
}

impl Probe {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, shared: Mutex::default() }
    }

    pub fn shared(&self) -> Option<Arc<Shared>> {
        self.shared.lock().upgrade()
    }

    pub fn observe(&self, shared: &Arc<Shared>) {
        *self.shared.lock() = Arc::downgrade(shared);
    }
}

impl Health for Probe {
    fn is_ready(&self) -> bool {
        self.shared().is_some_and(|shared| shared.state.lock().caches_have_synced())
    }

    fn metrics(&self) -> prometheus::Result<String> {
        if let Some(shared) = self.shared() {
            shared.state.lock().set_gauges();
        }
        self.metrics.text()
    }
}

fn set_counts<'a>(gauge: &IntGaugeVec, labels: &[&str], values: impl Iterator<Item = &'a str> + Clone) {
    for label in labels {
        set(gauge, label, values.clone().filter(|value| value == label).count());
    }
}

fn set(gauge: &IntGaugeVec, label: &str, count: usize) {
    gauge.with_label_values(&[label]).set(count.try_into().unwrap_or(i64::MAX));
}

impl State {
    /// Stays true, so that a new policy's first list does not take the Pod out of its Service.
    fn caches_have_synced(&mut self) -> bool {
        self.catch_up();
        let synced = self.foundation_is_synced() && self.role != Role::Promoted && self.is_registered();
        self.foundation.ready =
            self.foundation.ready || (synced && self.rules().all(|rule| self.watches_have_settled(rule)));
        self.foundation.ready
    }

    fn set_gauges(&self) {
        let (metrics, queue, patches) = (&self.metrics, &self.queue, &self.patches.queue.lanes);
        metrics.leader.set(self.link.client.may_write().into());
        set(&metrics.queue_depth, "fresh", queue.items.fresh.len() + queue.slots.fresh.len() + patches.fresh.len());
        set(&metrics.queue_depth, "bulk", queue.items.bulk.len() + queue.slots.bulk.len() + patches.bulk.len());
        set(&metrics.queue_depth, "waiting", queue.parked());
        let waits =
            [&queue.slots.fresh, &queue.slots.bulk].into_iter().filter_map(|lane| Some(lane.front()?.1.elapsed()));
        metrics.queue_oldest_seconds.set(waits.max().unwrap_or_default().as_secs_f64());

        set_counts(&metrics.update_requests, &[PENDING, FAILED, COMPLETED], self.requests.states());
        let rules = self.rules().map(|state| (&*state.rule, state.running));
        metrics.kyverno.set_gauges(rules, &self.options.namespace, self.requests.states().count());
        let failing = self.policies.values().map(|policy| policy.failures.items().count()).sum::<usize>();
        metrics.failing_items.set(failing.try_into().unwrap_or(i64::MAX));
        let waiting = self.policies.values().map(|policy| policy.deletions.waiting.len()).sum::<usize>();
        metrics.deletions_waiting.set(waiting.try_into().unwrap_or(i64::MAX));
        metrics.suspended_policies.set(self.policies.keys().map(|id| i64::from(self.is_suspended(id))).sum());
        let live = self.policies.values().filter_map(|policy| policy.live.as_ref());
        let is_ready = live.map(|live| if live.condition()["status"] == "True" { "true" } else { "false" });
        set_counts(&metrics.policies, &["true", "false"], is_ready);
        let feeds = self.foundation.feeds.values().chain(self.slots.feeds.values()).chain(self.reads.feeds());
        let health: Vec<_> =
            feeds.chain(self.triggers.values().map(|watch| &watch.feed)).map(|feed| feed.health.label()).collect();
        set_counts(&metrics.watches, &["starting", "live", "polling", "denied", "failing"], health.iter().copied());
    }
}
