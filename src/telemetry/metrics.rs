//! The metrics. No label here holds the name of an object, so their number is fixed.

use std::{
    sync::{Arc, Weak},
    time::Instant,
};

use parking_lot::Mutex;
use prometheus::{
    Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result,
    TextEncoder, core::Collector, exponential_buckets,
};

use super::{kyverno::KyvernoMetrics, policies::PolicyMetrics};

pub struct Metrics {
    pub kyverno: KyvernoMetrics,
    pub by_policy: PolicyMetrics,
    registry: Registry,
    pub reconciles: IntCounterVec,
    pub reconcile_seconds: Histogram,
    pub writes_skipped: IntCounter,
    pub work_dropped: IntCounterVec,
    pub retries: IntCounter,
    pub queue_depth: IntGaugeVec,
    pub queue_oldest_seconds: Gauge,
    pub api_calls: IntCounterVec,
    pub api_call_seconds: Histogram,
    pub update_requests: IntGaugeVec,
    pub policies: IntGaugeVec,
    pub watches: IntGaugeVec,
    pub events_dropped: IntCounter,
    pub leader: IntGauge,
    pub unauthorized: IntGauge,
    pub kyverno_active: IntGauge,
    pub deletions_waiting: IntGauge,
    pub failing_items: IntGauge,
    pub suspended_policies: IntGauge,
    pub watch_relists: IntCounter,
    watch_staleness: Gauge,
    pulses: Mutex<Vec<Weak<Pulse>>>,
}

/// When an open watch last sent anything.
pub struct Pulse(Mutex<Instant>);

impl Pulse {
    pub fn beat(&self) {
        *self.0.lock() = Instant::now();
    }
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: Result<M>) -> Result<M> {
            let metric = metric?;
            registry.register(Box::new(metric.clone())).map(|()| metric)
        }
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("offshoot");
        let counter = |name, help| add(&registry, IntCounter::with_opts(opts(name, help)));
        let counters = |name, help, labels: &[&str]| add(&registry, IntCounterVec::new(opts(name, help), labels));
        let gauge = |name, help| add(&registry, Gauge::with_opts(opts(name, help)));
        let int_gauge = |name, help| add(&registry, IntGauge::with_opts(opts(name, help)));
        let gauges = |name, help, label| add(&registry, IntGaugeVec::new(opts(name, help), &[label]));
        let seconds = |name, help| {
            let buckets = exponential_buckets(0.001, 2.5, 12)?;
            add(&registry, Histogram::with_opts(HistogramOpts::from(opts(name, help)).buckets(buckets)))
        };
        let metrics = Self {
            reconciles: counters(
                "reconciles_total",
                "Reconciles of a downstream or a target, by outcome.",
                &["outcome"],
            )?,
            reconcile_seconds: seconds(
                "reconcile_duration_seconds",
                "Time from queueing a downstream to finishing it.",
            )?,
            writes_skipped: counter("writes_skipped_total", "Writes not made because the object was already right.")?,
            work_dropped: counters("work_dropped_total", "Work dropped because its subject is gone.", &["reason"])?,
            retries: counter("retries_total", "Retries scheduled after a failure.")?,
            queue_depth: gauges("queue_depth", "Work waiting, by lane.", "lane")?,
            queue_oldest_seconds: gauge("queue_oldest_seconds", "How long the oldest queued downstream has waited.")?,
            api_calls: counters("api_calls_total", "Calls to the API server; code 0 is no reply.", &["verb", "code"])?,
            api_call_seconds: seconds("api_call_duration_seconds", "Time until the API server answers.")?,
            update_requests: gauges("update_requests", "UpdateRequests in the controller's namespace.", "state")?,
            policies: gauges("policies", "Policies, by their Ready condition.", "ready")?,
            watches: gauges("watches", "Watches, by health.", "health")?,
            events_dropped: counter("events_dropped_total", "Events left out to keep within the limits.")?,
            leader: int_gauge("leader", "Whether this replica holds the Lease.")?,
            unauthorized: int_gauge("unauthorized", "Whether the API server refuses this replica's credentials.")?,
            kyverno_active: int_gauge("kyverno_active", "Whether Kyverno's background controller holds its Lease.")?,
            deletions_waiting: int_gauge("deletions_waiting", "Downstreams behind the mass-deletion brake.")?,
            failing_items: int_gauge("failing_items", "Items of work that are failing.")?,
            suspended_policies: int_gauge("suspended_policies", "Policies that are suspended.")?,
            watch_relists: counter("watch_relists_total", "Lists made again, after a broken watch or to poll.")?,
            watch_staleness: gauge("watch_staleness_seconds", "The longest that an open watch has been silent.")?,
            kyverno: KyvernoMetrics::new(&registry)?,
            by_policy: PolicyMetrics::new(&registry)?,
            pulses: Mutex::default(),
            registry,
        };
        // A series that exists from the start can be alerted on from its first increase.
        for outcome in ["created", "updated", "replaced", "patched", "deleted", "released", "unchanged", "failed"] {
            metrics.reconciles.with_label_values(&[outcome]);
        }
        for reason in ["namespace_gone", "trigger_gone", "over_limit", "admission_lost"] {
            metrics.work_dropped.with_label_values(&[reason]);
        }
        Ok(metrics)
    }

    /// The watch counts as open for as long as its pulse is kept.
    pub fn new_watch(&self) -> Arc<Pulse> {
        let (pulse, mut pulses) = (Arc::new(Pulse(Mutex::new(Instant::now()))), self.pulses.lock());
        pulses.retain(|pulse| pulse.strong_count() > 0);
        pulses.push(Arc::downgrade(&pulse));
        pulse
    }

    pub fn text(&self) -> Result<String> {
        let silence = self.pulses.lock().iter().filter_map(Weak::upgrade).map(|pulse| pulse.0.lock().elapsed()).max();
        self.watch_staleness.set(silence.unwrap_or_default().as_secs_f64());
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}
