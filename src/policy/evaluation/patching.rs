//! Evaluates a rule that patches: first which targets a trigger calls for, then what each becomes.

use std::sync::Arc;

use serde_json::Value;

use super::{
    cel,
    evaluate::{Request, elements, judge, request_document, secrecy},
    inserted,
    target_selector::TargetSelector,
};
use crate::{
    api::{
        object::{Digest, Object},
        resource::Resource,
    },
    expr::{Conditions, Error, Reads},
    message::{Secrecy, draft},
    patch::{self, Strictness},
    policy::{
        context::variables::{Entropy, Environment, EvaluationState, Variables},
        document::problem::Problem,
        matching::cause::Cause,
        rule::{
            model::{Rule, RuleAction},
            mutation::{EachPatch, Mutation, Patch},
        },
    },
};

/// Each copies the target, and nested lists multiply.
const MAX_PATCHES: usize = 10_000;

#[derive(Debug, Default)]
pub struct TargetSearch {
    /// Why the rule runs, if it does.
    pub cause: Option<Cause<'static>>,
    pub selectors: Vec<TargetSelector>,
    /// With any of these, `selectors` is not all that is wanted.
    pub errors: Vec<Problem>,
    /// What a message may say of the selectors. The errors have passed it.
    pub secrecy: Secrecy,
}

/// What a rule makes of one target.
#[derive(Debug)]
pub enum Patched {
    /// This is the target as it stands when the rule passes it over.
    Into(Value),
    /// The target lacks a key that its own preconditions read.
    Skipped(Problem),
}

/// One object that a [`TargetSelector`] found.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub cause: Cause<'a>,
    pub selector: &'a TargetSelector,
    pub object: &'a Value,
}

pub fn find_targets(rule: &Rule, request: Request<'_>, environment: Environment<'_>, entropy: Entropy) -> TargetSearch {
    let run = EvaluationState::new(environment, entropy);
    let mut search = match &rule.action {
        RuleAction::Cel(cel_rule) => cel::find_targets((rule, cel_rule), request, &run),
        _ => find_listed_targets(rule, request, &run),
    };
    search.secrecy = secrecy(rule, request, &run);
    search.errors = search.errors.into_iter().map(|problem| problem.cleared_by(&search.secrecy)).collect();
    search
}

fn find_listed_targets(rule: &Rule, request: Request<'_>, run: &EvaluationState<'_>) -> TargetSearch {
    let mut search = TargetSearch::default();
    let judged = judge(rule, request, run, |cause, variables| {
        search.cause = Some(cause);
        let RuleAction::Patch(mutation) = &rule.action else { return };
        for (index, target) in mutation.targets.iter().enumerate() {
            match target.selectors(index, &variables.frame(&target.field)) {
                Ok(selectors) => search.selectors.extend(selectors),
                Err(problem) => search.errors.push(problem.under(&target.field)),
            }
        }
    });
    search.errors.extend(judged.err());
    search
}

pub fn patch(
    rule: &Rule,
    request: Request<'_>,
    subject: Subject<'_>,
    environment: Environment<'_>,
    entropy: Entropy,
) -> Result<Patched, Problem> {
    let run = EvaluationState::new(environment, entropy);
    run.exposure.borrow_mut().note_object(&subject.selector.selection.resource, subject.object);
    let patched = match &rule.action {
        RuleAction::Patch(mutation) => {
            let variables = Variables::of_rule(&run, request_document(request, subject.cause), &rule.context);
            patch_one(mutation, &variables, subject)
        }
        RuleAction::Cel(cel_rule) => cel::patch((rule, cel_rule), request, subject, None, &run).map(Patched::Into),
        RuleAction::Generate(_) => Ok(Patched::Into(subject.object.clone())),
    };
    let cleared = |problem: Problem| problem.cleared_by(&secrecy(rule, request, &run));
    match patched.map_err(cleared)? {
        Patched::Skipped(problem) => Ok(Patched::Skipped(cleared(problem))),
        patched => Ok(patched),
    }
}

