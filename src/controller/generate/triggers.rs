//! What a rule that generates does on hearing of a trigger, or of a change to one of its inputs.

use std::sync::Arc;

use super::{
    claims,
    generator::Generator,
    item::{Changed, Coverage, Item},
};
use crate::{
    api::{identity::Uid, resource::Text},
    controller::{
        cache::{OneOff, Sighting, Trigger, Via},
        context::Context,
        ledger::recall::{self, Recalled},
        queue::Lane,
    },
    plan::{ClaimEnd, ItemId, may_pass},
    policy::{Admission, Operations, PolicyId, Rule},
};

/// For a trigger that the rule could match. It is queued unless nothing that the rule reads has changed.
pub fn seen(generator: &mut Generator, cx: &mut Context, rule: &Rule, sighting: &Sighting) {
    let Sighting { trigger, old, via } = sighting;
    let (id, entry) = (ItemId::new(&rule.id, &trigger.uid), cx.ledgers.rule(&rule.id));
    let changed = if *via == Via::Event { Changed::Trigger } else { Changed::Input };
    if rule.admission.is_some() {
        // A change gives such a rule no work until a request names the requester. A synchronized one keeps an item
        // all the same, so that the trigger's downstreams are not taken for unwanted.
        if rule.synchronize {
            let requester = || entry.and_then(|entry| recall::requester(entry, &trigger.uid));
            let item = generator.items.get_or_insert(&id, || Item::requested(trigger.clone(), requester()));
            item.set_trigger(rule, trigger.clone());
            generator.items.push(id, changed, via.lane());
        }
        return;
    }

    let known = generator.items.get(&id).map(|item| item.trigger().clone());
    let missed = known.as_ref().map_or(Operations::NONE, |known| trigger.changes_since(known));
    let seen = rule.relevant_operations(sighting.happened().unwrap_or(missed));
    let to_recall = entry.filter(|_| *via == Via::Start);
    let recalled = to_recall.map_or_else(Recalled::default, |entry| {
        recall::for_generating(entry, rule, trigger, known.is_some(), &cx.cache.namespaces)
    });
    let was_unmatched = to_recall.is_some_and(|entry| recall::was_unmatched(entry, &trigger.uid));
    let was_matched = to_recall.is_some_and(|entry| recall::was_matched(entry, &trigger.uid));
    let has_new_view = known.is_none_or(|known| {
        !known.has_view_of(trigger) || known.maker != trigger.maker || known.is_terminating != trigger.is_terminating
    });

    let item = generator.items.get_or_insert(&id, || Item::watched(rule, trigger.clone(), was_unmatched));
    item.set_trigger(rule, trigger.clone());
    let was_dormant = item.operations() == Operations::NONE;
    item.add_operations(seen | recalled.operations);
    if recalled.is_eligible {
        item.admit();
    }
    if was_matched {
        item.recall_match();
    }
    let has_changed = seen != Operations::NONE;
    if has_changed {
        item.note_trigger_change(old.clone().filter(|_| rule.reads_old_object));
    }
    let minds_the_change = has_changed && (!rule.synchronize || rule.tells_operations_apart());
    let wakes_up = was_dormant && item.operations() != Operations::NONE;
    if has_new_view || minds_the_change || wakes_up || *via == Via::Start {
        generator.items.push(id, changed, via.lane());
    } else if has_changed {
        cx.metrics.writes_skipped.inc_by(item.claims().len() as u64);
    }
}

/// The trigger no longer matches, or is gone.
pub fn left(generator: &mut Generator, cx: &mut Context, id: &ItemId, end: ClaimEnd) {
    let Some(item) = generator.items.get(id) else { return };
    let end = if item.coverage() == Coverage::Excepted { ClaimEnd::Excepted } else { end };
    if generator.items.is_queued(id) || cx.reports.failures.has(id) {
        cx.count_dropped("trigger_gone");
    }
    claims::end_item(generator, cx, id, end);
}

pub fn end(generator: &mut Generator, cx: &mut Context, id: &ItemId, end: ClaimEnd) {
    claims::end_item(generator, cx, id, end);
}

pub fn start_one_off(generator: &mut Generator, id: &ItemId, one_off: OneOff) {
    generator.items.get_or_insert(id, || Item::one_off(one_off));
    generator.items.push(id.clone(), Changed::Nothing, Lane::Fresh);
}

/// Something other than the item's trigger has changed.
pub fn input_changed(generator: &mut Generator, id: ItemId, lane: Lane) {
    generator.items.push(id, Changed::Input, lane);
}

/// A lookup has answered, or can be trusted more or less than before.
pub fn lookup_answered(generator: &mut Generator, id: ItemId, lane: Lane) {
    // A first answer only completes the evaluation that asked for it, whatever caused that.
    let changed = if generator.items.is_pending(&id) { Changed::Nothing } else { Changed::Input };
    generator.items.push(id, changed, lane);
}

pub fn namespace_seen(generator: &mut Generator, namespace: &Text) {
    for id in generator.items.take_awaiting(namespace) {
        generator.items.push(id, Changed::Nothing, Lane::Fresh);
    }
}

/// An UpdateRequest asks for the item to be run. `reported` is there if it carries an admission request, with the
/// trigger as it was before, if the rule reads that.
pub fn requested(
    generator: &mut Generator,
    id: &ItemId,
    operations: Operations,
    reported: Option<Option<Arc<Trigger>>>,
) {
    let Some(item) = generator.items.get_mut(id) else { return };
    item.add_operations(operations);
    item.admit();
    if let Some(old) = reported {
        item.note_reported_change(old);
    }
    generator.items.push(id.clone(), Changed::Nothing, Lane::Bulk);
}

/// Returns whether the item now serves this requester.
pub fn offer_requester(generator: &mut Generator, cx: &mut Context, id: &ItemId, admission: Admission) -> bool {
    let is_taken = generator.items.get_mut(id).is_some_and(|item| item.offer_requester(admission));
    if is_taken {
        cx.ledgers.get_mut(&id.rule.policy).save_before_writing();
        generator.items.push(id.clone(), Changed::Nothing, Lane::Fresh);
    }
    is_taken
}

/// Has the rules that may inherit from a policy's deleted rules say what they would want.
pub fn wake_heirs(generator: &mut Generator, cx: &Context, of: &PolicyId) {
    for heir in cx.policies.rules().filter(|bound| may_pass(of, &bound.id().policy)) {
        let items = generator.items.of_rule(heir.id()).map(|(uid, item)| (ItemId::new(heir.id(), uid), item));
        // A synchronized rule has its claims in place already, unless it looked for the objects and found them.
        let is_silent = |(id, item): &(ItemId, &Item)| {
            !heir.rule.synchronize || (item.claims().is_empty() && !cx.cache.lookups.reads_of(id).is_empty())
        };
        let silent: Vec<ItemId> = items.filter(is_silent).map(|(id, _)| id).collect();
        silent.into_iter().for_each(|id| input_changed(generator, id, Lane::Bulk));
    }
}

/// For an object that a claim has made pass for a downstream, and that turns out to be someone else's.
pub(super) fn reconsider(generator: &mut Generator, cx: &Context, trigger: &Uid) {
    for id in cx.policies.rules().map(|bound| ItemId::new(bound.id(), trigger)) {
        if generator.items.get(&id).is_some_and(|item| item.trigger().maker.is_uncertain()) {
            generator.items.push(id, Changed::Nothing, Lane::Bulk);
        }
    }
}

/// For when rules have been given all their triggers.
pub fn sort_backlog(generator: &mut Generator) {
    generator.items.sort_bulk();
}
