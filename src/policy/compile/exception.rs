//! Compiles a `PolicyException` of either language.

use serde_json::Value;

use super::cel::{Compiler, Subject};
use crate::{
    api::{
        cel_policy::{CelExceptionSpec, Common},
        exception::ExceptionSpec,
        object::Object,
        resource::{split_api_version, well_known},
    },
    expr::{Conditions, Reads, cel::Dialect},
    policy::{
        document::problem::{Problem, parse_spec},
        matching::{
            admission::admission_variable,
            exception::{CelException, Exception, Terms},
            matcher::Matcher,
            projection::Projection,
        },
    },
};

impl Exception {
    pub fn compile(object: &Value) -> Result<Self, Problem> {
        let name = format!("{}/{}", object.meta("namespace"), object.meta("name")).trim_start_matches('/').to_owned();
        if split_api_version(object["apiVersion"].as_str().unwrap_or_default()).0 == well_known::CEL_EXCEPTION.group {
            let (exception, projection) = compile_cel(object)?;
            return Ok(Self { name, terms: Terms::Cel(exception), projection });
        }
        let spec: ExceptionSpec = parse_spec(object)?;
        let matcher = Matcher::compile(&spec.r#match, None, "").map_err(|problem| problem.under("spec"))?;
        let conditions = Conditions::compile(&spec.conditions.unwrap_or_default().0)
            .map_err(|failure| Problem::from(failure).under("spec.conditions"))?;
        let (mut projection, mut reads) = (Projection::default(), Reads::default());
        conditions.reads(&mut reads);
        projection.add_reads(&reads);
        matcher.add_reads(&mut projection);
        Ok(Self { name, terms: Terms::Classic { rules: spec.exceptions, matcher, conditions }, projection })
    }
}

fn compile_cel(object: &Value) -> Result<(CelException, Projection), Problem> {
    let spec: CelExceptionSpec = parse_spec(object)?;
    let mut compiler = Compiler::new(&Common::default(), Dialect::default())?;
    let conditions = compiler.conditions(spec.match_conditions.as_deref(), "spec.matchConditions", Subject::Trigger)?;
    if let Some(field) = admission_variable(&compiler.of_trigger) {
        return Err(Problem::at("spec.matchConditions", format!("an exception cannot read {field}")));
    }
    let mut projection = Projection::default();
    projection.add_reads(&compiler.of_trigger);
    let expires_at = spec.expires_at.as_deref().map(str::parse).transpose();
    let exception = CelException {
        expires_at: expires_at.map_err(|_| Problem::at("spec.expiresAt", "use a time such as 2030-01-31T00:00:00Z"))?,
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
