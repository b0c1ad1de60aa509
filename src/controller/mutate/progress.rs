//! What a ledger holds about unfinished patches, so that a restart neither loses nor repeats one.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    changes,
    mutator::Mutator,
    work::{Change, PatchWork, Round},
};
use crate::{
    controller::{
        context::Context,
        ledger::{Digests, PatchProgress, Started, TriggerProgress, Unfinished, uid_digest},
        policies::BoundRule,
    },
    plan::ItemId,
    policy::{Operations, RuleId},
};

/// For all of a policy's rules together: about 320 KB of a ConfigMap's 1 MiB.
const MAX_DIGESTS: usize = 30_000;
/// A started round's UID and keys take as much room as this many digests.
const DIGESTS_PER_ROUND: usize = 8;

pub fn of_triggers<'a>(mutator: &'a Mutator, rule: &RuleId) -> Vec<TriggerProgress<'a>> {
    let watched = mutator.items.of_rule(rule).filter_map(|(_, item)| item.as_watched());
    watched
        .map(|item| TriggerProgress {
            trigger: &item.trigger,
            is_active: false,
            eligibility: item.eligibility,
            requester: None,
        })
        .collect()
}

/// Takes up the rounds that the last leader had started.
pub fn resume_rounds(mutator: &mut Mutator, cx: &Context, rule: &Arc<RuleId>) {
    for (trigger, Started { operations, done }) in
        cx.ledgers.rule(rule).into_iter().flat_map(|entry| &entry.progress.patches.started)
    {
        let round = Round::new(Change::new(*operations), done.0.clone());
        mutator.works.insert(ItemId::new(rule, trigger), PatchWork::resumed(round));
    }
}

/// `stored` is what the ledger has now.
pub fn unfinished<'a>(mutator: &'a Mutator, cx: &Context, bound: &BoundRule, stored: &PatchProgress) -> Unfinished<'a> {
    let rule = bound.id();
    let mut room =
        MAX_DIGESTS / cx.policies.rules_of(&rule.policy).filter(|sibling| sibling.rule.patches()).count().max(1);
    let mut fits = |digests: usize| room.checked_sub(digests).map(|left| room = left).is_some();
    let (mut progress, mut unlisted) = (PatchProgress::default(), Vec::new());

    // While a watch is missing, the triggers that it would show keep their place in the list.
    let mut due = BTreeMap::<Operations, Digests>::new();
    if !bound.sees_every_trigger() {
        due.extend(stored.due.iter().cloned());
        for known in mutator.items.of_rule(rule).map(|(uid, _)| uid_digest(uid)) {
            due.values_mut().for_each(|triggers| _ = triggers.0.remove(&known));
        }
    }
    let held = mutator.own_writes.held().filter(|seen| seen.id.rule == *rule);
    let mut owed: Vec<(&ItemId, Operations)> = held.map(|seen| (&seen.id, seen.change.operations)).collect();
    for (id, work) in mutator.works.iter().filter(|(id, _)| id.rule == *rule) {
        owed.push((id, work.unexamined()));
        let Some(round) = work.round() else { continue };
        let operations = round.change().operations;
        if !round.done().is_empty() && fits(DIGESTS_PER_ROUND + round.done().len()) {
            progress.started.insert(id.trigger.clone(), Started { operations, done: Digests(round.done().clone()) });
        } else {
            owed.push((id, operations));
        }
    }
    owed.retain(|(_, operations)| *operations != Operations::NONE);
    let watched = owed
        .into_iter()
        .filter_map(|(id, operations)| Some((&*mutator.items.get(id)?.as_watched()?.trigger, operations)));
    let mut watched: Vec<_> = watched.collect();
    watched.sort_by_key(|(trigger, _)| trigger.history.version);
    for (trigger, operations) in watched {
        if fits(1) {
            due.entry(operations).or_default().0.insert(uid_digest(&trigger.uid));
        } else {
            unlisted.push(trigger);
        }
    }
    progress.due = due.into_iter().filter(|(_, triggers)| !triggers.is_empty()).collect();
    for (selection, watch) in cx.cache.triggers.of(bound.watches()) {
        let unseen = mutator.own_writes.ahead_of(&bound.rule, &selection.resource, watch.version());
        progress.own_writes.0.extend(unseen.take_while(|_| fits(1)));
    }
    Unfinished::Patching(progress, unlisted)
}

/// Gives back memory, and drops the resumed rounds whose triggers went while we were down. `may_get_one_offs` says that
/// an UpdateRequest may yet bring the item of such a round.
pub fn sweep(mutator: &mut Mutator, cx: &mut Context, may_get_one_offs: bool) {
    mutator.own_writes.sweep(&cx.cache.triggers);
    mutator.queue.sweep();
    mutator.keeping.sweep();
    if may_get_one_offs {
        return;
    }
    let is_orphan = |id: &&ItemId| {
        cx.policies.rule(&id.rule).is_none_or(|bound| bound.sees_every_trigger() && mutator.items.get(id).is_none())
    };
    for id in mutator.works.keys().filter(is_orphan).cloned().collect::<Vec<_>>() {
        changes::drop_work(mutator, cx, &id);
    }
    mutator.works.shrink_to_fit();
}
