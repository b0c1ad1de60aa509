//! Takes what has happened in the cluster to the items that it concerns.

use std::sync::Arc;

use super::state::{ItemView, Work};
use crate::{
    api::{resource::Text, selection::Selection},
    controller::{
        cache::{Maker, NamespaceChange, OneOff, Sighting, Trigger, TriggerEvent, Woken},
        context::Context,
        generate, mutate,
        policies::BoundRule,
        queue::Lane,
    },
    plan::{ClaimEnd, ItemId},
    policy::{Operations, PolicyId, RuleId},
};

/// One-off items live only in memory and in an UpdateRequest, so failing ones must not pile up for ever.
const MAX_ONE_OFFS: usize = 10_000;
/// A change that concerns more items than this waits behind fresh triggers.
const FEW_READERS: usize = 16;

/// Tells the rules that have been given the watch's objects. The others hear of them when they start.
pub fn on_trigger_events(work: &mut Work, cx: &mut Context, selection: &Selection, events: &[TriggerEvent]) {
    let listeners = cx.cache.triggers.get(selection).into_iter().flat_map(|watch| watch.rules());
    let has_started =
        |rule: &&Arc<RuleId>| cx.policies.rule(rule).is_some_and(|bound| bound.watches().contains(selection));
    for rule in listeners.filter(has_started).cloned().collect::<Vec<_>>() {
        for event in events {
            match event {
                TriggerEvent::Seen(sighting) => trigger_seen(work, cx, &rule, sighting),
                // The rule took it for gone when it began to terminate, and its item may be the one for that deletion.
                TriggerEvent::Left(trigger, _) if trigger.is_terminating && !outlasts_termination(cx, &rule) => {}
                TriggerEvent::Left(trigger, via) => {
                    trigger_left(work, cx, &ItemId::new(&rule, &trigger.uid), via.claim_end())
                }
                TriggerEvent::Deleted(trigger, via) => {
                    trigger_deleted(work, cx, &rule, trigger.clone(), via.claim_end())
                }
            }
        }
    }
}

pub(super) fn outlasts_termination(cx: &Context, rule: &RuleId) -> bool {
    cx.policies.rule(rule).is_some_and(|bound| bound.rule.outlasts_termination())
}

pub(super) fn trigger_seen(work: &mut Work, cx: &mut Context, rule: &RuleId, sighting: &Sighting) {
    let Some(bound) = cx.policies.rule(rule) else { return };
    let (rule, trigger) = (bound.rule.clone(), &sighting.trigger);
    if trigger.is_terminating && !rule.outlasts_termination() {
        if sighting.old.as_ref().is_some_and(|old| !old.is_terminating) {
            trigger_deleted(work, cx, &rule.id, trigger.clone(), sighting.via.claim_end());
        }
    } else if !rule.is_scan(&trigger.key.resource) && !bound.could_match(&trigger.key.resource, &trigger.object()) {
        trigger_left(work, cx, &ItemId::new(&rule.id, &trigger.uid), sighting.via.claim_end());
    } else if !rule.patches() {
        generate::triggers::seen(&mut work.generator, cx, &rule, sighting);
    } else if rule.admission.is_none() {
        let is_downstream = matches!(trigger.maker, Maker::Us { edited: false, .. })
            && generate::provenance::is_skipped(work.generator.slots(), cx, &rule, trigger);
        mutate::triggers::seen(&mut work.mutator, cx, &rule, sighting, is_downstream);
    }
}

pub(super) fn trigger_left(work: &mut Work, cx: &mut Context, id: &ItemId, end: ClaimEnd) {
    if cx.policies.patches(&id.rule) {
        mutate::triggers::left(&mut work.mutator, cx, id);
    } else {
        generate::triggers::left(&mut work.generator, cx, id, end);
    }
}

/// Ends the trigger's item, and starts a one-off item in its place if the rule runs on deletions.
pub fn trigger_deleted(work: &mut Work, cx: &mut Context, rule: &Arc<RuleId>, trigger: Arc<Trigger>, end: ClaimEnd) {
    let id = ItemId::new(rule, &trigger.uid);
    trigger_left(work, cx, &id, end);
    let runs_on_it = cx.policies.rule(rule).is_some_and(|bound| {
        bound.rule.admission.is_none()
            && bound.rule.matcher.runs_on_delete()
            && bound.could_match(&trigger.key.resource, &trigger.object())
    });
    if runs_on_it {
        end_item(work, cx, &id, end);
        start_one_off(work, cx, &id, OneOff { trigger, old: None, operations: Operations::DELETE, admission: None });
    }
}

