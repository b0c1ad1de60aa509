//! Gathers what [`plan::judge`] needs to know about a downstream that nothing claims, and what has to be read live
//! before it goes.

use std::sync::Arc;

use super::{generator::Generator, handover, slot::Slot};
use crate::{
    api::{
        identity::Uid,
        resource::{ObjectKey, Resource},
    },
    controller::{
        cache::CoreWatch,
        context::Context,
        policies::{BoundRule, Edit},
        staging::{Standing, namespace_of_owner},
    },
    plan::{
        self, Check, ClaimEnd, ClaimMode, ItemId, ObjectFacts, Observed, Owner, Presence, RemovalFacts, RuleFacts,
        Verdict,
    },
    policy::PolicyId,
};

/// `None` unless the slot holds an object that we provably made.
pub fn verdict(generator: &Generator, cx: &Context, key: &ObjectKey, slot: &Slot) -> Option<Verdict> {
    let (observed, owner) = slot.removable()?;
    let rule = rule_facts(generator, cx, slot, observed, owner);
    let may_go = matches!(rule, RuleFacts::Deleted { .. } | RuleFacts::Running { .. });
    Some(plan::judge(&RemovalFacts {
        object: ObjectFacts::of(&key.resource, observed, owner),
        rule,
        has_lost_a_claim: slot.claim_end().is_some(),
        undecided_claimant: if may_go { undecided_claimant(generator, cx, key, owner) } else { None },
        deletes_stateful: cx.ledgers.get(&owner.rule.policy).content().delete_stateful,
    }))
}

/// Whether a downstream of a deleted rule still has to be deleted or released.
pub fn awaits_clean_up(generator: &Generator, cx: &Context, key: &ObjectKey, slot: &Slot) -> bool {
    cx.cache.namespaces.presence(&key.namespace) == Presence::Live
        && verdict(generator, cx, key, slot).is_some_and(|verdict| !matches!(verdict, Verdict::Keep(_)))
}

pub fn is_to_be_removed(generator: &Generator, cx: &Context, key: &ObjectKey, slot: &Slot) -> bool {
    cx.cache.namespaces.presence(&key.namespace) == Presence::Live
        && matches!(verdict(generator, cx, key, slot), Some(Verdict::Delete(_) | Verdict::Release(_)))
}

/// Whether the policy would delete the object for something other than what the object's own trigger did.
pub fn counts_towards_brake(generator: &Generator, cx: &Context, policy: &PolicyId, key: &ObjectKey) -> bool {
    let Some(slot) = generator.slots.get(key).filter(|slot| !slot.has_active_claim()) else { return false };
    let Some((_, owner)) = slot.removable().filter(|(_, owner)| owner.rule.policy == *policy) else { return false };
    let is_about_to_be_served = || {
        let mut dormant = slot.claims().iter().filter(|claim| claim.fingerprint.is_some());
        dormant.any(|claim| handover::is_made_for(&generator.items, cx, owner, &claim.item))
    };
    slot.claim_end().is_none_or(|(_, end)| !end.is_trigger_event())
        && cx.cache.namespaces.presence(&key.namespace) == Presence::Live
        && !is_about_to_be_served()
        && matches!(verdict(generator, cx, key, slot), Some(Verdict::Delete(_)))
}

/// Whether the object is the policy's, and would be deleted but for something that may end at any moment.
pub fn is_spared_for_now(generator: &Generator, cx: &Context, policy: &PolicyId, key: &ObjectKey, slot: &Slot) -> bool {
    // A rule without `synchronize` claims an object only until its turn shows that the name is taken.
    let is_claimed_once = || slot.claims().iter().any(|claim| claim.mode == ClaimMode::Once);
    let is_undecided =
        || !slot.has_active_claim() && matches!(verdict(generator, cx, key, slot), Some(Verdict::Undecided(_)));
    slot.removable().is_some_and(|(_, owner)| owner.rule.policy == *policy) && (is_claimed_once() || is_undecided())
}

