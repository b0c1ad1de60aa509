//! The `PolicyException` of CEL policies.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    CelRule, Located,
    compile::{Compiler, Subject},
    host::{CelHost, Roots, all_hold},
};
use crate::{
    api::cel_policy::{CelExceptionSpec, Common, PolicyReference},
    expr::cel::{self, Activation, Dialect},
    policy::{
        admission::admission_variable, compile::parse_spec, exception::Terms, id::PolicyId, matcher::Candidate,
        model::Problem, projection::Projection, variables::Variables,
    },
};

#[derive(Debug)]
pub(in crate::policy) struct CelException {
    policies: Vec<PolicyReference>,
    conditions: Vec<Located>,
    images: Vec<String>,
    values: Vec<String>,
    pub reads_namespace: bool,
    pub expires_at: Option<Timestamp>,
}

impl CelException {
    pub fn compile(object: &Value) -> Result<(Self, Projection), Problem> {
        let spec: CelExceptionSpec = parse_spec(object)?;
        let mut compiler = Compiler::new(&Common::default(), Dialect::default())?;
        let conditions =
            compiler.conditions(spec.match_conditions.as_deref(), "spec.matchConditions", Subject::Trigger)?;
        if let Some(field) = admission_variable(&compiler.of_trigger) {
            return Err(Problem::at("spec.matchConditions", format!("an exception cannot read {field}")));
        }
        let mut projection = Projection::default();
        projection.add_reads(&compiler.of_trigger);
        let expires_at = spec.expires_at.as_deref().map(str::parse).transpose();
        let exception = Self {
            expires_at: expires_at
                .map_err(|_| Problem::at("spec.expiresAt", "use a time such as 2030-01-31T00:00:00Z"))?,
            reads_namespace: compiler
                .uses
                .reads
                .paths
                .iter()
                .flat_map(|path| path.first())
                .any(|root| root == "namespaceObject"),
            policies: spec.policy_refs,
            images: spec.images.unwrap_or_default(),
            values: spec.allowed_values.unwrap_or_default(),
            conditions,
        };
        Ok((exception, projection))
    }

    pub fn names(&self, policy: &PolicyId) -> bool {
        let kind = &policy.key().resource.kind;
        let is_named = |name: &str| name == &*policy.name || PolicyId::from_reference(policy.family, name) == *policy;
        self.policies.iter().any(|reference| reference.kind == *kind && is_named(&reference.name))
    }
}

/// The value of `exceptions`, or nothing if an exception stops the policy for this object.
pub(super) fn allowances<'a>(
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
