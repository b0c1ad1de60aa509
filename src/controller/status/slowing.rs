//! What a policy's status says while its work is slowed for the sake of the others.

use crate::{
    controller::{
        context::Context,
        queue::{Party, SLOW_TURN},
        work::Work,
    },
    policy::PolicyId,
};

pub fn notices(work: &Work, cx: &Context, policy: &PolicyId) -> Vec<String> {
    let (party, rules) = (Party::of(policy), || cx.policies.rules_of(policy));
    let has_evaluations = || {
        work.generator.items().has_queued_of(policy)
            || (rules().any(|bound| bound.rule.patches()) && work.mutator.queue().is_running_for(&party))
    };
    let whose = if policy.is_namespaced() { "the expressions of this namespace's policies" } else { "its expressions" };
    let costly = (cx.pace.is_costly(&party) && has_evaluations())
        .then(|| format!("slowed down, because {whose} take long to evaluate: read or compare fewer objects"));

    // Between the retries of a write that timed out, none is under way.
    let is_failing = || cx.reports.failures.lasting(policy).next().is_some();
    let slow_kinds = work.generator.slots().workers().slow_kinds(&party);
    let slow_kinds = slow_kinds
        .filter(|(kind, is_running)| (*is_running || is_failing()) && rules().any(|bound| bound.may_make(kind)));
    let slow = slow_kinds.map(|(resource, _)| &resource.kind).min().map(|kind| {
        let seconds = SLOW_TURN.as_secs();
        format!("slowed down, because a write of a {kind} takes over {seconds} seconds: check its admission webhooks")
    });
    costly.into_iter().chain(slow).collect()
}
