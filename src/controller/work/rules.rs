//! Replaces a policy's rules when it changes, gives them their watches, and starts them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{checkpoints, retirement, revisions, routing, state::Work};
use crate::{
    ambient::HashSet,
    api::{
        identity::Uid,
        resource::{ObjectKey, Resource},
        selection::Selection,
    },
    controller::{
        cache::{Interest, PolicyInterests, Sighting, Trigger, Via, Watch},
        context::Context,
        generate,
        ledger::{Past, PolicyFacts},
        mutate,
        policies::{BoundRule, NewRule},
        queue::Lane,
        report::Event,
    },
    message::Secrecy,
    plan::{ClaimEnd, ItemId},
    policy::{Binding, PolicyId, Rule, RuleId},
};

pub struct Rebuilt {
    pub policy: PolicyId,
    /// It had no rule before, in memory or in its ledger.
    pub is_new: bool,
}

/// Binds a policy's rules anew. A rule that goes on keeps its items, and is stopped until its watches suit it.
pub fn rebuild(work: &mut Work, cx: &mut Context, policy: PolicyId) -> Rebuilt {
    let is_new = !cx.policies.has_rules(&policy) && cx.ledgers.get(&policy).content().rules.is_empty();
    if cx.policies.contains(&policy) {
        replace_rules(work, cx, &policy);
        retirement::note_deleted_rules(cx, &policy);
    }
    Rebuilt { policy, is_new }
}

fn replace_rules(work: &mut Work, cx: &mut Context, policy: &PolicyId) {
    let obstacle = cx.ledgers.get(policy).unreadable().or(cx.cache.configuration.obstacle()).cloned();
    let catalog = &cx.cache.kinds.catalog().clone();
    let mut bindings =
        match obstacle.or_else(|| cx.cache.unread_kind(policy)).or_else(|| revisions::obstacle(cx, policy)) {
            Some(problem) => Err(problem),
            None => cx.policies.bind(policy, catalog, cx.sees_admission(policy)),
        };
    if let Ok(rules) = &mut bindings {
        revisions::align(cx, policy, rules);
    }
    for NewRule { rule, binding, .. } in bindings.iter_mut().flatten() {
        binding.serve_from_requests(rule, catalog, unlisted_kinds(cx, rule, binding));
    }
    // The items of a policy that was deleted and made again are not the new one's.
    let is_reborn = cx.leadership.leads()
        && cx.policies.live(policy).is_none_or(|live| live.uid != cx.ledgers.get(policy).content().uid);
    let goes_on = |old: &Rule| {
        let mut rules = bindings.iter().flatten().map(|new| &new.rule);
        !is_reborn
            && rules.any(|new| new.id == old.id && new.synchronize == old.synchronize && new.patches() == old.patches())
    };
    let ended: Vec<Arc<RuleId>> =
        cx.policies.rules_of(policy).filter(|old| !goes_on(&old.rule)).map(|old| old.id().clone()).collect();

    checkpoints::advance(work, cx, policy);
    cx.cache.lookups.stop_keeping(policy);
    ended.iter().for_each(|rule| end_rule(work, cx, rule));
    // A watch that is behind would show the new policy changes that were made before it existed.
    if is_reborn && cx.ledgers.get(policy).content().uid.is_known() {
        ended.iter().for_each(|rule| cx.cache.triggers.forget_rule(rule));
    }
    if !ended.is_empty() {
        generate::triggers::wake_heirs(&mut work.generator, cx, policy);
    }
    if cx.policies.set_rules(policy, bindings, &cx.cache.configuration) {
        cx.cache.kinds.ask_for_discovery();
    }
    if cx.leadership.leads() {
        let is_bound = |name: &_| cx.policies.rules_of(policy).any(|bound| bound.id().name == *name);
        cx.ledgers.get_mut(policy).record_clean_up_settings(is_bound);
        record(work, cx, policy);
    }
}

/// The kinds of trigger for which a rule has to make do with admission requests.
pub fn unlisted_kinds(cx: &Context, rule: &Rule, binding: &Binding) -> Vec<Arc<Resource>> {
    let denied = cx.cache.triggers.of(&binding.triggers).filter(|(_, triggers)| triggers.watch().is_denied());
    denied.filter(|_| cx.sees_admission(&rule.id.policy)).map(|(selection, _)| selection.resource.clone()).collect()
}

