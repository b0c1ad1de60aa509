//! `PolicyException`: triggers that a rule leaves alone.

use serde_json::Value;

use super::{
    cel::CelException,
    compile::parse_spec,
    id::{Family, PolicyId, RuleId},
    matcher::Matcher,
    model::Problem,
    projection::Projection,
};
use crate::{
    api::{
        exception::{ExceptedRules, ExceptionSpec},
        object::Object,
        resource::{split_api_version, well_known},
    },
    expr::{Conditions, Reads, glob_match},
};

#[derive(Debug)]
pub struct Exception {
    /// With its namespace, as `namespace/name`.
    pub name: String,
    pub(super) terms: Terms,
    pub projection: Projection,
}

#[derive(Debug)]
pub(super) enum Terms {
    Classic { rules: Vec<ExceptedRules>, matcher: Matcher, conditions: Conditions },
    Cel(CelException),
}

impl Exception {
    pub fn compile(object: &Value) -> Result<Self, Problem> {
        let name = format!("{}/{}", object.meta("namespace"), object.meta("name")).trim_start_matches('/').to_owned();
        if split_api_version(object["apiVersion"].as_str().unwrap_or_default()).0 == well_known::CEL_EXCEPTION.group {
            let (exception, projection) = CelException::compile(object)?;
            return Ok(Self { name, terms: Terms::Cel(exception), projection });
        }
        let spec: ExceptionSpec = parse_spec(object)?;
        let matcher = Matcher::compile(&spec.r#match, None, "").map_err(|problem| problem.under("spec"))?;
        if let Some(field) = matcher.admission_field() {
            return Err(
                Problem::at(field, "an exception cannot test what only an admission request shows").under("spec")
            );
        }
        let conditions = Conditions::compile(&spec.conditions.unwrap_or_default().0)
            .map_err(|failure| Problem::from(failure).under("spec.conditions"))?;
        let (mut projection, mut reads) = (Projection::default(), Reads::default());
        conditions.reads(&mut reads);
        projection.add_reads(&reads);
        matcher.add_reads(&mut projection);
        Ok(Self { name, terms: Terms::Classic { rules: spec.exceptions, matcher, conditions }, projection })
    }

    pub fn names(&self, rule: &RuleId) -> bool {
        match &self.terms {
            Terms::Classic { rules, .. } => rules.iter().any(|entry| {
                PolicyId::from_reference(Family::Classic, &entry.policy_name) == rule.policy
                    && entry.rule_names.iter().any(|glob| glob_match(glob, &rule.name))
            }),
            Terms::Cel(exception) => exception.names(&rule.policy),
        }
    }

    pub fn has_expired(&self, now: jiff::Timestamp) -> bool {
        matches!(&self.terms, Terms::Cel(exception) if exception.expires_at.is_some_and(|end| end <= now))
    }

    pub fn tests_namespace_labels(&self) -> bool {
        match &self.terms {
            Terms::Classic { matcher, .. } => matcher.tests_namespace_labels(),
            Terms::Cel(exception) => exception.reads_namespace,
        }
    }
}
