//! Hands downstreams to workers, takes them back, and wakes those whose wait is over.

use std::collections::BTreeSet;

use super::{evaluation, generator::Generator, outcomes::set_failures, slot::Slot, triggers};
use crate::{
    api::resource::ObjectKey,
    controller::{
        context::{Context, Outcome},
        queue::{Finding, Lane, Party, Purpose, Workers},
    },
    plan::ItemId,
    policy::PolicyId,
};

pub use super::slots::Turn;

/// Does a share of the waiting evaluations. Returns whether there was any, and a turn for each free worker.
pub fn start(generator: &mut Generator, cx: &mut Context) -> (bool, Vec<Turn>) {
    generator.slots.fire_timers();
    if !cx.leadership.leads() {
        return (false, Vec::new());
    }
    // It is read before evaluating, so that what a costly evaluation renders is written before it is forgotten.
    let is_resting = cx.pace.rest_end(Purpose::Write).is_some();
    let has_evaluated = evaluation::evaluate_backlog(generator, cx);
    if generator.items.take_drained() {
        generator.slots.note_evaluations_done();
    }
    // Bulk writes wait for the claims that could outrank theirs, so that the first write is already the winner's. Those
    // of a costly party are not worth waiting for, and a tenant's outrank nobody's but its own.
    let evaluating = generator.items.queued_rules().map(|rule| Party::of(&rule.policy));
    let evaluating: BTreeSet<Party> = evaluating.filter(|party| !cx.pace.is_costly(party)).collect();
    let has_clusters_claims = !evaluating.iter().any(|party| matches!(party, Party::Policy(_)));
    if has_clusters_claims {
        generator.slots.wake_if_progressed();
    }
    let (workers, slots) = (Workers(cx.options.workers), &mut generator.slots);
    let is_awake = |party: &Party| !(is_resting && cx.pace.is_costly(party));
    let mut turns: Vec<Turn> = std::iter::from_fn(|| slots.start_turn(Lane::Fresh, workers, is_awake)).collect();
    if has_clusters_claims {
        // Its work would only be set aside, all of it, for the moment that its ledger takes to store.
        let is_storing = |party: &Party| matches!(party, Party::Policy(id) if cx.ledgers.get(id).is_being_stored());
        let may_run = |party: &Party| is_awake(party) && !evaluating.contains(party) && !is_storing(party);
        turns.extend(std::iter::from_fn(|| slots.start_turn(Lane::Bulk, workers, may_run)));
    }
    (has_evaluated, turns)
}

/// `outcome` is `None` if the downstream had to wait.
pub fn end(generator: &mut Generator, cx: &mut Context, turn: &Turn, outcome: Option<Outcome>) {
    let (key, slots) = (&turn.key, &mut generator.slots);
    if let Some(outcome) = outcome {
        cx.count_outcome(outcome, turn.queued_at);
    }
    // No watch would tell us when an object without our labels changes, so it is read again at the next turn.
    let was_left_as_it_is = matches!(outcome, None | Some(Outcome::Unchanged | Outcome::Failed));
    if was_left_as_it_is && slots.observed(key).is_some_and(|observed| !observed.labelled) {
        slots.set_observed(key, None);
    }
    let finding = match outcome {
        Some(Outcome::Failed) if slots.get(key).is_some_and(|slot| slot.retry().failures() == 1) => Finding::Fails,
        Some(Outcome::Failed) => Finding::Nothing,
        // A dry run would otherwise never get more than a few workers.
        None | Some(Outcome::Unchanged) if !cx.options.dry_run => Finding::Nothing,
        _ => Finding::Works,
    };
    let (is_queued_again, awaits_progress) = (slots.end_turn(turn, finding), slots.awaits_progress(key));
    let Some(slot) = slots.get_mut(key) else { return };
    // A suspended policy holds its own roll-out open, and never that of another which wants the object too.
    let holds_its_own = |policy: &PolicyId| {
        cx.policies.is_suspended(policy)
            && slot.rollout().is_some_and(|token| cx.reports.rollouts.has_issued(policy, token))
    };
    let mut claimants = slot.claims().iter().filter(|claim| claim.is_active()).map(|claim| &claim.item.rule.policy);
    let awaits_resume = outcome.is_none() && claimants.any(holds_its_own);
    let is_put_off = outcome.is_none() && is_queued_again;
    if !awaits_progress && !awaits_resume && !is_put_off {
        slot.leave_rollout();
    }
    if !is_queued_again && slot.is_empty() {
        set_failures(generator, cx, key, Vec::new());
        generator.slots.remove(key);
    }
}

