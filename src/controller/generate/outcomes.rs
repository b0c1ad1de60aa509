//! Records what a downstream's calls came to: success, or a failure and its retry.

use tokio::time::Instant;

use super::{generator::Generator, observation::observe, triggers};
use crate::{
    ambient::HashSet,
    api::{identity::Uid, raw::Raw, resource::ObjectKey, update_request::Reference},
    controller::{
        context::{Context, Outcome, RunResult},
        report::{Event, NewFailure, reference},
    },
    message::{Message, Secrecy},
    plan::{self, Carryover, Claim, ClaimMode, Decision, Desired, ItemId, Observed},
};

/// The part of a write that matters once it is done.
pub struct Written<'a> {
    pub item: &'a ItemId,
    pub desired: &'a Desired,
    pub replaced: Option<&'a Observed>,
    pub carryover: Carryover,
    pub reply: &'a Raw,
    pub outcome: Outcome,
}

pub fn read(generator: &mut Generator, cx: &mut Context, key: &ObjectKey, found: Option<&Raw>) {
    if let Some(raw) = found {
        observe(generator, cx, key, raw);
    } else {
        generator.slots.set_observed(key, None);
    }
}

pub fn wrote(generator: &mut Generator, cx: &mut Context, key: &ObjectKey, written: Written<'_>) {
    let Written { item, desired, replaced, carryover, reply, outcome } = written;
    let (rule, wanted) = (&item.rule, desired.fingerprint);
    tracing::debug!(%rule, "{} {key}", outcome.label());
    observe(generator, cx, key, reply);
    cx.reports.failures.note_success(item, Some(key));
    let (slot, ledger) = (generator.slots.get_or_add(key), cx.ledgers.get_mut(&rule.policy));
    if slot.claim_of(item).is_some_and(|claim| claim.mode == ClaimMode::Synchronized) {
        if slot.has_met(Some(wanted)) {
            slot.note_repair(replaced.and_then(Observed::last_other_writer));
        }
    } else {
        ledger.save_soon();
    }
    // The watch may have shown a later state already.
    let returned = match slot.observed().filter(|observed| observed.version == reply.version()) {
        Some(observed) => desired.content_of(observed),
        None => desired.content_of(&Observed::read(reply, key, &cx.signing_key)),
    };
    if returned != wanted.content {
        let receipt = cx.signing_key.receipt_for_write(wanted.content, returned);
        slot.set_receipt(Some(receipt));
        ledger.add_receipt(receipt);
    }

    if carryover.taken && replaced.is_some_and(|old| old.proven_owner().is_none()) {
        let note =
            Secrecy::NONE.clear(format!("policy {rule} took over {key}, which it will release instead of deleting"));
        cx.emit(rule, Event::warning("TakenOver", &note).related_to(reference(key, reply.uid())));
    }
    if outcome == Outcome::Created {
        cx.reports.events.emit_success(&cx.policies, cx.cache.configuration.settings(), rule, key, reply.uid());
    }
}

/// `decision` is the deletion or release that has been carried out.
pub fn removed(
    generator: &mut Generator,
    cx: &mut Context,
    key: &ObjectKey,
    item: &ItemId,
    decision: &Decision,
    uid: &Uid,
) {
    let rule = &item.rule;
    cx.reports.failures.note_success(item, Some(key));
    if let Decision::Release(why) = decision {
        tracing::info!(%rule, "released {key}: {why}");
        let note = Secrecy::NONE.clear(format!("policy {rule} released {key} instead of deleting it: {why}"));
        cx.emit(rule, Event::normal("Released", &note).related_to(reference(key, uid)));
        cx.reports.events.emit(key, uid, Event::normal("Released", &note));
    } else if let Decision::Delete(cause) = decision {
        tracing::info!(%rule, %cause, "deleted {key}");
        generator.cycles.note_deleted(&rule.policy, key);
    }
    if generator.slots.observed(key).is_some_and(|observed| observed.uid == *uid) {
        generator.slots.set_observed(key, None);
    }
    generator.slots.get_or_add(key).forget_former_stamp();
}

/// A cache is behind, or the object keeps changing. That is reported only if it lasts.
pub fn fell_behind(
    generator: &mut Generator,
    cx: &mut Context,
    key: &ObjectKey,
    item: Option<ItemId>,
    message: Message,
) {
    if generator.slots.get_or_add(key).retry().has_waited_for_caches() {
        failed(generator, cx, key, item, message);
    } else {
        retry_later(generator, cx, key);
    }
}