fn end_rule(work: &mut Work, cx: &mut Context, rule: &Arc<RuleId>) {
    let items: Vec<ItemId> = work.items_of(rule).map(|item| item.id).collect();
    items.iter().for_each(|id| routing::end_item(work, cx, id, ClaimEnd::InputChanged));
    cx.policies.remove_rule(rule);
}

/// Records a valid policy's rules in its ledger, and begins the roll-out of a new generation.
fn record(work: &mut Work, cx: &mut Context, policy: &PolicyId) {
    let rematched = cx.policies.take_rematched_patches(policy);
    let Some(live) = cx.policies.live(policy).filter(|_| cx.policies.invalid(policy).is_none()) else { return };
    rematched.iter().for_each(|rule| mutate::triggers::match_edited(&mut work.mutator, rule));
    let facts = PolicyFacts {
        id: policy,
        live,
        rules: cx.policies.rules_of(policy).collect(),
        rematched: &rematched,
        signing_key: &cx.signing_key,
        account: cx.scope_of(policy).account().cloned(),
        crd: cx.cache.kinds.crd_uid(&policy.key().resource),
        handover: cx.handover,
        sees_kyvernos_requests: cx.options.namespace == cx.options.kyverno_namespace
            || cx.cache.kyverno.namespace().is_some_and(|theirs| **theirs == cx.options.namespace),
        namespaces_version: cx.cache.namespaces.version(),
    };
    let (alignment, past) = cx.ledgers.get_mut(policy).record_policy(&facts);
    if alignment.is_new_generation && !facts.rules.is_empty() {
        cx.reports.rollouts.begin_generation(policy, live.generation);
    }
    if matches!(past, Past::Lost | Past::Restored) && facts.rules.iter().any(|bound| !bound.rule.synchronize) {
        let fate = if past == Past::Lost { "was lost" } else { "comes from another cluster" };
        let note = format!(
            "the ledger of policy {policy} {fate}, so its patches and unsynchronized rules are taken to have run for \
             every trigger: change a trigger to run them again"
        );
        tracing::warn!("{note}");
        cx.reports.events.emit(&policy.key(), &live.uid, Event::warning("LedgerLost", &Secrecy::NONE.clear(note)));
    }
    if alignment.has_toggled {
        generate::turns::wake_downstreams_of(&mut work.generator, policy);
    }
}

/// Gives the rebuilt policies' rules their watches on triggers.
pub fn align_trigger_watches(cx: &mut Context, rebuilt: &[Rebuilt]) {
    let interests = rebuilt.iter().map(|Rebuilt { policy, is_new }| {
        let mut by_selection = BTreeMap::<_, BTreeMap<_, _>>::new();
        for bound in cx.policies.rules_of(policy) {
            for selection in &bound.binding.triggers {
                let interest = Interest::of(bound.revisions(), &bound.exceptions);
                by_selection.entry(selection.clone()).or_default().insert(bound.id().clone(), interest);
            }
        }
        PolicyInterests { policy: policy.clone(), is_new: *is_new, by_selection }
    });
    cx.cache.triggers.align(interests);
}

/// Starts the watches on downstreams and lookups that a new policy needs. It takes no pass over the other policies.
pub fn add_other_watches(work: &mut Work, cx: &mut Context, policy: &PolicyId) {
    for bound in cx.policies.rules_of(policy) {
        generate::downstreams::add_watches(&mut work.generator, &bound.binding.targets);
        cx.cache.lookups.add_fixed(bound.fixed_reads());
    }
}

/// Starts and stops the watches on downstreams and lookups, so that they are just what the rules need.
pub fn align_other_watches(work: &mut Work, cx: &mut Context) {
    generate::downstreams::align_watches(&mut work.generator, cx);
    if let Some(woken) = cx.cache.lookups.set_fixed(cx.policies.rules().flat_map(BoundRule::fixed_reads)) {
        routing::wake_readers(work, cx, woken);
    }
}