/// For when a policy or a watch has changed, which may end any wait.
pub fn wake_all(generator: &mut Generator) {
    generator.slots.wake_all();
}

/// Like [`wake_all`], for a change that concerns only the policies of one namespace.
pub fn wake_tenant(generator: &mut Generator, namespace: &str) {
    let slots = &mut generator.slots;
    slots.note_progress();
    let may_be_waiting = |slot: &Slot| {
        let is_tenants = slot.removable().is_none_or(|(_, owner)| owner.rule.policy.is_namespaced());
        (is_tenants && !slot.has_active_claim()) || !slot.failing().is_empty()
    };
    for key in slots.keys_in(namespace) {
        if slots.get(&key).is_some_and(may_be_waiting) {
            slots.push(&key, Lane::Bulk);
        }
    }
}

pub fn ledger_stored(generator: &mut Generator, policy: &PolicyId) {
    generator.slots.wake_for_ledger(policy);
}

/// For when a namespace has come, gone or begun to terminate.
pub fn wake_namespace(generator: &mut Generator, namespace: &str) {
    for key in generator.slots.keys_in(namespace) {
        generator.slots.push_without_backoff(&key, Lane::Fresh);
    }
}

/// For when a rule's `synchronize` has been turned on or off, which changes what becomes of its objects.
pub fn wake_downstreams_of(generator: &mut Generator, policy: &PolicyId) {
    let made =
        generator.slots.keys_where(|_, slot| slot.removable().is_some_and(|(_, owner)| owner.rule.policy == *policy));
    made.iter().for_each(|key| generator.slots.push(key, Lane::Bulk));
}

/// For when a wave has come, which may end the wait of what the policy no longer wants.
pub fn wake_unclaimed_of(generator: &mut Generator, policy: &PolicyId) {
    let is_its = |slot: &Slot| slot.removable().is_some_and(|(_, owner)| owner.rule.policy == *policy);
    let unclaimed = generator.slots.keys_where(|_, slot| !slot.has_active_claim() && is_its(slot));
    unclaimed.iter().for_each(|key| generator.slots.push(key, Lane::Bulk));
}

pub fn retry_downstream(generator: &mut Generator, key: &ObjectKey) {
    generator.slots.push_without_backoff(key, Lane::Bulk);
}

/// Gives everything of a policy that is failing or pausing a turn now.
pub fn retry_now(generator: &mut Generator, cx: &Context, policy: &PolicyId) {
    let slots = &mut generator.slots;
    let affected = slots.keys_where(|_, slot| {
        let mut items = slot.claims().iter().map(|claim| &claim.item).chain(slot.failing());
        slot.is_unusual() && items.any(|id| id.rule.policy == *policy)
    });
    for key in affected {
        slots.get_or_add(&key).end_every_pause();
        slots.push(&key, Lane::Bulk);
    }
    let items = cx
        .policies
        .rules_of(policy)
        .flat_map(|bound| generator.items.of_rule(bound.id()).map(|(uid, _)| ItemId::new(bound.id(), uid)));
    let undecided: Vec<ItemId> = items.filter(|id| generator.items.has_verdict(id) == Some(false)).collect();
    undecided.into_iter().for_each(|id| triggers::input_changed(generator, id, Lane::Bulk));
}
