//! Runs rules on the given objects, in the order that a cluster would: admission first, then the controller.

use std::{cell::Cell, collections::HashSet, sync::Arc};

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    bundle::GivenPolicy,
    requests::{Happening, Requests},
    store::Store,
};
use crate::{
    api::{
        labels::STAMP,
        object::{Object, put, take},
        resource::ObjectKey,
    },
    cli::output,
    message::{Secrecy, draft},
    plan::{self, Carryover, Inputs, Lineage, RandomSeed, SCALE, SigningKey},
    policy::{self, Catalog, Entropy, Environment, Exception, Patched, Problem, Request, Rule, Settings, Subject},
};

pub struct Simulation {
    store: Store,
    catalog: Arc<Catalog>,
    exceptions: Vec<Arc<Exception>>,
    requests: Requests,
    settings: Arc<Settings>,
    signing_key: SigningKey,
    failed: Cell<bool>,
    generated: Vec<Value>,
    generated_keys: HashSet<ObjectKey>,
}

/// One rule and one trigger.
struct Trial<'a> {
    given: &'a GivenPolicy,
    inputs: Inputs,
    entropy: Entropy,
}

impl Trial<'_> {
    fn note(&self, message: impl std::fmt::Display) {
        output::note(format_args!("{} on {}: {message}", self.inputs.rule.id, self.inputs.trigger));
    }

    fn describe(&self, problem: Problem) -> String {
        format!(
            "{} (for {})",
            self.given.describe(&self.given.in_rule(&self.inputs.rule, problem)),
            self.inputs.trigger
        )
    }
}

impl Simulation {
    pub fn new(
        store: Store,
        catalog: Arc<Catalog>,
        mut exceptions: Vec<Arc<Exception>>,
        requests: Requests,
    ) -> Result<Self> {
        let config = store.objects().find(|(key, _)| key.resource.is("", "ConfigMap") && &*key.name == "kyverno");
        let settings =
            Arc::new(Settings::read(config.map_or(&Value::Null, |(_, config_map)| &config_map["data"]), "offshoot"));
        let filter = Exception::of_settings(&settings).map_err(|problem| anyhow!("ConfigMap kyverno: {problem}"))?;
        exceptions.extend(filter.map(Arc::new));
        let signing_key = SigningKey::new(&rand::random::<[u8; 32]>(), "").map_err(|error| anyhow!("{error}"))?;
        let (failed, generated, generated_keys) = Default::default();
        Ok(Self { store, catalog, exceptions, requests, settings, signing_key, failed, generated, generated_keys })
    }

    /// What is generated, then what is patched; and whether any rule failed.
    pub fn run(
        mut self,
        at_admission: &[(&GivenPolicy, &Arc<Rule>)],
        later: &[(&GivenPolicy, &Arc<Rule>)],
    ) -> (Vec<Value>, bool) {
        let is_request = self.requests.happening != Happening::Existing;
        for (given, rule) in at_admission.iter().filter(|_| is_request) {
            self.trials(given, rule, true).iter().for_each(|trial| self.admit(trial));
        }
        // Every rule sees the triggers as they were stored, whatever another patches.
        let trials: Vec<_> = later.iter().flat_map(|(given, rule)| self.trials(given, rule, false)).collect();
        for trial in &trials {
            if trial.inputs.rule.patches() { self.patch(trial) } else { self.generate(trial) }
        }
        (self.generated.into_iter().chain(self.store.into_changed()).collect(), self.failed.get())
    }

    fn fail(&self, trial: &Trial<'_>, problem: Problem) {
        self.failed.set(true);
        output::error(trial.describe(problem));
    }

