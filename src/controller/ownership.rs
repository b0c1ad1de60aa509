//! Decides which of the items that claim one object gets it.

use super::{
    queue::Lane,
    rules::ItemId,
    slots::{Claim, Mode, Slot},
    state::State,
};
use crate::{
    api::resource::ObjectKey,
    plan::Owner,
    policy::{Operations, PolicyId, RuleId},
};

/// Lower wins: cluster policies, then the older policy, then the earlier rule.
type Rank<'a> = (bool, i64, u64, &'a PolicyId, usize);

impl State {
    /// Serves a dormant trigger once it turns out that one of its downstreams exists: after a restore, a rename or
    /// a hand-over.
    pub fn adopt(&mut self, key: &ObjectKey, lane: Lane) {
        let Some(slot) = self.slots.get(key) else { return };
        let Some(owner) = slot.owner() else { return };
        let dormant = slot.claims.iter().filter(|claim| claim.mode == Mode::Passive && claim.fingerprint.is_some());
        for id in dormant
            .filter(|claim| self.is_made_for(owner, &claim.item))
            .map(|claim| claim.item.clone())
            .collect::<Vec<_>>()
        {
            if let Some(item) = self.item_mut(&id) {
                item.operations = Operations::ANY_LIVE;
            }
            self.evaluate_item(&id, lane);
        }
    }

    /// Whether an object was made for the item's trigger, by its policy or by one that it inherits from.
    pub fn is_made_for(&self, owner: &Owner, id: &ItemId) -> bool {
        let Some(trigger) = self.item(id).map(|item| &item.trigger) else { return false };
        let ObjectKey { resource, namespace, name } = &trigger.key;
        let is_its_trigger = owner.trigger_uid == trigger.uid
            || owner.lineage == Owner::lineage_of(&owner.rule.policy, &resource.kind, namespace, name);
        is_its_trigger && (owner.is_of(&id.rule.policy) || self.inherits(&id.rule, owner))
    }

    fn rank<'a>(&self, rule: &'a RuleId) -> Option<Rank<'a>> {
        let policy = self.policies.get(&rule.policy)?;
        let position = policy.rules.get(&rule.name).map_or(0, |state| state.rule.position);
        Some((
            rule.policy.is_namespaced(),
            policy.live.as_ref()?.created,
            policy.ledger.record.first_seen,
            &rule.policy,
            position,
        ))
    }

    /// Among the triggers of one rule, the one named on the object keeps it, so that a restart changes nothing.
    pub fn winner<'a>(&self, slot: &'a Slot) -> Option<&'a Claim> {
        let owner = slot.owner();
        let mut active = slot.claims.iter().filter(|claim| claim.mode != Mode::Passive);
        if slot.claims.len() == 1 {
            return active.next();
        }
        active.min_by_key(|claim| {
            let newcomer = owner.is_none_or(|owner| owner.trigger_uid != claim.item.trigger);
            let age = self.item(&claim.item).map(|item| item.trigger.history.created);
            (self.rank(&claim.item.rule), newcomer, age, &claim.item.trigger)
        })
    }

    /// Whether the object's maker outranks the claimant and may still want it, although it claims nothing now.
    pub fn maker_prevails(&self, owner: &Owner, claimant: &ItemId) -> bool {
        let Some(policy) =
            self.policies.get(&owner.rule.policy).filter(|policy| policy.may_have_rule(&owner.rule.name))
        else {
            return false;
        };
        let rule = policy.rules.get(&owner.rule.name);
        let item = rule.and_then(|rule| rule.items.get(&owner.trigger_uid));
        if owner.rule == claimant.rule {
            return owner.trigger_uid != claimant.trigger && item.is_some_and(|item| item.queued.is_some());
        }
        let undecided = rule.is_none_or(|rule| match item {
            Some(item) => !rule.running || !rule.rule.synchronize || !item.is_known(),
            None => !rule.sees_every_trigger(),
        });
        undecided && self.rank(&owner.rule).zip(self.rank(&claimant.rule)).is_some_and(|(maker, other)| maker < other)
    }
}
