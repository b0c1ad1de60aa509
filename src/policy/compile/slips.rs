//! Notices for what compiles, and can hardly do what its author meant. None of them stops a policy from running.

use serde_json::Value;

use crate::{
    expr::{
        Reads,
        cel::{Variables, YamlTemplate},
    },
    message::nearest,
    policy::{
        document::{
            problem::Problem,
            texts::{field_that_selects, visit_texts},
        },
        matching::admission::{request_fields, stray_field},
        rule::cel::{CelRule, Producer, Targets, Work},
    },
};

/// Each one searches the rule for its field, and lengthens the status.
const MAX_MISSPELT: usize = 8;
const METADATA_FIELDS: [&str; 13] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
];
/// What an expression in a template starts from, which other text seldom does.
const CEL_ROOTS: [&str; 5] = ["object.", "oldObject.", "namespaceObject.", "variables.", "request."];

/// Reads of fields that no request has, or no object. `reads` are paths under `request`, and `document` is the part of
/// the policy at `field` that makes them.
pub fn misspelt_reads(reads: &Reads, document: &Value, field: &str) -> Vec<Problem> {
    let mut slips: Vec<_> = reads.paths.iter().filter_map(|path| misspelling(path)).collect();
    slips.dedup();
    let problem = |(key, message)| Problem::at(field_that_selects(document, field, key), message);
    slips.into_iter().take(MAX_MISSPELT).map(problem).collect()
}

fn misspelling(path: &[String]) -> Option<(&str, String)> {
    if let Some(key) = stray_field(path) {
        let remedy = match nearest(key, request_fields()) {
            Some(near) => format!("did you mean request.{near}?"),
            None => "the trigger's own fields are under request.object".into(),
        };
        return Some((key, format!("a request has no field {key:?}: {remedy}")));
    }
    let [root, object, within @ ..] = path else { return None };
    let (owner, key, known) = match within {
        _ if root != "request" || !matches!(object.as_str(), "object" | "oldObject") => return None,
        [metadata, key, ..] if metadata == "metadata" => ("metadata", key, &METADATA_FIELDS[..]),
        [key, ..] => ("an object", key, &["metadata"][..]),
        [] => return None,
    };
    let near = nearest(key, known.iter().copied()).filter(|near| near != key)?;
    Some((key, format!("{owner} has no field {key:?}: did you mean {near}?")))
}

pub fn of_cel(cel: &CelRule) -> Vec<Problem> {
    let (variables, mut found) = (&cel.variables, Vec::new());
    let mut located: Vec<_> = cel.conditions.iter().collect();
    let mut programs: Vec<_> = (variables.programs().enumerate())
        .map(|(index, program)| (format!("spec.variables[{index}].expression"), program))
        .collect();
    match &cel.work {
        Work::Generate(producers) => {
            for producer in producers {
                found.extend(idle_producer(producer, variables));
                match producer {
                    Producer::Expression(expression) => located.push(expression),
                    Producer::Template(field, template) => {
                        programs.extend(template.programs().into_iter().map(|program| (field.clone(), program)));
                    }
                }
            }
        }
        Work::Mutate(mutations) => {
            located.extend(mutations.conditions.iter().chain(mutations.steps.iter().map(|(_, step)| step)));
            if let Targets::Yielded(expression, _) = &mutations.targets {
                located.push(expression);
            }
        }
    }
    programs.extend(located.into_iter().map(|at| (at.field.clone(), &at.program)));
    let message = "resource.List() gives a map that holds the objects, not a list of them: add .items after the call";
    let forgetful = programs.into_iter().filter(|(_, program)| program.forgets_items(variables));
    found.extend(forgetful.map(|(field, _)| Problem::at(field, message)));
    found.dedup();
    found
}

/// A producer that makes nothing, or that leaves what looks like an expression as text.
fn idle_producer(producer: &Producer, variables: &Variables) -> Option<Problem> {
    match producer {
        Producer::Expression(expression) if expression.program.applies(variables) => None,
        Producer::Expression(expression) => Some(Problem::at(
            &expression.field,
            "it generates nothing, since its result is not used: pass the list to generator.Apply(namespace, objects), \
             or in a namespaced policy to generator.Apply(objects)",
        )),
        Producer::Template(field, template) => unevaluated(template).map(|message| Problem::at(field, message)),
    }
}

fn unevaluated(template: &YamlTemplate) -> Option<String> {
    let holds = |text: &str, open: &str| {
        text.split(open).skip(1).any(|rest| CEL_ROOTS.iter().any(|root| rest.trim_start().starts_with(root)))
    };
    let mut found = None;
    for (index, document) in template.sketches().iter().enumerate() {
        // A policy that is generated has expressions of its own.
        if document["apiVersion"].as_str().is_some_and(|api_version| api_version.contains("kyverno.io/")) {
            continue;
        }
        visit_texts(document, "", &mut |field, text| {
            let message = match (holds(text, "{{"), template.interpolates()) {
                _ if found.is_some() => return,
                (true, true) => "{{ }} stays as text in a CEL template: write (( )) instead",
                (true, false) => "{{ }} stays as text in a CEL template: write (( )), and set interpolate: cel",
                (false, false) if holds(text, "((") => "(( )) stays as text: set interpolate: cel beside value",
                (false, _) => return,
            };
            found = Some(format!("document {}, {field}: {message}", index + 1));
        });
    }
    found
}
