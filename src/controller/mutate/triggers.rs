//! What a rule that patches does on hearing of a trigger, or of a change to one of its inputs.

use std::sync::Arc;

use super::{
    changes,
    item::{PatchItem, Watched},
    keeping,
    mutator::Mutator,
    own_writes::Unattributed,
    work::Change,
};
use crate::{
    api::identity::Version,
    controller::{
        cache::{OneOff, Sighting, Trigger, Via},
        context::Context,
        ledger::{Eligibility, recall},
        queue::Lane,
    },
    plan::ItemId,
    policy::{Operations, PolicyId, Rule, RuleId},
};

/// For a trigger that the rule could match. With `is_our_downstream`, what has happened to it was our own write.
pub fn seen(mutator: &mut Mutator, cx: &mut Context, rule: &Rule, sighting: &Sighting, is_our_downstream: bool) {
    let Sighting { trigger, old, via } = sighting;
    let (id, lane) = (ItemId::new(&rule.id, &trigger.uid), via.lane());
    let known = mutator.items.get(&id).map(|item| item.trigger().clone());
    keep_item(mutator, cx, rule, sighting);

    let relevant = |operations| rule.relevant_operations(operations).when(!is_our_downstream);
    if *via == Via::Start {
        let recalled =
            cx.ledgers.rule(&rule.id).map(|entry| recall::for_patching(entry, rule, trigger, known.is_some()));
        let owed = relevant(recalled.unwrap_or_default());
        if owed == Operations::NONE {
            if cx.ledgers.rule(&rule.id).is_some_and(|entry| recall::was_matched(entry, &trigger.uid))
                && let Some(watched) = mutator.items.watched_mut(&id)
            {
                watched.eligibility.recall_match();
            }
            changes::run_now(mutator, &id, lane);
        } else {
            changes::add(mutator, cx, &id, Change::new(owed), lane);
        }
        if keeping::is_kept(mutator, cx, &id) {
            keeping::look_again(mutator, cx, &id, None, lane);
        } else if !mutator.works.contains_key(&id) {
            // The rule may have kept its targets until this edit.
            cx.cache.lookups.set_reads(&id, Vec::new());
            mutator.keeping.forget(&id);
        }
    }

    let old = old.clone().or(known);
    let missed = old.as_ref().map_or(Operations::NONE, |old| trigger.changes_since(old));
    let operations = relevant(sighting.happened().unwrap_or(missed));
    if operations != Operations::NONE {
        // An object that first shows in a list may have had any number of versions before.
        let previous = old.as_ref().map(|old| old.history.version).or((*via != Via::Event).then(Version::default));
        let change = Change { old: old.filter(|_| rule.reads_old_object), ..Change::new(operations) };
        changes::attribute(mutator, cx, Unattributed { id, trigger: trigger.clone(), previous, change, lane });
    } else if *via == Via::Start {
        changes::run_if_namespace_now_matches(mutator, cx, &id, lane);
    }
}

fn keep_item(mutator: &mut Mutator, cx: &Context, rule: &Rule, sighting: &Sighting) {
    let (trigger, happened) = (&sighting.trigger, sighting.happened());
    let (id, entry) = (ItemId::new(&rule.id, &trigger.uid), cx.ledgers.rule(&rule.id));
    let was_unmatched =
        sighting.via == Via::Start && entry.is_some_and(|entry| recall::was_unmatched(entry, &trigger.uid));
    mutator.items.add(&id, || {
        let eligibility = if was_unmatched { Eligibility::Unmatched } else { Eligibility::TooOld };
        PatchItem::Watched(Watched {
            trigger: trigger.clone(),
            changed_at: None,
            eligibility,
            namespace_version: Version::default(),
        })
    });
    let Some(watched) = mutator.items.watched_mut(&id) else { return };
    watched.trigger = trigger.clone();
    let since_birth = || entry.map(|entry| trigger.history.since(entry.born)).unwrap_or_default();
    let has_changed = rule.relevant_operations(happened.unwrap_or_else(since_birth)) != Operations::NONE;
    if rule.serves_existing || was_unmatched || has_changed {
        watched.eligibility.admit();
    }
    if has_changed && happened.is_some() {
        watched.changed_at = Some(trigger.history.version);
    }
    if let Some(work) = mutator.works.get_mut(&id) {
        work.set_leaving(false);
    }
}

/// The trigger no longer matches, or is gone. If our own patch did that, the item stays until its work is done.
pub fn left(mutator: &mut Mutator, cx: &mut Context, id: &ItemId) {
    if mutator.own_writes.has_just_patched(&id.trigger)
        && let Some(work) = mutator.works.get_mut(id)
    {
        return work.set_leaving(true);
    }
    if cx.reports.failures.has(id) {
        cx.count_dropped("trigger_gone");
    }
    changes::end_item(mutator, cx, id);
}

pub fn start_one_off(mutator: &mut Mutator, cx: &mut Context, id: &ItemId, one_off: OneOff) {
    let change = Change { old: one_off.old.clone(), ..Change::new(one_off.operations) };
    mutator.items.add(id, || PatchItem::OneOff(one_off));
    // The last leader may have started a round for it.
    if mutator.works.contains_key(id) {
        changes::run_now(mutator, id, Lane::Fresh);
    } else {
        changes::add(mutator, cx, id, change, Lane::Fresh);
    }
}

/// Something other than the item's trigger has changed. Failing work may now succeed, but only a rule that keeps its
/// targets patched runs anew.
pub fn input_changed(mutator: &mut Mutator, cx: &mut Context, id: &ItemId, lane: Lane) {
    if keeping::is_kept(mutator, cx, id) {
        keeping::look_again(mutator, cx, id, None, lane);
    }
    let still_lacks_targets =
        mutator.works.get(id).is_some_and(|work| work.awaits_targets()) && !cx.cache.lookups.has_found_any(id);
    if !still_lacks_targets {
        changes::run_now(mutator, id, lane);
    }
    // A rule that is being edited looks at each namespace when it starts again.
    if cx.policies.rule(&id.rule).is_some_and(|bound| bound.is_running()) {
        changes::run_if_namespace_now_matches(mutator, cx, id, lane);
    }
}

/// An UpdateRequest asks for the item to be run. `reported` is there if it carries an admission request, with the
/// trigger as it was before, if the rule reads that.
pub fn requested(
    mutator: &mut Mutator,
    cx: &mut Context,
    id: &ItemId,
    operations: Operations,
    reported: Option<Option<Arc<Trigger>>>,
) {
    let Some(watched) = mutator.items.watched_mut(id) else { return };
    watched.eligibility.admit();
    if reported.is_some() {
        watched.changed_at = Some(watched.trigger.history.version);
    }
    if operations == Operations::NONE {
        input_changed(mutator, cx, id, Lane::Bulk);
    } else {
        changes::add(mutator, cx, id, Change { old: reported.flatten(), ..Change::new(operations) }, Lane::Bulk);
    }
}

pub fn match_edited(mutator: &mut Mutator, rule: &RuleId) {
    mutator.items.forget_matches(rule);
}

pub fn retry_item(mutator: &mut Mutator, id: &ItemId) {
    changes::run_now(mutator, id, Lane::Bulk);
}

/// Gives everything of a policy that is failing or pausing a turn now.
pub fn retry_now(mutator: &mut Mutator, policy: &PolicyId) {
    let owed: Vec<ItemId> = mutator.works.keys().filter(|id| id.rule.policy == *policy).cloned().collect();
    owed.iter().for_each(|id| changes::run_now(mutator, id, Lane::Bulk));
}
