//! Says why a rule does not apply to a trigger.

use std::sync::Arc;

use super::{
    cel,
    evaluate::{Applicability, Request, judge, request_document, secrecy},
};
use crate::{
    expr::Unmet,
    policy::{
        context::variables::{Entropy, Environment, EvaluationState, Variables},
        document::problem::Problem,
        matching::{
            cause::Cause,
            exception::Terms,
            witness::{Witness, list},
        },
        rule::model::{Rule, RuleAction},
    },
};

/// The verdict that evaluation reaches, and the cause under which the rule applies.
pub fn decide(
    rule: &Rule,
    request: Request<'_>,
    run: &EvaluationState<'_>,
) -> Result<(Applicability, Option<Cause<'static>>), Problem> {
    let mut found = None;
    let verdict = match &rule.action {
        RuleAction::Cel(cel_rule) => cel::judge((rule, cel_rule), request, run, |cause, _, _| found = Some(cause)),
        _ => judge(rule, request, run, |cause, _| found = Some(cause)),
    };
    Ok((verdict?, found))
}

/// `None` if the rule applies, and else one sentence, without a capital or a full stop, on why it does not.
pub fn explain(rule: &Rule, request: Request<'_>, environment: Environment<'_>, entropy: Entropy) -> Option<String> {
    if rule.is_scan(request.trigger.resource) {
        return None;
    }

    let verdict = |exceptions: &[Arc<_>]| {
        let run = EvaluationState::new(Environment { exceptions, ..environment }, entropy);
        let decided = decide(rule, request, &run).map(|(verdict, _)| verdict);
        decided.map_err(|problem| problem.cleared_by(&secrecy(rule, request, &run)))
    };
    Some(match verdict(environment.exceptions) {
        Ok(Applicability::Applies) => return None,
        Err(problem) => format!("it cannot be evaluated: {problem}"),
        Ok(Applicability::Excepted) => {
            let mut each = environment.exceptions.iter();
            let found = each.find(|exception| verdict(std::slice::from_ref(exception)) == Ok(Applicability::Excepted));
            match found.map(|exception| (&exception.terms, &exception.name)) {
                Some((Terms::Webhooks(_), _)) => "webhooks or matchConditions in the settings leaves it out".into(),
                found => format!("PolicyException {} covers it", found.map_or("", |(_, name)| name)),
            }
        }
        Ok(Applicability::Inapplicable) => {
            let run = EvaluationState::new(environment, entropy);
            why_inapplicable(rule, request, &run, &Witness::new(&|| secrecy(rule, request, &run).is_needed()))
        }
    })
}

fn why_inapplicable(rule: &Rule, request: Request<'_>, run: &EvaluationState<'_>, witness: &Witness<'_>) -> String {
    let attempts = if rule.tells_operations_apart() { usize::MAX } else { 1 };
    let of_conditions = request.causes().take(attempts).find_map(|cause| match &rule.action {
        RuleAction::Cel(cel_rule) => cel::unmet((rule, cel_rule), request, cause, run, witness),
        _ => rule.matcher.matches(request.trigger, cause).then(|| unmet(rule, request, cause, run, witness)),
    });
    let of_filters = || Some(rule.matcher.mismatch(request.trigger, request.causes().next()?, witness));
    of_conditions.or_else(of_filters).unwrap_or_else(|| "nothing has happened to it".into())
}

fn unmet(
    rule: &Rule,
    request: Request<'_>,
    cause: Cause<'_>,
    run: &EvaluationState<'_>,
    witness: &Witness<'_>,
) -> String {
    let unmet_of = |rule: &Rule| {
        let variables = Variables::of_rule(run, request_document(request, cause), &rule.context);
        rule.preconditions.unmet(&variables.frame("preconditions"))
    };
    let failing = unmet_of(rule);
    if failing.is_empty() {
        let mut earlier = rule.yields_to.iter().filter(|earlier| earlier.matcher.matches(request.trigger, cause));
        return match earlier.find(|earlier| unmet_of(earlier).is_empty()) {
            Some(first) => format!("applyRules is One, and rule {} applies first", first.id.name),
            None => "its preconditions do not hold".into(),
        };
    }
    list(failing.into_iter().map(|Unmet { field, key, operator, value }| {
        format!("preconditions{field} is false: {} {operator} {}", witness.show(key), witness.show(value))
    }))
}