    fn inputs<'t>(&'t self, trial: &'t Trial<'_>) -> (Request<'t>, Environment<'t>) {
        (trial.inputs.request(self.requests.operations()), trial.inputs.environment(&self.store))
    }

    /// The triggers that reach the rule. The others of its kinds get a note.
    fn trials<'t>(&self, given: &'t GivenPolicy, rule: &Arc<Rule>, at_admission: bool) -> Vec<Trial<'t>> {
        let now = Timestamp::now();
        let is_in_force = |exception: &&Arc<Exception>| exception.names(&rule.id) && !exception.has_expired(now);
        let needs_admission = at_admission || rule.admission.is_some() || self.requests.describe_admission();
        let trial = |(key, object): (&ObjectKey, &Value)| Trial {
            given,
            inputs: Inputs {
                rule: rule.clone(),
                trigger: key.clone(),
                object: object.clone(),
                old_object: Some(self.requests.old_object(key).unwrap_or(object).clone()),
                namespace_labels: self.store.namespace_labels(&key.namespace).into(),
                admission: needs_admission.then(|| self.requests.admission(key, &self.store)).flatten().map(Arc::new),
                catalog: self.catalog.clone(),
                scope: given.scope.clone(),
                settings: self.settings.clone(),
                exceptions: self.exceptions.iter().filter(is_in_force).cloned().collect(),
            },
            entropy: Entropy { seed: rand::random(), now },
        };
        if self.requests.happening == Happening::Existing && rule.scans() {
            return vec![trial((&given.id.key(), &given.document.object))];
        }
        let is_of_its_kinds =
            |key: &ObjectKey| rule.matcher.kinds().any(|(_, pattern)| pattern.names_kind(&key.resource));
        let mut trials: Vec<_> = self.store.objects().filter(|(key, _)| is_of_its_kinds(key)).map(trial).collect();
        if trials.is_empty() {
            let kinds: Vec<_> = rule.matcher.kinds().map(|(_, pattern)| pattern.text.as_str()).collect();
            output::note(format_args!("{}: no given object is of its kinds, {}", rule.id, kinds.join(", ")));
        }
        trials.retain(|trial| self.reaches(trial));
        trials
    }

    fn reaches(&self, trial: &Trial<'_>) -> bool {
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
            self.fail(trial, Problem::at(&need.field, "it needs an admission request: pass --as or --subresource"));
            return false;
        } else {
            if rule.tests_namespace_labels() && !key.namespace.is_empty() && !self.store.has_namespace(&key.namespace) {
                trial.note(format_args!("Namespace {} is not given, so it counts as unlabelled", key.namespace));
            }
            return true;
        };
        trial.note(format_args!("skipped: {obstacle}"));
        false
    }

    fn explain(&self, trial: &Trial<'_>) {
        let (request, environment) = self.inputs(trial);
        if let Some(why) = policy::explain(&trial.inputs.rule, request, environment, trial.entropy) {
            trial.note(format_args!("skipped: {why}"));
        }
    }

    fn generate(&mut self, trial: &Trial<'_>) {
        let (request, environment) = self.inputs(trial);
        let (rule, trigger_uid) = (&trial.inputs.rule, trial.inputs.object.meta("uid"));
        let lineage =
            Lineage { rule, trigger: &trial.inputs.trigger, trigger_uid, depth: 0, signing_key: &self.signing_key };
        let seed = RandomSeed::new(rand::random(), trial.entropy.now.as_second());
        let plan::Rendering { evaluation, desired } =
            plan::render(request, environment, lineage, &seed, |_| Vec::new());
        match (evaluation.errors.is_empty(), evaluation.applies) {
            (true, false) => self.explain(trial),
            (true, true) if desired.is_empty() => trial.note("it applies, and generates nothing"),
            _ => evaluation.errors.into_iter().for_each(|problem| self.fail(trial, problem)),
        }
        evaluation.missing.into_iter().for_each(|problem| output::warning(trial.describe(problem)));
        for wanted in desired {
            let mut object = wanted.body(Carryover::default(), None, &self.signing_key);
            take(&mut object, &["metadata", "annotations", STAMP]);
            if object.entries("annotations").next().is_none() {
                take(&mut object, &["metadata", "annotations"]);
            }
            if self.generated_keys.contains(&wanted.key) {
                trial.note(format_args!("it also wants {}; the first is printed", wanted.key));
            } else {
                trial.note(format_args!("generates {}", wanted.key));
                self.generated_keys.insert(wanted.key);
                self.generated.push(object);
            }
        }
    }

    fn admit(&mut self, trial: &Trial<'_>) {
        let (request, environment) = self.inputs(trial);
        match policy::admit(&trial.inputs.rule, &trial.inputs.trigger, request, environment, trial.entropy) {
            Ok(None) => self.explain(trial),
            Ok(Some(after)) if after == trial.inputs.object => {
                trial.note("it applies at admission, and changes nothing")
            }
            Ok(Some(after)) => {
                trial.note("mutates it at admission, which needs Kyverno");
                self.store.update(&trial.inputs.trigger, after);
            }
            Err(problem) => self.fail(trial, problem),
        }
    }

    fn patch(&mut self, trial: &Trial<'_>) {
        let (request, environment) = self.inputs(trial);
        let search = policy::find_targets(&trial.inputs.rule, request, environment, trial.entropy);
        let is_sound = search.errors.is_empty();
        search.errors.into_iter().for_each(|problem| self.fail(trial, problem));
        let Some(cause) = search.cause else {
            return if is_sound {
                self.explain(trial)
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
                        trial.note(format_args!("skips {key}: {why}"));
                        Ok(None)
                    }
                    Err(problem) => Err(problem),
                };
                match update {
                    Err(problem) => self.fail(
                        trial,
                        Problem { message: draft!["cannot patch ", &key, ": ", problem.message], ..problem },
                    ),
                    Ok(None) => {}
                    Ok(Some(after)) => {
                        match selector.subresource.as_str() {
                            SCALE => put(&mut stored, &["spec", "replicas"], after["spec"]["replicas"].clone()),
                            "status" => put(&mut stored, &["status"], after["status"].clone()),
                            _ => stored = after,
                        }
                        trial.note(format_args!("patches {key}"));
                        written.insert(digest);
                        self.store.update(&key, stored);
                    }
                }
            }
        }
        if is_sound && written.is_empty() {
            trial.note(if seen == 0 { "it applies, but no given object is a target" } else { "it changes no target" });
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
