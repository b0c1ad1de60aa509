//! What the rules that generate have to tell their ledgers.

use std::collections::BTreeSet;

use super::{
    adoption,
    generator::Generator,
    slot::Slot,
    stage::{self, Part, Stage},
};
use crate::{
    controller::{
        cache::Watch,
        context::Context,
        ledger::{TriggerProgress, Unfinished},
    },
    policy::{PolicyId, RuleId},
};

/// So few are not worth a pass over all slots.
const FEW_RECEIPTS: usize = 64;

pub fn of_triggers<'a>(generator: &'a Generator, rule: &RuleId) -> Vec<TriggerProgress<'a>> {
    generator
        .items
        .of_rule(rule)
        .map(|(_, item)| item)
        .filter(|item| !item.is_one_off())
        .map(|item| item.progress())
        .collect()
}

pub fn unfinished<'a>(generator: &Generator, cx: &Context, rule: &RuleId) -> Unfinished<'a> {
    let has_queued = generator.items.has_queued(rule);
    Unfinished::Generating { namespaces: (!has_queued).then(|| cx.cache.namespaces.version()) }
}

/// Forgets the receipts that no object relies on, and the runs that nothing renders, once that can be told.
pub fn prune_ledger(generator: &Generator, cx: &mut Context, policy: &PolicyId) {
    if cx.policies.invalid(policy).is_some() {
        return;
    }
    let (content, part) = (cx.ledgers.get(policy).content(), Part::Policy(policy));
    let has_had_every_turn = || {
        stage::is_past(generator, cx, part, Stage::Writing)
            && generator.slots.awaiting_progress() == 0
            && generator.watches.iter().all(Watch::is_synced)
    };
    let has_every_verdict = || {
        let mut rules = cx.policies.rules_of(policy);
        cx.policies.live(policy).is_some()
            && stage::is_past(generator, cx, part, Stage::Evaluating)
            && rules.all(|bound| bound.sees_every_trigger() && generator.items.undecided(bound.id()).is_none())
    };
    let prunes_receipts = content.receipts.0.len() > FEW_RECEIPTS && has_had_every_turn();
    let prunes_carried = content.carried.len() > FEW_RECEIPTS && has_had_every_turn();
    let prunes_executions = !content.executions.is_empty() && has_every_verdict();

    let (slots, ledger) = (|| generator.slots.values(), cx.ledgers.get_mut(policy));
    if prunes_receipts {
        let mut used: BTreeSet<u64> =
            slots().flat_map(|slot| [adoption::digest_of(slot), slot.receipt()]).flatten().collect();
        // What is made once has no claim to compare with, and needs its receipt to be known for a downstream.
        let is_its = |slot: &&Slot| slot.receipt().is_none() && slot.owner().is_some_and(|owner| owner.is_of(policy));
        let unclaimed = slots().filter(|slot| !slot.has_active_claim()).filter(is_its).filter_map(Slot::observed);
        used.extend(unclaimed.flat_map(|observed| observed.receipts(&cx.signing_key)));
        ledger.retain_receipts(&used);
    }
    if prunes_carried {
        ledger.retain_carried(slots().filter_map(Slot::observed).map(|observed| &observed.uid));
    }
    if prunes_executions {
        let rendered = slots().flat_map(|slot| slot.claims()).filter_map(|claim| Some(claim.execution.as_ref()?.id));
        ledger.retain_executions(&rendered.collect());
    }
}
