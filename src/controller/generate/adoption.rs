//! Takes on what Kyverno generated without writing to it. The ledger vouches for it in the place of a stamp.

use std::sync::Arc;

use serde_json::Value;

use super::{generator::Generator, provenance, slot::Slot, slots::Slots};
use crate::{
    api::{identity::Uid, object::Object, resource::ObjectKey},
    controller::{
        context::Context,
        ledger::{Ledgers, adoption_digest},
        queue::Lane,
        report::{Event, reference},
    },
    message::Secrecy,
    plan::{Desired, ItemId, Likeness, Observed, Owner},
    policy::{PolicyId, RuleId},
};

/// The digest by which the ledger knows that the slot's object was adopted.
pub fn digest_of(slot: &Slot) -> Option<u64> {
    let observed = slot.observed().filter(|observed| observed.unstamped)?;
    Some(adoption_digest(&observed.uid, observed.proven_owner()?.origin))
}

/// Labels alone could be on anyone's copy. An object counts as ours once a rule has been seen to want it.
pub fn recognise(ledgers: &Ledgers, key: &ObjectKey, observed: &mut Observed) {
    let Observed { uid, owner: Some(owner), unstamped: true, .. } = observed else { return };
    let named = &owner.rule.policy;
    let candidates = [named.clone(), PolicyId { namespace: key.namespace.clone(), ..named.clone() }];
    let adopted = candidates.into_iter().filter(|policy| owner.is_of(policy)).find_map(|policy| {
        let ledger = ledgers.get(&policy);
        let mut origins = ledger.content().rules.get(&owner.rule.name)?.adopted_origins.iter().copied();
        Some((origins.find(|origin| ledger.has_receipt(adoption_digest(uid, *origin)))?, policy))
    });
    if let Some((origin, policy)) = adopted {
        owner.adopt(Arc::new(RuleId { policy, name: owner.rule.name.clone() }), origin);
    }
}

/// For when the ledgers have been read, or have just gained an object.
pub fn recognise_at(slots: &mut Slots, ledgers: &Ledgers, key: &ObjectKey) {
    if let Some(mut observed) = slots.observed(key).filter(|observed| observed.unstamped).cloned() {
        recognise(ledgers, key, &mut observed);
        slots.set_observed(key, Some(observed));
    }
}

/// How an object without a stamp compares, if its labels say that this item made it.
pub fn likeness(generator: &Generator, cx: &Context, id: &ItemId, desired: &Desired) -> Option<Likeness> {
    let (slot, trigger) = (generator.slots.get(&desired.key)?, generator.items.get(id)?.trigger());
    let observed = slot.observed().filter(|observed| observed.unstamped && observed.labelled)?;
    let owner =
        observed.owner.as_ref().filter(|owner| owner.is_of(&id.rule.policy) && owner.rule.name == id.rule.name)?;
    let ObjectKey { resource, namespace, name, .. } = &trigger.key;
    let is_its_trigger = if owner.trigger_uid.is_known() {
        owner.trigger_uid == trigger.uid
    } else {
        owner.lineage == Owner::lineage_of(&owner.rule.policy, &resource.kind, namespace, name)
    };
    let takeover = provenance::takeover(cx, &id.rule.policy);
    if !is_its_trigger || !crate::plan::has_credible_labels(observed, slot.former_stamp(), takeover) {
        return None;
    }
    desired.likeness(observed, &cx.signing_key)
}

/// Returns whether the object is right, and now ours. With a full ledger it has to be stamped instead.
pub fn try_to_adopt(
    slots: &mut Slots,
    ledgers: &mut Ledgers,
    rule: &RuleId,
    desired: &Desired,
    likeness: Likeness,
) -> bool {
    let (key, origin, ledger) = (&desired.key, desired.stamp.origin(), ledgers.get_mut(&rule.policy));
    let Some(digest) = slots.observed(key).map(|observed| adoption_digest(&observed.uid, origin)) else { return false };
    if let Likeness::Unproven(receipt) = likeness {
        if !ledger.has_receipt(receipt) {
            return false;
        }
        slots.get_or_add(key).set_receipt(Some(receipt));
    }
    ledger.add_adoption(&rule.name, origin, digest);
    let is_adopted = ledger.has_receipt(digest);
    recognise_at(slots, ledgers, key);
    is_adopted
}

