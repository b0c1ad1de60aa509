//! Tries one rule on one object of the cluster, to say what comes of it and why.

use tokio::time::Instant;

use crate::{
    ambient,
    api::{object::Object, raw::Raw, resource::ObjectKey},
    controller::{
        cache::Trigger,
        engine::Engine,
        generate::provenance,
        runtime::{self, Shared},
    },
    plan::Inputs,
    policy::{self, Answers, Entropy, Extent, Operations, Problem, Projection, RuleId, TargetSelector},
};

#[derive(Default)]
pub struct Trial {
    /// Why the rule passes the trigger over, if it does.
    pub skipped: Option<String>,
    /// Each with its source.
    pub wanted: Vec<(ObjectKey, Option<ObjectKey>)>,
    pub targets: Vec<String>,
    pub selectors: Vec<TargetSelector>,
    /// What it might want, if it has problems.
    pub extents: Vec<Extent>,
    pub problems: Vec<Problem>,
}

impl Trial {
    pub fn skipped(why: String) -> Self {
        Self { skipped: Some(why), ..Self::default() }
    }
}

pub async fn try_rule(shared: &Shared, rule: &RuleId, key: &ObjectKey, raw: &Raw) -> Trial {
    let trigger = Trigger::read(raw, key.clone(), raw.uid().into(), &Projection::Whole, &shared.signing_key);
    let found = shared.read(|Engine { cx, work, .. }| {
        let admission = work.generator.items().find(rule, raw.uid()).and_then(|item| item.admission());
        let bound = cx.policies.rule(rule)?;
        let is_generated = provenance::is_skipped(work.generator.slots(), cx, &bound.rule, &trigger);
        Some((bound.inputs(&cx.cache, &trigger, Some(&trigger), admission), bound.permissions_for(key), is_generated))
    });
    let Some((inputs, permissions, is_generated)) = found else { return Trial::default() };
    if let Some(why) = barrier(&inputs, raw, is_generated) {
        return Trial::skipped(why);
    }
    if let Err(denial) = runtime::permit(shared, &inputs.scope, &permissions).await {
        return Trial { problems: vec![Problem::at("match", denial)], ..Trial::default() };
    }
    let (client, began) = (shared.client(&inputs.scope), Instant::now());
    let (mut answers, entropy) = (Answers::default(), Entropy { seed: ambient::random(), now: ambient::now() });
    loop {
        let trial = evaluate(&inputs, &answers, entropy);
        let Some(question) = answers.take_question() else { return trial };
        let answer = runtime::answer(shared, &question, &rule.policy, &client, began).await;
        answers.add(question, answer);
    }
}

/// What keeps the trigger from the rule before any evaluation.
fn barrier(inputs: &Inputs, raw: &Raw, is_generated: bool) -> Option<String> {
    let rule = &inputs.rule;
    // The filter that turns it away is the better answer.
    if !rule.matcher.could_match(&inputs.trigger.resource, &raw.outline()) {
        None
    } else if raw.is_terminating() && !rule.outlasts_termination() {
        Some("it is being deleted".into())
    } else if inputs.is_filtered_out() {
        Some("resourceFilters leaves it out; the ConfigMap kyverno can set other filters".into())
    } else if inputs.admission.is_some() {
        None
    } else if let Some(need) = &rule.admission {
        Some(format!("{} needs an admission request, and none is on record for it", need.field))
    } else {
        is_generated.then(|| "it was generated, and skipBackgroundRequests is not false".into())
    }
}

fn evaluate(inputs: &Inputs, answers: &Answers, entropy: Entropy) -> Trial {
    let (rule, request, environment) =
        (&inputs.rule, inputs.request(Operations::ANY_LIVE), inputs.environment(answers));
    let mut trial = Trial::default();
    let applies = if rule.patches() {
        let search = policy::find_targets(rule, request, environment, entropy);
        trial.targets = search.selectors.iter().map(|selector| search.secrecy.clear(selector).to_string()).collect();
        (trial.selectors, trial.problems) = (search.selectors, search.errors);
        search.cause.is_some()
    } else {
        let evaluation = policy::evaluate(rule, request, environment, entropy);
        for wanted in evaluation.wanted {
            let name = wanted.body.meta("name");
            let source =
                wanted.source.as_ref().map(|source| ObjectKey::new(&source.resource, source.namespace.clone(), name));
            trial.wanted.push((wanted.key, source));
        }
        trial.problems = evaluation.errors.into_iter().chain(evaluation.missing).collect();
        if !trial.problems.is_empty() {
            trial.extents = policy::extents(rule, request, environment, entropy);
        }
        evaluation.applies
    };
    if !applies && trial.problems.is_empty() {
        let caveat =
            if rule.reads_old_object { " (its past is unknown, so oldObject is the object itself)" } else { "" };
        trial.skipped = policy::explain(rule, request, environment, entropy).map(|why| why + caveat);
    }
    trial
}
