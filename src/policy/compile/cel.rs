//! Compiles and validates a CEL policy, as far as that needs no cluster.

use std::sync::Arc;

use serde_json::Value;

use super::slips;
use crate::{
    api::{
        cel_policy::{Common, GeneratingSpec, Interpolation, MutatingSpec, Named, PatchType, Switch},
        labels::is_label_value,
        object::{Digest, take},
    },
    expr::{
        Conditions, Reads,
        cel::{Dialect, Program, Uses, Variables, YamlTemplate},
    },
    message::Vocabulary,
    policy::{
        access::catalog::KindPattern,
        document::{
            controls::Shaping,
            id::{Family, LABEL_RULE, PolicyId, RuleId},
            problem::{Located, Problem, parse_spec},
        },
        matching::{admission::AdmissionNeed, matcher::Matcher, projection::Projection, selector::Selector},
        rule::{
            cel::{CelRule, Mutations, Producer, Targets, Work},
            model::{Policy, Rule, RuleAction},
        },
    },
};

fn enabled(switch: Option<Switch>) -> Option<bool> {
    switch?.enabled
}

pub fn compile(id: PolicyId, object: &Value) -> Result<Policy, Problem> {
    let mut policy = Policy::default();
    // Parsed apart, because a flattened field's errors lose their path.
    let common: Common = parse_spec(object)?;
    let none = Default::default();
    let evaluation = common.evaluation.as_ref().unwrap_or(&none);
    let (generates, at_admission) = (id.family == Family::Generating, enabled(evaluation.admission) != Some(false));
    let serves_existing = enabled(if generates { evaluation.generate_existing } else { evaluation.mutate_existing });
    let serves_existing = serves_existing.unwrap_or(false);
    let idle =
        |switch| Problem::at("spec.evaluation", format!("with admission and {switch} off it does nothing: enable one"));
    let mut needs_kyverno = || {
        let notice = "nothing mutates objects as they are admitted: that needs Kyverno";
        policy.foreign.push(Problem::at("spec.evaluation.admission", notice));
    };
    match (generates, serves_existing, at_admission) {
        (true, false, false) => return Err(idle("generateExisting")),
        (false, false, false) => return Err(idle("mutateExisting")),
        (false, false, true) if !object["spec"]["targetMatchConstraints"].is_null() => {
            let notice = "its targets are never patched: set spec.evaluation.mutateExisting.enabled to true";
            policy.foreign.push(Problem::at("spec.targetMatchConstraints", notice));
            return Ok(policy);
        }
        (false, false, true) => {
            needs_kyverno();
            return Ok(policy);
        }
        (false, true, true) if object["spec"]["targetMatchConstraints"].is_null() => needs_kyverno(),
        _ => {}
    }
    if evaluation.mode.as_deref().is_some_and(|mode| mode != "Kubernetes") {
        return Err(Problem::at("spec.evaluation.mode", "only Kubernetes is supported"));
    }
    if !is_label_value(&id.name) {
        return Err(Problem::at("metadata.name", LABEL_RULE));
    }

    let constraints = common.match_constraints.as_ref();
    let constraints = constraints.ok_or_else(|| Problem::at("spec.matchConstraints", "it is required"))?;
    let matcher = Matcher::of_constraints(constraints, &id.namespace)?;
    let mut compiler = Compiler::new(&common, Dialect { namespaced: id.is_namespaced(), generates })?;
    let conditions =
        compiler.conditions(common.match_conditions.as_deref(), "spec.matchConditions", Subject::Trigger)?;
    let (work, server_side_apply) = if generates {
        let spec: GeneratingSpec = parse_spec(object)?;
        (compiler.generation(&spec)?, spec.use_server_side_apply.unwrap_or(false))
    } else {
        (compiler.mutations(&parse_spec(object)?, evaluation.use_server_side_apply.unwrap_or(false))?, false)
    };
    let Compiler { variables, uses, of_trigger: reads, .. } = compiler;
    if id.is_namespaced() && (uses.calls_http || uses.reads_global_context) {
        let message = "a namespaced policy can use neither http nor globalContext: use a cluster-wide one";
        return Err(Problem::at("spec", message));
    }
    let admission = AdmissionNeed::of(matcher.admission_field(), false, &reads);

    let mut projection = Projection::default();
    projection.add_reads(&reads);
    matcher.add_reads(&mut projection);
    let reads_request = |field: &str| reads.paths.iter().any(|path| path.get(1).is_none_or(|key| key == field));
    let is_kept = |path: &[String]| matches!(path, [_, metadata, field, ..] if metadata == "metadata" && (field == "name" || field == "labels"));
    let needs_whole_namespace = !id.is_namespaced()
        && uses
            .reads
            .paths
            .iter()
            .any(|path| path.first().is_some_and(|root| root == "namespaceObject") && !is_kept(path));
    let condition_names = common.match_conditions.iter().flatten().map(|condition| condition.name.clone()).collect();
    let mut content = object["spec"].clone();
    take(&mut content, &["evaluation"]);
    let cel = CelRule { variables, conditions, condition_names, uses, needs_whole_namespace, work };
    policy.notices.extend(slips::misspelt_reads(&reads, &object["spec"], "spec"));
    policy.notices.extend(slips::of_cel(&cel));
    let rule = Rule {
        admission,
        position: 0,
        vocabulary: Arc::new(Vocabulary::of(&object["spec"])),
        shaping: Arc::new(Shaping::read(object, &mut policy.notices)?),
        reads_operation: reads_request("operation"),
        reads_old_object: reads_request("oldObject"),
        synchronize: generates && enabled(evaluation.synchronize).unwrap_or(false),
        orphan: enabled(evaluation.orphan_downstream_on_policy_delete),
        skip_generated_triggers: evaluation.skip_background_requests.unwrap_or(true),
        match_digest: Digest::of(&content).short(),
        action: RuleAction::Cel(cel),
        id: Arc::new(RuleId { name: id.name.clone(), policy: id }),
        context: Vec::new(),
        preconditions: Conditions::compile(&Value::Null)?,
        yields_to: Vec::new(),
        server_side_apply,
        serves_existing,
        matcher,
        projection,
    };
    policy.rules.push(rule.fit_to_admission(&mut policy.notices));
    Ok(policy)
}

