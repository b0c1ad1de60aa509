//! Applies the exceptions that are written in CEL to one object.

use std::sync::Arc;

use serde_json::{Value, json};

use super::host::{CelHost, Roots, all_hold};
use crate::{
    api::policy::Operation,
    expr::cel::{self, Activation},
    policy::{
        context::variables::{EvaluationState, Variables},
        document::problem::Problem,
        evaluation::evaluate::{Request, request_document},
        matching::{cause::Cause, exception::Terms, matcher::Candidate},
        rule::cel::CelRule,
    },
};

/// Whether the settings keep the trigger from Kyverno's webhooks. It is the same for both languages.
pub fn is_outside_webhooks(request: Request<'_>, run: &EvaluationState<'_>) -> Result<bool, Problem> {
    for exception in run.environment.exceptions {
        let Terms::Webhooks(filter) = &exception.terms else { continue };
        if !filter.selects(request.trigger) {
            return Ok(true);
        }
        let Some(cause) = request.causes().next().filter(|_| !filter.conditions.is_empty()) else { continue };
        let cause = Cause { operation: cause.operation.or(Some(Operation::Create)), ..cause };
        let (object, request) = (Arc::new(request.trigger.object.clone()), request_document(request, cause));
        let (scope, no_variables) = (Variables::none(run), cel::Variables::default());
        let host = CelHost::new(scope.frame("settings"), Roots { object, request, ..Roots::default() }, None);
        let holds = all_hold(&Activation::new(&no_variables, &host), &filter.conditions);
        return Ok(!holds.map_err(|problem| problem.under("the settings"))?);
    }
    Ok(false)
}

/// The value of `exceptions`, or nothing if an exception stops the policy for this object.
pub fn allowances<'a>(
    scope: &'a Variables<'a>,
    roots: &Roots,
    trigger: Option<(Candidate<'a>, &'a CelRule)>,
) -> Result<Option<Arc<Value>>, Problem> {
    let (mut images, mut values, no_variables) = (Vec::new(), Vec::new(), cel::Variables::default());
    for exception in scope.run.environment.exceptions {
        let Terms::Cel(exception) = &exception.terms else { continue };
        let host = CelHost::new(scope.frame("exception"), roots.clone(), trigger);
        let holds = all_hold(&Activation::new(&no_variables, &host), &exception.conditions);
        if holds.map_err(|problem| problem.under("PolicyException"))? {
            if exception.images.is_empty() && exception.values.is_empty() {
                return Ok(None);
            }
            images.extend(&exception.images);
            values.extend(&exception.values);
        }
    }
    Ok(Some(Arc::new(json!({"allowedImages": images, "allowedValues": values}))))
}
