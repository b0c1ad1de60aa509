//! Takes on what Kyverno generated without writing to it. The ledger vouches for it in the place of a stamp.

use std::sync::Arc;

use super::{
    rules::ItemId,
    slots::{Claim, Slot},
    state::State,
};
use crate::{
    api::{object::Digest, resource::ObjectKey},
    plan::{Desired, Likeness, Observed, Owner},
    policy::{PolicyId, RuleId},
};

pub(super) fn mark(uid: &str, origin: u64) -> u64 {
    Digest::of(&("adopted", uid, origin)).short()
}

impl Slot {
    /// The receipt by which the ledger knows that the object was adopted.
    pub fn adoption_mark(&self) -> Option<u64> {
        let observed = self.observed.as_ref().filter(|observed| observed.unstamped)?;
        Some(mark(&observed.uid, observed.proven_owner()?.origin))
    }
}

impl State {
    /// Labels alone could be on anyone's copy. An object counts as ours once a rule has been seen to want it.
    pub fn recognise(&self, key: &ObjectKey, observed: &mut Observed) {
        let Some(owner) = observed.owner.as_mut().filter(|_| observed.unstamped) else { return };
        let named = &owner.rule.policy;
        let candidates = [named.clone(), PolicyId { namespace: key.namespace.clone(), ..named.clone() }];
        let adopted = candidates.into_iter().filter(|policy| owner.is_of(policy)).find_map(|policy| {
            let record = &self.policies.get(&policy)?.ledger.record;
            let mut origins = record.rules.get(&owner.rule.name)?.adopted_origins.iter().copied();
            Some((origins.find(|origin| record.receipts.0.contains(&mark(&observed.uid, *origin)))?, policy))
        });
        if let Some((origin, policy)) = adopted {
            let rule = if policy == *named {
                owner.rule.clone()
            } else {
                Arc::new(RuleId { policy, name: owner.rule.name.clone() })
            };
            owner.adopt(rule, origin);
        }
    }

    /// For when the ledgers have been read, or have just gained an object.
    pub fn recognise_at(&mut self, key: &ObjectKey) {
        let observed = self.slots.get(key).and_then(|slot| slot.observed.as_ref());
        if let Some(mut observed) = observed.filter(|observed| observed.unstamped).cloned() {
            self.recognise(key, &mut observed);
            self.slots.get_or_add(key).observed = Some(observed);
        }
    }

    /// How the object compares, if its labels say that this item made it.
    pub fn likeness(&self, id: &ItemId, desired: &Desired) -> Option<Likeness> {
        let (slot, trigger) = (self.slots.get(&desired.key)?, &self.item(id)?.trigger);
        let observed = slot.observed.as_ref().filter(|observed| observed.unstamped && observed.labelled)?;
        let owner =
            observed.owner.as_ref().filter(|owner| owner.is_of(&id.rule.policy) && owner.rule.name == id.rule.name)?;
        let ObjectKey { resource, namespace, name } = &trigger.key;
        let by_name = owner.trigger_uid.is_empty()
            && owner.lineage == Owner::lineage_of(&owner.rule.policy, &resource.kind, namespace, name);
        // One whose stamp we saw go gets it back.
        let was_stamped = slot.trouble.as_ref().is_some_and(|trouble| trouble.proven.is_some());
        ((by_name || owner.trigger_uid == trigger.uid) && !was_stamped)
            .then(|| desired.likeness(observed, &self.seal))?
    }

    /// Returns whether the object is right, and now ours. With a full ledger it has to be stamped instead.
    pub fn try_to_adopt(&mut self, claim: &Claim, desired: &Desired, likeness: Likeness) -> bool {
        let (key, rule, origin) = (&desired.key, &claim.item.rule, desired.stamp.origin());
        let Some(uid) = self.slots.get(key).and_then(|slot| Some(slot.observed.as_ref()?.uid.clone())) else {
            return false;
        };
        if let Likeness::Unproven(receipt) = likeness {
            if !self.has_receipt(&rule.policy, receipt) {
                return false;
            }
            self.slots.get_or_add(key).receipt = receipt;
        }
        self.record_receipt(&rule.policy, mark(&uid, origin));
        let record = self.policies.get_mut(&rule.policy).and_then(|own| own.ledger.record.rules.get_mut(&rule.name));
        record.map(|record| record.adopted_origins.insert(origin));
        self.recognise_at(key);
        self.has_receipt(&rule.policy, mark(&uid, origin))
    }
}
