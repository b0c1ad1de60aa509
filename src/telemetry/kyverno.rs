//! Kyverno's policy and UpdateRequest metrics, for the dashboards that read them. A policy's series go with it.

use std::{collections::HashMap, time::Duration};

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

pub struct KyvernoMetrics {
    classic: Runs,
    generating: Runs,
    mutating: Runs,
    changes: IntCounterVec,
    rules: IntGaugeVec,
    requests: IntGaugeVec,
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
    /// `pass`, `skip` or `error`.
    pub result: &'a str,
    pub took: Duration,
}

fn of_policy(policy: &PolicyId) -> [&str; 5] {
    let (namespace, scope) = if policy.is_namespaced() { (&*policy.namespace, "namespaced") } else { ("-", "cluster") };
    [&policy.name, namespace, scope, "true", "audit"]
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
        })
    }

    fn runs(&self, family: Family) -> &Runs {
        match family {
            Family::Classic => &self.classic,
            Family::Generating => &self.generating,
            Family::Mutating => &self.mutating,
        }
    }

    pub fn count(&self, Run { rule, kind, operation, result, took }: Run<'_>) {
        let (policy, runs) = (of_policy(&rule.id.policy), self.runs(rule.id.policy.family));
        let labels = if rule.is_cel() {
            vec![policy[0], policy[1], kind, operation, CAUSE, result]
        } else {
            [&policy[..], &[kind, operation, &rule.id.name, rule_type(rule), result, CAUSE]].concat()
        };
        runs.results.with_label_values(&labels).inc();
        runs.seconds.with_label_values(&labels).observe(took.as_secs_f64());
    }

    /// `change` is `created` or `updated`.
    pub fn count_change(&self, policy: &PolicyId, change: &str) {
        if policy.family.is_classic() {
            self.changes.with_label_values(&[&of_policy(policy)[..], &[change]].concat()).inc();
        }
    }

    /// Deletions are counted under no name, so that deleted policies leave no series behind.
    pub fn forget(&self, policy: &PolicyId) {
        let runs = self.runs(policy.family);
        remove_series(&runs.results, policy);
        remove_series(&runs.seconds, policy);
        if policy.family.is_classic() {
            remove_series(&self.changes, policy);
            let [_, _, scope, background, validation] = of_policy(policy);
            self.changes.with_label_values(&["", "-", scope, background, validation, "deleted"]).inc();
        }
    }

    pub fn set_gauges<'a>(&self, rules: impl Iterator<Item = (&'a Rule, bool)>, namespace: &str, requests: usize) {
        self.rules.reset();
        for (rule, ready) in rules.filter(|(rule, _)| !rule.is_cel()) {
            let rest = [&*rule.id.name, rule_type(rule), if ready { "true" } else { "false" }];
            self.rules.with_label_values(&[&of_policy(&rule.id.policy)[..], &rest].concat()).set(1);
        }
        self.requests.with_label_values(&[namespace]).set(requests.try_into().unwrap_or(i64::MAX));
    }
}
