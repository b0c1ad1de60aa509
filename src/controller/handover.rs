//! Passes the downstreams of a deleted rule, in place, to a rule that wants them: one of the same policy, as after a
//! rename, or one in the other language.

use super::{confirm::Check, foundation::Base, queue::Lane, rules::RuleState, state::State};
use crate::{
    plan::Owner,
    policy::{Family, PolicyId, RuleId},
};

fn other_language(policy: &PolicyId) -> Family {
    if policy.family.is_classic() { Family::Generating } else { Family::Classic }
}

fn may_pass(from: &PolicyId, to: &PolicyId) -> bool {
    from == to || from.family == other_language(to)
}

impl State {
    /// A synchronized rule that was deleted, and whose clean-up is not over.
    pub fn is_retiring(&self, policy: &PolicyId, rule: &str) -> bool {
        self.policies.get(policy).is_some_and(|own| {
            !own.may_have_rule(rule) && own.ledger.record.rules.get(rule).is_some_and(|record| record.synchronize)
        })
    }

    /// Whether a rule should say what it would want of triggers that it does not serve, in case it is an heir.
    pub fn may_inherit(&self, rule: &RuleId) -> bool {
        let mut others = self.policies.iter().filter(|(id, _)| may_pass(id, &rule.policy));
        others.any(|(id, policy)| policy.ledger.record.rules.keys().any(|name| self.is_retiring(id, name)))
    }

    pub fn inherits(&self, heir: &RuleId, owner: &Owner) -> bool {
        let (from, to) = (&owner.rule.policy, &heir.policy);
        // A tenant must not be able to keep a cluster policy's object from being cleaned up.
        let in_reach = from.is_namespaced() || !to.is_namespaced();
        in_reach && may_pass(from, to) && self.is_retiring(from, &owner.rule.name)
    }

    /// Whether an object with the labels of the rule `named` is the rule's own downstream, or may become that.
    pub fn counts_as_own(&self, rule: &RuleId, named: &RuleId) -> bool {
        // A GeneratingPolicy's labels do not say whether it is namespaced.
        let in_its_namespace = PolicyId { namespace: rule.policy.namespace.clone(), ..named.policy.clone() };
        let is_vague = !named.policy.family.is_classic();
        [&named.policy].into_iter().chain(is_vague.then_some(&in_its_namespace)).any(|policy| {
            (*policy == rule.policy && named.name == rule.name)
                || (may_pass(policy, &rule.policy) && self.is_retiring(policy, &named.name))
        })
    }

    /// A synchronized rule has its claims in place already, unless it looked for the objects and found them.
    pub fn wake_heirs(&mut self, of: &PolicyId) {
        let is_heir = |state: &RuleState| may_pass(of, &state.rule.id.policy) && !state.rule.patches();
        self.requeue_items(Lane::Bulk, |state| is_heir(state) && !state.rule.synchronize, |_| true);
        self.requeue_items(Lane::Bulk, is_heir, |item| item.claims.is_empty() && !item.reads.is_empty());
    }

    /// An heir may have been applied just before, with its watch not yet showing it.
    pub fn checks_for_heirs(&self, of: &PolicyId) -> impl Iterator<Item = Check> {
        let (family, namespaced) = (other_language(of), of.is_namespaced());
        let is_followed = self.is_synced(Base::Policies(family, namespaced));
        is_followed.then(|| Check::Policies(family, of.namespace.clone())).into_iter()
    }
}
