//! Compiles and validates a `ClusterPolicy` or `Policy`, as far as that needs no cluster.

use std::sync::Arc;

use serde_json::Value;

use super::{generation::Generation, slips};
use crate::{
    api::{
        labels::is_label_value,
        object::{Digest, items},
        policy::{self as api, ApplyRules, PolicySpec, RuleCount},
    },
    expr::Reads,
    message::Vocabulary,
    policy::{
        context::{
            entry::Entry,
            known::{Known, conditions},
        },
        document::{
            controls::Shaping,
            id::{LABEL_RULE, PolicyId, RuleId},
            problem::{Problem, parse_field, parse_spec},
        },
        matching::{admission::AdmissionNeed, matcher::Matcher, projection::Projection},
        rule::{
            model::{Policy, Rule, RuleAction},
            mutation::{MutateSpec, Mutation},
        },
    },
};

fn is_set(action: &Value) -> bool {
    action.as_object().is_some_and(|map| !map.is_empty()) || !items(action).is_empty()
}

pub fn count_rules(object: &Value) -> RuleCount {
    let count = |action: &str| items(&object["spec"]["rules"]).iter().map(|r| i64::from(is_set(&r[action]))).sum();
    RuleCount {
        validate: count("validate"),
        generate: count("generate"),
        mutate: count("mutate"),
        verifyimages: count("verifyImages"),
    }
}

fn has_targets(rule: &Value) -> bool {
    is_set(&rule["mutate"]["targets"])
}

pub fn compile(id: PolicyId, object: &Value) -> Result<Policy, Problem> {
    let spec: PolicySpec = parse_spec(object)?;
    let documents = items(&object["spec"]["rules"]);
    let mut policy = Policy::default();
    if count_rules(object).generate > 0 || documents.iter().any(has_targets) {
        check_policy(&id, &spec)?;
    }
    let shaping = Arc::new(Shaping::read(object, &mut policy.notices)?);
    let vocabulary = Arc::new(Vocabulary::of(&object["spec"]));
    if spec.generate_existing_on_policy_update.is_some() {
        let notice = "this old spelling works as generateExisting; rename it";
        policy.notices.push(Problem::at("spec.generateExistingOnPolicyUpdate", notice));
    }
    for (position, (rule, document)) in spec.rules.iter().zip(documents).enumerate() {
        let here = |problem: Problem| problem.in_rule(&rule.name);
        if let Some(twin) = documents.iter().take(position).find(|other| other["name"] == document["name"]) {
            if twin != document {
                return Err(here(Problem::at("name", "two different rules have this name: rename one")));
            }
            policy.notices.push(here(Problem::at("name", "the rule is listed twice, and runs once")));
            continue;
        }
        if let Some(action) = foreign_action(&spec, document).map_err(here)? {
            policy.foreign.push(here(Problem::at(action, "nothing enforces this rule: it needs Kyverno")));
            continue;
        }
        let only_one = spec.apply_rules == Some(ApplyRules::One);
        let earlier = policy.rules.iter().filter(|earlier| only_one && earlier.patches() == has_targets(document));
        let id = Arc::new(RuleId { policy: id.clone(), name: rule.name.as_str().into() });
        let (shaping, vocabulary) = (shaping.clone(), vocabulary.clone());
        let source = RuleSource { id, position, spec: &spec, rule, document, shaping, vocabulary };
        let compiled = source.compile(earlier.cloned().collect(), &mut policy.notices).map_err(here)?;
        policy.rules.push(compiled.fit_to_admission(&mut policy.notices));
    }
    Ok(policy)
}

/// The rule's action, if only an admission controller can carry it out.
fn foreign_action(spec: &PolicySpec, rule: &Value) -> Result<Option<&'static str>, Problem> {
    let actions = ["generate", "mutate", "validate", "verifyImages"];
    let on_policy_update = rule["mutate"]["mutateExistingOnPolicyUpdate"].as_bool();
    match *actions.into_iter().filter(|action| is_set(&rule[action])).collect::<Vec<_>>() {
        ["generate"] => Ok(None),
        ["mutate"] if has_targets(rule) => Ok(None),
        ["mutate"] if on_policy_update.or(spec.mutate_existing_on_policy_update) == Some(true) => {
            Err(Problem::at("mutate.targets", "it is required with mutateExistingOnPolicyUpdate: name the targets"))
        }
        [action] => Ok(Some(action)),
        _ => Err(Problem::at("", "give exactly one of generate, mutate, validate and verifyImages")),
    }
}

fn check_policy(id: &PolicyId, spec: &PolicySpec) -> Result<(), Problem> {
    if !is_label_value(&id.name) {
        Err(Problem::at("metadata.name", LABEL_RULE))
    } else if spec.admission == Some(false) {
        Err(Problem::at("spec.admission", "a policy that generates or has targets cannot set it to false: remove it"))
    } else if spec.webhook_configuration.as_ref().is_some_and(|webhook| is_set(&webhook.0["matchConditions"])) {
        Err(Problem::at("spec.webhookConfiguration.matchConditions", "CEL is not supported: use preconditions"))
    } else {
        Ok(())
    }
}

