//! Renders a classic rule and its new policies on the same objects, and finds where they differ.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clap::ValueEnum;
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    api::{
        object::{Object, put},
        policy::Operation,
        resource::ObjectKey,
    },
    cli::{
        input::Document,
        offline::{
            Bundle, GivenPolicy, Happening, Placement, Requests, Run, Scenario, differing_fields, place,
            strip_bookkeeping,
        },
        output,
    },
    policy::{self, Entropy, Rule},
};

const RANDOM: &str = "(random)";
/// For each rule and operation.
const MAX_SHOWN: usize = 10;
/// A rule that lists objects for each trigger costs their product. These bound it, for targets and for lookups.
const MAX_LISTED_TARGETS: usize = 100_000;
const MAX_LISTED_LOOKUPS: usize = 5_000_000;

/// A classic rule, and what it has become.
pub struct Pair<'p> {
    pub given: &'p GivenPolicy,
    pub rule: &'p str,
    pub policies: &'p [Value],
}

pub struct Comparison<'b> {
    bundle: &'b Bundle,
    /// The bundle's, and the new exceptions. Both sides see the same, since an exception can be a trigger too.
    objects: Vec<Document>,
    requests: Requests,
    names_operation: bool,
    now: Timestamp,
}

/// What one side makes of the objects.
pub struct Rendering {
    /// By kind, namespace and name. Random names are alike, so a name may have several.
    pub objects: BTreeMap<String, Vec<Value>>,
    /// The first error for each trigger.
    pub failures: BTreeMap<ObjectKey, String>,
    /// A trigger for which it did not run, and why.
    skipped: Option<String>,
}

impl Pair<'_> {
    fn compiled(&self) -> Option<&Rule> {
        self.given
            .compiled
            .iter()
            .flat_map(|policy| &policy.rules)
            .find(|rule| *rule.id.name == *self.rule)
            .map(|rule| &**rule)
    }

    fn classic_alone(&self) -> Value {
        let mut policy = self.given.document.object.clone();
        let rules = policy["spec"]["rules"].as_array().into_iter().flatten();
        let own: Value = rules.filter(|rule| rule["name"] == self.rule).take(1).cloned().collect();
        put(&mut policy, &["spec", "rules"], own);
        policy
    }
}

impl<'b> Comparison<'b> {
    pub fn new(bundle: &'b Bundle, exceptions: &[Value], (names_operation, requests): (bool, Requests)) -> Self {
        let added = exceptions.iter().map(|exception| Document::in_memory("the new exception", exception.clone()));
        let objects = bundle.objects.iter().cloned().chain(added).collect();
        // A cluster's clock has no fractions of a second.
        let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
        Self { bundle, objects, requests, names_operation, now }
    }

    /// Prints what was compared and each difference. False if there is one, or if nothing could be compared.
    pub fn report(&self, pair: &Pair<'_>) -> Result<bool> {
        let subject = format!("{}: rule {}", pair.given.id.key(), pair.rule);
        let (mut objects, mut failures, mut said) = (BTreeSet::new(), BTreeMap::new(), BTreeSet::new());
        let sample = self.sample(pair);
        if let Some(sample) = &sample {
            output::warning(format_args!(
                "{subject}: it lists objects for each trigger, so only {} triggers are tried",
                sample.len()
            ));
        }
        let mut skipped = None;
        for requests in self.requests_for(pair) {
            let [old, new] = self.render_both(pair, &requests)?;
            let mut found = differences(&old, &new, self.reads_secrets(pair));
            // Most differences are the same under every operation.
            found.retain(|difference| said.insert(difference.clone()));
            let operation =
                requests.happening.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
            for difference in found.iter().take(MAX_SHOWN) {
                output::error(format_args!("{subject}: with --operation {operation}, {difference}"));
            }
            if found.len() > MAX_SHOWN {
                output::error(format_args!("{subject}: and {} more differences", found.len() - MAX_SHOWN));
            }
            skipped = skipped.or(old.skipped);
            objects.extend(
                old.objects.into_iter().flat_map(|(name, all)| (0..all.len()).map(move |index| (name.clone(), index))),
            );
            failures.extend(old.failures.into_iter().filter(|(trigger, _)| new.failures.contains_key(trigger)));
        }
        if let Some(error) = failures.values().next() {
            output::warning(format_args!(
                "{subject}: old and new both fail for {} of the triggers, as in: {error}",
                failures.len()
            ));
        }
        match (said.is_empty(), objects.len()) {
            (false, _) => {}
            (true, 0) if sample.is_some() => output::error(format_args!(
                "{subject}: it renders nothing for the triggers that were tried, so nothing was compared: \
                 give fewer objects with -r, among them a trigger that passes its preconditions"
            )),
            (true, 0) => output::error(format_args!(
                "{subject}: it renders nothing from these objects, so nothing was compared: {}",
                skipped.as_deref().filter(|_| failures.is_empty()).unwrap_or("give a trigger and what it reads")
            )),
            (true, 1) => output::note(format_args!("{subject}: old and new render the same object")),
            (true, count) => output::note(format_args!("{subject}: old and new render the same {count} objects")),
        }
        Ok(said.is_empty() && !objects.is_empty())
    }