/// What `object` is to an expression.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Trigger,
    Target,
}

pub struct Compiler {
    variables: Variables,
    dialect: Dialect,
    pub uses: Uses,
    /// What is read of the trigger and its request, as paths under `request`.
    pub of_trigger: Reads,
}

impl Compiler {
    pub fn new(common: &Common, dialect: Dialect) -> Result<Self, Problem> {
        let entries = common.variables.iter().flatten().map(|entry| (entry.name.as_str(), entry.expression.as_str()));
        let variables = Variables::compile(&entries.collect::<Vec<_>>(), dialect)
            .map_err(|(index, error)| Problem::at(format!("spec.variables[{index}].expression"), error))?;
        Ok(Self { variables, dialect, uses: Uses::default(), of_trigger: Reads::default() })
    }

    fn note(&mut self, subject: Subject, collect: impl Fn(&Variables, &mut Uses)) {
        let mut found = Uses::default();
        collect(&self.variables, &mut found);
        collect(&self.variables, &mut self.uses);
        self.of_trigger.paths.extend(found.reads.paths.into_iter().filter_map(|path| match path.first()?.as_str() {
            "request" => Some(path),
            "object" | "oldObject" if subject == Subject::Trigger => Some([vec!["request".to_owned()], path].concat()),
            _ => None,
        }));
    }

    pub fn program(&mut self, text: &str, field: String, subject: Subject) -> Result<Located, Problem> {
        let program =
            Program::compile(text, &self.variables, self.dialect).map_err(|error| Problem::at(&field, error))?;
        self.note(subject, |variables, uses| program.uses(variables, uses));
        Ok(Located { field, program })
    }

    pub fn conditions(&mut self, list: Option<&[Named]>, field: &str, of: Subject) -> Result<Vec<Located>, Problem> {
        let numbered = list.into_iter().flatten().enumerate();
        numbered
            .map(|(index, entry)| self.program(&entry.expression, format!("{field}[{index}].expression"), of))
            .collect()
    }

