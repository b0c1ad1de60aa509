//! Kyverno's policy and UpdateRequest metrics, for the dashboards that read them. A policy's series go with it.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use parking_lot::Mutex;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry, Result,
    core::{Collector, MetricVec, MetricVecBuilder},
};

use crate::policy::{Family, PolicyId, Rule};

const OF_POLICY: [&str; 5] =
    ["policy_name", "policy_namespace", "policy_type", "policy_background_mode", "policy_validation_mode"];
const OF_RUN: [&str; 6] =
    ["resource_kind", "resource_request_operation", "rule_name", "rule_type", "rule_result", "rule_execution_cause"];
const OF_CEL_RUN: [&str; 6] =
    ["policy_name", "policy_namespace", "resource_kind", "resource_request_operation", "execution_cause", "result"];
const CAUSE: &str = "background_scan";
/// For cluster-wide policies, and again for namespaced ones, so that tenants cannot take the platform's.
const MAX_NAMED_POLICIES: usize = 500;

pub struct KyvernoMetrics {
    classic: Runs,
    generating: Runs,
    mutating: Runs,
    changes: IntCounterVec,
    rules: IntGaugeVec,
    requests: IntGaugeVec,
    /// The policies that have series of their own: the cluster-wide ones, and the namespaced ones.
    named: Mutex<[BTreeSet<PolicyId>; 2]>,
}

struct Runs {
    results: IntCounterVec,
    seconds: HistogramVec,
}

/// One evaluation of a rule for a trigger.
pub struct Run<'a> {
    pub rule: &'a Rule,
    pub kind: &'a str,
    pub operation: &'a str,
    /// `pass`, `skip`, `error`, or `fail` for a write that was refused.
    pub result: &'a str,
    pub took: Duration,
}

fn of_policy(policy: &PolicyId) -> [&str; 5] {
    let (namespace, scope) = if policy.is_namespaced() { (&*policy.namespace, "namespaced") } else { ("-", "cluster") };
    [&policy.name, namespace, scope, "true", "audit"]
}

fn of_unnamed(policy: &PolicyId) -> [&str; 5] {
    let [_, _, scope, background, validation] = of_policy(policy);
    ["", "-", scope, background, validation]
}

fn rule_type(rule: &Rule) -> &'static str {
    if rule.patches() { "mutate" } else { "generate" }
}

fn remove_series<T: MetricVecBuilder>(metric: &MetricVec<T>, policy: &PolicyId) {
    let [name, namespace, ..] = of_policy(policy);
    for series in metric.collect().iter().flat_map(|family| family.get_metric()) {
        let labels: HashMap<&str, &str> = series.get_label().iter().map(|pair| (pair.name(), pair.value())).collect();
        if (labels.get("policy_name"), labels.get("policy_namespace")) == (Some(&name), Some(&namespace)) {
            let _ = metric.remove(&labels);
        }
    }
}

