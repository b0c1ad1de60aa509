//! Tries one rule on one object of the cluster, to say what comes of it and why.

use std::sync::Arc;

use serde_json::Value;
use tokio::time::Instant;

use super::{
    rules::RuleState,
    state::{Shared, State},
    triggers::Trigger,
};
use crate::{
    ambient,
    api::{
        object::Object,
        raw::Raw,
        resource::{ObjectKey, Text},
    },
    policy::{
        self, Admission, Answers, Candidate, Catalog, Entropy, Environment, Exception, Operations, Problem, Projection,
        Request, Rule, RuleId, Scope, Settings,
    },
};

#[derive(Default)]
pub struct Findings {
    /// Why the rule passes the trigger over, if it does.
    pub skipped: Option<String>,
    /// Each with its source.
    pub wanted: Vec<(ObjectKey, Option<ObjectKey>)>,
    pub targets: Vec<String>,
    pub problems: Vec<Problem>,
}

pub struct Trial {
    rule: Arc<Rule>,
    key: ObjectKey,
    object: Value,
    namespace_labels: Vec<(Text, Text)>,
    admission: Option<Arc<Admission>>,
    catalog: Arc<Catalog>,
    scope: Scope,
    settings: Arc<Settings>,
    exceptions: Vec<Arc<Exception>>,
    /// What keeps the trigger from the rule before any evaluation.
    barrier: Option<String>,
}

impl State {
    pub fn trial(&self, rule: &RuleId, key: &ObjectKey, raw: &Raw) -> Option<Trial> {
        let state = self.rule(rule)?;
        let object = raw.parse(&key.resource).unwrap_or_else(|_| raw.outline());
        let admission = state.items.get(raw.uid()).and_then(|item| item.admission.clone());
        Some(Trial {
            barrier: self.barrier(state, key, raw, admission.is_some()),
            rule: state.rule.clone(),
            key: key.clone(),
            namespace_labels: self.namespaces.get(&key.namespace).map(|own| own.labels.to_vec()).unwrap_or_default(),
            catalog: self.kinds.catalog.clone(),
            scope: state.scope.clone(),
            settings: self.foundation.settings.clone(),
            exceptions: state.exceptions.clone(),
            object,
            admission,
        })
    }

    fn barrier(&self, state: &RuleState, key: &ObjectKey, raw: &Raw, knows_request: bool) -> Option<String> {
        let rule = &state.rule;
        // The filter that turns it away is the better answer.
        if !rule.matcher.could_match(&key.resource, &raw.outline()) {
            return None;
        }
        let trigger = Trigger::read(raw, key.clone(), raw.uid().into(), &Projection::default(), &self.seal);
        if raw.is_terminating() {
            Some("it is being deleted".into())
        } else if self.foundation.settings.filters_out(key, "") {
            Some("resourceFilters leaves it out; the ConfigMap kyverno can set other filters".into())
        } else if knows_request {
            None
        } else if let Some(need) = &rule.admission {
            Some(format!("{} needs an admission request, and none is on record for it", need.field))
        } else {
            trigger.is_skipped_by(rule).then(|| "it was generated, and skipBackgroundRequests is not false".into())
        }
    }
}

impl Trial {
    pub async fn run(self, shared: &Shared) -> Findings {
        if self.barrier.is_some() {
            return Findings { skipped: self.barrier, ..Findings::default() };
        }
        let (client, began) = (shared.client.scoped(self.scope.clone()), Instant::now());
        let (mut answers, entropy) = (Answers::default(), Entropy { seed: ambient::random(), now: ambient::now() });
        loop {
            let findings = self.evaluate(&answers, entropy);
            let Some(question) = answers.take_question() else { return findings };
            let answer = shared.answer(&question, &self.rule.id.policy, &client, began).await;
            answers.add(question, answer);
        }
    }

    fn evaluate(&self, lookups: &Answers, entropy: Entropy) -> Findings {
        let Self { rule, key, object, namespace_labels, catalog, scope, settings, exceptions, .. } = self;
        let admission = self.admission.as_deref();
        let trigger = Candidate { resource: &key.resource, object, namespace_labels, admission };
        let request = Request { trigger, old_object: Some(object), operations: Operations::ANY_LIVE };
        let environment = Environment { catalog, scope, settings, exceptions, lookups };
        let mut findings = Findings::default();
        let applies = if rule.patches() {
            let aiming = policy::find_targets(rule, request, environment, entropy);
            findings.targets = aiming.selectors.iter().map(ToString::to_string).collect();
            findings.problems = aiming.errors;
            aiming.cause.is_some()
        } else {
            let evaluation = policy::evaluate(rule, request, environment, entropy);
            for wanted in evaluation.wanted {
                let name = wanted.body.meta("name");
                let source =
                    wanted.source.as_ref().map(|own| ObjectKey::new(&own.resource, own.namespace.clone(), name));
                findings.wanted.push((wanted.key, source));
            }
            findings.problems = evaluation.errors.into_iter().chain(evaluation.missing).collect();
            evaluation.applies
        };
        if !applies && findings.problems.is_empty() {
            let caveat =
                if rule.reads_old_object { " (its past is unknown, so oldObject is the object itself)" } else { "" };
            findings.skipped = policy::explain(rule, request, environment, entropy).map(|why| why + caveat);
        }
        findings
    }
}
