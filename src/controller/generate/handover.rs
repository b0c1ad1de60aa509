//! When the downstreams of a deleted rule pass, in place, to a rule that wants them: one of the same policy, as after a
//! rename, or one in the other language.

use super::items::Items;
use crate::{
    api::resource::ObjectKey,
    controller::context::Context,
    plan::{ItemId, Owner, may_pass},
    policy::{PolicyId, RuleId},
};

/// Whether this is a synchronized rule that was deleted, and whose clean-up is not over.
fn is_retiring(cx: &Context, policy: &PolicyId, rule: &str) -> bool {
    let entry = cx.ledgers.get(policy).content().rules.get(rule);
    entry.is_some_and(|entry| entry.synchronize) && !cx.policies.may_have_rule(policy, rule)
}

/// Whether a rule should say what it would want of triggers that it does not serve, in case it is an heir.
pub fn may_inherit(cx: &Context, rule: &RuleId) -> bool {
    let mut others = cx.ledgers.retiring().filter(|(policy, _)| may_pass(policy, &rule.policy));
    others.any(|(policy, ledger)| ledger.content().rules.keys().any(|name| is_retiring(cx, policy, name)))
}

pub fn inherits(cx: &Context, heir: &RuleId, owner: &Owner) -> bool {
    let (from, to) = (&owner.rule.policy, &heir.policy);
    // A tenant must not be able to keep a cluster policy's object from being cleaned up.
    let is_in_reach = from.is_namespaced() || !to.is_namespaced();
    is_in_reach && may_pass(from, to) && is_retiring(cx, from, &owner.rule.name)
}

/// Whether an object with the labels of the rule `named` is the rule's own downstream, or may become that.
pub fn counts_as_own(cx: &Context, rule: &RuleId, named: &RuleId) -> bool {
    let is_own = |policy: &PolicyId| {
        (*policy == rule.policy && named.name == rule.name)
            || (may_pass(policy, &rule.policy) && is_retiring(cx, policy, &named.name))
    };
    // A GeneratingPolicy's labels do not say whether it is namespaced.
    let in_our_namespace = || PolicyId { namespace: rule.policy.namespace.clone(), ..named.policy.clone() };
    is_own(&named.policy) || (!named.policy.family.is_classic() && is_own(&in_our_namespace()))
}

/// Whether an object was made for the item's trigger, by the item's policy or by one that it inherits from.
pub fn is_made_for(items: &Items, cx: &Context, owner: &Owner, id: &ItemId) -> bool {
    let Some(trigger) = items.get(id).map(|item| item.trigger()) else { return false };
    let ObjectKey { resource, namespace, name, .. } = &trigger.key;
    let is_its_trigger = owner.trigger_uid == trigger.uid
        || owner.lineage == Owner::lineage_of(&owner.rule.policy, &resource.kind, namespace, name);
    is_its_trigger && (owner.is_of(&id.rule.policy) || inherits(cx, &id.rule, owner))
}