fn rule_facts(generator: &Generator, cx: &Context, slot: &Slot, observed: &Observed, owner: &Owner) -> RuleFacts {
    let policy = &owner.rule.policy;
    let Some(entry) = cx.ledgers.rule(&owner.rule).filter(|entry| entry.synchronize) else {
        return RuleFacts::Unsynchronized;
    };
    let (end, standing) = (owners_claim_end(slot, owner), cx.standing(policy, namespace_of_owner(owner)));
    let is_reached = matches!(standing, Standing::Unstaged | Standing::Reached(Some(_)));
    // Going back to the previous revision deletes nothing, so only its own trigger can end an object before its wave.
    if !is_reached && !end.is_some_and(ClaimEnd::is_trigger_event) {
        return RuleFacts::Undecided;
    }
    let Some(bound) = cx.policies.rule(&owner.rule) else {
        let has_its_crd =
            || cx.cache.kinds.crd_uid(&policy.key().resource) == Some(&cx.ledgers.get(policy).content().crd);
        return if cx.policies.may_have_rule(policy, &owner.rule.name) {
            RuleFacts::Undecided
        } else if cx.policies.live(policy).is_none() && !has_its_crd() {
            RuleFacts::Uninstalled
        } else {
            RuleFacts::Deleted { orphan: entry.orphan }
        };
    };
    // The previous revision may not have been synchronized, and so may never have deleted anything.
    let is_held = !is_reached && bound.edit == Edit::Replaced;
    if is_held || !has_verdict_on(generator, bound, owner) {
        return RuleFacts::Undecided;
    }
    if is_reached && bound.edit == Edit::Removed && !end.is_some_and(ClaimEnd::is_trigger_event) {
        return RuleFacts::Deleted { orphan: entry.orphan };
    }
    let is_trigger_gone =
        cx.cache.triggers.of(bound.watches()).all(|(_, watch)| watch.get(&owner.trigger_uid).is_none());
    if is_trigger_gone && bound.rule.matcher.runs_on_delete() {
        return RuleFacts::RanOnDeletion;
    }
    // Deleting a CRD deletes its objects, and that is not the triggers' own doing. It may have been installed again.
    if is_trigger_gone && trigger_kind(cx, owner).is_none_or(|kind| cx.cache.kinds.is_younger_than(kind, observed)) {
        return RuleFacts::LostTriggerKind;
    }
    let mut revisions = bound.revisions().take(if is_reached { 1 } else { 2 });
    let has_same_target = revisions.any(|rule| rule.has_origin(owner.origin));
    let keeps_copy = owner.cloned
        && cx.ledgers.get(policy).content().brake_settings.keeps_copies
        && generator.items.get(&ItemId::of_owner(owner)).is_some_and(|item| item.applies());
    if keeps_copy && has_same_target { RuleFacts::KeepsCopy } else { RuleFacts::Running { end, has_same_target } }
}

fn owners_claim_end(slot: &Slot, owner: &Owner) -> Option<ClaimEnd> {
    slot.claim_end().filter(|(item, _)| item.is_owner(owner)).map(|(_, end)| *end)
}

fn trigger_kind<'a>(cx: &'a Context, owner: &Owner) -> Option<&'a Arc<Resource>> {
    cx.cache.kinds.catalog().of_kind(&owner.trigger_kind.kind).find(|kind| owner.trigger_kind.names(kind))
}

/// Whether the rule has said what it wants for the trigger that a downstream names, or is sure not to match it.
fn has_verdict_on(generator: &Generator, bound: &BoundRule, owner: &Owner) -> bool {
    let has_verdict = |trigger: &Uid| generator.items.has_verdict(&ItemId::new(bound.id(), trigger)) != Some(false);
    // Without a UID, any of the rule's triggers may be the one.
    let has_all = || generator.items.of_rule(bound.id()).all(|(trigger, _)| has_verdict(trigger));
    bound.sees_every_trigger() && if owner.trigger_uid.is_known() { has_verdict(&owner.trigger_uid) } else { has_all() }
}

