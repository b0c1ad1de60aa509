//! Whether a CEL policy runs for a trigger.

use std::sync::Arc;

use serde_json::json;

use super::{
    exception::{allowances, is_outside_webhooks},
    host::{CelHost, Roots, all_hold},
};
use crate::{
    api::policy::Operation,
    expr::cel::Activation,
    policy::{
        context::variables::{EvaluationState, Variables},
        document::problem::Problem,
        evaluation::evaluate::{Applicability, Request, request_document},
        matching::cause::Cause,
        rule::{cel::CelRule, model::Rule},
    },
};

/// A trigger that was only found to exist counts as updated, or as created if the policy takes no updates.
pub fn as_request<'a>(rule: &Rule, request: Request<'_>, cause: Cause<'a>) -> Option<Cause<'a>> {
    let operations = cause.operation.map_or([Operation::Update, Operation::Create], |operation| [operation; 2]);
    let mut causes = operations.into_iter().map(|operation| Cause { operation: Some(operation), ..cause });
    causes.find(|cause| rule.matcher.matches(request.trigger, *cause))
}

/// Calls `act` if the policy applies, with the activation that showed it.
pub fn judge(
    (rule, cel): (&Rule, &CelRule),
    request: Request<'_>,
    run: &EvaluationState<'_>,
    act: impl FnOnce(Cause<'static>, &Activation<'_>, &CelHost<'_>),
) -> Result<Applicability, Problem> {
    if is_outside_webhooks(request, run)? {
        return Ok(Applicability::Excepted);
    }
    let (scope, trigger) = (Variables::none(run), Some((request.trigger, cel)));
    let attempts = if rule.tells_operations_apart() { usize::MAX } else { 1 };
    for cause in request.causes().take(attempts).filter_map(|cause| as_request(rule, request, cause)) {
        let mut roots = Roots {
            object: Arc::new(request.trigger.object.clone()),
            request: request_document(request, cause),
            exceptions: Arc::new(json!({"allowedImages": [], "allowedValues": []})),
        };
        // A MutatingPolicy's exceptions are about its targets.
        if !cel.patches() && !run.environment.exceptions.is_empty() {
            let Some(allowed) = allowances(&scope, &roots, trigger)? else { return Ok(Applicability::Excepted) };
            roots.exceptions = allowed;
        }
        let host = CelHost::new(scope.frame("trigger"), roots, trigger);
        let activation = Activation::new(&cel.variables, &host);
        if all_hold(&activation, &cel.conditions)? {
            act(cause, &activation, &host);
            return Ok(Applicability::Applies);
        }
    }
    Ok(Applicability::Inapplicable)
}