/// Reports a failed call for its item, or else for a claimant, and arranges the retry.
pub fn failed(generator: &mut Generator, cx: &mut Context, key: &ObjectKey, item: Option<ItemId>, message: Message) {
    retry_later(generator, cx, key);
    let Some(slot) = generator.slots.get(key) else { return };
    let claimant = || slot.claims().iter().find(|claim| claim.is_active()).map(|claim| claim.item.clone());
    let is_concerned =
        |id: &ItemId| slot.claim_of(id).is_some() || slot.owner().is_some_and(|owner| owner.rule == id.rule);
    let failure = item.or_else(claimant).filter(is_concerned).map(|id| (id, message));
    if let Some((id, _)) = &failure
        && let Some((bound, item)) = cx.policies.rule(&id.rule).zip(generator.items.get(id))
    {
        cx.count_run(&bound.rule, item.trigger(), item.operations(), RunResult::Refused, Instant::now());
    }
    // Those that have lost to it would otherwise wait for its success without a word.
    let winner = failure.as_ref().and_then(|(id, _)| slot.claim_of(id));
    let loss = |claim: &Claim| Some((claim.item.clone(), Secrecy::NONE.clear(plan::loss(key, claim, winner?)?)));
    let losses: Vec<_> =
        slot.claims().iter().filter(|claim| claim.mode == ClaimMode::Synchronized).filter_map(loss).collect();
    set_failures(generator, cx, key, failure.into_iter().chain(losses).collect());
    if let Some(occupant) = generator.slots.observed(key).map(|observed| observed.uid.clone()) {
        triggers::reconsider(generator, cx, &occupant);
    }
}

fn retry_later(generator: &mut Generator, cx: &Context, key: &ObjectKey) {
    let at = generator.slots.get_or_add(key).fail();
    generator.slots.push_at(key, at);
    cx.metrics.retries.inc();
}

/// There is nothing left to do for the downstream. `failures` are those that remain even so, such as conflicts.
pub(super) fn succeed(generator: &mut Generator, cx: &mut Context, key: &ObjectKey, failures: Vec<(ItemId, Message)>) {
    if let Some(slot) = generator.slots.get_mut(key) {
        slot.reset_retries();
    }
    set_failures(generator, cx, key, failures);
    if let Some(slot) = generator.slots.get_mut(key) {
        slot.forget_the_past();
    }
}

/// Replaces the failures that are reported because of this downstream.
pub(super) fn set_failures(
    generator: &mut Generator,
    cx: &mut Context,
    key: &ObjectKey,
    failures: Vec<(ItemId, Message)>,
) {
    set_failures_beside(generator, cx, key, None, failures);
}

/// Like [`set_failures`], but a failure of the item `kept` stays as it is.
pub(super) fn set_failures_beside(
    generator: &mut Generator,
    cx: &mut Context,
    key: &ObjectKey,
    kept: Option<&ItemId>,
    failures: Vec<(ItemId, Message)>,
) {
    let Some(slot) = generator.slots.get_mut(key) else { return };
    let kept = kept.filter(|id| slot.failing().contains(id));
    let failing = || failures.iter().map(|(id, _)| id).chain(kept);
    let before = slot.replace_failing(failing().cloned().collect());
    if !before.is_empty() {
        let still: HashSet<&ItemId> = failing().collect();
        before.iter().filter(|id| !still.contains(id)).for_each(|id| cx.reports.failures.clear(id, Some(key)));
    }
    for (id, message) in failures {
        let trigger = match (generator.items.get(&id), slot.owner()) {
            (Some(item), _) => reference(&item.trigger().key, &item.trigger().uid),
            // A failing deletion has no item any more, and only the object says what it was made for.
            (None, owner) => Reference {
                namespace: owner.map(|owner| owner.trigger_namespace.to_string()).unwrap_or_default(),
                name: owner.map(|owner| owner.trigger_name.to_string()).unwrap_or_default(),
                uid: id.trigger.to_string(),
                ..Reference::default()
            },
        };
        cx.reports.failures.set(
            &id,
            Some(key),
            NewFailure { trigger, related: None, message, retries: slot.retry().failures() },
        );
    }
}