fn undecided_claimant(generator: &Generator, cx: &Context, key: &ObjectKey, owner: &Owner) -> Option<Uid> {
    let maker = &owner.rule;
    let is_deleted = cx.policies.rule(maker).is_none_or(|bound| bound.edit == Edit::Removed);
    let of_sibling = |bound: &BoundRule| {
        // The deleted rule may only have been renamed.
        if is_deleted && !has_verdict_on(generator, bound, owner) {
            return Some(owner.trigger_uid.clone());
        }
        let undecided = generator.items.undecided(bound.id())?;
        let namesake = if is_deleted || bound.id() == maker { undecided.namesake_of(owner) } else { None };
        namesake.or_else(|| undecided.might_want(key)).cloned()
    };
    let of_heir = |bound: &BoundRule| {
        let undecided = generator.items.undecided(bound.id())?;
        let namesake = undecided.namesake_of(owner)?;
        (handover::inherits(cx, bound.id(), owner) && undecided.might_want_by(namesake, key)).then(|| namesake.clone())
    };
    let may_make_it = |bound: &&BoundRule| bound.may_make(&key.resource);
    let sibling = cx.policies.rules_of(&maker.policy).filter(may_make_it).find_map(of_sibling);
    if sibling.is_some() || !is_deleted {
        return sibling;
    }
    // Only a deleted rule's objects can pass to another policy.
    cx.policies.rules().filter(|bound| bound.id().policy != maker.policy).filter(may_make_it).find_map(of_heir)
}

/// What has to agree with the caches before the object is deleted or released.
pub fn checks(generator: &Generator, cx: &Context, slot: &Slot, owner: &Owner) -> Vec<Check> {
    let policy = &owner.rule.policy;
    let mut checks = vec![Check::Policy(policy.clone())];
    let Some(bound) = cx.policies.rule(&owner.rule) else {
        checks.push(Check::Crd(policy.key().resource));
        // An heir may have been applied just before, with its watch not yet showing it.
        let family = plan::other_language(policy);
        if cx.cache.core.is_synced(CoreWatch::Policies { family, namespaced: policy.is_namespaced() }) {
            checks.push(Check::Policies(family, policy.namespace.clone()));
        }
        return checks;
    };
    let (id, end) = (ItemId::of_owner(owner), owners_claim_end(slot, owner));
    let (namespace, name) = (&owner.trigger_namespace, &owner.trigger_name);
    // Deleting a CRD deletes its objects first, so a source or trigger may be gone only because of that.
    let kinds = cx.cache.lookups.selections_of(&id).map(|selection| &selection.resource).chain(trigger_kind(cx, owner));
    checks.extend(kinds.filter(|kind| cx.cache.kinds.crd_uid(kind).is_some()).cloned().map(Check::Crd));
    // Where the trigger's own watch gave the verdict, the trigger is not asked for again.
    if matches!(end, None | Some(ClaimEnd::TriggerChanged | ClaimEnd::InputChanged)) && !name.is_empty() {
        let kinds = bound
            .binding
            .triggers
            .iter()
            .map(|selection| &selection.resource)
            .filter(|kind| owner.trigger_kind.names(kind));
        checks.extend(
            kinds.map(|kind| Check::Trigger(id.clone(), ObjectKey::new(kind, namespace.clone(), name.clone()))),
        );
    }
    if generator.items.get(&id).is_some() && bound.tests_namespace_labels() && !namespace.is_empty() {
        checks.push(Check::Namespace(namespace.clone()));
    }
    if !matches!(end, Some(ClaimEnd::TriggerLeft | ClaimEnd::Excepted)) {
        checks.extend(check_of_exceptions(cx, policy));
    }
    checks.extend(cx.cache.lookups.checks_of(&id));
    checks
}

/// An exception may have been made just before what would delete a downstream, with its watch not yet showing it.
fn check_of_exceptions(cx: &Context, policy: &PolicyId) -> Option<Check> {
    let (watch, _) = CoreWatch::of_exceptions(policy.family);
    cx.exceptions_of(policy.family).filter(|_| cx.cache.core.is_synced(watch)).map(Check::Exceptions)
}