    /// `None` if every trigger can be tried.
    fn sample(&self, pair: &Pair<'_>) -> Option<BTreeSet<ObjectKey>> {
        let lists = |pointer| {
            pair.policies
                .iter()
                .filter_map(|policy| policy.pointer(pointer))
                .any(|part| part.to_string().contains("resource.List("))
        };
        let bounds = [("/spec/targetMatchConstraints", MAX_LISTED_TARGETS), ("/spec", MAX_LISTED_LOOKUPS)];
        let (_, bound) = bounds.into_iter().find(|(pointer, _)| lists(*pointer))?;
        let (limit, rule) = ((bound / self.objects.len().max(1)).max(1), pair.compiled()?);
        let mut triggers = self.objects.iter().filter_map(|Document { object, .. }| {
            let resource = self.bundle.catalog.target(object["apiVersion"].as_str()?, object["kind"].as_str()?).ok()?;
            let mut object = object.clone();
            place(&mut object, resource.namespaced, &self.bundle.namespace);
            let key = ObjectKey::new(&resource, object.meta("namespace"), object.meta("name"));
            rule.matcher.could_match(&resource, &object).then_some(key)
        });
        let sample = triggers.by_ref().take(limit).collect();
        triggers.next().map(|_| sample)
    }

    fn reads_secrets(&self, pair: &Pair<'_>) -> bool {
        let needs = pair.compiled().map(|rule| policy::rights(rule, &self.bundle.catalog, &pair.given.scope));
        needs.is_none_or(|rights| {
            rights.reads_unnamed_kinds || rights.needs.iter().any(|need| need.resource.is_secret())
        })
    }

    /// What the flags describe, or else each kind of request that the rule runs on.
    pub fn requests_for(&self, pair: &Pair<'_>) -> Vec<Requests> {
        let Some(rule) = pair.compiled() else { return Vec::new() };
        let mut given = self.requests.clone();
        if rule.admission.is_some() {
            given.user.get_or_insert_with(|| "someone".into());
        }
        if self.names_operation || !given.subresource.is_empty() {
            return vec![given];
        }
        let mut all = BTreeSet::new();
        for (pattern, operations) in rule.matcher.requests() {
            let part = pattern.subresource.as_str();
            let can_happen = |operation: &&Operation| match part {
                "" => **operation != Operation::Connect,
                "exec" | "attach" | "portforward" | "proxy" => **operation == Operation::Connect,
                "binding" | "eviction" | "token" => **operation == Operation::Create,
                _ => **operation == Operation::Update,
            };
            all.extend(operations.iter().filter(can_happen).map(|operation| (*operation, part)));
        }
        let request = |(operation, part): (Operation, &str)| {
            let happening = match operation {
                Operation::Create => Happening::Create,
                Operation::Update => Happening::Update,
                Operation::Delete => Happening::Delete,
                Operation::Connect => Happening::Connect,
            };
            Requests { happening, subresource: part.into(), ..given.clone() }
        };
        let existing = rule.serves_existing.then(|| Requests { happening: Happening::Existing, ..given.clone() });
        all.into_iter().map(request).chain(existing).collect()
    }

