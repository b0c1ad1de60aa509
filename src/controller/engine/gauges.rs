//! The gauges, which are read from the state when they are scraped.

use prometheus::{IntGauge, IntGaugeVec};

use super::state::Engine;
use crate::{
    api::{
        health::READY,
        update_request::{COMPLETED, FAILED, PENDING},
    },
    controller::{cache::Watch, queue::Lane},
    telemetry::policies::PolicySample,
};

pub fn set(engine: &Engine) {
    let Engine { cx, work, requests, healths, .. } = engine;
    let (metrics, slots) = (&cx.metrics, work.generator.slots());
    for (label, lane) in [("fresh", Lane::Fresh), ("bulk", Lane::Bulk)] {
        let depth =
            work.generator.items().queue().depth(lane) + slots.queue().depth(lane) + work.mutator.queue().depth(lane);
        set_count(&metrics.queue_depth.with_label_values(&[label]), depth);
    }
    set_count(&metrics.queue_depth.with_label_values(&["waiting"]), slots.awaiting_progress());
    metrics.queue_oldest_seconds.set(slots.queue().longest_wait().as_secs_f64());

    set_counts(&metrics.update_requests, &[PENDING, FAILED, COMPLETED], requests.states());
    let rules = cx.policies.rules().map(|bound| (&*bound.rule, bound.is_running()));
    metrics.kyverno.set_gauges(rules, &cx.options.namespace, requests.states().count());
    set_count(&metrics.failing_items, cx.reports.failures.count_failing_items());
    set_count(&metrics.deletions_waiting, work.generator.brakes().waiting());
    set_count(&metrics.suspended_policies, cx.policies.ids().filter(|policy| cx.policies.is_suspended(policy)).count());
    // A standby assesses nothing, and goes by the status.
    let is_ready = cx.policies.all_live().map(|(policy, live)| {
        let is_ready = healths.get(cx, policy).map_or(live.condition()["status"] == "True", |health| health.is(READY));
        if is_ready { "true" } else { "false" }
    });
    set_counts(&metrics.policies, &["true", "false"], is_ready);
    let samples = cx.policies.ids().filter(|_| cx.leadership.leads()).map(|policy| PolicySample {
        policy,
        health: healths.get(cx, policy),
        is_suspended: cx.policies.is_suspended(policy),
        deletions_waiting: work.generator.brakes().waiting_of(policy),
    });
    metrics.by_policy.set(samples.collect());
    let health = watches(engine).map(|watch| watch.health().label());
    set_counts(&metrics.watches, &["starting", "live", "polling", "denied", "failing"], health);
}

pub(super) fn watches(Engine { cx, work, .. }: &Engine) -> impl Iterator<Item = &Watch> {
    let triggers = cx.cache.triggers.iter().map(|(_, triggers)| triggers.watch());
    cx.cache.core.watches().chain(work.generator.watches().iter()).chain(cx.cache.lookups.watches()).chain(triggers)
}

fn set_counts<'a>(gauge: &IntGaugeVec, labels: &[&str], values: impl Iterator<Item = &'a str>) {
    let values: Vec<&str> = values.collect();
    for label in labels {
        set_count(&gauge.with_label_values(&[label]), values.iter().filter(|value| *value == label).count());
    }
}

fn set_count(gauge: &IntGauge, count: usize) {
    gauge.set(count.try_into().unwrap_or(i64::MAX));
}
