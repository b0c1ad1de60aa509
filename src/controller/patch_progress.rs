//! What a ledger holds about unfinished patches, so that a restart neither loses nor repeats one.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    ledger_format::{PatchProgress, Receipts, Started},
    marks::Mark,
    own_writes::write_mark,
    patches::{Change, Round},
    rules::{ItemId, RuleState},
    state::State,
    triggers::Trigger,
};
use crate::{
    api::object::Digest,
    policy::{Operations, RuleId},
};

/// For all of a policy's rules together: about 320 KB of a ConfigMap's 1 MiB.
const MAX_MARKS: usize = 30_000;
/// A started round's UID and keys take as much room as this many marks.
const MARKS_PER_ROUND: usize = 8;

pub fn trigger_mark(uid: &str) -> u64 {
    Digest::of(&uid).short()
}

impl State {
    /// What happened to a trigger before the rule watched it. With an item, we know of everything else.
    pub fn recall_patch(&self, id: &ItemId, trigger: &Trigger, has_item: bool) -> Operations {
        let Some(record) = self.record(&id.rule) else { return Operations::NONE };
        let (progress, history) = (&record.progress, trigger.history);
        let checkpoint = progress.checkpoint(&trigger.key.resource.qualified_plural());
        let since_birth = history.since(record.born).when(!has_item);
        let rule = self.rule(&id.rule).map(|state| &state.rule);
        let existing = Operations::EXISTING.when(rule.is_some_and(|r| !r.scans() || r.is_scan(&trigger.key.resource)));
        if checkpoint == Mark::default() {
            return since_birth | existing.when(since_birth.without(Operations::STATUS) == Operations::NONE);
        }
        if has_item {
            return Operations::NONE;
        }
        let PatchProgress { due, own_writes, .. } = &progress.patches;
        let is_ours = own_writes.0.contains(&write_mark(&trigger.uid, history.version));
        let changes = rule.map_or(Operations::NONE, |rule| record.changes(rule, trigger, checkpoint));
        let unseen = match changes.when(!is_ours) {
            // The checkpoint was held back for a backfill.
            changed if changed.without(Operations::STATUS) != Operations::NONE && since_birth == Operations::NONE => {
                existing
            }
            changed => changed,
        };
        let mark = trigger_mark(&trigger.uid);
        due.iter().filter(|(_, triggers)| triggers.0.contains(&mark)).fold(unseen, |all, (own, _)| all | *own)
    }

    /// Takes up the rounds that the last leader had started.
    pub fn resume_rounds(&mut self, rule: &Arc<RuleId>) {
        let started = self.record(rule).map(|record| record.progress.patches.started.clone()).unwrap_or_default();
        for (trigger, Started { operations, done }) in started {
            let round = Round { done: done.0.into_iter().collect(), ..Round::new(Change::new(operations)) };
            self.patches.works.entry(ItemId { trigger, rule: rule.clone() }).or_default().round = Some(round.into());
        }
    }

    /// Also returns the triggers that there is no room for, which the checkpoint must not pass.
    pub fn patch_progress<'a>(
        &'a self,
        state: &'a RuleState,
        old: &PatchProgress,
    ) -> (PatchProgress, Vec<&'a Trigger>) {
        let rule = &state.rule;
        let siblings = self.policies.get(&rule.id.policy).into_iter().flat_map(|policy| policy.rules.values());
        let mut room = MAX_MARKS / siblings.filter(|sibling| sibling.rule.patches()).count().max(1);
        let mut fits = |marks: usize| room.checked_sub(marks).map(|left| room = left).is_some();
        let (mut progress, mut unlisted) = (PatchProgress::default(), Vec::new());
        let mut due = BTreeMap::<Operations, Receipts>::new();

        if !state.sees_every_trigger() {
            due.extend(old.due.iter().cloned());
            for mark in state.items.keys().map(|uid| trigger_mark(uid)) {
                due.values_mut().for_each(|triggers| _ = triggers.0.remove(&mark));
            }
        }
        let works = || self.patches.works.iter().filter(|(id, _)| id.rule == rule.id);
        let mut owed: Vec<(&ItemId, Operations)> = works().map(|(id, work)| (id, work.unexamined())).collect();
        let held = self.patches.own_writes.held().filter(|sighting| sighting.id.rule == rule.id);
        owed.extend(held.map(|sighting| (&sighting.id, sighting.change.operations)));
        for (id, round) in works().filter_map(|(id, work)| Some((id, work.round.as_ref()?))) {
            let operations = round.change.operations;
            if !round.done.is_empty() && fits(MARKS_PER_ROUND + round.done.len()) {
                let done = Receipts(round.done.iter().copied().collect());
                progress.started.insert(id.trigger.clone(), Started { operations, done });
            } else {
                owed.push((id, operations));
            }
        }
        let live = owed.into_iter().filter_map(|(id, own)| Some((state.items.get(&id.trigger)?, own)));
        let mut live: Vec<_> = live.filter(|(item, own)| !item.one_off && *own != Operations::NONE).collect();
        live.sort_by_key(|(item, _)| item.trigger.history.version);
        for (item, operations) in live {
            if fits(1) {
                due.entry(operations).or_default().0.insert(trigger_mark(&item.trigger.uid));
            } else {
                unlisted.push(&*item.trigger);
            }
        }
        progress.due = due.into_iter().filter(|(_, triggers)| !triggers.0.is_empty()).collect();
        for (selection, watch) in state.seeded.iter().filter_map(|selection| self.triggers.get_key_value(selection)) {
            let unseen = self.patches.own_writes.ahead_of(rule, &selection.resource, watch.version);
            progress.own_writes.0.extend(unseen.take_while(|_| fits(1)));
        }
        (progress, unlisted)
    }
}
