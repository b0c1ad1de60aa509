//! Brings the ledgers up to date with the work, and says which of them are to be written.

use super::state::Work;
use crate::{
    controller::{
        context::{Context, Leadership},
        generate,
        ledger::{self, LedgerWrite, RuleEntry, TriggerProgress},
        mutate,
        policies::BoundRule,
        queue::Alarm,
    },
    plan::Moment,
    policy::{PolicyId, RuleId},
};

fn progress_of<'a>(work: &'a Work, bound: &BoundRule) -> Vec<TriggerProgress<'a>> {
    if bound.rule.patches() {
        mutate::progress::of_triggers(&work.mutator, bound.id())
    } else {
        generate::progress::of_triggers(&work.generator, bound.id())
    }
}

fn advanced(work: &Work, cx: &Context, bound: &BoundRule) -> Option<RuleEntry> {
    let entry = cx.ledgers.rule(bound.id())?;
    let unfinished = if bound.rule.patches() {
        mutate::progress::unfinished(&work.mutator, cx, bound, &entry.progress.patches)
    } else {
        generate::progress::unfinished(&work.generator, cx, bound.id())
    };
    Some(ledger::advance(entry, bound, &progress_of(work, bound), unfinished, &cx.policies, &cx.cache.triggers))
}

/// Moves a policy's checkpoints, in memory, up to what its running rules have done.
pub fn advance(work: &Work, cx: &mut Context, policy: &PolicyId) {
    let running = cx.policies.rules_of(policy).filter(|bound| bound.is_running());
    let moved: Vec<_> =
        running.filter_map(|bound| Some((bound.id().name.clone(), advanced(work, cx, bound)?))).collect();
    for (name, entry) in moved {
        cx.ledgers.get_mut(policy).set_progress(&name, entry);
    }
}

/// For a rule that has just started. What it has found has to be stored even if it never writes a downstream.
pub(super) fn save_start(work: &Work, cx: &mut Context, rule: &RuleId) {
    let Some((bound, entry)) = cx.policies.rule(rule).zip(cx.ledgers.rule(rule)) else { return };
    let lacks_checkpoint =
        entry.progress.start.is_takeover() && entry.progress.checkpoints.is_empty() && !entry.synchronize;
    if bound.watches().iter().any(|selection| entry.progress.checkpoint(&selection.resource) == Moment::NEVER) {
        advance(work, cx, &rule.policy);
        cx.ledgers.get_mut(&rule.policy).save_soon();
    } else if lacks_checkpoint || ledger::lacks_first_revisions(entry, bound, &progress_of(work, bound), &cx.policies) {
        cx.ledgers.get_mut(&rule.policy).save_soon();
    }
}

/// At a stop, every checkpoint that has moved is due, so that the next start replays nothing.
pub fn begin_writes(work: &Work, cx: &mut Context, alarm: &mut Alarm) -> Vec<LedgerWrite> {
    let due = cx.ledgers.due(cx.leadership == Leadership::Stopping, alarm);
    let begin = |policy: PolicyId| {
        advance(work, cx, &policy);
        generate::progress::prune_ledger(&work.generator, cx, &policy);
        cx.ledgers.begin_write(&policy)
    };
    due.into_iter().map(begin).collect()
}
