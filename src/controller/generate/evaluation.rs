//! Evaluates items, and records what comes of it: their claims, their reads and their failures.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{
    claims::{self, Extent},
    generator::Generator,
    handover,
    item::Coverage,
    rendering::{self, Rendered},
    requesters,
};
use crate::{
    controller::{
        cache::Asked,
        context::{Context, RunResult},
        ledger::Eligibility,
        queue::{Lane, Pace, Party, Purpose},
        report::{NewFailure, nameless_reference, reference, summarise},
        staging::namespace_of,
    },
    plan::{ClaimMode, ItemId, Presence, Rendering},
    policy::{Evaluation, Operations},
};

/// What any item costs besides its expressions.
const STEPS_PER_ITEM: usize = 1_000;
/// What is evaluated between two looks at the network: about five milliseconds.
const STEPS_PER_BATCH: usize = 128 * STEPS_PER_ITEM;
/// A new trigger can concern a thousand policies, whose claims should all be in before the first write.
const STEPS_PER_FRESH_BATCH: usize = 16 * STEPS_PER_BATCH;

/// Evaluates what has just changed, before a decision is made. What is costly is left to [`evaluate_backlog`].
pub fn evaluate_fresh(generator: &mut Generator, cx: &mut Context) {
    evaluate_batch(generator, cx, Lane::Fresh, STEPS_PER_FRESH_BATCH, Pace::is_costly);
}

/// Returns whether anything was evaluated.
pub(super) fn evaluate_backlog(generator: &mut Generator, cx: &mut Context) -> bool {
    let evaluate_lane = |lane| {
        let is_resting = |pace: &Pace, party: &Party| pace.rest_of(party, Purpose::Queued(lane)).is_some();
        evaluate_batch(generator, cx, lane, STEPS_PER_BATCH, is_resting)
    };
    [Lane::Fresh, Lane::Bulk].map(evaluate_lane).contains(&true)
}

/// For a turn that needs the item's content or its claims now.
pub(super) fn evaluate_for_write(generator: &mut Generator, cx: &mut Context, id: &ItemId, lane: Lane) {
    let steps = evaluate(generator, cx, id, lane);
    cx.pace.note_evaluation(Party::of(&id.rule.policy), Purpose::Write, steps);
}

fn evaluate_batch(
    generator: &mut Generator,
    cx: &mut Context,
    lane: Lane,
    most_steps: usize,
    has_to_wait: impl Fn(&Pace, &Party) -> bool,
) -> bool {
    let (mut total, mut by_party) = (0, BTreeMap::<Party, usize>::new());
    while total < most_steps
        && let Some(next) = generator.items.next(lane, |party| {
            by_party.get(party).is_none_or(|steps| *steps < STEPS_PER_BATCH) && !has_to_wait(&cx.pace, party)
        })
    {
        let steps = STEPS_PER_ITEM + evaluate(generator, cx, &next.key, lane);
        generator.items.charge(&next, steps);
        cx.pace.note_evaluation(next.party.clone(), Purpose::Queued(lane), steps);
        *by_party.entry(next.party).or_default() += steps;
        total += steps;
    }
    total > 0
}

