//! Says what a rule wants for one trigger.

use std::{collections::HashSet, sync::Arc};

use serde_json::{Value, json};

use super::cel;
use crate::{
    api::{
        object::{Digest, Object, put},
        policy::Operation,
        resource::{ObjectKey, Resource, Text},
    },
    expr::Query,
    message::{Secrecy, draft},
    policy::{
        context::variables::{Entropy, Environment, EvaluationState, Variables},
        document::problem::Problem,
        matching::{
            admission::Admission,
            cause::{Cause, Operations},
            exception::Terms,
            matcher::Candidate,
        },
        rule::model::{Output, Rule, RuleAction},
    },
};

const MAX_ELEMENTS: usize = 10_000;
const MAX_WANTED: usize = 10_000;

/// A trigger, and what may have happened to it.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub trigger: Candidate<'a>,
    pub old_object: Option<&'a Value>,
    /// The rule runs under the first of these for which it applies.
    pub operations: Operations,
}

impl Request<'_> {
    pub(in crate::policy) fn causes(&self) -> impl Iterator<Item = Cause<'static>> + use<> {
        let requested = self.trigger.admission.map(Admission::cause);
        requested.into_iter().chain(self.operations.when(requested.is_none()).causes())
    }
}

#[derive(Debug, Clone)]
pub struct Wanted {
    pub key: ObjectKey,
    /// The rendered `data`, or the source as it stands.
    pub body: Value,
    pub source: Option<Source>,
    /// Identifies the rule's target that this comes from.
    pub origin: u64,
    /// Identifies the target and element, whatever name was rendered for them.
    pub instance_id: Digest,
}

#[derive(Debug, Clone)]
pub struct Source {
    pub resource: Arc<Resource>,
    pub namespace: Text,
    pub uid: String,
    /// Its name, if it lacks the label by which Kyverno knows a source.
    pub unlabelled_name: Option<Text>,
}

#[derive(Debug, Default)]
pub struct Evaluation {
    /// The trigger matches and the preconditions hold.
    pub applies: bool,
    /// An exception covers the trigger.
    pub excepted: bool,
    pub wanted: Vec<Wanted>,
    /// Sources that are confirmed absent. That is an answer, not an error.
    pub missing: Vec<Problem>,
    /// With any of these, `wanted` is not all that is wanted.
    pub errors: Vec<Problem>,
    /// A lookup has not answered yet, so nothing else here counts.
    pub pending: bool,
    /// `random()` or the time was read.
    pub volatile: bool,
    pub steps: usize,
    /// What a message may say of the wanted objects. The problems here have passed it.
    pub secrecy: Secrecy,
    keys: HashSet<ObjectKey>,
}

impl Evaluation {
    /// Of two entries for one object, the first counts.
    pub(in crate::policy) fn want(&mut self, wanted: Wanted) -> Result<(), Problem> {
        if self.wanted.len() >= MAX_WANTED {
            return Err(Problem::at(
                "",
                draft!["one trigger wants more than ", MAX_WANTED, " objects: split the rule"],
            ));
        }
        if self.keys.insert(wanted.key.clone()) {
            self.wanted.push(wanted);
        }
        Ok(())
    }
}

/// Whether a rule runs for a trigger.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Applicability {
    Excepted,
    Inapplicable,
    Applies,
}

pub fn evaluate(rule: &Rule, request: Request<'_>, environment: Environment<'_>, entropy: Entropy) -> Evaluation {
    let run = EvaluationState::new(environment, entropy);
    let mut out = Evaluation::default();
    let verdict = match &rule.action {
        RuleAction::Cel(cel_rule) => cel::generate((rule, cel_rule), request, &run, &mut out),
        _ => judge(rule, request, &run, |_, variables| render_all(rule, variables, &mut out)),
    };
    out.applies = verdict == Ok(Applicability::Applies);
    out.excepted = verdict == Ok(Applicability::Excepted);
    out.errors.extend(verdict.err());
    hide_secret_data(rule, request, &run, &mut out);
    Evaluation { pending: run.pending.get(), volatile: run.volatile.get(), steps: run.steps(), ..out }
}

/// What may be said of an evaluation, as far as it has come.
pub fn secrecy(rule: &Rule, request: Request<'_>, run: &EvaluationState<'_>) -> Secrecy {
    run.exposure.borrow().secrecy(&rule.vocabulary, &[(request.trigger.resource, request.trigger.object)])
}

fn hide_secret_data(rule: &Rule, request: Request<'_>, run: &EvaluationState<'_>, out: &mut Evaluation) {
    out.secrecy = secrecy(rule, request, run);
    if out.secrecy.is_needed() {
        out.wanted.iter_mut().for_each(|wanted| wanted.key = out.secrecy.hide_parts_of(wanted.key.clone()));
    }
    for problem in out.errors.iter_mut().chain(&mut out.missing) {
        *problem = problem.clone().cleared_by(&out.secrecy);
    }
    // A Secret that the rule makes up is as secret as one that it reads, but no name can have come from it.
    if !out.secrecy.is_needed() && out.wanted.iter().any(|wanted| wanted.key.resource.is_secret()) {
        let mut exposure = run.exposure.take();
        exposure.note_secret();
        for Wanted { key, body, .. } in &out.wanted {
            exposure.note_name(&key.namespace);
            exposure.note_name(&key.name);
            exposure.note_object(&key.resource, body);
        }
        out.secrecy = exposure.secrecy(&rule.vocabulary, &[(request.trigger.resource, request.trigger.object)]);
    }
}

