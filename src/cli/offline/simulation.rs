//! Runs rules on the given objects, in the order that a cluster would: admission first, then the controller.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use super::{
    bundle::GivenPolicy,
    outcome::{Failure, Level, Outcome, Remarks, Run, Target},
    requests::{Happening, Requests},
    script::Script,
    store::Store,
};
use crate::{
    api::{
        labels::STAMP,
        object::{Digest, Object, put, take},
        resource::ObjectKey,
    },
    message::{Secrecy, draft},
    plan::{self, Carryover, Inputs, Lineage, RandomSeed, SCALE, SigningKey},
    policy::{self, Catalog, Entropy, Environment, Exception, Patched, Problem, Request, Rule, Settings, Subject},
};

#[derive(Default)]
pub struct Rules<'b> {
    pub at_admission: Vec<(&'b GivenPolicy, &'b Arc<Rule>)>,
    pub in_background: Vec<(&'b GivenPolicy, &'b Arc<Rule>)>,
}

pub struct Simulation<'r> {
    store: Store,
    catalog: Arc<Catalog>,
    exceptions: Vec<Arc<Exception>>,
    requests: &'r Requests,
    entropy: Entropy,
    script: Option<Script<'r>>,
    sample: Option<&'r BTreeSet<ObjectKey>>,
    settings: Arc<Settings>,
    signing_key: SigningKey,
    generated_keys: HashSet<ObjectKey>,
    run: Run,
}

/// One rule and one trigger.
struct Trial<'a> {
    given: &'a GivenPolicy,
    inputs: Inputs,
    entropy: Entropy,
    is_at_admission: bool,
    /// What a script gives the rule in place of lookups.
    variables: Value,
}

/// Collects what comes of one trial.
struct Record<'t> {
    trial: &'t Trial<'t>,
    outcome: Outcome,
    remarks: Remarks,
}

impl<'t> Record<'t> {
    fn new(trial: &'t Trial<'t>) -> Self {
        let (rule, trigger) = (trial.inputs.rule.id.clone(), trial.inputs.trigger.clone());
        let (skipped, generated, targets, errors) = Default::default();
        let (patches, is_at_admission) = (trial.inputs.rule.patches(), trial.is_at_admission);
        let outcome = Outcome { rule, trigger, patches, is_at_admission, skipped, generated, targets, errors };
        Self { trial, outcome, remarks: Remarks::default() }
    }

    fn note(&mut self, message: impl std::fmt::Display) {
        self.remarks.add(Level::Note, format_args!("{} on {}: {message}", self.outcome.rule, self.outcome.trigger));
    }

    fn describe(&self, problem: Problem) -> String {
        let Trial { given, inputs, .. } = self.trial;
        format!("{} (for {})", given.describe(&given.in_rule(&inputs.rule, problem)), inputs.trigger)
    }

    fn skip(&mut self, why: String) {
        self.note(format_args!("skipped: {why}"));
        self.outcome.skipped = Some(why);
    }

    fn fail(&mut self, problem: Problem) {
        self.fail_for(None, problem);
    }

    fn fail_for(&mut self, target: Option<ObjectKey>, problem: Problem) {
        let message = self.describe(problem);
        self.remarks.add(Level::Error, &message);
        self.outcome.errors.push(Failure { target, message });
    }
}

impl<'r> Simulation<'r> {
    pub fn new(
        store: Store,
        catalog: Arc<Catalog>,
        mut exceptions: Vec<Arc<Exception>>,
        requests: &'r Requests,
        entropy: Entropy,
        script: Option<Script<'r>>,
    ) -> Result<Self> {
        let config = store.objects().find(|(key, _)| key.resource.is("", "ConfigMap") && &*key.name == "kyverno");
        let data = config.map_or(&Value::Null, |(_, config_map)| &config_map["data"]);
        // A test is written for Kyverno's command, which has no default filters.
        let settings =
            Arc::new(if script.is_some() { Settings::of_kyverno(data) } else { Settings::read(data, "offshoot") });
        let filter = Exception::of_settings(&settings).map_err(|problem| anyhow!("ConfigMap kyverno: {problem}"))?;
        exceptions.extend(filter.map(Arc::new));
        let signing_key = SigningKey::new(&entropy.seed, "").map_err(|error| anyhow!("{error}"))?;
        let (sample, generated_keys, run) = Default::default();
        Ok(Self {
            store,
            catalog,
            exceptions,
            requests,
            entropy,
            script,
            sample,
            settings,
            signing_key,
            generated_keys,
            run,
        })
    }