struct RuleSource<'a> {
    id: Arc<RuleId>,
    position: usize,
    shaping: Arc<Shaping>,
    vocabulary: Arc<Vocabulary>,
    spec: &'a PolicySpec,
    rule: &'a api::Rule,
    /// The rule as JSON, which `$( )` refers into.
    document: &'a Value,
}

impl RuleSource<'_> {
    fn compile(self, yields_to: Vec<Arc<Rule>>, notices: &mut Vec<Problem>) -> Result<Rule, Problem> {
        let Self { spec, rule, document, .. } = self;
        if is_set(&document["celPreconditions"]) {
            return Err(Problem::at("celPreconditions", "only a validate rule can have them: use preconditions"));
        }
        let matcher = Matcher::compile(&rule.r#match, rule.exclude.as_ref(), &self.id.policy.namespace)?;
        matcher.validate_for_rule()?;
        let context = Entry::compile_all(rule.context.as_deref())?;
        let preconditions = conditions(rule.preconditions.as_ref())?;
        let (action, serves_existing, match_digest) = self.action()?;

        let (known, mut reads) = (Known::of_rule(&context), Reads::default());
        known.check("context or preconditions", &mut reads, |reads| {
            preconditions.reads(reads);
            context.iter().for_each(|entry| entry.reads(reads));
        })?;
        match &action {
            RuleAction::Generate(outputs) => outputs.iter().try_for_each(|output| output.check(&known, &mut reads))?,
            RuleAction::Patch(mutation) => mutation.check(&known, &mut reads)?,
            RuleAction::Cel(_) => {}
        }
        notices.extend(slips::misspelt_reads(&reads, document, "").into_iter().map(|slip| slip.in_rule(&rule.name)));
        let reads_path = |start: &[&str]| reads.paths.iter().any(|path| path.iter().take(start.len()).eq(start));
        if reads_path(&["images"]) && is_set(&document["imageExtractors"]) {
            return Err(Problem::at("imageExtractors", "it is not supported: read the image from request.object"));
        }
        let of_earlier = yields_to.iter().find_map(|earlier| earlier.admission.as_ref());
        let field = matcher.admission_field().or_else(|| of_earlier.map(|_| "spec.applyRules".into()));
        let admission = AdmissionNeed::of(field, matcher.tests_roles() || of_earlier.is_some_and(|n| n.roles), &reads);

        let mut projection = Projection::default();
        projection.add_reads(&reads);
        matcher.add_reads(&mut projection);
        yields_to.iter().for_each(|earlier| projection.merge(&earlier.projection));
        let generate = rule.generate.as_ref().filter(|_| matches!(action, RuleAction::Generate(_)));
        Ok(Rule {
            admission,
            reads_operation: reads_path(&["request", "operation"]) || yields_to.iter().any(|r| r.reads_operation),
            reads_old_object: reads_path(&["request", "oldObject"]) || yields_to.iter().any(|r| r.reads_old_object),
            synchronize: generate.and_then(|generate| generate.synchronize).unwrap_or(false),
            orphan: generate.and_then(|generate| generate.orphan_downstream_on_policy_delete),
            server_side_apply: spec.use_server_side_apply.unwrap_or(false),
            skip_generated_triggers: rule.skip_background_requests.unwrap_or(true),
            id: self.id,
            position: self.position,
            shaping: self.shaping,
            vocabulary: self.vocabulary,
            serves_existing,
            match_digest,
            matcher,
            context,
            preconditions,
            action,
            yields_to,
            projection,
        })
    }

    /// With whether it serves triggers that are older than the rule, and the rule's match digest.
    fn action(&self) -> Result<(RuleAction, bool, u64), Problem> {
        let Self { spec, rule, document, .. } = *self;
        let Some(generate) = rule.generate.as_ref().filter(|_| !has_targets(document)) else {
            let mutate: MutateSpec = parse_field(document, "mutate")?;
            let existing = mutate.mutate_existing_on_policy_update.or(spec.mutate_existing_on_policy_update);
            let action = RuleAction::Patch(Mutation::compile(&mutate, document)?);
            return Ok((action, existing.unwrap_or(false), Digest::of(document).short()));
        };
        if !is_label_value(&rule.name) {
            return Err(Problem::at("name", LABEL_RULE));
        }
        let outputs = Generation { generate, document }.outputs()?;
        let origins: Vec<u64> = outputs.iter().flat_map(|output| &output.targets).map(|t| t.origin).collect();
        let match_digest = Digest::of(&(&document["match"], &document["exclude"], &document["preconditions"], origins));
        let existing = generate.generate_existing.or(spec.generate_existing);
        let existing = existing.or(spec.generate_existing_on_policy_update).unwrap_or(false);
        Ok((RuleAction::Generate(outputs), existing, match_digest.short()))
    }
}
