//! The gauges that name a policy, for alerts to name it too.

use prometheus::{IntGaugeVec, Opts, Registry, Result};

use crate::{
    api::health::{Health, READY, RECONCILING, STALLED, State},
    policy::PolicyId,
};

/// For cluster-wide policies, and again for namespaced ones, so that tenants cannot take the platform's.
const MAX_NAMED: usize = 500;
const LABELS: [&str; 4] = ["scope", "policy_kind", "policy_namespace", "policy_name"];

pub struct PolicySample<'a> {
    pub policy: &'a PolicyId,
    /// `None` for a policy that is gone, or has not started.
    pub health: Option<&'a Health>,
    pub is_suspended: bool,
    pub deletions_waiting: usize,
}

/// A gauge's name, its help, and its value for one policy.
type Definition = (&'static str, &'static str, fn(&PolicySample<'_>) -> usize);

const GAUGES: [Definition; 8] = [
    ("not_ready", "1 if the policy is not ready.", |sample| sample.of_health(|health| (!health.is(READY)).into())),
    ("reconciling", "1 while an edit is being rolled out.", |sample| {
        sample.of_health(|health| health.is(RECONCILING).into())
    }),
    ("stalled", "1 if the policy is stalled.", |sample| sample.of_health(|health| health.is(STALLED).into())),
    ("suspended", "1 if the policy is suspended.", |sample| sample.is_suspended.into()),
    ("wanted", "Downstreams that it wants.", |sample| sample.of_health(|health| health.counts.wanted)),
    ("in_sync", "Downstreams that are as it wants.", |sample| sample.of_health(|health| health.counts.in_sync)),
    ("failing_items", "Its items that fail.", |sample| sample.of_health(|health| health.counts.failing)),
    ("deletions_waiting", "Its downstreams behind the brake.", |sample| sample.deletions_waiting),
];

impl PolicySample<'_> {
    fn of_health(&self, read: fn(&Health) -> usize) -> usize {
        self.health.map_or(0, read)
    }

    fn is_healthy(&self) -> bool {
        self.deletions_waiting == 0 && self.health.is_none_or(|health| health.state == State::Ready)
    }
}

pub struct PolicyMetrics(Vec<IntGaugeVec>);

impl PolicyMetrics {
    pub fn new(registry: &Registry) -> Result<Self> {
        let register = |(name, help, _): &Definition| {
            let gauge = IntGaugeVec::new(Opts::new(*name, *help).namespace("offshoot_policy"), &LABELS)?;
            registry.register(Box::new(gauge.clone())).map(|()| gauge)
        };
        GAUGES.iter().map(register).collect::<Result<_>>().map(Self)
    }

    /// The policies past the limit are added up under no name. Healthy ones are the first to lose theirs.
    pub fn set(&self, mut samples: Vec<PolicySample<'_>>) {
        self.0.iter().for_each(IntGaugeVec::reset);
        samples.sort_by_key(PolicySample::is_healthy);
        let mut seen = [0; 2];
        for sample @ PolicySample { policy, .. } in &samples {
            let is_tenants = policy.is_namespaced();
            let (scope, count) = if is_tenants { ("namespaced", &mut seen[1]) } else { ("cluster", &mut seen[0]) };
            *count += 1;
            let kind = policy.family.resource(is_tenants).kind.as_str();
            let labels =
                if *count <= MAX_NAMED { [scope, kind, &policy.namespace, &policy.name] } else { [scope, "", "", ""] };
            for (gauge, (.., value)) in self.0.iter().zip(GAUGES) {
                gauge.with_label_values(&labels).add(value(sample).try_into().unwrap_or_default());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use prometheus::core::Collector;

    use super::*;
    use crate::policy::Family;

    #[test]
    fn series_are_bounded_and_a_policy_in_trouble_keeps_its_name() {
        let metrics = PolicyMetrics::new(&Registry::new()).unwrap();
        let mut policies: Vec<_> =
            (0..2_000).map(|n| PolicyId::new(Family::Classic, &format!("t{n}"), "own")).collect();
        policies.push(PolicyId::new(Family::Generating, "", "platform"));
        let sample = |policy| {
            let deletions_waiting = usize::from(PolicyId::to_string(policy) == "t1999/own");
            PolicySample { policy, health: None, is_suspended: true, deletions_waiting }
        };
        metrics.set(policies.iter().map(sample).collect());

        let suspended = &metrics.0[3];
        assert_eq!(suspended.collect()[0].get_metric().len(), 502);
        assert_eq!(suspended.with_label_values(&["namespaced", "Policy", "t1999", "own"]).get(), 1);
        assert_eq!(suspended.with_label_values(&["cluster", "GeneratingPolicy", "", "platform"]).get(), 1);
        assert_eq!(suspended.with_label_values(&["namespaced", "", "", ""]).get(), 1_500);
    }
}