    /// The classic rule's rendering, and the new policies'.
    pub fn render_both(&self, pair: &Pair<'_>, requests: &Requests) -> Result<[Rendering; 2]> {
        let classic = Document::in_memory("the classic rule", pair.classic_alone());
        let converted = pair.policies.iter().map(|policy| Document::in_memory("the new policy", policy.clone()));
        let scenario = || Scenario {
            requests: requests.clone(),
            is_background_only: true,
            sample: self.sample(pair),
            ..Scenario::default()
        };
        Ok([self.render(vec![classic], scenario())?, self.render(converted.collect(), scenario())?])
    }

    fn render(&self, policies: Vec<Document>, mut scenario: Scenario) -> Result<Rendering> {
        let draws = policies.iter().any(|policy| policy.object["spec"].to_string().contains("random("));
        let mut placement = Placement::default();
        placement.namespace.clone_from(&self.bundle.namespace);
        let mut bundle = Bundle::new(policies, self.objects.clone(), &placement);
        bundle.catalog = self.bundle.catalog.clone();
        let mut run = |seed| {
            scenario.entropy = Entropy { seed: [seed; 32], now: self.now };
            scenario.run(&bundle)
        };
        let Run { outcomes, mut objects, .. } = run(1)?;
        // The languages draw different values. What changes with the seed is random, and is not compared.
        if draws {
            objects.iter_mut().zip(run(2)?.objects).for_each(|(object, other)| mask_differences(object, &other));
        }
        let mut rendering = Rendering { objects: BTreeMap::new(), failures: BTreeMap::new(), skipped: None };
        for mut object in objects {
            strip_bookkeeping(&mut object);
            let path = format!("{}/{}", object.meta("namespace"), object.meta("name"));
            let name = format!("{} {}", object["kind"].as_str().unwrap_or_default(), path.trim_start_matches('/'));
            rendering.objects.entry(name).or_default().push(object);
        }
        for outcome in outcomes {
            rendering.skipped =
                rendering.skipped.or(outcome.skipped.map(|why| format!("{} is skipped: {why}", outcome.trigger)));
            rendering.failures.extend(outcome.errors.into_iter().next().map(|error| (outcome.trigger, error.message)));
        }
        Ok(rendering)
    }
}

fn mask_differences(value: &mut Value, other: &Value) {
    match (value, other) {
        (Value::Object(map), Value::Object(others)) if map.keys().eq(others.keys()) => {
            map.values_mut().zip(others.values()).for_each(|(value, other)| mask_differences(value, other));
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            items.iter_mut().zip(others).for_each(|(item, other)| mask_differences(item, other));
        }
        (value, other) if value != other => *value = RANDOM.into(),
        _ => {}
    }
}

/// A sentence for each trigger that fails on one side, and for each object that is not the same on both.
pub fn differences(old: &Rendering, new: &Rendering, hides_values: bool) -> Vec<String> {
    let mut found = Vec::new();
    for (one, other, side) in [(old, new, "classic rule"), (new, old, "new policy")] {
        let own = one.failures.iter().filter(|(trigger, _)| !other.failures.contains_key(trigger));
        found.extend(own.map(|(_, error)| format!("only the {side} fails: {error}")));
    }
    for name in old.objects.keys().chain(new.objects.keys()).collect::<BTreeSet<_>>() {
        let [before, after] = [old, new].map(|side| side.objects.get(name).map(Vec::as_slice).unwrap_or_default());
        if before.len() != after.len() {
            found.push(format!(
                "only the {} writes {name}",
                if before.len() > after.len() { "classic rule" } else { "new policy" }
            ));
        }
        for (before, after) in before.iter().zip(after) {
            let line = |(sign, path, value): (char, String, &Value)| {
                format!("\n  {sign} {path}: {}", if hides_values { "***".into() } else { value.to_string() })
            };
            let lines: String = differing_fields(before, after).into_iter().map(line).collect();
            found.extend((!lines.is_empty()).then(|| format!("{name} differs (- classic, + new):{lines}")));
        }
    }
    found
}
