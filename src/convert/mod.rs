//! Turns classic generate and mutate-existing rules into GeneratingPolicies and MutatingPolicies. No I/O.
//!
//! Each part of a rule meets one of three ends. It is carried over with the same result; it is carried over with a
//! warning that says where the result differs; or the rule is refused, with the field and what to do instead.
//!
//! | Modules | Job |
//! |---|---|
//! | `rule`, `exceptions`, `differences`, `metadata` | Whole documents |
//! | `matching`, `generation`, `targets`, `patch`, `foreach` | The parts of a rule |
//! | `expression` | JMESPath, placeholders, context entries and preconditions |
//! | `translator`, `triggers`, `term`, `types` | What is known while translating |
//! | `cel`, `glob`, `layout` | The text of CEL and YAML |

mod cel;
mod differences;
mod exceptions;
mod expression;
mod foreach;
mod generation;
mod glob;
mod layout;
mod matching;
mod metadata;
mod patch;
mod rule;
mod targets;
mod term;
mod translator;
mod triggers;
mod types;

use serde_json::{Value, json};

pub use self::layout::yaml;
use self::rule::ClassicRule;
use crate::{
    api::{
        object::Object,
        policy::{ApplyRules, PolicySpec},
    },
    policy::{Catalog, Exception, Family, Policy, Problem, parse_spec},
};

/// What has become of one classic rule.
pub struct ConvertedRule {
    pub name: String,
    /// Its new policies, or why it has none.
    pub policies: Result<Vec<Value>, Problem>,
    pub warnings: Vec<Problem>,
}

/// Converts policies one by one, and collects the exceptions that go with them.
pub struct Converter<'a> {
    catalog: &'a Catalog,
    /// Each classic exception, and what it has become once a converted rule needs it.
    exceptions: Vec<(&'a Value, Exception, Option<Value>)>,
    /// The kind, namespace and name of each new policy.
    taken: Vec<[String; 3]>,
}

impl<'a> Converter<'a> {
    pub fn new(catalog: &'a Catalog, exceptions: Vec<(&'a Value, Exception)>) -> Self {
        let exceptions = exceptions.into_iter().map(|(written, compiled)| (written, compiled, None)).collect();
        Self { catalog, exceptions, taken: Vec::new() }
    }

    /// One entry for each rule that generates or has targets.
    pub fn policy(&mut self, document: &Value, compiled: &Policy) -> Result<Vec<ConvertedRule>, Problem> {
        let spec: PolicySpec = parse_spec(document)?;
        let mut converted = Vec::new();
        for rule in &compiled.rules {
            let Some(written) = spec.rules.get(rule.position) else { continue };
            let (own, policy) = (&written.name, document.meta("name"));
            let mut alike = compiled
                .rules
                .iter()
                .filter(|other| other.patches() == rule.patches() && other.position != rule.position);
            let classic = ClassicRule {
                policy: document,
                written,
                compiled: rule,
                name: if compiled.rules.len() == 1 { policy.into() } else { metadata::name_of(&[policy, own]) },
                has_rival: alike
                    .clone()
                    .filter_map(|other| spec.rules.get(other.position))
                    .any(|other| differences::are_rivals(written, other)),
            };
            let outcome = if spec.apply_rules == Some(ApplyRules::One) && alike.next().is_some() {
                Err(Problem::at(
                    "spec.applyRules",
                    "CEL policies do not take turns: give the rules preconditions that exclude each other",
                ))
            } else {
                self.rule(&classic)
            };
            let (policies, warnings) = outcome.map_or_else(
                |refusal| (Err(refusal.in_rule(own)), Vec::new()),
                |(policies, warnings)| (Ok(policies), warnings),
            );
            let warnings = warnings.into_iter().map(|warning| warning.in_rule(own)).collect();
            converted.push(ConvertedRule { name: own.clone(), policies, warnings });
        }
        Ok(converted)
    }

    fn rule(&mut self, classic: &ClassicRule<'_>) -> Result<(Vec<Value>, Vec<Problem>), Problem> {
        let (policies, mut warnings) = classic.convert(self.catalog)?;
        let text = |policy: &Value| {
            [policy["kind"].as_str().unwrap_or_default(), policy.meta("namespace"), policy.meta("name")]
                .map(str::to_owned)
        };
        if let Some([kind, _, name]) = policies.iter().map(text).find(|identity| self.taken.contains(identity)) {
            return Err(Problem::at(
                "name",
                format!("another rule has become the {kind} {name} already: rename one of them"),
            ));
        }
        // Without its exception, the new policy would run for triggers that the rule spares.
        let family = if classic.compiled.patches() { Family::Mutating } else { Family::Generating };
        let mut translated = Vec::new();
        for (written, compiled, converted) in
            self.exceptions.iter_mut().filter(|(_, compiled, _)| compiled.names(&classic.compiled.id))
        {
            let of_exception = |problem| Problem::at("", format!("PolicyException {}: {problem}", compiled.name));
            let (exception, own_warnings) =
                exceptions::translate(written, self.catalog, family).map_err(of_exception)?;
            warnings.extend(own_warnings.into_iter().map(of_exception));
            translated.push((converted, exception));
        }
        for (converted, exception) in translated {
            let references =
                converted.get_or_insert(exception).pointer_mut("/spec/policyRefs").and_then(Value::as_array_mut);
            references.into_iter().for_each(|references| references.extend(policies.iter().map(reference_to)));
        }
        self.taken.extend(policies.iter().map(text));
        Ok((policies, warnings))
    }

    /// The exceptions for the policies converted so far.
    pub fn into_exceptions(self) -> Vec<Value> {
        self.exceptions.into_iter().filter_map(|(_, _, converted)| converted).collect()
    }
}

/// A namespaced policy is named with its namespace, or the exception would cover its namesakes elsewhere.
fn reference_to(policy: &Value) -> Value {
    let name = format!("{}/{}", policy.meta("namespace"), policy.meta("name"));
    json!({"kind": policy["kind"], "name": name.trim_start_matches('/')})
}
