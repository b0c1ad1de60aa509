//! Where a CEL policy behaves differently from the classic rule, however well the rule is translated.

use super::{generation::is_clone, triggers::Triggers};
use crate::{
    api::policy::{self as api, Generate, Operation},
    policy::{Problem, Rule},
};

/// Whether two rules of one sort may write the same object, as far as their text shows.
pub fn are_rivals(one: &api::Rule, other: &api::Rule) -> bool {
    let Some((one, other)) = one.generate.as_ref().zip(other.generate.as_ref()) else { return true };
    let may_be_same = |one: &Option<String>, other: &Option<String>| {
        one == other || [one, other].iter().any(|text| text.as_deref().is_none_or(|text| text.contains("{{")))
    };
    may_be_same(&one.target.kind, &other.target.kind) && may_be_same(&one.target.name, &other.target.name)
}

pub fn of_generate(rule: &Rule, generate: &Generate, triggers: &Triggers, has_rival: bool) -> Vec<Problem> {
    let loops = generate.foreach.iter().flatten().map(|each| &each.target);
    let clones = [&generate.target].into_iter().chain(loops).any(is_clone);
    let differences = [
        (
            !rule.synchronize && triggers.any_runs_on(Operation::Update),
            "generate.synchronize",
            "without it, a GeneratingPolicy still overwrites its object whenever the trigger changes, where the classic rule \
             left it alone. If people edit these objects, keep only CREATE among the new policy's operations",
        ),
        (
            has_rival,
            "generate.name",
            "of two rules that want one object the earlier won, and of the new policies the older wins: create them in order",
        ),
        (
            rule.synchronize,
            "generate",
            "after an edit that renames or moves what it generates, a GeneratingPolicy deletes the old objects, \
             where the classic rule released them",
        ),
        (
            rule.synchronize && !triggers.any_runs_on(Operation::Update) && triggers.any_runs_on(Operation::Create),
            "match",
            "on Kyverno, though not on Offshoot, a synchronized GeneratingPolicy that does not list UPDATE deletes a \
             trigger's objects when the trigger is updated",
        ),
        (
            rule.synchronize && clones && rule.orphan == Some(false),
            "generate.orphanDownstreamOnPolicyDelete",
            "on Kyverno, though not on Offshoot, a GeneratingPolicy's clones stay when it is deleted, whatever this says",
        ),
    ];
    those_that_apply(differences).chain(of_operations(rule)).collect()
}

pub fn of_mutate(rule: &Rule, triggers: &Triggers, is_one_of_several: bool) -> Vec<Problem> {
    let differences = [
        (
            !rule.serves_existing && rule.admission.is_none() && !triggers.run_only_on(Operation::Delete),
            "mutate.mutateExistingOnPolicyUpdate",
            "a MutatingPolicy also runs once for each existing trigger when it is applied or edited, as if for an update, \
             which the classic rule did not. If the patch restarts or drains something, add the matchCondition \
             oldObject != null, which also skips new triggers and changes made while the controller is down",
        ),
        (
            is_one_of_several,
            "mutate",
            "each rule and each of its targets is now a policy of its own. They run in no fixed order, and an object that \
             two of them name is patched by both",
        ),
    ];
    those_that_apply(differences).chain(of_operations(rule)).collect()
}

fn of_operations(rule: &Rule) -> impl Iterator<Item = Problem> {
    those_that_apply([(
        rule.serves_existing && (rule.reads_operation || rule.reads_old_object || rule.matcher.lists_operations()),
        "match",
        "a trigger that exists already has no operation for a classic rule, and counts as updated or created for a CEL policy",
    )])
}

fn those_that_apply<const N: usize>(
    differences: [(bool, &'static str, &'static str); N],
) -> impl Iterator<Item = Problem> {
    differences.into_iter().filter(|(applies, ..)| *applies).map(|(_, field, message)| Problem::at(field, message))
}
