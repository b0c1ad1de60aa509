//! How many downstreams a policy wants and has, and how much of its work is still to be done.

use crate::{
    api::health::Counts,
    controller::{context::Context, generate::facts, work::Work},
    plan::{ItemId, Presence},
    policy::PolicyId,
};

/// It looks at each of the policy's items. The number that fail is left to the caller.
pub fn count(Work { generator, mutator }: &Work, cx: &Context, policy: &PolicyId) -> Counts {
    let mut counts = Counts::default();
    for rule in cx.policies.rules_of(policy).map(|bound| bound.id()) {
        for (trigger, item) in generator.items().of_rule(rule) {
            for (key, slot) in item.claims().iter().filter_map(|key| Some((key, generator.slots().get(key)?))) {
                // An object that several of the policy's items want is counted for the first.
                let first = slot.claims().iter().find(|claim| claim.is_active() && claim.item.rule.policy == *policy);
                if first.is_none_or(|claim| claim.item.trigger != *trigger || claim.item.rule != *rule) {
                    continue;
                }
                let is_in_sync = slot.is_in_sync()
                    && slot.has_met(facts::winner(generator, cx, slot).and_then(|winner| winner.fingerprint))
                    && slot.failing().iter().all(|id| id.rule.policy != *policy);
                counts.in_sync += usize::from(is_in_sync);
                counts.wanted +=
                    usize::from(is_in_sync || cx.cache.namespaces.presence(&key.namespace) == Presence::Live);
            }
        }
        let patches = mutator.items().of_rule(rule).filter_map(|(uid, _)| mutator.work(&ItemId::new(rule, uid)));
        counts.pending += patches.filter(|patch| !patch.awaits_targets()).count();
    }
    counts.pending += counts.wanted - counts.in_sync + generator.brakes().waiting_of(policy);
    counts
}