/// Runs an item's rule, unless its work is done once and there is none to do. Returns the steps that it took.
///
/// An item with nothing to do is still evaluated for two reasons: its trigger may have come to match without changing,
/// and it may inherit a deleted rule's downstream.
fn evaluate(generator: &mut Generator, cx: &mut Context, id: &ItemId, lane: Lane) -> usize {
    requesters::recover(generator, cx, id);
    let (began, was_queued) = (Instant::now(), generator.items.dequeue(id));
    let Some((bound, item)) =
        cx.policies.rule(&id.rule).filter(|bound| bound.is_running()).zip(generator.items.get(id))
    else {
        return 0;
    };
    let _span = tracing::debug_span!("item", rule = %id.rule, trigger = %item.trigger().key).entered();
    let is_once = !item.is_synchronized();
    let is_idle = is_once && item.operations() == Operations::NONE;
    let may_come_to_match = item.eligibility() != Eligibility::TooOld && bound.rule.follows_surroundings();
    let may_inherit = is_idle && handover::may_inherit(cx, &id.rule);
    if is_idle && !may_come_to_match && !may_inherit {
        rest(generator, cx, id, lane);
        return 0;
    }
    let mut rendered = rendering::render(&generator.slots, cx, id, bound, item);
    #[cfg(test)]
    {
        generator.times_rendered += 1;
    }
    let evaluation = &rendered.rendering.evaluation;
    if was_queued && !evaluation.pending {
        let result = RunResult::of(!evaluation.errors.is_empty(), evaluation.applies && !rendered.is_dormant);
        cx.count_run(&bound.rule, item.trigger(), item.operations(), result, began);
    }
    let steps = rendered.steps;
    // Which revision serves a namespace depends on its age.
    let namespace = namespace_of(&item.trigger().key).clone();
    if rendered.awaits_wave && cx.cache.namespaces.presence(&namespace) == Presence::Absent {
        generator.items.await_namespace(id, &namespace);
    }

    let is_decided = record_verdict(generator, cx, id, &mut rendered, may_come_to_match);
    record(generator, cx, id, rendered, Situation { is_once, may_inherit, is_decided }, lane);
    steps
}

struct Situation {
    is_once: bool,
    may_inherit: bool,
    /// The evaluation has said all that the item wants.
    is_decided: bool,
}

fn record(
    generator: &mut Generator,
    cx: &mut Context,
    id: &ItemId,
    rendered: Rendered,
    situation: Situation,
    lane: Lane,
) {
    let Situation { is_once, may_inherit, is_decided } = situation;

    let Rendered {
        rendering: Rendering { evaluation, desired },
        mut asked,
        is_dormant,
        extents,
        is_trigger_unreadable,
        ..
    } = rendered;
    if generator.items.has_verdict(id) == Some(true) || (is_once && !may_inherit) {
        generator.items.set_decided(id);
    } else {
        generator.items.set_undecided(id, extents, !is_dormant);
    }
    let (is_denied, awaits_review) = (!asked.denied.is_empty(), !asked.unreviewed.is_empty());
    if is_denied || awaits_review {
        let (scope, lacking) = (cx.scope_of(&id.rule.policy), asked.denied.union(&asked.unreviewed));
        lacking.for_each(|wanted| cx.cache.permissions.ask(&scope, wanted.clone(), Some(id)));
    }
    // Permissions are renewed every minute, which must not disturb the item's claims, reads and failures.
    if awaits_review {
        return claims::set_pending(generator, id, true);
    }
    // Work that is done once does not follow its lookups.
    if is_once && is_dormant && !evaluation.pending {
        asked = Asked::default();
    }
    asked.kept.iter().for_each(|read| cx.cache.lookups.keep_open(read, &id.rule.policy));
    cx.cache.lookups.set_reads(id, asked.reads.into_iter().collect());
    claims::set_pending(generator, id, evaluation.pending);
    if evaluation.pending {
        tracing::debug!("waiting for a lookup");
        return claims::replace(generator, cx, id, Vec::new(), ClaimMode::Dormant, Extent::Part, lane);
    }

    tracing::debug!(applies = evaluation.applies, objects = desired.len(), is_decided, is_dormant, "evaluated");
    // A denial is asked about again and again, and may be all that keeps a dormant trigger from its downstream.
    report_failure(generator, cx, id, &evaluation, is_dormant && !is_denied, is_trigger_unreadable);
    let mode = match (is_once, is_dormant) {
        (true, true) if !may_inherit => return rest(generator, cx, id, lane),
        (_, true) => ClaimMode::Dormant,
        (true, false) => ClaimMode::Once,
        (false, false) => ClaimMode::Synchronized,
    };
    if !is_once && is_dormant && evaluation.applies {
        note_passed_over(generator, cx, id);
    }
    // The label would be written with the controller's rights, so a policy that acts as an account goes without.
    let may_label = || !cx.policies.is_suspended(&id.rule.policy) && cx.scope_of(&id.rule.policy).account().is_none();
    if !is_dormant && cx.is_kyvernos(&id.rule.policy) && may_label() {
        desired
            .iter()
            .filter_map(|object| object.unlabelled_source.as_ref())
            .for_each(|source| generator.sources.add(source));
    }
    claims::replace(generator, cx, id, desired, mode, if is_decided { Extent::Whole } else { Extent::Part }, lane);
    generator.slots.wake_for_verdict(&id.trigger);
    claims::finish_item_if_done(generator, cx, id);
}