    pub fn trying_only(self, sample: Option<&'r BTreeSet<ObjectKey>>) -> Self {
        Self { sample, ..self }
    }

    /// Adds to the remarks that were made so far.
    pub fn run(mut self, rules: &Rules<'_>, remarks: Remarks) -> Run {
        self.run.remarks = remarks;
        let is_request = self.requests.happening != Happening::Existing;
        for (given, rule) in rules.at_admission.iter().filter(|_| is_request) {
            self.trials(given, rule, true).iter().for_each(|trial| self.settle(trial, Self::admit));
        }
        // Every rule sees the triggers as they were stored, whatever another patches.
        let trials: Vec<_> =
            rules.in_background.iter().flat_map(|(given, rule)| self.trials(given, rule, false)).collect();
        for trial in &trials {
            self.settle(trial, if trial.inputs.rule.patches() { Self::patch } else { Self::generate });
        }
        self.run.objects.extend(self.store.changed());
        self.run
    }

    fn settle(&mut self, trial: &Trial<'_>, act: fn(&mut Self, &Trial<'_>, &mut Record<'_>)) {
        let mut record = Record::new(trial);
        self.store.stand_ins.variables.clone_from(&trial.variables);
        act(self, trial, &mut record);
        self.run.remarks.0.extend(record.remarks.0);
        self.run.outcomes.push(record.outcome);
    }