    fn generation(&mut self, spec: &GeneratingSpec) -> Result<Work, Problem> {
        let mut producers = Vec::new();
        for (index, entry) in spec.generate.iter().enumerate() {
            let field = format!("spec.generate[{index}]");
            producers.push(match (entry.expression.as_deref().filter(|text| !text.is_empty()), &entry.template) {
                (Some(text), None) => {
                    Producer::Expression(self.program(text, format!("{field}.expression"), Subject::Trigger)?)
                }
                (None, Some(text)) => {
                    let (field, interpolate) =
                        (field + ".template.value", text.interpolate == Some(Interpolation::Cel));
                    let template = YamlTemplate::compile(&text.value, interpolate, &self.variables, self.dialect);
                    let template = template.map_err(|error| Problem::at(&field, error))?;
                    self.note(Subject::Trigger, |variables, uses| template.uses(variables, uses));
                    Producer::Template(field, template)
                }
                _ => return Err(Problem::at(field, "give exactly one of expression and template")),
            });
        }
        if producers.is_empty() {
            return Err(Problem::at("spec.generate", "it needs at least one entry"));
        }
        Ok(Work::Generate(producers))
    }

    fn mutations(&mut self, spec: &MutatingSpec, may_set_atomic: bool) -> Result<Work, Problem> {
        let targets = self.targets(spec)?;
        let field = "spec.targetMatchConditions";
        let conditions = self.conditions(spec.target_match_conditions.as_deref(), field, Subject::Target)?;
        let mut steps = Vec::new();
        for (index, mutation) in spec.mutations.iter().enumerate() {
            let (name, text) = match mutation.patch_type {
                PatchType::ApplyConfiguration => ("applyConfiguration", &mutation.apply_configuration),
                PatchType::JsonPatch => ("jsonPatch", &mutation.json_patch),
            };
            let field = format!("spec.mutations[{index}].{name}.expression");
            let text = text.as_ref().ok_or_else(|| Problem::at(&field, "its patchType requires it"))?;
            steps.push((mutation.patch_type, self.program(&text.expression, field, Subject::Target)?));
        }
        if steps.is_empty() {
            return Err(Problem::at("spec.mutations", "it needs at least one entry"));
        }
        let mut uses = Uses::default();
        conditions
            .iter()
            .chain(steps.iter().map(|(_, step)| step))
            .for_each(|at| at.program.uses(&self.variables, &mut uses));
        let is_of_trigger = |path: &Vec<String>| matches!(&path[..], [root, field, ..] if root == "request" && (field == "object" || field == "oldObject"));
        let reads_trigger = uses.reads.paths.iter().any(is_of_trigger);
        Ok(Work::Mutate(Box::new(Mutations { targets, conditions, steps, may_set_atomic, reads_trigger })))
    }

    fn targets(&mut self, spec: &MutatingSpec) -> Result<Targets, Problem> {
        let target_constraints = spec.target_match_constraints.as_ref();
        let has_rules = target_constraints
            .is_some_and(|target_constraints| target_constraints.resources.resource_rules.iter().flatten().count() > 0);
        let expression = target_constraints
            .and_then(|target_constraints| target_constraints.expression.as_deref())
            .filter(|text| !text.is_empty());
        let (field, resources) = match target_constraints.filter(|_| has_rules || expression.is_some()) {
            Some(target_constraints) => ("spec.targetMatchConstraints", Some(&target_constraints.resources)),
            None => ("spec.matchConstraints", spec.common.match_constraints.as_ref()),
        };
        let rules = resources.iter().flat_map(|resources| resources.resource_rules.iter().flatten());
        let kinds =
            rules.flat_map(|rule| KindPattern::of_rule(rule).map(|pattern| (pattern, rule.resource_names.clone())));
        if let Some(text) = expression {
            let program = self.program(text, format!("{field}.expression"), Subject::Trigger)?;
            return Ok(Targets::Yielded(program, kinds.map(|(pattern, _)| pattern).collect()));
        }
        let selector = |selector: Option<_>, name: &str| {
            let compiled = selector.map(Selector::compile).transpose();
            compiled.map(Option::unwrap_or_default).map_err(|problem| problem.under(&format!("{field}.{name}")))
        };
        Ok(Targets::Listed {
            field,
            is_trigger: !has_rules,
            kinds: kinds.collect(),
            objects: selector(resources.and_then(|resources| resources.object_selector.as_ref()), "objectSelector")?,
            namespaces: selector(
                resources.and_then(|resources| resources.namespace_selector.as_ref()),
                "namespaceSelector",
            )?,
        })
    }
}
