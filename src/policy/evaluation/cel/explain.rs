//! Names the match condition that is false for a trigger, with what it read.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    exception::allowances,
    host::{CelHost, Roots},
    judge::as_request,
};
use crate::{
    expr::{
        Scope,
        cel::{Activation, Uses},
    },
    policy::{
        context::variables::{EvaluationState, Variables},
        evaluation::evaluate::{Request, request_document},
        matching::{
            cause::Cause,
            witness::{Witness, list},
        },
        rule::{cel::CelRule, model::Rule},
    },
};

/// `None` if the constraints do not match.
pub fn unmet(
    (rule, cel): (&Rule, &CelRule),
    request: Request<'_>,
    cause: Cause<'_>,
    run: &EvaluationState<'_>,
    witness: &Witness<'_>,
) -> Option<String> {
    let (scope, trigger) = (Variables::none(run), Some((request.trigger, cel)));
    let mut roots = Roots {
        object: Arc::new(request.trigger.object.clone()),
        request: request_document(request, as_request(rule, request, cause)?),
        exceptions: Arc::new(json!({"allowedImages": [], "allowedValues": []})),
    };
    if !cel.patches() {
        roots.exceptions = allowances(&scope, &roots, trigger).ok()??;
    }
    let host = CelHost::new(scope.frame("trigger"), roots, trigger);
    let activation = Activation::new(&cel.variables, &host);
    let mut conditions = cel.conditions.iter().zip(&cel.condition_names);
    let (condition, name) =
        conditions.find(|(condition, _)| matches!(activation.holds(&condition.program), Ok(false)))?;
    let mut uses = Uses::default();
    condition.program.uses(&cel.variables, &mut uses);
    let seen = list(uses.reads.paths.iter().filter_map(|path| {
        let (root, keys) = path.split_first()?;
        let root = host.variable(root).ok()??;
        let value: &Value = keys.iter().fold(&*root, |parent, key| &parent[key]);
        Some(format!("{} is {}", path.join("."), witness.show(value.clone())))
    }));
    let (field, lead) = (condition.field.trim_end_matches(".expression"), if seen.is_empty() { "" } else { ": " });
    Some(format!("{field} ({name}) is false{lead}{seen}"))
}
