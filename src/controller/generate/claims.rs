//! Makes and ends claims, on the item and on the slot together.

use super::{executions, generator::Generator, handover, item::Coverage, slot::Slot};
use crate::{
    ambient::HashSet,
    api::resource::ObjectKey,
    controller::{context::Context, queue::Lane},
    plan::{Claim, ClaimEnd, ClaimMode, Desired, ItemId, Observed},
};

/// Whether an evaluation has said all that its item wants.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Whole,
    /// Earlier claims then stay, unable to write, so that their objects are not taken for unwanted.
    Part,
}

pub fn replace(
    generator: &mut Generator,
    cx: &mut Context,
    id: &ItemId,
    desired: Vec<Desired>,
    mode: ClaimMode,
    extent: Extent,
    lane: Lane,
) {
    let Some(item) = generator.items.get_mut(id) else { return };
    let is_terminating = item.trigger().is_terminating && item.is_synchronized();
    let earlier = item.replace_claims(Vec::new());
    let end = (extent == Extent::Whole).then(|| item.take_claim_end());
    let mut keys = Vec::with_capacity(desired.len());
    for object in &desired {
        let names = &mut cx.cache.names;
        let (namespace, name) = (names.text(&object.key.namespace), names.text(&object.key.name));
        let key = ObjectKey { namespace, name, ..object.key.clone() };
        let mode = if is_terminating && !has_had(generator, cx, id, &key) { ClaimMode::Dormant } else { mode };
        let claim = Claim {
            item: id.clone(),
            fingerprint: Some(object.fingerprint),
            seed: object.stamp.seed.clone().map(Box::new),
            execution: if mode == ClaimMode::Once { None } else { object.execution(&cx.signing_key).map(Box::new) },
            mode,
            kibibytes: object.kibibytes(),
        };
        place(generator, cx, &key, claim, lane);
        keys.push(generator.slots.share(&key));
    }
    let current: HashSet<&ObjectKey> = desired.iter().map(|object| &object.key).collect();
    for key in earlier.into_iter().filter(|key| !current.contains(&**key)) {
        if let Some(end) = end {
            withdraw(generator, cx, &key, id, end, lane);
        } else {
            generator.slots.get_or_add(&key).suspend_claim(id);
            generator.slots.push(&key, lane);
            keys.push(key);
        }
    }
    if let Some(item) = generator.items.get_mut(id) {
        item.replace_claims(keys);
    }
    generator.renderings.remember(desired);
}

/// A terminating trigger keeps its downstreams, even against whoever deletes or replaces one, and gets no others.
fn has_had(generator: &Generator, cx: &Context, id: &ItemId, key: &ObjectKey) -> bool {
    generator.slots.get(key).is_some_and(|slot| {
        let is_held = slot.observed().is_some() || slot.former_stamp().is_some();
        (is_held && slot.claim_of(id).is_some_and(Claim::is_active))
            || slot.owner().is_some_and(|owner| handover::is_made_for(&generator.items, cx, owner, id))
    })
}

fn place(generator: &mut Generator, cx: &mut Context, key: &ObjectKey, claim: Claim, lane: Lane) {
    let slots = &mut generator.slots;
    slots.move_to_version_of(key);
    slots.hide(key, key.hidden);
    if let Some(slot) = slots.get(key).filter(|slot| slot.claim_of(&claim.item) == Some(&claim)) {
        let is_right = slot.has_met(claim.fingerprint) && !slots.is_busy(key);
        cx.metrics.writes_skipped.inc_by(is_right.into());
        return;
    }
    let slot = slots.get_or_add(key);
    if claim.is_active() {
        let rule = &claim.item.rule;
        slot.join_rollout(|| cx.reports.rollouts.token(&rule.policy));
        generator.brakes.forget(&rule.policy, key);
        cx.ledgers.add_kind(rule, &key.resource);
    }
    let earlier_party = slot.party();
    slot.set_claim(claim);
    if slot.party() != earlier_party {
        slots.move_to_its_party(key);
    }
    slots.push(key, lane);
}

