//! The objects that a rule generates, as far as it spells them out.

use serde_json::Value;

use crate::{
    api::object::items,
    policy::{
        binding::bind::literal,
        document::problem::Problem,
        rule::{
            cel::{Producer, Work},
            model::{Content, Rule, RuleAction},
        },
    },
};

pub struct Body {
    pub api_version: String,
    pub kind: String,
    /// Null stands for each computed value, and computed keys are left out.
    pub sketch: Value,
    field: String,
    written: Written,
}

#[derive(Clone, Copy, PartialEq)]
enum Written {
    /// As fields of the policy itself.
    Data,
    Expression,
    /// The document of a template that has this number.
    Document(usize),
}

impl Body {
    /// Ties a problem at a field of the object to the field of the policy that builds it.
    pub fn locate(&self, problem: Problem) -> Problem {
        match self.written {
            Written::Data => problem.under(&self.field),
            Written::Expression => Problem::at(&self.field, format!("{}, {problem}", self.kind)),
            Written::Document(number) => Problem::at(&self.field, format!("document {number}, {problem}")),
        }
    }

    /// Only a template's documents have to say where they go.
    pub fn lacks_namespace(&self) -> bool {
        let metadata = self.sketch.get("metadata");
        matches!(self.written, Written::Document(_))
            && metadata.is_none_or(|metadata| metadata.is_object() && metadata.get("namespace").is_none())
    }
}

/// Those whose `apiVersion` and `kind` are literal.
pub fn bodies(rule: &Rule) -> Vec<Body> {
    let mut found = Vec::new();
    for output in rule.outputs() {
        for target in &output.targets {
            if let (Content::Data { body, .. }, Some(api_version), Some(kind)) =
                (&target.content, literal(&target.api_version), literal(&target.kind))
            {
                let (api_version, kind, field) = (api_version.into(), kind.into(), format!("{}.data", output.field));
                found.push(Body { api_version, kind, sketch: body.sketch(), field, written: Written::Data });
            }
        }
    }
    let RuleAction::Cel(cel) = &rule.action else { return found };
    let Work::Generate(producers) = &cel.work else { return found };
    for producer in producers {
        match producer {
            Producer::Expression(expression) => {
                for sketch in expression.program.sketches(&cel.variables) {
                    add_objects(&sketch, &expression.field, Written::Expression, &mut found);
                }
            }
            Producer::Template(field, template) => {
                for (index, sketch) in template.sketches().iter().enumerate() {
                    add_objects(sketch, field, Written::Document(index + 1), &mut found);
                }
            }
        }
    }
    found
}

/// A list, or a List object, stands for its members.
fn add_objects(sketch: &Value, field: &str, written: Written, found: &mut Vec<Body>) {
    match (sketch["apiVersion"].as_str(), sketch["kind"].as_str(), sketch.get("items")) {
        (_, Some(kind), Some(members)) if kind.ends_with("List") => add_objects(members, field, written, found),
        (Some(api_version), Some(kind), _) => {
            let (api_version, kind) = (api_version.into(), kind.into());
            found.push(Body { api_version, kind, sketch: sketch.clone(), field: field.into(), written });
        }
        _ => items(sketch).iter().for_each(|member| add_objects(member, field, written, found)),
    }
}