/// For when Kyverno's own request says that these triggers, or their sources, are gone. The objects that its labels tie to
/// them then count as ours, and are judged like any other that nothing claims.
pub fn adopt_abandoned(generator: &mut Generator, cx: &mut Context, items: &[ItemId]) {
    let is_abandoned = |slot: &Slot| {
        let observed = slot.observed().filter(|observed| observed.unstamped && observed.labelled)?;
        let owner =
            observed.owner.as_ref().filter(|_| observed.proven_owner().is_none() && !slot.has_active_claim())?;
        let id = items.iter().find(|id| {
            id.trigger == owner.trigger_uid && owner.is_of(&id.rule.policy) && owner.rule.name == id.rule.name
        })?;
        let takeover = provenance::takeover(cx, &id.rule.policy);
        crate::plan::has_credible_labels(observed, slot.former_stamp(), takeover).then(|| (id, observed.uid.clone()))
    };
    let keys = generator.slots.keys_where(|_, slot| is_abandoned(slot).is_some());
    let found: Vec<_> =
        keys.into_iter().filter_map(|key| Some((is_abandoned(generator.slots.get(&key)?)?, key))).collect();
    for ((id, uid), key) in found {
        let bound = cx.policies.rule(&id.rule).filter(|bound| bound.rule.synchronize && bound.may_make(&key.resource));
        let is_in_reach = !id.rule.policy.is_namespaced() || id.rule.policy.namespace == key.namespace;
        let Some(origin) = bound.filter(|_| is_in_reach).map(|bound| bound.rule.first_origin()) else { continue };
        let ledger = cx.ledgers.get_mut(&id.rule.policy);
        ledger.add_adoption(&id.rule.name, origin, adoption_digest(&uid, origin));
        if !ledger.has_receipt(adoption_digest(&uid, origin)) {
            continue;
        }
        // The request stays until this is stored, because nothing else would tell the next leader.
        ledger.save_before_writing();
        recognise_at(&mut generator.slots, &cx.ledgers, &key);
        generator.slots.push(&key, Lane::Bulk);
    }
}

/// Whether the object's random values have yet to be read, so that a change to them can be told later.
pub fn has_unread_values(cx: &Context, rule: &RuleId, desired: &Desired, observed: &Observed) -> bool {
    desired.has_varying_values() && cx.ledgers.get(&rule.policy).content().carried.awaits(&observed.uid)
}

/// Keeps a random value from being carried over if it is not the one that we found, such as a password that someone
/// chose, or if the rule now renders something else around it.
pub fn replace_outdated_values(cx: &mut Context, rule: &RuleId, desired: &Desired, live: &mut Value) {
    let (uid, ledger) = (Uid::from(live.meta("uid")), cx.ledgers.get_mut(&rule.policy));
    let is_rendered_anew = !ledger.vouches_for_carried(&uid, "", desired.fixed_values(&cx.signing_key));
    let outdated: Vec<String> = desired
        .foreign_values(live, &cx.signing_key)
        .filter(|(pointer, value)| is_rendered_anew || !ledger.vouches_for_carried(&uid, pointer, *value))
        .map(|(pointer, _)| pointer.to_owned())
        .collect();
    outdated.iter().for_each(|pointer| desired.draw_anew(live, pointer));
    if !outdated.is_empty() && !is_rendered_anew {
        announce_new_values(cx, rule, &desired.key, &uid);
    }
}

pub(super) fn announce_new_values(cx: &mut Context, rule: &RuleId, key: &ObjectKey, uid: &Uid) {
    let note = format!(
        "policy {rule} draws new random values for {key}: those that it carried over were not stored, and are gone"
    );
    cx.emit(rule, Event::warning("ValuesRedrawn", &Secrecy::NONE.clear(note)).related_to(reference(key, uid)));
}
