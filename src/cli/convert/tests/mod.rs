//! A converted rule renders what the classic one does, on generated policies and triggers.
//! `OFFSHOOT_SEEDS=a..b` makes a longer or different run.

mod objects;
mod policies;

use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use serde_json::Value;

use super::{
    comparison::{Comparison, Pair, differences},
    convert_all,
};
use crate::{
    cli::{
        input::Document,
        offline::{Bundle, Happening, Placement, Requests},
    },
    policy::Problem,
};

struct Dice(ChaCha8Rng);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0.random_range(0..limit)
    }

    fn one_in(&mut self, sides: usize) -> bool {
        self.below(sides) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// One item of a JSON list.
    fn item(&mut self, choices: Value) -> Value {
        self.pick(choices.as_array().unwrap())
    }

    fn some<T>(&mut self, most: usize, mut draw: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.below(most + 1)).map(|_| draw(self)).collect()
    }
}

#[derive(Default, Debug)]
struct Tally {
    refused: usize,
    same_objects: usize,
    same_nothing: usize,
    same_failure: usize,
    announced: usize,
}

/// Converts one random rule, and compares the two on one random trigger.
fn try_seed(seed: u64, tally: &mut Tally) {
    let mut dice = Dice(ChaCha8Rng::seed_from_u64(seed));
    let documents = |values: Vec<Value>| values.into_iter().map(|value| Document::in_memory("test", value)).collect();
    let written = policies::policy_and_exceptions(&mut dice);
    let objects = objects::cluster(&mut dice);
    let bundle = Bundle::new(documents(written.clone()), documents(objects.clone()), &Placement::default());
    let (conversions, exceptions) = convert_all(&bundle).unwrap();
    let (given, rule) = (conversions[0].given, &conversions[0].rules[0]);
    assert!(given.compiled.is_ok(), "seed {seed}: the generator made an invalid policy: {:?}", given.compiled);
    let policies = match &rule.policies {
        Ok(policies) => policies,
        Err(refusal) => {
            assert!(
                !refusal.field.is_empty() || refusal.to_string().contains("PolicyException"),
                "seed {seed}: {refusal}"
            );
            return tally.refused += 1;
        }
    };
    let requests = Requests { old: vec![objects::trigger(&mut dice)], user: Some("ann".into()), ..Requests::default() };
    let (comparison, pair) =
        (Comparison::new(&bundle, &exceptions, (false, requests)), Pair { given, rule: "r", policies });
    let has_anchors =
        policies[0].to_string().contains("patch-applies") || policies[0].to_string().contains("lists.range");
    let warns_of = |words: &str| rule.warnings.iter().any(|warning: &Problem| warning.to_string().contains(words));
    for requests in comparison.requests_for(&pair) {
        let [old, new] = comparison.render_both(&pair, &requests).unwrap();
        let (old_error, new_error) = (old.failures.values().next(), new.failures.values().next());
        let found = differences(&old, &new, false);
        // The only differences allowed are those that the warnings or the manual name.
        let is_announced = match (old_error, new_error) {
            _ if requests.happening == Happening::Existing && warns_of("has no operation") => true,
            (Some(_), Some(_)) => true,
            (Some(error), None) => {
                error.contains("conditions") || error.contains("&&") || (error.contains("cannot patch") && has_anchors)
            }
            (None, Some(_)) => {
                warns_of("the new policy fails") || warns_of("the new policy needs") || warns_of("now fails")
            }
            (None, None) => false,
        };
        let case =
            || serde_json::json!({"classic": written, "new": policies, "exceptions": exceptions, "objects": objects});
        assert!(found.is_empty() || is_announced, "seed {seed}: {}\n{:?}\n{}", found.join("\n"), rule.warnings, case());
        *match (found.is_empty(), old_error, old.objects.is_empty()) {
            (false, ..) => &mut tally.announced,
            (true, Some(_), _) => &mut tally.same_failure,
            (true, None, true) => &mut tally.same_nothing,
            (true, None, false) => &mut tally.same_objects,
        } += 1;
    }
}

#[test]
fn a_converted_rule_renders_what_the_classic_one_does() {
    let range = std::env::var("OFFSHOOT_SEEDS").unwrap_or("0..300".into());
    let (first, end) = range.split_once("..").unwrap();
    let (seeds, mut tally) = (first.parse().unwrap()..end.parse().unwrap(), Tally::default());
    let count = seeds.clone().count();
    seeds.for_each(|seed| try_seed(seed, &mut tally));
    println!("{tally:?}");
    // Refusing everything, or rendering nothing, would pass the comparison too.
    assert!(
        count < 100 || (tally.refused < count / 4 && tally.same_objects > count / 4 && tally.announced < count / 4),
        "{tally:?}"
    );
}
