//! `PolicyException`: triggers that a rule leaves alone.

use serde_json::Value;

use super::{
    compile::parse_spec,
    matcher::Matcher,
    model::{PolicyId, Problem, RuleId},
    projection::Projection,
};
use crate::{
    api::exception::{ExceptedRules, ExceptionSpec},
    expr::{Conditions, Reads, glob_match},
};

#[derive(Debug)]
pub struct Exception {
    rules: Vec<ExceptedRules>,
    pub(super) matcher: Matcher,
    pub(super) conditions: Conditions,
    pub projection: Projection,
}

impl Exception {
    pub fn compile(object: &Value) -> Result<Self, Problem> {
        let spec: ExceptionSpec = parse_spec(object)?;
        let matcher = Matcher::compile(&spec.r#match, None, "").map_err(|problem| problem.under("spec"))?;
        if let Some(field) = matcher.admission_field() {
            return Err(Problem::at(field, "it needs the admission request, which Offshoot does not see").under("spec"));
        }
        let conditions = Conditions::compile(&spec.conditions.unwrap_or_default().0)
            .map_err(|failure| Problem::from(failure).under("spec.conditions"))?;
        let (mut projection, mut reads) = (Projection::default(), Reads::default());
        conditions.reads(&mut reads);
        projection.add_reads(&reads);
        matcher.add_reads(&mut projection);
        Ok(Self { rules: spec.exceptions, matcher, conditions, projection })
    }

    pub fn names(&self, rule: &RuleId) -> bool {
        self.rules.iter().any(|entry| {
            PolicyId::from_reference(&entry.policy_name) == rule.policy
                && entry.rule_names.iter().any(|glob| glob_match(glob, &rule.name))
        })
    }

    pub fn tests_namespace_labels(&self) -> bool {
        self.matcher.tests_namespace_labels()
    }
}
