//! Takes on what Kyverno generated without writing to it. The ledger vouches for it in the place of a stamp.

use std::sync::Arc;

use super::{generator::Generator, provenance, slot::Slot, slots::Slots};
use crate::{
    api::resource::ObjectKey,
    controller::{
        context::Context,
        ledger::{Ledgers, adoption_digest},
    },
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
