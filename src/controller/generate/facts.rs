//! Gathers what [`plan::decide`] needs to know about one downstream. It changes nothing.

use super::{
    brake, executions,
    generator::Generator,
    handover, removal_facts,
    slot::Slot,
    stage::{self, Part, Stage},
};
use crate::{
    api::resource::ObjectKey,
    controller::context::Context,
    plan::{
        self, Attempt, BrakeState, Check, Claim, ClaimMode, Claimed, Comparison, Decision, Demand, DownstreamWatch,
        ItemId, Observed, Occupant, Owner, Rank, SlotFacts, Unclaimed, Verdict,
    },
    policy::RuleId,
};

pub fn decide(generator: &Generator, cx: &Context, key: &ObjectKey, attempt: &Attempt) -> Decision {
    let Some(slot) = generator.slots.get(key) else { return Decision::Nothing };
    let demand = match winner(generator, cx, slot) {
        Some(winner) => Demand::Claimed(claimed(generator, cx, key, slot, winner, attempt)),
        None => unclaimed(generator, cx, key, slot).map_or(Demand::None, Demand::Unclaimed),
    };
    let is_one_off = |claim: &Claim| {
        claim.mode == ClaimMode::Once && generator.items.get(&claim.item).is_some_and(|item| item.is_one_off())
    };
    let has_work = slot.has_active_claim() || slot.observed().is_some();
    let facts = SlotFacts {
        namespace: cx.cache.namespaces.presence(&key.namespace),
        has_one_off: slot.claims().iter().any(is_one_off),
        paused_until: if has_work { slot.paused_until() } else { None },
        demand,
    };
    plan::decide(&facts, attempt)
}

pub fn winner<'a>(generator: &Generator, cx: &Context, slot: &'a Slot) -> Option<&'a Claim> {
    let seniority =
        |id: &'a ItemId| (rank(cx, &id.rule), generator.items.get(id).map(|item| item.trigger().history.created));
    plan::winner(slot.claims(), slot.owner().map(|owner| &owner.trigger_uid), seniority)
}

fn rank<'a>(cx: &Context, rule: &'a RuleId) -> Option<Rank<'a>> {
    Some(Rank {
        is_namespaced: rule.policy.is_namespaced(),
        created: cx.policies.live(&rule.policy)?.created,
        first_seen: cx.ledgers.get(&rule.policy).content().first_seen,
        policy: &rule.policy,
        position: cx.policies.rule(rule).map_or(0, |bound| bound.rule.position),
    })
}

fn claimed(
    generator: &Generator,
    cx: &Context,
    key: &ObjectKey,
    slot: &Slot,
    winner: &Claim,
    attempt: &Attempt,
) -> Claimed {
    let (id, policy) = (&winner.item, &winner.item.rule.policy);
    let (bound, owner) = (cx.policies.rule(&id.rule), slot.observed().and_then(Observed::proven_owner));
    let may_overwrite = |observed: &Observed| {
        let is_inherited = owner.is_some_and(|owner| handover::inherits(cx, &id.rule, owner));
        let synchronize = bound.is_some_and(|bound| bound.rule.synchronize);
        // A rule that may take the name over must not be kept from it by a winner that may not.
        let takes_over = slot.claims().iter().filter(|claim| claim.mode == ClaimMode::Synchronized).any(|claim| {
            cx.policies
                .rule(&claim.item.rule)
                .is_some_and(|bound| !bound.rule.is_cel() || bound.rule.shaping.takes_over)
        });
        Occupant::of(observed, slot.former_stamp(), policy, is_inherited).may_be_overwritten(
            policy.family,
            synchronize,
            takes_over,
        )
    };
    let mut checks = Vec::new();
    // Nothing would correct an object that is made once, from a stale policy, source or trigger.
    if winner.mode == ClaimMode::Once {
        checks.push(Check::Policy(policy.clone()));
        checks.extend(cx.cache.lookups.checks_of(id));
        checks.extend(cx.check_of_trigger(id));
    }
    Claimed {
        item: id.clone(),
        is_rule_running: bound.is_some_and(|bound| bound.is_running()),
        watch: match generator.watches.get(&key.resource) {
            Some(watch) if watch.is_denied() => DownstreamWatch::Denied,
            Some(watch) if watch.is_synced() => DownstreamWatch::Synced,
            _ => DownstreamWatch::Starting,
        },
        is_name_taken: slot.observed().is_some_and(|observed| !may_overwrite(observed)),
        prevailing_maker: owner.filter(|owner| maker_prevails(generator, cx, owner, id)).map(ItemId::of_owner),
        has_unevaluated_senior: slot.observed().is_none() && has_unevaluated_senior(generator, cx, key, id),
        comparison: compare(cx, slot, winner, attempt),
        is_suspended: cx.policies.is_suspended(policy),
        is_ledger_stored: cx.ledgers.get(policy).is_stored(),
        cycle_pause: generator.cycles.pause(policy, key),
        checks,
    }
}

