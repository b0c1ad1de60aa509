//! Evaluates a rule into desired objects, keeping random values and times for as long as nothing else changes.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::{
    content::differences,
    desired::{Desired, Lineage},
    stamp::RandomSeed,
};
use crate::{
    api::resource::ObjectKey,
    expr,
    policy::{Entropy, Environment, Evaluation, Problem, Request, evaluate},
};

/// Each earlier seed costs an evaluation.
const MAX_SEEDS: usize = 64;
/// For all of those together, since nothing else runs meanwhile. One seed is allowed the whole budget of an evaluation.
const MAX_STEPS_FOR_SEEDS: usize = expr::MAX_STEPS;

#[derive(Debug, Default)]
pub struct Rendering {
    /// Its `wanted` has become `desired`.
    pub evaluation: Evaluation,
    pub desired: Vec<Desired>,
}

impl Rendering {
    /// Settles a rule that looks for its own downstreams. `unseeing` is what it wants when its lookups do not find them.
    ///
    /// `exists` says whether the rule has made an object. `is_at_stake` says that one which this trigger has would go.
    pub fn keep_existing(&mut self, unseeing: Self, exists: impl Fn(&ObjectKey) -> bool, is_at_stake: bool) {
        let Self { evaluation, desired } = unseeing;
        self.evaluation.pending |= evaluation.pending;
        if is_at_stake && self.evaluation.errors.is_empty() {
            self.evaluation.errors = evaluation.errors;
        }
        if desired.iter().any(|object| exists(&object.key)) {
            let wanted: HashSet<ObjectKey> = self.desired.iter().map(|object| object.key.clone()).collect();
            self.desired.extend(desired.into_iter().filter(|object| !wanted.contains(&object.key)));
            self.evaluation.applies = true;
        }
    }
}

/// `earlier` gives the seeds that this trigger's objects were rendered from, given the keys that it wants now.
pub fn render(
    request: Request<'_>,
    environment: Environment<'_>,
    lineage: Lineage<'_>,
    fresh: &RandomSeed,
    earlier: impl FnOnce(&[Desired]) -> Vec<(ObjectKey, RandomSeed)>,
) -> Rendering {
    let with = |nonce: &str, time: i64| {
        let entropy =
            Entropy { seed: lineage.signing_key.seed(nonce), now: Timestamp::from_second(time).unwrap_or_default() };
        let mut evaluation = evaluate(lineage.rule, request, environment, entropy);
        let seed = evaluation.volatile.then(|| RandomSeed { nonce: nonce.into(), time, result: String::new() });
        let mut desired = Vec::new();
        for wanted in std::mem::take(&mut evaluation.wanted) {
            match Desired::new(wanted, lineage, seed.as_ref(), &evaluation.secrecy) {
                Ok(object) => desired.push(object),
                Err(message) => {
                    evaluation.errors.push(Problem::at("generate", message).cleared_by(&evaluation.secrecy))
                }
            }
        }
        Rendering { evaluation, desired }
    };
    let mut rendering = with(&fresh.nonce, fresh.time);
    if !rendering.evaluation.volatile || rendering.evaluation.pending {
        return rendering;
    }

    let earlier = earlier(&rendering.desired);
    let mut seeds: Vec<(&str, i64)> = Vec::new();
    for (_, seed) in &earlier {
        if seeds.len() < MAX_SEEDS && !seeds.contains(&(&seed.nonce, seed.time)) {
            seeds.push((&seed.nonce, seed.time));
        }
    }
    let (mut kept, mut shared, mut any_changed) = (HashMap::new(), HashMap::new(), false);
    let mut steps = 0;
    for (nonce, time) in seeds {
        if steps > MAX_STEPS_FOR_SEEDS {
            let message = "keeping the random values of all its objects takes too many steps: split the rule";
            rendering.evaluation.errors.push(Problem::at("generate", message));
            return Rendering { desired: Vec::new(), ..rendering };
        }
        let Rendering { evaluation, desired } = with(nonce, time);
        steps += evaluation.steps;
        for object in desired {
            let mut before = earlier.iter().filter(|(key, _)| *key == object.key).peekable();
            if before.peek().is_none() {
                shared.entry(object.instance_id).or_insert(object);
            } else if before.any(|(_, seed)| Some(seed) == object.stamp.seed.as_ref()) {
                kept.entry(object.instance_id).or_insert(object);
            } else {
                any_changed = true;
            }
        }
    }
    // A new element of a list shares the seed of the others, so that a password in the rule's context stays one.
    if kept.is_empty() && any_changed {
        shared.clear();
    }
    let other = fresh.other();
    let probe: HashMap<_, _> =
        with(&other.nonce, other.time).desired.into_iter().map(|d| (d.instance_id, d.object)).collect();
    for object in &mut rendering.desired {
        if let Some(old) = kept.remove(&object.instance_id).or_else(|| shared.remove(&object.instance_id)) {
            *object = old;
        }
        if let Some(other) = probe.get(&object.instance_id) {
            differences(&object.object, other, "", &mut object.varying);
        }
    }
    rendering
}
