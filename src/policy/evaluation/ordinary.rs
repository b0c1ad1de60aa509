//! Mutations of a request's own object. The controller leaves them to Kyverno; `render` tries them.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    cel,
    evaluate::{Request, secrecy},
    explain::decide,
    patching::{Patched, Subject, patch},
    target_selector::TargetSelector,
};
use crate::{
    api::{
        object::{items, put, take},
        resource::ObjectKey,
    },
    policy::{
        compile::compile,
        context::variables::{Entropy, Environment, EvaluationState},
        document::{id::Family, problem::Problem},
        matching::selector::Selector,
        rule::model::{Rule, RuleAction},
    },
};

/// Compiles them as rules that patch a target, which [`admit`] makes the trigger.
pub fn compile_at_admission(policy: &Value) -> Result<Vec<Arc<Rule>>, Problem> {
    let (spec, mut copy) = (&policy["spec"], policy.clone());
    match policy["kind"].as_str().and_then(Family::of_kind).unwrap_or_default() {
        Family::Classic if spec["admission"] != false => {
            let is_ordinary = |rule: &&Value| {
                let mutate = &rule["mutate"];
                mutate.as_object().is_some_and(|fields| !fields.is_empty()) && items(&mutate["targets"]).is_empty()
            };
            let rules: Vec<Value> = items(&spec["rules"]).iter().filter(is_ordinary).map(with_target).collect();
            if rules.is_empty() {
                return Ok(Vec::new());
            }
            put(&mut copy, &["spec", "rules"], rules.into());
        }
        Family::Mutating
            if spec["evaluation"]["admission"]["enabled"] != false && spec["targetMatchConstraints"].is_null() =>
        {
            put(&mut copy, &["spec", "evaluation", "mutateExisting", "enabled"], true.into());
            take(&mut copy, &["spec", "targetMatchConditions"]);
        }
        _ => return Ok(Vec::new()),
    }
    Ok(compile(&copy)?.rules)
}

fn with_target(rule: &Value) -> Value {
    let mut rule = rule.clone();
    put(&mut rule, &["mutate", "targets"], json!([{"kind": "*"}]));
    rule.get_mut("match").into_iter().for_each(allow_every_kind);
    rule
}

/// `*` is refused as a kind because it would need too many watches, and here there are none.
fn allow_every_kind(block: &mut Value) {
    let kinds = block.pointer_mut("/resources/kinds").and_then(Value::as_array_mut).into_iter().flatten();
    kinds.filter(|kind| **kind == "*").for_each(|kind| *kind = "?*".into());
    for list in ["any", "all"] {
        block.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten().for_each(allow_every_kind);
    }
}

/// What the trigger, which `key` names, becomes under a rule from [`compile_at_admission`], if that applies.
pub fn admit(
    rule: &Rule,
    key: &ObjectKey,
    request: Request<'_>,
    environment: Environment<'_>,
    entropy: Entropy,
) -> Result<Option<Value>, Problem> {
    let run = EvaluationState::new(environment, entropy);
    let cleared = |problem: Problem| problem.cleared_by(&secrecy(rule, request, &run));
    let (_, Some(cause)) = decide(rule, request, &run).map_err(cleared)? else { return Ok(None) };
    let selector = TargetSelector::at(key, "", Selector::default(), Selector::default());
    let subject = Subject { cause, selector: &selector, object: request.trigger.object };
    match &rule.action {
        RuleAction::Cel(cel_rule) => {
            cel::patch((rule, cel_rule), request, subject, Some(request.trigger), &run).map(Some).map_err(cleared)
        }
        _ => match patch(rule, request, subject, environment, entropy)? {
            Patched::Into(object) => Ok(Some(object)),
            Patched::Skipped(_) => Ok(None),
        },
    }
}