fn withdraw(generator: &mut Generator, cx: &mut Context, key: &ObjectKey, id: &ItemId, end: ClaimEnd, lane: Lane) {
    if let Some(slot) = generator.slots.get_mut(key) {
        executions::forget_unfinished(slot, &mut cx.ledgers, id);
        slot.note_claim_end(id, end);
        slot.remove_claim(id);
    }
    cx.reports.failures.clear(id, Some(key));
    generator.slots.push_without_backoff(key, lane);
}

/// Ends a claim that has been met, or that never can be. Its object is not judged for that.
pub fn finish(generator: &mut Generator, cx: &mut Context, key: &ObjectKey, id: &ItemId) {
    if let Some(slot) = generator.slots.get_mut(key) {
        slot.remove_claim(id);
    }
    let has_given_way = is_kept_in_step(generator, cx, key);
    if let Some(item) = generator.items.get_mut(id) {
        let mut claims = item.replace_claims(Vec::new());
        claims.retain(|claimed| **claimed != *key);
        item.replace_claims(claims);
        // The other rule may delete its object, and a start from the stored ledger would then run this one again.
        if has_given_way && !item.is_one_off() {
            cx.ledgers.get_mut(&id.rule.policy).save_soon();
        }
    }
    finish_item_if_done(generator, cx, id);
}

/// Whether the object that is there belongs to a synchronized rule.
pub fn is_kept_in_step(generator: &Generator, cx: &Context, key: &ObjectKey) -> bool {
    let owner = generator.slots.get(key).and_then(Slot::owner);
    owner.and_then(|owner| cx.ledgers.rule(&owner.rule)).is_some_and(|entry| entry.synchronize)
}

/// Ends work that is done only once, when its last object is in place.
pub fn finish_item_if_done(generator: &mut Generator, cx: &mut Context, id: &ItemId) {
    let is_queued = generator.items.is_queued(id);
    let Some(item) = generator.items.get_mut(id).filter(|item| !item.is_synchronized()) else { return };
    if is_queued || !item.claims().is_empty() || !matches!(item.coverage(), Coverage::Complete | Coverage::Excepted) {
        return;
    }
    if item.is_one_off() {
        end_item(generator, cx, id, ClaimEnd::TriggerLeft);
    } else {
        item.finish();
        cx.cache.lookups.set_reads(id, Vec::new());
        cx.ledgers.get_mut(&id.rule.policy).note_finished(&id.rule.name);
    }
}

pub fn set_pending(generator: &mut Generator, id: &ItemId, is_pending: bool) {
    if generator.items.set_pending(id, is_pending) {
        generator.slots.note_progress();
    }
}

/// Forgets an item. Its downstreams are then judged like any that nothing claims.
pub fn end_item(generator: &mut Generator, cx: &mut Context, id: &ItemId, end: ClaimEnd) {
    let Some(item) = generator.items.remove(id) else { return };
    set_pending(generator, id, false);
    cx.cache.lookups.set_reads(id, Vec::new());
    cx.reports.failures.clear(id, None);
    let lane = if end.is_trigger_event() { Lane::Fresh } else { Lane::Bulk };
    item.claims().iter().for_each(|key| withdraw(generator, cx, key, id, end, lane));

    // A copy that was restored after its trigger went is waiting for that trigger's own copy, so the end is not its.
    let watches = cx.policies.rule(&id.rule).into_iter().flat_map(|bound| cx.cache.triggers.of(bound.watches()));
    let went_by = watches.map(|(_, watch)| watch.version()).min();
    let may_be_younger = |copy: &Observed| match end {
        ClaimEnd::NotListed => true,
        ClaimEnd::TriggerLeft | ClaimEnd::Excepted => Some(copy.version) > went_by,
        ClaimEnd::TriggerChanged | ClaimEnd::InputChanged => false,
    };
    let waited = generator.slots.wake_for_verdict(&id.trigger);
    for key in item.claims().iter().map(AsRef::as_ref).chain(&waited) {
        let Some(slot) = generator.slots.get_mut(key) else { continue };
        if slot.observed().is_some_and(|observed| observed.is_copy && may_be_younger(observed)) {
            slot.forget_claim_end();
        } else {
            slot.note_claim_end(id, end);
        }
    }
}