    fn inputs<'t>(&'t self, trial: &'t Trial<'_>) -> (Request<'t>, Environment<'t>) {
        (trial.inputs.request(self.requests.operations()), trial.inputs.environment(&self.store))
    }

    /// Each rule and trigger draws its own random values, whatever else is run.
    fn entropy_for(&self, rule: &Rule, trigger: &ObjectKey) -> Entropy {
        let trial = Digest::of(&(&rule.id, trigger.parts()));
        let seed = Sha256::new().chain_update(self.entropy.seed).chain_update(trial.0).finalize().into();
        Entropy { seed, ..self.entropy }
    }

    /// The triggers that reach the rule. The others of its kinds are settled here.
    fn trials<'t>(&mut self, given: &'t GivenPolicy, rule: &Arc<Rule>, at_admission: bool) -> Vec<Trial<'t>> {
        let now = self.entropy.now;
        let is_in_force = |exception: &&Arc<Exception>| exception.names(&rule.id) && !exception.has_expired(now);
        let needs_admission = at_admission || rule.admission.is_some() || self.requests.describe_admission();
        let trial = |(key, object): (&ObjectKey, &Value)| Trial {
            given,
            inputs: Inputs {
                rule: rule.clone(),
                trigger: key.clone(),
                object: object.clone(),
                // A trigger that was only found to exist has no earlier state.
                old_object: (self.requests.happening != Happening::Existing)
                    .then(|| self.requests.old_object(key).unwrap_or(object).clone()),
                namespace_labels: self.store.namespace_labels(&key.namespace).into(),
                admission: needs_admission.then(|| self.requests.admission(key, &self.store)).flatten().map(Arc::new),
                catalog: self.catalog.clone(),
                scope: given.scope.clone(),
                settings: self.settings.clone(),
                exceptions: self.exceptions.iter().filter(is_in_force).cloned().collect(),
            },
            entropy: self.entropy_for(rule, key),
            is_at_admission: at_admission,
            variables: Value::Null,
        };
        if self.requests.happening == Happening::Existing && rule.scans() {
            return vec![trial((&given.id.key(), &given.document.object))];
        }
        let is_tried = |key: &ObjectKey| {
            self.script.as_ref().is_none_or(|script| script.trigger == key)
                && self.sample.is_none_or(|sample| sample.contains(key))
        };
        let is_of_its_kinds =
            |key: &ObjectKey| rule.matcher.kinds().any(|(_, pattern)| pattern.names_kind(&key.resource));
        let mut trials: Vec<_> =
            self.store.objects().filter(|(key, _)| is_tried(key) && is_of_its_kinds(key)).map(trial).collect();
        if let Some(script) = &self.script {
            trials.iter_mut().for_each(|trial| trial.variables = script.direct(&mut trial.inputs));
        }
        if trials.is_empty() {
            let kinds: Vec<_> = rule.matcher.kinds().map(|(_, pattern)| pattern.text.as_str()).collect();
            let message = format!("{}: no given object is of its kinds, {}", rule.id, kinds.join(", "));
            self.run.remarks.add(Level::Note, message);
        }
        trials.retain(|trial| {
            let mut record = Record::new(trial);
            let is_reached = self.reaches(trial, &mut record);
            self.run.remarks.0.extend(record.remarks.0);
            self.run.outcomes.extend((!is_reached).then_some(record.outcome));
            is_reached
        });
        trials
    }

    fn reaches(&self, trial: &Trial<'_>, record: &mut Record<'_>) -> bool {
        let (Inputs { rule, trigger: key, .. }, happening) = (&trial.inputs, self.requests.happening);
        let obstacle = if self.settings.filters_out(key, &self.requests.subresource) {
            "resourceFilters leaves it out; a ConfigMap named kyverno can set other filters"
        } else if happening == Happening::Delete && !rule.matcher.runs_on_delete() {
            "the rule does not list DELETE among its operations"
        } else if happening == Happening::Existing && !rule.serves_existing {
            "the rule does not run for triggers that exist already"
        } else if rule.admission.is_some()
            && trial.inputs.admission.as_ref().is_some_and(|admission| self.settings.excludes(admission))
        {
            "the kyverno ConfigMap excludes the requester"
        } else if let Some(need) = rule.admission.as_ref().filter(|_| !self.requests.describe_admission())
            && rule.matcher.could_match(&key.resource, &trial.inputs.object)
        {
            record.fail(Problem::at(&need.field, "it needs an admission request: pass --as or --subresource"));
            return false;
        } else {
            if rule.tests_namespace_labels() && !key.namespace.is_empty() && !self.store.has_namespace(&key.namespace) {
                record.note(format_args!("Namespace {} is not given, so it counts as unlabelled", key.namespace));
            }
            return true;
        };
        record.skip(obstacle.into());
        false
    }

    fn explain(&self, trial: &Trial<'_>, record: &mut Record<'_>) {
        let (request, environment) = self.inputs(trial);
        if let Some(why) = policy::explain(&trial.inputs.rule, request, environment, trial.entropy) {
            record.skip(why);
        }
    }

    fn generate(&mut self, trial: &Trial<'_>, record: &mut Record<'_>) {
        let (request, environment) = self.inputs(trial);
        let (rule, trigger_uid) = (&trial.inputs.rule, trial.inputs.object.meta("uid"));
        let lineage =
            Lineage { rule, trigger: &trial.inputs.trigger, trigger_uid, depth: 0, signing_key: &self.signing_key };
        let seed = RandomSeed::new(Digest::truncated(&trial.entropy.seed).short(), trial.entropy.now.as_second());
        let plan::Rendering { evaluation, desired } =
            plan::render(request, environment, lineage, &seed, |_| Vec::new());
        match (evaluation.errors.is_empty(), evaluation.applies) {
            (true, false) => self.explain(trial, record),
            (true, true) if desired.is_empty() => record.note("it applies, and generates nothing"),
            _ => evaluation.errors.into_iter().for_each(|problem| record.fail(problem)),
        }
        for problem in evaluation.missing {
            record.remarks.add(Level::Warning, record.describe(problem));
        }
        for wanted in desired {
            let mut object = wanted.body(Carryover::default(), None, &self.signing_key);
            take(&mut object, &["metadata", "annotations", STAMP]);
            if object.entries("annotations").next().is_none() {
                take(&mut object, &["metadata", "annotations"]);
            }
            if self.generated_keys.contains(&wanted.key) {
                record.note(format_args!("it also wants {}; the first is printed", wanted.key));
            } else {
                record.note(format_args!("generates {}", wanted.key));
                self.generated_keys.insert(wanted.key);
                self.run.objects.push(object.clone());
            }
            record.outcome.generated.push(object);
        }
    }

    fn target(&self, key: &ObjectKey, is_changed: bool) -> Target {
        Target { key: key.clone(), object: self.store.shown(key), is_changed }
    }

    fn admit(&mut self, trial: &Trial<'_>, record: &mut Record<'_>) {
        let ((request, environment), key) = (self.inputs(trial), &trial.inputs.trigger);
        match policy::admit(&trial.inputs.rule, key, request, environment, trial.entropy) {
            Ok(None) => self.explain(trial, record),
            Ok(Some(after)) if after == trial.inputs.object => {
                record.note("it applies at admission, and changes nothing");
                record.outcome.targets.push(self.target(key, false));
            }
            Ok(Some(after)) => {
                record.note("mutates it at admission, which needs Kyverno");
                self.store.update(key, after);
                record.outcome.targets.push(self.target(key, true));
            }
            Err(problem) => record.fail(problem),
        }
    }

    fn patch(&mut self, trial: &Trial<'_>, record: &mut Record<'_>) {
        let (request, environment) = self.inputs(trial);
        let search = policy::find_targets(&trial.inputs.rule, request, environment, trial.entropy);
        let is_sound = search.errors.is_empty();
        search.errors.into_iter().for_each(|problem| record.fail(problem));
        let Some(cause) = search.cause else {
            return if is_sound {
                self.explain(trial, record)
            };
        };
        let (mut written, mut seen) = (HashSet::new(), 0);
        for selector in &search.selectors {
            for (key, mut stored) in self.store.select(&selector.selection).unwrap_or_default() {
                let is_placed = !selector.tests_namespace_labels()
                    || selector.accepts_namespace(&self.store.namespace_labels(&key.namespace));
                let digest = selector.digests(stored.meta("uid")).1;
                if !is_placed || !selector.covers(&stored) || written.contains(&digest) {
                    continue;
                }
                seen += 1;
                let before = if selector.subresource == SCALE { scale_of(&stored) } else { stored.clone() };
                let ((request, environment), subject) =
                    (self.inputs(trial), Subject { cause, selector, object: &before });
                let update = match policy::patch(&trial.inputs.rule, request, subject, environment, trial.entropy) {
                    Ok(Patched::Into(after)) => {
                        // The only data that this can quote is a key of a Secret.
                        plan::update_for(&key.resource, &before, after)
                            .map_err(|why| Problem::at("", why).cleared_by(&Secrecy::full()))
                    }
                    Ok(Patched::Skipped(why)) => {
                        record.note(format_args!("skips {key}: {why}"));
                        Ok(None)
                    }
                    Err(problem) => Err(problem),
                };
                match update {
                    Err(problem) => {
                        let message = draft!["cannot patch ", &key, ": ", problem.message];
                        record.fail_for(Some(key), Problem { message, ..problem });
                    }
                    Ok(None) => record.outcome.targets.push(self.target(&key, false)),
                    Ok(Some(after)) => {
                        match selector.subresource.as_str() {
                            SCALE => put(&mut stored, &["spec", "replicas"], after["spec"]["replicas"].clone()),
                            "status" => put(&mut stored, &["status"], after["status"].clone()),
                            _ => stored = after,
                        }
                        record.note(format_args!("patches {key}"));
                        written.insert(digest);
                        self.store.update(&key, stored);
                        record.outcome.targets.push(self.target(&key, true));
                    }
                }
            }
        }
        if is_sound && written.is_empty() {
            record.note(if seen == 0 { "it applies, but no given object is a target" } else { "it changes no target" });
        }
    }
}

fn scale_of(object: &Value) -> Value {
    let metadata: Value =
        ["name", "namespace", "uid", "resourceVersion"].map(|field| (field, object.meta(field))).into_iter().collect();
    let replicas = |part: &str, default| json!({"replicas": object[part]["replicas"].as_i64().unwrap_or(default)});
    json!({
        "apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": metadata,
        "spec": replicas("spec", 1), "status": replicas("status", 0),
    })
}
