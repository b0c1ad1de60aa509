//! How far the marks on an object are believed. A tenant can copy both our labels and our stamp.

use super::slots::Slots;
use crate::{
    cluster::kyverno_lease::KYVERNO_LEASE,
    controller::{
        cache::{Maker, Trigger},
        context::Context,
    },
    plan::Handover,
    policy::{PolicyId, Rule, RuleId},
};

/// How far the API server's clock may be ahead of ours.
const CLOCK_SKEW_SECONDS: i64 = 5;

/// Whether the rule passes over a trigger because it is a downstream.
pub fn is_skipped(slots: &Slots, cx: &Context, rule: &Rule, trigger: &Trigger) -> bool {
    let slot = || slots.get(&trigger.key);
    // A claim stands for a repair that is about to be made, which one that fails or is suspended is not.
    let claimants = || {
        let claims = slot().filter(|slot| !slot.has_failed_to_write()).into_iter().flat_map(|slot| slot.claims());
        claims.map(|claim| &claim.item.rule.policy).filter(|policy| !cx.policies.is_suspended(policy))
    };
    rule.skip_generated_triggers
        && match &trigger.maker {
            Maker::Other => false,
            Maker::Unproven(Some(named)) if is_kyvernos(cx, named, trigger) => !rule.id.policy.distrusts(&named.policy),
            // It is about to be adopted or overwritten.
            Maker::Unproven(_) => slot()
                .and_then(|slot| slot.owner())
                .is_some_and(|owner| claimants().any(|policy| owner.is_of(policy) && !policy.is_namespaced())),
            Maker::Us { for_tenant, doubt: None, .. } => !for_tenant || rule.id.policy.is_namespaced(),
            // With a claim, the reply to our write is on its way, or the object is about to be repaired.
            Maker::Us { doubt: Some(doubt), .. } => {
                let has_receipt =
                    doubt.receipts.iter().any(|receipt| cx.ledgers.get(&doubt.policy).has_receipt(*receipt));
                !rule.id.policy.distrusts(&doubt.policy)
                    && (has_receipt || claimants().any(|policy| *policy == doubt.policy))
            }
        }
}

/// Whether an object was last written in Kyverno's time, and its labels name a rule that makes such objects.
fn is_kyvernos(cx: &Context, named: &RuleId, trigger: &Trigger) -> bool {
    // A trial that began while Kyverno was at work goes on beside it.
    let is_of_its_time = |handover: Handover| {
        trigger.history.touched <= handover.last_creation()
            || (cx.options.dry_run && handover.moment.time <= handover.last_creation())
    };
    cx.handover.is_some_and(is_of_its_time)
        && cx.policies.rule(named).is_some_and(|bound| bound.may_make(&trigger.key.resource))
}

/// When we took the policy over, in seconds since the epoch. Kyverno can have made only objects that are no younger.
pub fn takeover(cx: &Context, policy: &PolicyId) -> i64 {
    let may_alternate = cx.cache.kyverno.has_webhooks() || cx.options.lease_name == KYVERNO_LEASE;
    let first = cx.ledgers.get(policy).stamps_since();
    match (may_alternate, cx.handover) {
        // Kyverno may still be at work.
        (true, _) if cx.options.dry_run => i64::MAX,
        (_, Some(handover)) => first.max(handover.last_creation()),
        (true, None) => first.max(cx.took_the_lead + CLOCK_SKEW_SECONDS),
        (false, None) => first,
    }
}
