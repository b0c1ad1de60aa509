//! Applies the `PolicyException`s of a CEL policy to one object.

use std::sync::Arc;

use serde_json::{Value, json};

use super::host::{CelHost, Roots, all_hold};
use crate::{
    expr::cel::{self, Activation},
    policy::{
        context::variables::Variables,
        document::problem::Problem,
        matching::{exception::Terms, matcher::Candidate},
        rule::cel::CelRule,
    },
};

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