pub fn start_one_off(work: &mut Work, cx: &mut Context, id: &ItemId, one_off: OneOff) {
    if work.count_one_offs(&id.rule) >= MAX_ONE_OFFS {
        tracing::error!(rule = %id.rule, "too many deletions and requests are waiting; dropping {}", one_off.trigger.key);
        return cx.count_dropped("over_limit");
    }
    cx.cache.recent.note_handled(id);
    if cx.policies.patches(&id.rule) {
        mutate::triggers::start_one_off(&mut work.mutator, cx, id, one_off);
    } else {
        generate::triggers::start_one_off(&mut work.generator, id, one_off);
    }
}

pub(super) fn end_item(work: &mut Work, cx: &mut Context, id: &ItemId, end: ClaimEnd) {
    generate::triggers::end(&mut work.generator, cx, id, end);
    mutate::end_item(&mut work.mutator, cx, id);
}

/// An UpdateRequest asks for an item to be run. `reported` is there if it carries an admission request, with the
/// trigger as it was before, if the rule reads that.
pub fn requested(
    work: &mut Work,
    cx: &mut Context,
    id: &ItemId,
    operations: Operations,
    reported: Option<Option<Arc<Trigger>>>,
) {
    if cx.policies.patches(&id.rule) {
        mutate::triggers::requested(&mut work.mutator, cx, id, operations, reported);
    } else {
        generate::triggers::requested(&mut work.generator, id, operations, reported);
    }
}

/// Tells the chosen items of the chosen rules that something other than their trigger has changed.
pub fn inputs_changed(
    work: &mut Work,
    cx: &mut Context,
    lane: Lane,
    of: impl Fn(&BoundRule) -> bool,
    which: impl Fn(&Work, &Context, &ItemView<'_>) -> bool,
) {
    let items = cx.policies.rules().filter(|bound| of(bound)).flat_map(|bound| work.items_of(bound.id()));
    let chosen = items.filter(|item| which(work, cx, item)).map(|item| item.id).collect();
    tell_items(work, cx, chosen, lane);
}

/// Something other than these items' triggers has changed.
pub(super) fn tell_items(work: &mut Work, cx: &mut Context, items: Vec<ItemId>, lane: Lane) {
    for id in items {
        if cx.policies.patches(&id.rule) {
            mutate::triggers::input_changed(&mut work.mutator, cx, &id, lane);
        } else {
            generate::triggers::input_changed(&mut work.generator, id, lane);
        }
    }
}

pub fn wake_readers(work: &mut Work, cx: &mut Context, woken: Woken) {
    let lane = if woken.items.len() > FEW_READERS { Lane::Bulk } else { Lane::Fresh };
    let cause = woken.changed.as_ref().map(|key| format!("{key} changed"));
    for id in woken.items {
        if let Some(target) = woken.changed.as_ref().filter(|_| mutate::keeping::is_kept(&work.mutator, cx, &id)) {
            mutate::keeping::target_changed(&mut work.mutator, cx, &id, target, lane);
            continue;
        }
        if let Some(cause) = &cause {
            cx.reports.rollouts.begin(&id.rule.policy, cause, false);
        }
        if cx.policies.patches(&id.rule) {
            mutate::triggers::input_changed(&mut work.mutator, cx, &id, lane);
        } else if cause.is_some() {
            generate::triggers::input_changed(&mut work.generator, id, lane);
        } else {
            generate::triggers::lookup_answered(&mut work.generator, id, lane);
        }
    }
}

pub fn namespace_changed(work: &mut Work, cx: &mut Context, change: &NamespaceChange) {
    let name: &Text = &change.name;
    if change.has_new_presence {
        generate::turns::wake_namespace(&mut work.generator, name);
    }
    generate::triggers::namespace_seen(&mut work.generator, name);
    if change.has_new_labels {
        let mut items = Vec::new();
        for bound in cx.policies.rules_reaching(name).filter(|bound| bound.tests_namespace_labels()) {
            let watched = cx.cache.triggers.of(&bound.binding.triggers).flat_map(|(_, watch)| watch.uids_in(name));
            items.extend(watched.map(|uid| ItemId::new(bound.id(), uid)).filter(|id| work.item(id).is_some()));
            let one_offs = work.one_offs_of(bound.id()).filter(|item| item.trigger.key.namespace == *name);
            items.extend(one_offs.map(|item| item.id));
        }
        tell_items(work, cx, items, Lane::Fresh);
        mutate::keeping::namespace_relabelled(&mut work.mutator, cx);
    }
}

/// Gives everything of a policy that is failing or backing off a turn now.
pub fn retry_now(work: &mut Work, cx: &mut Context, policy: &PolicyId) {
    generate::turns::retry_now(&mut work.generator, cx, policy);
    mutate::triggers::retry_now(&mut work.mutator, policy);
    let mut woken = cx.cache.lookups.retry_calls(policy);
    woken.items.extend(cx.cache.permissions.retry(policy));
    wake_readers(work, cx, woken);
}
