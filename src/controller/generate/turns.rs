//! Hands downstreams to workers, takes them back, and wakes those whose wait is over.

pub use super::slots::Turn;
use super::{evaluation, generator::Generator, outcomes::set_failures, triggers};
use crate::{
    controller::{
        context::{Context, Outcome},
        queue::Lane,
    },
    plan::ItemId,
    policy::PolicyId,
};

/// Evaluations between two looks at the network.
const BULK_BATCH: usize = 128;

/// Does a share of the waiting evaluations. Returns whether there was any, and a turn for each free worker.
pub fn start(generator: &mut Generator, cx: &mut Context) -> (bool, Vec<Turn>) {
    generator.slots.fire_timers();
    if !cx.leadership.leads() {
        return (false, Vec::new());
    }
    if generator.items.queue().has_queued() {
        generator.slots.note_progress();
    }
    let has_evaluated = evaluation::evaluate_queued(generator, cx, Lane::Bulk, BULK_BATCH);
    // Every claim is in before bulk writes start, so that the first write is already the winner's.
    let has_every_claim = !generator.items.queue().has_queued();
    if has_every_claim {
        generator.slots.wake_if_progressed();
    }
    // Bulk work would only be set aside, all of it, for the moment that a ledger takes to store.
    let lanes: &[Lane] =
        if has_every_claim && !cx.ledgers.is_any_being_stored() { &[Lane::Fresh, Lane::Bulk] } else { &[Lane::Fresh] };
    let mut turns = Vec::new();
    for lane in lanes {
        while generator.slots.queue().running() < cx.options.workers
            && let Some(turn) = generator.slots.start_turn(*lane)
        {
            turns.push(turn);
        }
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
    let (is_queued_again, awaits_progress) = (slots.end_turn(turn), slots.awaits_progress(key));
    let Some(slot) = slots.get_mut(key) else { return };
    let awaits_resume =
        outcome.is_none() && slot.claims().iter().any(|claim| cx.policies.is_suspended(&claim.item.rule.policy));
    if !awaits_progress && !awaits_resume {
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

pub fn ledger_stored(generator: &mut Generator) {
    generator.slots.note_progress();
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
