//! Adds changes to an item's work, and drops the work when the item ends.

use super::{
    mutator::Mutator,
    own_writes::Unattributed,
    work::{Change, Pause},
};
use crate::{
    api::{identity::Version, resource::Text},
    controller::{context::Context, ledger::Eligibility, queue::Lane},
    plan::ItemId,
    policy::{Candidate, Operations},
};

pub fn add(mutator: &mut Mutator, cx: &mut Context, id: &ItemId, change: Change, lane: Lane) {
    if mutator.items.get(id).is_some() {
        mutator.works.entry(id.clone()).or_default().add_change(change, || cx.reports.rollouts.token(&id.rule.policy));
        run_now(mutator, id, lane);
    }
}

/// Gives a change to its rule, unless the rule ignores whoever made it.
pub fn attribute(mutator: &mut Mutator, cx: &mut Context, seen: Unattributed) {
    let Some(seen) = mutator.own_writes.hold(seen) else { return };
    let Some(bound) = cx.policies.rule(&seen.id.rule) else { return };
    match mutator.own_writes.depth_of(&bound.rule, &seen) {
        Some(depth) => add(mutator, cx, &seen.id, Change { depth, ..seen.change }, seen.lane),
        None => cx.ledgers.get_mut(&seen.id.rule.policy).note_finished(&seen.id.rule.name),
    }
}

/// Queues whatever work the item has, and cuts short any pause.
pub fn run_now(mutator: &mut Mutator, id: &ItemId, lane: Lane) {
    if let Some(work) = mutator.works.get_mut(id) {
        work.set_pause(Pause::None);
        mutator.queue.push(id, lane);
    }
}

/// Runs the rule for a trigger that the labels of its namespace have made match.
pub fn run_if_namespace_now_matches(mutator: &mut Mutator, cx: &mut Context, id: &ItemId, lane: Lane) {
    let Some(watched) = mutator.items.get(id).and_then(|item| item.as_watched()) else { return };
    // A run that is due reads the labels itself, and this is asked again when it ends.
    let is_due = mutator.works.get(id).is_some_and(|work| work.unexamined() != Operations::NONE);
    if is_due || !cx.policies.rule(&id.rule).is_some_and(|bound| bound.rule.tests_namespace_labels()) {
        return;
    }
    let Some(namespace) = cx.cache.namespaces.get(&watched.trigger.key.namespace) else { return };
    let was_unmatched = watched.eligibility == Eligibility::Unmatched;
    let (labels, version) = (namespace.labels.clone(), namespace.version);
    if note_namespace_labels(mutator, cx, id, &labels, version) && was_unmatched {
        add(mutator, cx, id, Change::new(Operations::ANY_LIVE), lane);
    }
}

/// Records whether the trigger matches with these labels on its namespace, and returns that. Labels that are older than
/// the last ones do not count.
pub fn note_namespace_labels(
    mutator: &mut Mutator,
    cx: &mut Context,
    id: &ItemId,
    namespace_labels: &[(Text, Text)],
    version: Version,
) -> bool {
    let watched = mutator.items.watched_mut(id).filter(|watched| version >= watched.namespace_version);
    let Some((watched, bound)) = watched.zip(cx.policies.rule(&id.rule)) else { return false };
    let object = watched.trigger.object();
    let candidate =
        Candidate { resource: &watched.trigger.key.resource, object: &object, namespace_labels, admission: None };
    let matches = Operations::ANY_LIVE.causes().any(|cause| bound.rule.matcher.matches(candidate, cause));
    watched.namespace_version = version;
    if watched.eligibility.decide(matches) {
        cx.ledgers.get_mut(&id.rule.policy).save_soon();
    }
    matches
}

pub fn drop_work(mutator: &mut Mutator, cx: &mut Context, id: &ItemId) {
    if let Some(work) = mutator.works.remove(id) {
        mutator.queue.timers().cancel(id);
        cx.reports.failures.clear(id, work.failing_target());
        if !cx.policies.rule(&id.rule).is_some_and(|bound| bound.rule.shaping.keeps_patched) {
            cx.cache.lookups.set_reads(id, Vec::new());
        }
        cx.ledgers.get_mut(&id.rule.policy).note_finished(&id.rule.name);
    }
}

pub fn end_item(mutator: &mut Mutator, cx: &mut Context, id: &ItemId) {
    if mutator.items.remove(id).is_some() {
        drop_work(mutator, cx, id);
        cx.cache.lookups.set_reads(id, Vec::new());
        mutator.keeping.forget(id);
    }
}
