//! Says why a rule does not apply to a trigger.

use std::{cell::Cell, sync::Arc};

use serde_json::Value;

use super::{
    cause::Cause,
    cel,
    evaluate::{Request, Verdict, judge, request_document},
    lookup::{Lookups, Read, Unavailable},
    model::{Action, Problem, Rule},
    variables::{Entropy, Environment, Run, Variables},
};
use crate::expr::Unmet;

const MAX_VALUE_CHARS: usize = 120;
const MAX_REASONS: usize = 4;

/// Shows values, unless they may come from a Secret.
pub(super) struct Witness<'a> {
    lookups: &'a dyn Lookups,
    saw_secret: Cell<bool>,
}

impl Witness<'_> {
    pub fn show(&self, value: impl Into<Value>) -> String {
        if self.saw_secret.get() {
            return "(hidden)".into();
        }
        let text = value.into().to_string();
        let shown: String = text.chars().take(MAX_VALUE_CHARS).collect();
        if shown.len() < text.len() { shown + "..." } else { shown }
    }

    fn note(&self, read: &Read) {
        let is_secret = match read {
            Read::Objects(selection) => selection.resource.is_secret(),
            Read::Call(call) => call.url.contains("/secrets") || call.url.contains("/token"),
        };
        self.saw_secret.set(self.saw_secret.get() || is_secret);
    }
}

impl Lookups for Witness<'_> {
    fn read(&self, read: &Read) -> Result<Vec<Value>, Unavailable> {
        self.note(read);
        self.lookups.read(read)
    }

    fn cached(&self, read: &Read) -> Result<Vec<Value>, Unavailable> {
        self.note(read);
        self.lookups.cached(read)
    }
}

/// Joins the first few.
pub(super) fn list(reasons: impl Iterator<Item = String>) -> String {
    let mut reasons: Vec<String> = reasons.take(MAX_REASONS + 1).collect();
    if let Some(surplus) = reasons.get_mut(MAX_REASONS) {
        *surplus = "and more".into();
    }
    reasons.join("; ")
}

/// The verdict that evaluation reaches, and the cause under which the rule applies.
pub(super) fn decide(
    rule: &Rule,
    request: Request<'_>,
    run: &Run<'_>,
) -> Result<(Verdict, Option<Cause<'static>>), Problem> {
    let mut found = None;
    let verdict = match &rule.action {
        Action::Cel(own) => cel::judge((rule, own), request, run, |cause, _, _| found = Some(cause)),
        _ => judge(rule, request, run, |cause, _| found = Some(cause)),
    };
    Ok((verdict?, found))
}

/// Nothing if the rule applies, and else one sentence, without a capital or a full stop, on why it does not.
pub fn explain(rule: &Rule, request: Request<'_>, environment: Environment<'_>, entropy: Entropy) -> Option<String> {
    if rule.is_scan(request.trigger.resource) {
        return None;
    }
    let witness = Witness { lookups: environment.lookups, saw_secret: request.trigger.resource.is_secret().into() };
    let environment = Environment { lookups: &witness, ..environment };
    let verdict = |exceptions: &[Arc<_>]| {
        decide(rule, request, &Run::new(Environment { exceptions, ..environment }, entropy)).map(|(own, _)| own)
    };
    Some(match verdict(environment.exceptions) {
        Ok(Verdict::Applies) => return None,
        Err(problem) => format!("it cannot be evaluated: {problem}"),
        Ok(Verdict::Excepted) => {
            let mut each = environment.exceptions.iter();
            let found = each.find(|own| verdict(std::slice::from_ref(own)) == Ok(Verdict::Excepted));
            format!("PolicyException {} covers it", found.map_or("", |own| &own.name))
        }
        Ok(Verdict::Inapplicable) => why_inapplicable(rule, request, &Run::new(environment, entropy), &witness),
    })
}

fn why_inapplicable(rule: &Rule, request: Request<'_>, run: &Run<'_>, witness: &Witness<'_>) -> String {
    let attempts = if rule.tells_operations_apart() { usize::MAX } else { 1 };
    let of_conditions = request.causes().take(attempts).find_map(|cause| match &rule.action {
        Action::Cel(own) => cel::unmet((rule, own), request, cause, run, witness),
        _ => rule.matcher.matches(request.trigger, cause).then(|| unmet(rule, request, cause, run, witness)),
    });
    let of_filters = || Some(rule.matcher.mismatch(request.trigger, request.causes().next()?, witness));
    of_conditions.or_else(of_filters).unwrap_or_else(|| "nothing has happened to it".into())
}

fn unmet(rule: &Rule, request: Request<'_>, cause: Cause<'_>, run: &Run<'_>, witness: &Witness<'_>) -> String {
    let unmet_of = |rule: &Rule| {
        let variables = Variables::of_rule(run, request_document(request, cause), &rule.context);
        rule.preconditions.unmet(&variables.frame("preconditions"))
    };
    let own = unmet_of(rule);
    if own.is_empty() {
        let mut earlier = rule.yields_to.iter().filter(|earlier| earlier.matcher.matches(request.trigger, cause));
        return match earlier.find(|earlier| unmet_of(earlier).is_empty()) {
            Some(first) => format!("applyRules is One, and rule {} applies first", first.id.name),
            None => "its preconditions do not hold".into(),
        };
    }
    list(own.into_iter().map(|Unmet { field, key, operator, value }| {
        format!("preconditions{field} is false: {} {operator} {}", witness.show(key), witness.show(value))
    }))
}
