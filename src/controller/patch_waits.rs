//! Patches that wait for something other than their trigger: a named target to appear, or a namespace to match.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

use super::{
    failures::shorten, namespaces::Presence, patches::Change, queue::Lane, reads::Answer, rules::ItemId, state::State,
};
use crate::{
    api::{
        resource::{ObjectKey, Text},
        selection::Selection,
    },
    cluster::backoff,
    policy::{Candidate, Operations, Problem, Read, RuleId},
};

/// A named target is patched if it appears this soon after the change to the trigger.
const WAIT_FOR_TARGET: Duration = Duration::from_secs(120);
const MAX_NOTICE_BYTES: usize = 500;

impl State {
    /// Keeps the round open, with a watch on each target.
    pub fn await_targets(&mut self, id: &ItemId, mut targets: BTreeSet<ObjectKey>) {
        targets.retain(|key| self.namespaces.presence(&key.namespace) != Presence::Terminating);
        let Some(work) = self.patches.works.get_mut(id) else { return };
        let deadline = work.round.as_ref().map(|round| round.change.seen + WAIT_FOR_TARGET);
        let may_wait = |deadline: &Instant| *deadline > Instant::now() && !targets.is_empty() && self.journal.is_none();
        let Some(deadline) = deadline.filter(may_wait) else { return self.finish_round(id) };
        work.ticket = None;
        let blamed = work.blamed.take();
        self.set_failure(id, blamed.as_ref(), None);
        let reads: BTreeSet<Read> = targets.iter().map(|key| Read::Objects(Selection::one(key))).collect();
        self.set_reads(id, reads.into_iter().collect());

        // A watch that was open already may have shown the target while we were asking for it.
        let is_there = self.has_cached_target(id);
        let Some(work) = self.patches.works.get_mut(id).filter(|work| work.waiting.is_none()) else { return };
        let wake_at = if is_there { Instant::now() + backoff::WORK.delay(work.failures) } else { deadline };
        work.failures = if is_there { work.failures.saturating_add(1) } else { 0 };
        work.awaits_targets = !is_there;
        work.retry_at = Some(wake_at);
        self.patches.queue.wake_at(wake_at, id);
        self.run_if_namespace_now_matches(id, Lane::Fresh);
    }

    pub fn still_awaits_targets(&self, id: &ItemId) -> bool {
        self.patches.works.get(id).is_some_and(|work| work.awaits_targets) && !self.has_cached_target(id)
    }

    fn has_cached_target(&self, id: &ItemId) -> bool {
        let mut reads = self.item(id).into_iter().flat_map(|item| &item.reads);
        reads.any(
            |read| matches!(self.reads.answer(read, &id.rule.policy), Ok(Answer::Objects(found)) if !found.is_empty()),
        )
    }

    /// Runs the rule for a trigger that the labels of its namespace have made match.
    pub fn run_if_namespace_now_matches(&mut self, id: &ItemId, lane: Lane) {
        let Some((rule, item)) = self.rule(&id.rule).zip(self.item(id)) else { return };
        // A run that is due reads the labels itself, and this is asked again when it ends.
        let is_due = self.patches.works.get(id).is_some_and(|work| work.unexamined() != Operations::NONE);
        let namespace = self.namespaces.get(&item.trigger.key.namespace).filter(|_| rule.rule.tests_namespace_labels());
        let Some(namespace) = namespace.filter(|_| !is_due && !item.one_off) else { return };
        let was_unmatched = item.eligible && item.applied == Some(false);
        let (labels, version) = (namespace.labels.clone(), namespace.version);
        if self.note_namespace_labels(id, &labels, version) && was_unmatched {
            self.note_change(id, Change::new(Operations::ANY_LIVE), lane);
        }
    }

    /// Records whether the trigger matches with these labels on its namespace, and returns that. Labels that are older
    /// than the last ones do not count.
    pub fn note_namespace_labels(&mut self, id: &ItemId, namespace_labels: &[(Text, Text)], version: u64) -> bool {
        let Some(state) = self.rule_mut(&id.rule) else { return false };
        let Some(item) = state.items.get_mut(&id.trigger).filter(|item| version >= item.namespace_version) else {
            return false;
        };
        let (resource, object) = (&item.trigger.key.resource, item.trigger.object());
        let candidate = Candidate { resource, object: &object, namespace_labels, admission: None };
        let matches = Operations::ANY_LIVE.causes().any(|cause| state.rule.matcher.matches(candidate, cause));
        item.namespace_version = version;
        if item.applied.replace(matches) == Some(true) && !matches {
            self.save_progress(&id.rule.policy);
        }
        matches
    }

    /// Only the first is kept, so that the status does not change with every trigger.
    pub fn note_skipped_target(&mut self, rule: &RuleId, target: &ObjectKey, problem: &Problem) {
        let record =
            self.policies.get_mut(&rule.policy).and_then(|policy| policy.ledger.record.rules.get_mut(&rule.name));
        if let Some(record) = record.filter(|record| record.notice.is_none()) {
            let notice = format!("rule {}: targets such as {target} are skipped: {problem}", rule.name);
            record.notice = Some(shorten(&notice, MAX_NOTICE_BYTES));
            self.save_progress(&rule.policy);
        }
    }
}
