//! Takes up the roll-outs that the last leader left, and decides when each is over.

use std::collections::BTreeSet;

use super::state::Engine;
use crate::{
    api::health::RECONCILING,
    controller::{
        generate::stage::{self, Part, Stage},
        report::RolloutPhase,
        status,
    },
    policy::PolicyId,
};

/// It has to come before any evaluation, so that all the work that is left belongs to them.
pub(super) fn resume(Engine { cx, requests, healths, .. }: &mut Engine) {
    for (policy, cause) in requests.unfinished_rollouts() {
        cx.reports.rollouts.begin(&policy, cause, true);
    }
    let reconciling =
        |(policy, _)| Some((PolicyId::clone(policy), healths.get(cx, policy).filter(|own| own.is(RECONCILING))?));
    for (policy, health) in cx.policies.all_live().filter_map(reconciling).collect::<Vec<_>>() {
        cx.reports.rollouts.begin_generation(&policy, health.observed_generation);
    }
}

/// A roll-out succeeds only when nothing of its policy fails or waits.
pub(super) fn conclude(Engine { cx, work, .. }: &mut Engine) {
    cx.reports.rollouts.retain(|policy| cx.policies.has_rules(policy));
    let handled = cx.reports.rollouts.unfinished().filter(|(policy, rollout)| {
        rollout.outstanding() == 0 && stage::is_past(&work.generator, cx, Part::Policy(policy), Stage::Evaluating)
    });
    let is_blocked = |policy: &PolicyId| {
        cx.reports.failures.has_any_of(policy)
            || cx.has_waves_to_go(policy)
            || cx.policies.is_suspended(policy)
            || cx.ledgers.get(policy).engaged_brake().is_some()
            || !status::obstacles(work, cx, policy).is_empty()
    };
    let (blocked, mut done): (BTreeSet<PolicyId>, BTreeSet<PolicyId>) =
        handled.map(|(policy, _)| policy.clone()).partition(is_blocked);
    if !done.is_empty() {
        for policy in work.generator.policies_with_loose_ends() {
            done.remove(policy);
        }
    }
    blocked.iter().for_each(|policy| cx.reports.rollouts.conclude(policy, RolloutPhase::Blocked));
    done.iter().for_each(|policy| cx.reports.rollouts.conclude(policy, RolloutPhase::Succeeded));
}