/// Calls `act` if the rule applies, with the variables that showed it.
pub fn judge(
    rule: &Rule,
    request: Request<'_>,
    run: &EvaluationState<'_>,
    act: impl for<'v> FnOnce(Cause<'static>, &'v Variables<'v>),
) -> Result<Applicability, Problem> {
    if cel::is_outside_webhooks(request, run)? || is_excepted(request, run)? {
        return Ok(Applicability::Excepted);
    }
    let attempts = if rule.tells_operations_apart() { usize::MAX } else { 1 };
    for cause in request.causes().take(attempts).filter(|cause| rule.matcher.matches(request.trigger, *cause)) {
        let document = request_document(request, cause);
        let variables = Variables::of_rule(run, document.clone(), &rule.context);
        if !passes(rule, &variables)? {
            continue;
        }
        for earlier in rule.yields_to.iter().filter(|earlier| earlier.matcher.matches(request.trigger, cause)) {
            let theirs = Variables::of_rule(run, document.clone(), &earlier.context);
            if passes(earlier, &theirs).map_err(|problem| problem.under(&format!("after rule {}", earlier.id.name)))? {
                return Ok(Applicability::Inapplicable);
            }
        }
        act(cause, &variables);
        return Ok(Applicability::Applies);
    }
    Ok(Applicability::Inapplicable)
}

fn passes<'a>(rule: &Rule, variables: &'a Variables<'a>) -> Result<bool, Problem> {
    let outcome = rule.preconditions.holds(&variables.frame("preconditions"));
    outcome.map_err(|failure| Problem::from(failure).under("preconditions"))
}

fn is_excepted(request: Request<'_>, run: &EvaluationState<'_>) -> Result<bool, Problem> {
    for exception in run.environment.exceptions {
        let Terms::Classic { matcher, conditions, .. } = &exception.terms else { continue };
        let mut causes = request.causes();
        let Some(cause) = causes.find(|cause| matcher.spares(request.trigger, cause.subresource)) else {
            continue;
        };
        let variables = Variables::of_rule(run, request_document(request, cause), &[]);
        let outcome = conditions.holds(&variables.frame("exception"));
        if outcome.map_err(|failure| Problem::from(failure).under("a PolicyException's conditions"))? {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn request_document(request: Request<'_>, cause: Cause<'_>) -> Arc<Value> {
    let Candidate { resource, object, .. } = request.trigger;
    let old_object = match cause.operation {
        Some(Operation::Delete) => Some(object),
        Some(Operation::Update) => request.old_object,
        Some(Operation::Create | Operation::Connect) | None => None,
    };
    let mut document = json!({
        "object": object,
        "oldObject": old_object,
        "operation": cause.operation.map_or(json!(""), |operation| json!(operation)),
        "name": object.meta("name"),
        "namespace": object.meta(if resource.is_namespace() { "name" } else { "namespace" }),
        "kind": {"group": resource.group, "version": resource.version, "kind": resource.kind},
        "resource": {"group": resource.group, "version": resource.version, "resource": resource.plural},
        "subResource": cause.subresource,
        "dryRun": false,
    });
    for (field, value) in request.trigger.admission.iter().flat_map(|admission| admission.request.as_object()).flatten()
    {
        put(&mut document, &[field], value.clone());
    }
    Arc::new(document)
}

/// The elements of a `foreach` that are not null, each with its index.
pub fn elements<'a>(list: &Query, variables: &'a Variables<'a>) -> Result<Vec<(usize, Value)>, Problem> {
    let elements = match list.search(&variables.frame("list")).map_err(|error| Problem::at("list", error))? {
        Value::Array(elements) => elements,
        single => vec![single],
    };
    if elements.len() > MAX_ELEMENTS {
        return Err(Problem::at("list", draft!["it has more than ", MAX_ELEMENTS, " elements: split the rule"]));
    }
    Ok(elements.into_iter().enumerate().filter(|(_, element)| !element.is_null()).collect())
}

fn render_all<'a>(rule: &'a Rule, variables: &'a Variables<'a>, out: &mut Evaluation) {
    for output in rule.outputs() {
        let (errors, missing) = (out.errors.len(), out.missing.len());
        if let Err(problem) = render(output, variables, out) {
            out.errors.push(problem);
        }
        for problem in out.errors.iter_mut().skip(errors).chain(out.missing.iter_mut().skip(missing)) {
            *problem = problem.clone().under(&output.field);
        }
    }
}

fn render<'a>(output: &'a Output, variables: &'a Variables<'a>, out: &mut Evaluation) -> Result<(), Problem> {
    let Some(each) = &output.each else {
        render_targets(output, variables, Digest::default(), out);
        return Ok(());
    };
    for (index, element) in elements(&each.list, variables)? {
        let instance_id = Digest::of(&(&output.field, &element));
        let variables = Variables::of_element(variables, element, index, &each.context, instance_id);
        match each.preconditions.holds(&variables.frame("preconditions")) {
            Ok(true) => render_targets(output, &variables, instance_id, out),
            Ok(false) => {}
            Err(failure) => out.errors.push(Problem::from(failure).under("preconditions")),
        }
    }
    Ok(())
}

fn render_targets<'a>(output: &Output, variables: &'a Variables<'a>, instance_id: Digest, out: &mut Evaluation) {
    for target in &output.targets {
        let instance_id = Digest::of(&(instance_id, target.origin));
        if let Err(problem) = target.render(&variables.frame("target"), instance_id, out) {
            out.errors.push(problem);
        }
    }
}
