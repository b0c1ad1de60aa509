//! What a rule did to one object, in the terms of a test: pass, skip or error.

use serde_json::Value;

use super::{
    expected::key_of,
    manifest::Status,
    stage::{Performance, stands_for},
};
use crate::{
    api::resource::ObjectKey,
    cli::offline::outcome::{Failure, Outcome, Target},
    policy::RuleId,
};

pub struct Observation {
    pub resource: ObjectKey,
    /// The existing object that the resource had the rule try.
    pub target: Option<ObjectKey>,
    pub status: Status,
    /// Why it is a skip or an error.
    why: String,
    pub generated: Vec<(ObjectKey, Value)>,
    /// The mutated object, in each state that a test may expect of it.
    pub versions: Vec<Value>,
    pub is_of_its_kinds: bool,
    /// Kyverno calls it a pass when a MutatingPolicy finds nothing to change.
    pub may_pass_unchanged: bool,
    /// Kyverno would try the rule on the resource's Pod template.
    pub needs_autogen: bool,
    /// The rule failed for another target of the same resource.
    pub is_beside_an_error: bool,
}

impl Observation {
    fn new(resource: &ObjectKey, status: Status, why: impl Into<String>) -> Self {
        Self {
            resource: resource.clone(),
            target: None,
            status,
            why: why.into(),
            generated: Vec::new(),
            versions: Vec::new(),
            is_of_its_kinds: true,
            may_pass_unchanged: false,
            needs_autogen: false,
            is_beside_an_error: false,
        }
    }

    /// For an existing object that the rule was not tried on. `observations` are those of the test's resources.
    pub fn of_bystander(key: &ObjectKey, object: Value, observations: &[Self]) -> Self {
        let mut runs = observations.iter().filter(|seen| seen.is_of_its_kinds && seen.status != Status::Skip);
        let has_failed_whole = |seen: &Self| seen.status == Status::Error && seen.target.is_none();
        // A rule that never comes to its targets has not passed this one over.
        let (status, why) = match runs.next().filter(|first| has_failed_whole(first) && runs.all(has_failed_whole)) {
            Some(failure) => (Status::Error, failure.account()),
            None => (Status::Skip, "no resource makes the rule act on it"),
        };
        Self { target: Some(key.clone()), versions: vec![object], ..Self::new(key, status, why) }
    }

    pub fn subject(&self) -> &ObjectKey {
        self.target.as_ref().unwrap_or(&self.resource)
    }

    /// A result may name it by either.
    pub fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        [&self.resource].into_iter().chain(&self.target)
    }

    pub fn generated_states_of(&self, key: &ObjectKey) -> Vec<&Value> {
        self.generated.iter().filter(|(its, _)| its == key).map(|(_, object)| object).collect()
    }

    pub fn patched_states_of(&self, key: &ObjectKey) -> Vec<&Value> {
        self.versions.iter().filter(|_| self.subject() == key).collect()
    }

    pub fn title(&self) -> String {
        match &self.target {
            Some(target) if *target != self.resource => format!("{target}, for {}", self.resource),
            _ => self.resource.to_string(),
        }
    }

    pub fn account(&self) -> &str {
        if self.why.is_empty() { "the rule applies" } else { &self.why }
    }
}

/// At least one, for the rules that `rule` stands for.
pub fn of(performance: &Performance, rule: &RuleId, resource: &ObjectKey) -> Vec<Observation> {
    let mut own: Vec<&Outcome> =
        performance.outcomes.iter().filter(|outcome| stands_for(rule, &outcome.rule)).collect();
    // A MutatingPolicy that mutates at admission and also patches what exists finds its work done the second time.
    if !rule.policy.family.is_classic() && own.iter().any(|outcome| outcome.is_at_admission) {
        own.retain(|outcome| outcome.is_at_admission);
    }
    if own.iter().any(|outcome| outcome.skipped.is_none()) {
        own.retain(|outcome| outcome.skipped.is_none());
    }
    if own.is_empty() {
        let unmatched = Observation::new(resource, Status::Skip, "the rule is not for its kind");
        return vec![Observation { is_of_its_kinds: false, ..unmatched }];
    }
    own.into_iter().flat_map(|outcome| of_outcome(performance, outcome, resource)).collect()
}

fn of_outcome(performance: &Performance, outcome: &Outcome, resource: &ObjectKey) -> Vec<Observation> {
    if outcome.errors.iter().any(|error| error.target.is_none()) {
        let messages: Vec<_> = outcome.errors.iter().map(|error| error.message.as_str()).collect();
        return vec![Observation::new(resource, Status::Error, messages.join("\n"))];
    }
    if let Some(why) = &outcome.skipped {
        return vec![Observation::new(resource, Status::Skip, why)];
    }
    if !outcome.patches {
        let generated =
            outcome.generated.iter().map(|object| (key_of(object, &performance.catalog), object.clone())).collect();
        return vec![Observation { generated, ..Observation::new(resource, Status::Pass, "") }];
    }
    if outcome.targets.is_empty() && outcome.errors.is_empty() {
        return vec![Observation::new(resource, Status::Skip, "no given object is a target")];
    }
    let observe = |target: &Target| {
        let (status, why) =
            if target.is_changed { (Status::Pass, "") } else { (Status::Skip, "the rule changes nothing") };
        Observation {
            target: (!outcome.is_at_admission).then(|| target.key.clone()),
            versions: versions(performance, outcome, target),
            may_pass_unchanged: !outcome.rule.policy.family.is_classic(),
            is_beside_an_error: !outcome.errors.is_empty(),
            ..Observation::new(resource, status, why)
        }
    };
    let fail = |Failure { target, message }: &Failure| Observation {
        target: target.clone(),
        ..Observation::new(resource, Status::Error, message)
    };
    outcome.targets.iter().map(observe).chain(outcome.errors.iter().map(fail)).collect()
}

/// Kyverno's command shows a target after one rule, a resource after a whole classic policy, and a resource after all
/// MutatingPolicies together. A target after its whole policy is what a cluster ends up with.
fn versions(performance: &Performance, outcome: &Outcome, target: &Target) -> Vec<Value> {
    let policy = &outcome.rule.policy;
    let is_alongside = |other: &&Outcome| {
        other.is_at_admission == outcome.is_at_admission
            && (other.rule.policy == *policy || !policy.family.is_classic())
    };
    let mut states = performance.outcomes.iter().filter(is_alongside).flat_map(|other| &other.targets);
    let last = states.rfind(|other| other.key == target.key).unwrap_or(target);
    let after_rule = (!outcome.is_at_admission).then_some(target);
    after_rule.into_iter().chain([last]).map(|state| state.object.clone()).collect()
}