fn has_unevaluated_senior(generator: &Generator, cx: &Context, key: &ObjectKey, claimant: &ItemId) -> bool {
    let rules = generator.items.queued_rules();
    let of_trigger = rules.filter(|rule| generator.items.is_queued(&ItemId::new(rule, &claimant.trigger)));
    of_trigger.filter_map(|rule| cx.policies.rule(rule)).any(|bound| {
        !bound.rule.synchronize && bound.may_make(&key.resource) && rank(cx, bound.id()) < rank(cx, &claimant.rule)
    })
}

fn compare(cx: &Context, slot: &Slot, winner: &Claim, attempt: &Attempt) -> Option<Comparison> {
    let wanted = winner.fingerprint?;
    let is_known =
        |receipt| slot.receipt() == Some(receipt) || cx.ledgers.get(&winner.item.rule.policy).has_receipt(receipt);
    let found = match slot.observed() {
        Some(observed) => plan::compare(observed, wanted, &cx.signing_key, is_known),
        None if executions::has_run(&cx.ledgers, winner) => Comparison::HasRun,
        None => Comparison::Missing,
    };
    // A second write of the same content would fare no better than the first.
    let is_written = matches!(found, Comparison::Missing | Comparison::Differs) && attempt.written == Some(wanted);
    Some(if is_written { Comparison::JustWritten } else { found })
}

/// Whether the object's maker outranks the claimant and may still want it, although it claims nothing now.
fn maker_prevails(generator: &Generator, cx: &Context, owner: &Owner, claimant: &ItemId) -> bool {
    let maker = ItemId::of_owner(owner);
    if maker.rule == claimant.rule {
        return maker.trigger != claimant.trigger && generator.items.is_queued(&maker);
    }
    let is_undecided = match cx.policies.rule(&maker.rule) {
        None => cx.policies.may_have_rule(&maker.rule.policy, &maker.rule.name),
        Some(bound) => match generator.items.has_verdict(&maker) {
            Some(has_verdict) => !has_verdict || !bound.is_running() || !bound.rule.synchronize,
            None => !bound.sees_every_trigger(),
        },
    };
    is_undecided && outranks(cx, &maker.rule, &claimant.rule)
}

pub fn outranks(cx: &Context, one: &RuleId, other: &RuleId) -> bool {
    rank(cx, one).zip(rank(cx, other)).is_some_and(|(one, other)| one < other)
}

fn unclaimed(generator: &Generator, cx: &Context, key: &ObjectKey, slot: &Slot) -> Option<Unclaimed> {
    let (_, owner) = slot.removable()?;
    let (policy, verdict) = (&owner.rule.policy, removal_facts::verdict(generator, cx, key, slot)?);
    // Most objects that come here are kept, because their rule is not synchronized. They are spared the costly facts.
    let is_to_go = matches!(verdict, Verdict::Delete(_) | Verdict::Release(_));
    Some(Unclaimed {
        maker: ItemId::of_owner(owner),
        verdict,
        has_every_claim: is_to_go
            && stage::is_past(generator, cx, Part::Kind(&key.resource, &key.namespace), Stage::Evaluating),
        brake: if is_to_go { brake::state(generator, cx, policy, key) } else { BrakeState::Passes },
        is_suspended: cx.policies.is_suspended(policy),
        awaits_ledger: cx.has_waves_to_go(policy) && !cx.ledgers.get(policy).is_stored(),
        checks: if is_to_go { removal_facts::checks(generator, cx, slot, owner) } else { Vec::new() },
    })
}
