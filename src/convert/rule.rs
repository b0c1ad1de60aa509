//! Puts the CEL policy for one classic rule together.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    differences,
    expression::preconditions,
    generation, layout,
    matching::{self, Condition},
    metadata,
    patch::{self, WrittenPatch},
    targets::WrittenTarget,
    translator::{Outcome, Translator},
    triggers::Triggers,
};
use crate::{
    api::{
        labels::TAKE_OVER,
        object::{Object, put},
        policy as api,
        resource::plural_of,
    },
    policy::{self, Catalog, Family, Problem, Rule},
};

/// A classic rule, both as it is written and compiled.
pub struct ClassicRule<'a> {
    pub policy: &'a Value,
    pub written: &'a api::Rule,
    pub compiled: &'a Rule,
    /// The name for the new policy.
    pub name: String,
    /// Whether another rule of its policy may write the same object.
    pub has_rival: bool,
}

#[derive(Deserialize)]
struct WrittenMutation {
    targets: Vec<WrittenTarget>,
    #[serde(flatten)]
    patch: WrittenPatch,
}

impl<'a> ClassicRule<'a> {
    /// The policies, one for a generate rule and one for each target of a mutate rule, and the warnings.
    pub fn convert(&self, catalog: &Catalog) -> Outcome<(Vec<Value>, Vec<Problem>)> {
        let triggers = Triggers::of(&self.written.r#match, catalog)?;
        let mut warnings: Vec<Problem> = triggers.kinds.iter().filter(|kind| kind.resources.is_empty()).map(|kind| {
            let (kind, plural) = (&kind.pattern.kind, plural_of(&kind.pattern.kind));
            Problem::at("match", format!("{kind} is not a known kind, so its plural is written as {plural}: pass its CRD with -f to be sure"))
        }).collect();
        let namespace = self.policy.meta("namespace");
        let mut policies = Vec::new();
        if let Some(generate) = self.written.generate.as_ref().filter(|_| !self.compiled.patches()) {
            let mut translator = Translator::new(catalog, &triggers, Family::Generating, namespace);
            policies.push(self.generating(&mut translator, generate)?);
            warnings.extend(translator.warnings);
            warnings.extend(differences::of_generate(self.compiled, generate, &triggers, self.has_rival));
        } else {
            let mutation = WrittenMutation::deserialize(json!(self.written.mutate))
                .map_err(|error| Problem::at("mutate", error.to_string()))?;
            let has_several_targets = mutation.targets.len() > 1;
            for (index, target) in mutation.targets.iter().enumerate() {
                let name = if has_several_targets {
                    metadata::name_of(&[&self.name, &(index + 1).to_string()])
                } else {
                    self.name.clone()
                };
                let mut translator = Translator::new(catalog, &triggers, Family::Mutating, namespace);
                policies.push(self.mutating(&mut translator, &name, (index, target), &mutation.patch)?);
                translator.warnings.retain(|warning| !warnings.contains(warning));
                warnings.extend(translator.warnings);
            }
            warnings.extend(differences::of_mutate(self.compiled, &triggers, has_several_targets || self.has_rival));
        }
        for converted in &policies {
            let invalid =
                |problem| Problem::at("", format!("the new policy would be invalid ({problem}): simplify the rule"));
            policy::compile(converted).map_err(invalid)?;
        }
        Ok((policies, warnings))
    }

    /// The policy, as far as it says which triggers it is for.
    fn start<'t>(&self, translator: &mut Translator<'t>, name: &str) -> Outcome<Value>
    where
        'a: 't,
    {
        translator.declare(self.written.context.as_deref());
        // Kyverno compiles a GeneratingPolicy's matchConditions before its variables.
        translator.may_use_variables = !translator.generates();
        let (constraints, mut conditions) = matching::of_rule(translator, self.written)?;
        let tests = preconditions::tests(translator, "preconditions", self.written.preconditions.as_ref())?;
        conditions.extend(tests.into_iter().map(|test| ("precondition", test)));
        translator.may_use_variables = true;

        let mut policy = json!({
            "apiVersion": metadata::API_VERSION,
            "kind": translator.family.resource(!translator.namespace.is_empty()).kind,
            "metadata": metadata::carried_over(self.policy, name),
            "spec": {"matchConstraints": constraints},
        });
        put_conditions(&mut policy, "matchConditions", conditions);
        if !self.compiled.skip_generated_triggers {
            put(&mut policy, &["spec", "evaluation", "skipBackgroundRequests"], false.into());
        }
        Ok(policy)
    }

    fn generating<'t>(&self, translator: &mut Translator<'t>, generate: &'t api::Generate) -> Outcome<Value>
    where
        'a: 't,
    {
        let (mut policy, rule) = (self.start(translator, &self.name)?, self.compiled);
        let entries = translator.at("generate", |translator| generation::entries(translator, generate))?;
        put(&mut policy, &["spec", "generate"], entries.into());
        let switches = [
            ("synchronize", rule.synchronize.then_some(true)),
            ("generateExisting", rule.serves_existing.then_some(true)),
            // Unset means something else than false, since clones then stay.
            ("orphanDownstreamOnPolicyDelete", rule.orphan),
        ];
        for (switch, value) in switches {
            value
                .iter()
                .for_each(|value| put(&mut policy, &["spec", "evaluation", switch, "enabled"], (*value).into()));
        }
        if rule.server_side_apply {
            put(&mut policy, &["spec", "useServerSideApply"], true.into());
        }
        // A synchronized classic rule takes over an object that has its downstream's name. A GeneratingPolicy needs leave.
        if rule.synchronize {
            put(&mut policy, &["metadata", "annotations", TAKE_OVER], "true".into());
        }
        put_variables(&mut policy, translator);
        Ok(policy)
    }

    fn mutating<'t>(
        &self,
        translator: &mut Translator<'t>,
        name: &str,
        (index, target): (usize, &'t WrittenTarget),
        patch: &'t WrittenPatch,
    ) -> Outcome<Value>
    where
        'a: 't,
    {
        let mut policy = self.start(translator, name)?;
        let mut targets =
            translator.at(&format!("mutate.targets[{index}]"), |translator| target.translate(translator))?;
        let (test, mutations) = translator.at("mutate", |translator| patch::mutations(translator, patch, &targets))?;
        targets.conditions.push(("patch-applies", test));
        put(&mut policy, &["spec", "evaluation", "mutateExisting", "enabled"], true.into());
        put(&mut policy, &["spec", "targetMatchConstraints"], targets.constraints);
        put_conditions(&mut policy, "targetMatchConditions", targets.conditions);
        put(&mut policy, &["spec", "mutations"], mutations.into());
        // Kyverno would otherwise extend a policy for Pods to Deployments and the like.
        if translator.triggers.kinds.iter().any(|kind| kind.pattern.kind == "Pod") {
            put(&mut policy, &["spec", "autogen", "podControllers", "controllers"], json!([]));
        }
        put_variables(&mut policy, translator);
        Ok(policy)
    }
}

fn put_conditions(policy: &mut Value, field: &str, conditions: Vec<Condition>) {
    let entries = matching::named(conditions);
    if !entries.is_empty() {
        put(policy, &["spec", field], entries.into());
    }
}

fn put_variables(policy: &mut Value, translator: &Translator<'_>) {
    let entry = |(name, expression): &(String, _)| json!({"name": name, "expression": layout::expression(expression)});
    if !translator.variables.is_empty() {
        put(policy, &["spec", "variables"], translator.variables.iter().map(entry).collect());
    }
}
