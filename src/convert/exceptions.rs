//! A classic `PolicyException`, as one for the policies that its rules have become.

use serde_json::{Value, json};

use super::{
    cel::Cel,
    expression::preconditions,
    matching::{self, Role},
    metadata,
    translator::{Outcome, Translator},
    triggers::Triggers,
};
use crate::{
    api::{
        exception::ExceptionSpec,
        object::{Object, put},
    },
    policy::{Catalog, Exception, Family, Problem, parse_spec},
};

/// The exception without its `policyRefs`, and the warnings. It is the same for policies of both families.
pub fn translate(classic: &Value, catalog: &Catalog, family: Family) -> Outcome<(Value, Vec<Problem>)> {
    let spec: ExceptionSpec = parse_spec(classic)?;
    let any_trigger = Triggers::of_exception(&spec.r#match);
    let mut translator = Translator::new(catalog, &any_trigger, Family::Mutating, "");
    translator.may_use_variables = false;
    // A MutatingPolicy's exceptions are tested on each target, so the trigger is read from the request.
    let matched =
        matching::block(&mut translator, &spec.r#match, "spec.match", &Cel::atom("request.object"), Role::Exception)?;
    if family == Family::Mutating && matched.text().contains("namespaceObject") {
        let message = "a MutatingPolicy's exception does not see the trigger's namespace: list namespaces instead of selecting them";
        return Err(Problem::at("spec.match", message));
    }
    if family == Family::Mutating {
        translator.warn("it is tested on each target, so where a spared trigger's preconditions or targets fail, the new policy fails");
    }
    let tests = preconditions::tests(&mut translator, "spec.conditions", spec.conditions.as_ref())?;
    let conditions = [("matched", matched)].into_iter().chain(tests.into_iter().map(|test| ("condition", test)));
    let mut exception = json!({
        "apiVersion": metadata::API_VERSION,
        "kind": "PolicyException",
        "metadata": metadata::carried_over(classic, classic.meta("name")),
        "spec": {"policyRefs": []},
    });
    let conditions = matching::named(conditions.collect());
    if !conditions.is_empty() {
        put(&mut exception, &["spec", "matchConditions"], conditions.into());
    }
    Exception::compile(&exception)?;
    Ok((exception, translator.warnings))
}