impl KyvernoMetrics {
    pub fn new(registry: &Registry) -> Result<Self> {
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("kyverno");
        let runs = |prefix: &str, labels: &[&str]| -> Result<Runs> {
            let results = opts(&format!("{prefix}policy_results_total"), "Evaluations of a rule for a trigger.");
            let seconds = opts(&format!("{prefix}policy_execution_duration_seconds"), "How long they took.");
            let runs = Runs {
                results: IntCounterVec::new(results, labels)?,
                seconds: HistogramVec::new(HistogramOpts::from(seconds), labels)?,
            };
            registry.register(Box::new(runs.results.clone()))?;
            registry.register(Box::new(runs.seconds.clone())).map(|()| runs)
        };
        let gauges = |name, help, labels: &[&str]| -> Result<IntGaugeVec> {
            let gauges = IntGaugeVec::new(opts(name, help), labels)?;
            registry.register(Box::new(gauges.clone())).map(|()| gauges)
        };
        let with = |more: &[&'static str]| [&OF_POLICY[..], more].concat();
        gauges("info", "The controller's version.", &["version"])?
            .with_label_values(&[concat!("offshoot-", env!("CARGO_PKG_VERSION"))])
            .set(1);
        let changes = opts("policy_changes_total", "Policies that were loaded, edited or deleted.");
        let changes = IntCounterVec::new(changes, &with(&["policy_change_type"]))?;
        registry.register(Box::new(changes.clone()))?;
        Ok(Self {
            classic: runs("", &with(&OF_RUN))?,
            generating: runs("generating_", &OF_CEL_RUN)?,
            mutating: runs("mutating_", &OF_CEL_RUN)?,
            rules: gauges(
                "policy_rule_info_total",
                "1 for each rule.",
                &with(&["rule_name", "rule_type", "status_ready"]),
            )?,
            requests: gauges("updaterequest_total", "UpdateRequests that are in hand.", &["resource_namespace"])?,
            changes,
            named: Mutex::default(),
        })
    }

    /// The values of [`OF_POLICY`], and the rule's name. The names are empty once too many policies have series.
    fn labels<'a>(&self, policy: &'a PolicyId, rule: &'a str) -> ([&'a str; 5], &'a str) {
        let named = &mut self.named.lock()[usize::from(policy.is_namespaced())];
        if named.contains(policy) || (named.len() < MAX_NAMED_POLICIES && named.insert(policy.clone())) {
            (of_policy(policy), rule)
        } else {
            (of_unnamed(policy), "")
        }
    }

    fn runs(&self, family: Family) -> &Runs {
        match family {
            Family::Classic => &self.classic,
            Family::Generating => &self.generating,
            Family::Mutating => &self.mutating,
        }
    }

    pub fn count(&self, Run { rule, kind, operation, result, took }: Run<'_>) {
        let (policy, rule_name) = self.labels(&rule.id.policy, &rule.id.name);
        let runs = self.runs(rule.id.policy.family);
        let labels = if rule.is_cel() {
            vec![policy[0], policy[1], kind, operation, CAUSE, result]
        } else {
            [&policy[..], &[kind, operation, rule_name, rule_type(rule), result, CAUSE]].concat()
        };
        runs.results.with_label_values(&labels).inc();
        runs.seconds.with_label_values(&labels).observe(took.as_secs_f64());
    }

    /// `change` is `created` or `updated`.
    pub fn count_change(&self, policy: &PolicyId, change: &str) {
        if policy.family.is_classic() {
            self.changes.with_label_values(&[&self.labels(policy, "").0[..], &[change]].concat()).inc();
        }
    }

    /// Deletions are counted under no name, so that deleted policies leave no series behind.
    pub fn forget(&self, policy: &PolicyId) {
        if self.named.lock()[usize::from(policy.is_namespaced())].remove(policy) {
            let runs = self.runs(policy.family);
            remove_series(&runs.results, policy);
            remove_series(&runs.seconds, policy);
            if policy.family.is_classic() {
                remove_series(&self.changes, policy);
            }
        }
        if policy.family.is_classic() {
            self.changes.with_label_values(&[&of_unnamed(policy)[..], &["deleted"]].concat()).inc();
        }
    }

    pub fn set_gauges<'a>(&self, rules: impl Iterator<Item = (&'a Rule, bool)>, namespace: &str, requests: usize) {
        self.rules.reset();
        for (rule, ready) in rules.filter(|(rule, _)| !rule.is_cel()) {
            let (policy, rule_name) = self.labels(&rule.id.policy, &rule.id.name);
            let rest = [rule_name, rule_type(rule), if ready { "true" } else { "false" }];
            self.rules.with_label_values(&[&policy[..], &rest].concat()).inc();
        }
        self.requests.with_label_values(&[namespace]).set(requests.try_into().unwrap_or(i64::MAX));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tenants_cannot_add_series_without_end_or_take_those_of_the_platform() {
        let metrics = KyvernoMetrics::new(&Registry::new()).unwrap();
        let of_tenant = |number: usize| PolicyId::new(Family::Classic, format!("team-{number}").as_str(), "own");
        let created =
            |labels: [&str; 5]| metrics.changes.with_label_values(&[&labels[..], &["created"]].concat()).get();
        (0..2_000).for_each(|number| metrics.count_change(&of_tenant(number), "created"));
        assert_eq!(metrics.changes.collect()[0].get_metric().len(), 501);
        assert_eq!(created(of_unnamed(&of_tenant(0))), 1_500);

        metrics.forget(&of_tenant(0));
        for policy in [PolicyId::new(Family::Classic, "", "platform"), of_tenant(2_000)] {
            metrics.count_change(&policy, "created");
            assert_eq!(created(of_policy(&policy)), 1);
        }
    }
}