/// Whether each of a rule's watches has listed, or is known not to work for now.
pub fn have_watches_answered(work: &Work, cx: &Context, bound: &BoundRule) -> bool {
    let binding = &bound.binding;
    let has_triggers = |selection| {
        cx.cache
            .triggers
            .get(selection)
            .is_some_and(|triggers| triggers.serves(bound.id()) || triggers.watch().error().is_some())
    };
    binding.triggers.iter().all(has_triggers)
        && binding.targets.iter().all(|kind| work.generator.watches().get(kind).is_some_and(Watch::has_answered))
        && binding.reads.iter().all(|read| cx.cache.lookups.watch_for(read).is_none_or(Watch::has_answered))
}

/// Starts these policies' rules if their watches have answered, and again those that have gained or lost a watch.
pub fn start_ready(work: &mut Work, cx: &mut Context, policies: &BTreeSet<PolicyId>) {
    // A policy's rules start together, so that each trigger gets all its objects at once.
    let is_ready = |policy: &&PolicyId| {
        cx.policies.rules_of(policy).all(|bound| bound.is_running() || have_watches_answered(work, cx, bound))
    };
    let mut due = Vec::new();
    for bound in policies.iter().filter(is_ready).flat_map(|policy| cx.policies.rules_of(policy)) {
        let served = cx.cache.triggers.of(&bound.binding.triggers).filter(|(_, watch)| watch.serves(bound.id()));
        let usable: Vec<Selection> = served.map(|(selection, _)| selection.clone()).collect();
        if !bound.is_running() || usable != bound.watches() {
            due.push((bound.id().clone(), usable));
        }
    }
    if due.is_empty() {
        return;
    }
    for (rule, usable) in due {
        checkpoints::advance(work, cx, &rule.policy);
        start(work, cx, &rule, usable);
    }
    generate::triggers::sort_backlog(&mut work.generator);
}

/// Brings a rule's items in line with its trigger watches.
fn start(work: &mut Work, cx: &mut Context, rule: &Arc<RuleId>, watches: Vec<Selection>) {
    let keeps_terminating = routing::outlasts_termination(cx, rule);
    let listed = cx.cache.triggers.of(&watches).flat_map(|(_, watch)| watch.triggers());
    let mut triggers: Vec<Arc<Trigger>> =
        listed.filter(|trigger| keeps_terminating || !trigger.is_terminating).cloned().collect();
    // The first run of a rule that scans its targets needs no trigger, so the policy stands in for one.
    if let Some(live) = cx.policies.live(&rule.policy)
        && cx.policies.rule(rule).is_some_and(|bound| bound.rule.scans())
    {
        triggers.push(Arc::new(Trigger::stand_in(rule.policy.key(), live.uid.clone())));
    }
    if cx.policies.start_rule(rule, watches.clone()) {
        mutate::progress::resume_rounds(&mut work.mutator, cx, rule);
    }

    let present: HashSet<&Uid> = triggers.iter().map(|trigger| &trigger.uid).collect();
    let absent = work.items_of(rule).filter(|item| !item.is_one_off && !present.contains(&item.trigger.uid));
    let absent: Vec<Arc<Trigger>> = absent.map(|item| item.trigger.clone()).collect();
    // A watch keeps only what some rule matches, so an absence may be the rule's doing and not the trigger's.
    let is_complete = cx.policies.rule(rule).is_some_and(BoundRule::sees_every_trigger);
    let end = if is_complete { ClaimEnd::NotListed } else { ClaimEnd::InputChanged };
    for trigger in absent {
        if !trigger.is_terminating && watches.iter().any(|selection| would_show(selection, &trigger.key)) {
            routing::trigger_deleted(work, cx, rule, trigger, end);
        } else {
            routing::trigger_left(work, cx, &ItemId::new(rule, &trigger.uid), end);
        }
    }
    for trigger in triggers {
        routing::trigger_seen(work, cx, rule, &Sighting { trigger, old: None, via: Via::Start });
    }
    let one_offs = work.one_offs_of(rule).map(|item| item.id).collect();
    routing::tell_items(work, cx, one_offs, Lane::Bulk);
    checkpoints::save_start(work, cx, rule);
}

/// Whether a watch would show the object if it existed, whatever its labels.
fn would_show(selection: &Selection, key: &ObjectKey) -> bool {
    selection.resource.is(&key.resource.group, &key.resource.kind)
        && selection.labels.is_empty()
        && (selection.namespace.is_empty() || selection.namespace == key.namespace)
}