/// Returns whether the evaluation has said all that the item wants.
fn record_verdict(
    generator: &mut Generator,
    cx: &mut Context,
    id: &ItemId,
    rendered: &mut Rendered,
    may_come_to_match: bool,
) -> bool {
    let Some(item) = generator.items.get_mut(id) else { return false };
    let evaluation = &rendered.rendering.evaluation;
    let is_decided = !rendered.is_undecided && !evaluation.pending && evaluation.errors.is_empty();
    if may_come_to_match && rendered.is_dormant && evaluation.applies && item.eligibility() == Eligibility::Unmatched {
        item.add_operations(Operations::ANY_LIVE);
        rendered.is_dormant = false;
    }
    item.note_evaluated(evaluation.applies, rendered.awaits_wave);
    if is_decided && item.note_verdict(evaluation.applies) && may_come_to_match {
        cx.ledgers.get_mut(&id.rule.policy).save_soon();
    }
    item.set_coverage(match evaluation {
        _ if !is_decided => Coverage::Unknown,
        Evaluation { excepted: true, .. } => Coverage::Excepted,
        Evaluation { missing, .. } if !missing.is_empty() => Coverage::LacksSource,
        _ => Coverage::Complete,
    });
    is_decided
}

/// Nothing is reported for a trigger whose namespace is going. If it is only so new that its watch has not shown it
/// yet, the item is evaluated again when it does.
fn report_failure(
    generator: &mut Generator,
    cx: &mut Context,
    id: &ItemId,
    evaluation: &Evaluation,
    is_dormant: bool,
    is_trigger_unreadable: bool,
) {
    let Some(item) = generator.items.get(id) else { return };
    let trigger = item.trigger().clone();
    let is_vanishing = !item.is_one_off() && cx.cache.namespaces.presence(&trigger.key.namespace) != Presence::Live;
    let message =
        summarise(evaluation.errors.iter().chain(&evaluation.missing)).map(|draft| evaluation.secrecy.clear(draft));
    let is_terminating_namespace = trigger.is_terminating && trigger.key.resource.is_namespace() && !item.is_one_off();
    if is_vanishing && message.is_some() {
        generator.items.await_namespace(id, &trigger.key.namespace);
    }
    match message {
        Some(message) if !is_dormant && !is_vanishing && !is_terminating_namespace => {
            let trigger = if is_trigger_unreadable {
                nameless_reference(&trigger.key)
            } else {
                reference(&trigger.key, &trigger.uid)
            };
            let failure = NewFailure { trigger, related: None, message, retries: 0 };
            cx.reports.failures.set(id, None, failure);
        }
        _ => cx.reports.failures.clear(id, None),
    }
}

/// Keeps the next start from taking a trigger for one that matched when it was created.
fn note_passed_over(generator: &Generator, cx: &mut Context, id: &ItemId) {
    let Some((item, entry)) = generator.items.get(id).zip(cx.ledgers.rule(&id.rule)) else { return };
    let since_birth = item.trigger().history.since(entry.born).without(Operations::STATUS);
    if item.operations() != Operations::NONE && since_birth.without(item.operations()) != Operations::NONE {
        cx.ledgers.get_mut(&id.rule.policy).add_passed_over(&id.rule.name, &id.trigger);
    }
}

/// Drops what is left of an earlier evaluation, for an item that has nothing to do until its trigger changes.
fn rest(generator: &mut Generator, cx: &mut Context, id: &ItemId, lane: Lane) {
    cx.cache.lookups.set_reads(id, Vec::new());
    claims::set_pending(generator, id, false);
    claims::replace(generator, cx, id, Vec::new(), ClaimMode::Dormant, Extent::Whole, lane);
    generator.items.set_decided(id);
    if let Some(item) = generator.items.get_mut(id).filter(|item| item.coverage() == Coverage::Unknown) {
        item.set_coverage(Coverage::Complete);
    }
    generator.slots.wake_for_verdict(&id.trigger);
}