fn patch_one<'a>(mutation: &'a Mutation, of_rule: &'a Variables<'a>, subject: Subject<'_>) -> Result<Patched, Problem> {
    let Subject { selector, object, .. } = subject;
    let Some(entry) = mutation.targets.get(selector.entry) else { return Ok(Patched::Into(object.clone())) };
    let instance_id = Digest::of(&(object.meta("uid"), selector.entry));
    let variables = Variables::of_target(of_rule, object.clone(), &entry.context, instance_id);
    let mut patching = Patching { resource: &selector.selection.resource, object: object.clone(), applied: 0 };
    match entry.preconditions.holds(&variables.frame("preconditions")) {
        Ok(true) => patching.apply(&mutation.patch, &variables).map_err(|problem| problem.under("mutate"))?,
        Ok(false) => {}
        Err(failure) => {
            let is_skipped = matches!(failure.error, Error::UnknownKey(_)) && lacks_a_key(object, &entry.preconditions);
            let problem = Problem::from(failure).under("preconditions").under(&entry.field);
            return if is_skipped { Ok(Patched::Skipped(problem)) } else { Err(problem) };
        }
    }
    Ok(Patched::Into(patching.object))
}

/// A key that the trigger or a lookup lacks is an error like any other.
fn lacks_a_key(target: &Value, preconditions: &Conditions) -> bool {
    let mut reads = Reads::default();
    preconditions.reads(&mut reads);
    reads.paths.iter().filter_map(|path| path.split_first()).filter(|(root, _)| *root == "target").any(|(_, keys)| {
        // What is read of a list's elements is not known, so any of it may be missing.
        keys.iter().try_fold(target, |value, key| value.get(key)).is_none_or(Value::is_array)
    })
}

struct Patching<'r> {
    resource: &'r Arc<Resource>,
    object: Value,
    applied: usize,
}

impl Patching<'_> {
    fn apply<'a>(&mut self, patch: &'a Patch, variables: &'a Variables<'a>) -> Result<(), Problem> {
        let frame = variables.frame("patch");
        self.object = match patch {
            Patch::Strategic(template) => {
                let merge = || -> Result<Value, Problem> {
                    let document = template.render_guarded(&frame, &inserted::no_patch_syntax)?;
                    let schemas =
                        if patch::has_lists(&document) { frame.run.schemas(self.resource)? } else { Arc::default() };
                    Ok(patch::strategic_merge(&self.object, &document, schemas.shape(self.resource))?)
                };
                merge().map_err(|problem| problem.under(Patch::STRATEGIC))?
            }
            Patch::Json(template) => {
                let apply = |operations| patch::json_patch(&self.object, &operations, Strictness::Lenient);
                template.render(&frame).and_then(apply).map_err(|error| Problem::from(error).under(Patch::JSON))?
            }
            Patch::Each(entries) => {
                return entries.iter().enumerate().try_for_each(|(index, each)| {
                    self.apply_each(each, index, variables).map_err(|p| p.under(&format!("foreach[{index}]")))
                });
            }
        };
        // Each patch is paid for by the size of what it copies.
        Ok(frame.run.charge_copy(&self.object)?)
    }

    fn apply_each<'a>(&mut self, each: &'a EachPatch, entry: usize, outer: &'a Variables<'a>) -> Result<(), Problem> {
        let mut elements = elements(&each.list, outer)?;
        if each.descending {
            elements.reverse();
        }
        for (index, element) in elements {
            self.applied += 1;
            if self.applied > MAX_PATCHES {
                return Err(Problem::at(
                    "list",
                    draft!["one target gets more than ", MAX_PATCHES, " patches: use fewer"],
                ));
            }
            let instance_id = Digest::of(&(outer.instance_id, entry, index));
            let variables = Variables::of_element(outer, element, index, &each.context, instance_id);
            let holds = each.preconditions.holds(&variables.frame("preconditions"));
            if holds.map_err(|failure| Problem::from(failure).under("preconditions"))? {
                self.apply(&each.patch, &variables)?;
            }
        }
        Ok(())
    }
}
