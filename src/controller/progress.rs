//! The parts of a ledger that move with the work: checkpoints, receipts and requesters.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    ledger_format::{Progress, Receipts, Revisions, RuleRecord},
    marks::Mark,
    namespaces::Presence,
    patch_progress::trigger_mark,
    rules::{Item, ItemId, RuleState},
    state::State,
    triggers::Trigger,
};
use crate::{
    ambient,
    api::resource::Resource,
    policy::{Admission, Operations, PolicyId, Rule, RuleId},
};

/// Past this many, unfinished triggers are listed by digest, which earlier releases do not read.
const MAX_OWED_BY_UID: usize = 256;
/// Each of these is for all of a policy's rules together. Past the first, the checkpoint waits for the rest.
const MAX_OWED_BY_DIGEST: usize = 20_000;
const MAX_UNMATCHED: usize = 10_000;
const MAX_REVISIONS: usize = 10_000;
const MAX_PASSED_OVER: usize = 1_000;
/// About 430 KB of a ConfigMap's 1 MiB. An object without its receipt costs one write after a restart.
const MAX_RECEIPTS: usize = 40_000;
/// For all of a policy's rules together. Past it, requesters are known only until the next restart.
const MAX_REQUESTER_BYTES: usize = 250_000;
const RECEIPT_BYTES: usize = 11;
const FEW_RECEIPTS: usize = 64;

impl Progress {
    pub fn checkpoint(&self, kind: &str) -> Mark {
        self.checkpoints.get(kind).copied().unwrap_or(self.start)
    }
}

impl RuleRecord {
    /// What happened to a trigger after a mark: the checkpoint or, for a synchronized rule, its birth.
    pub fn changes(&self, rule: &Rule, trigger: &Trigger, mark: Mark) -> Operations {
        let (history, by_time) = (trigger.history, trigger.history.since(mark));
        let is_in_doubt =
            history.version > mark.version && history.ends_with_status() && has_status(&trigger.key.resource);
        match self.progress.revisions.as_ref().filter(|known| is_in_doubt && known.reach == reach_of(rule)) {
            Some(known) if known.triggers.0.contains(&trigger.revision) => Operations::STATUS,
            Some(_) => by_time | Operations::UPDATE.when(!by_time.has(Operations::CREATE)),
            None => by_time,
        }
    }

    /// Whether the rule did not apply to the trigger when this was stored, and runs once it does.
    pub fn was_unmatched(&self, uid: &str) -> bool {
        self.progress.unmatched.as_ref().is_some_and(|known| !known.is_empty() && known.0.contains(&trigger_mark(uid)))
    }
}

pub fn reach_of(rule: &Rule) -> String {
    format!("{:x}", rule.match_digest)
}

/// The commonest kinds of trigger have none that is ever written, which spares the ledger their revisions.
fn has_status(kind: &Resource) -> bool {
    !["Namespace", "ConfigMap", "Secret", "ServiceAccount"].iter().any(|name| kind.is("", name))
}

impl State {
    pub fn record(&self, rule: &RuleId) -> Option<&RuleRecord> {
        self.policies.get(&rule.policy)?.ledger.record.rules.get(&rule.name)
    }

    /// What happened to a trigger while the rule was not watching it, and whether the rule serves it at all.
    pub fn recall(&self, id: &RuleId, trigger: &Trigger, has_item: bool) -> (Operations, bool) {
        let Some((state, record)) = self.rule(id).zip(self.record(id)) else { return (Operations::NONE, false) };
        let (rule, history) = (&state.rule, trigger.history);
        let since_birth =
            if rule.synchronize { record.changes(rule, trigger, record.born) } else { history.since(record.born) };
        let since_birth = rule.relevant_operations(since_birth);
        let eligible = rule.serves_existing || since_birth != Operations::NONE;
        let operations = if rule.synchronize {
            let existing = Operations::ANY_LIVE.when(rule.serves_existing && history.created <= record.born.time);
            let unlisted = Operations::CREATE.when(record.passed_over.contains(&trigger.uid));
            existing | since_birth.without(unlisted).when(!has_item)
        } else {
            let progress = &record.progress;
            let checkpoint = progress.checkpoint(&trigger.key.resource.qualified_plural());
            let namespace = self.namespaces.get(&trigger.key.namespace).filter(|_| rule.tests_namespace_labels());
            let may_be_relabelled =
                eligible && progress.unmatched.is_none() && namespace.is_some_and(|n| n.version > progress.namespaces);
            let is_owed = progress.owed.contains(&trigger.uid)
                || (!progress.more_owed.is_empty() && progress.more_owed.0.contains(&trigger_mark(&trigger.uid)));
            let missed = rule.relevant_operations(record.changes(rule, trigger, checkpoint));
            // An item knows what is left to do for it, unless the rule is setting out to serve every trigger anew.
            let is_news = !has_item || checkpoint == Mark::default();
            (missed | Operations::ANY_LIVE.when(is_owed || may_be_relabelled)).when(is_news)
        };
        (operations, eligible || operations != Operations::NONE || record.was_unmatched(&trigger.uid))
    }

    /// Whether a start from the stored ledger may run the rule for this trigger again.
    pub fn may_be_replayed(&self, id: &ItemId) -> bool {
        let is_unknown = self.policies.get(&id.rule.policy).is_some_and(|own| own.ledger.has_unstored_progress);
        self.item(id).is_some_and(|item| {
            self.namespaces.presence(&item.trigger.key.namespace) != Presence::Terminating
                && (is_unknown
                    || self.record(&id.rule).is_some_and(|record| record.was_unmatched(&id.trigger))
                    || self.recall(&id.rule, &item.trigger, false).0 != Operations::NONE)
        })
    }

    /// Moves a policy's checkpoints up to what its running rules have done.
    pub fn note_progress(&mut self, id: &PolicyId) {
        let Some(policy) = self.policies.get(id) else { return };
        let running = policy.rules.values().filter(|state| state.running);
        let moved: Vec<_> =
            running.filter_map(|state| Some((state.rule.id.name.clone(), self.advanced(state)?))).collect();
        if let Some(policy) = self.policies.get_mut(id) {
            let ledger = &mut policy.ledger;
            ledger.has_unstored_progress |= moved.iter().any(|(name, new)| ledger.record.rules.get(name) != Some(new));
            ledger.record.rules.extend(moved);
        }
    }

    fn advanced(&self, state: &RuleState) -> Option<RuleRecord> {
        let mut record = self.record(&state.rule.id)?.clone();
        let complete = state.sees_every_trigger();
        record.passed_over.retain(|uid| !complete || state.items.contains_key(uid));
        if complete || !state.rule.synchronize {
            record.progress.revisions = self.revisions(state);
        }
        if state.rule.synchronize {
            if state.rule.admission.is_some() && complete {
                record.requesters = self.requesters(state);
            }
            return Some(record);
        }
        let progress = &mut record.progress;
        self.list_unmatched(state, progress);
        let rest = if state.rule.patches() {
            let (patches, unlisted) = self.patch_progress(state, &progress.patches);
            progress.patches = patches;
            if state.rule.scans() {
                // From here on the scan is either done or listed as due.
                let kind = state.rule.id.policy.key().resource.qualified_plural();
                progress.checkpoints.insert(kind, Mark { version: 1, time: 1 });
            }
            unlisted
        } else {
            self.list_owed(state, progress)
        };
        let now = ambient::now().as_second();
        for (selection, watch) in state.seeded.iter().filter_map(|selection| self.triggers.get_key_value(selection)) {
            let kind = selection.resource.qualified_plural();
            let last = progress.checkpoint(&kind);
            let last = if last.is_takeover() { Mark { version: 0, ..last } } else { last };
            // Once a second is over, nothing that we have not seen was touched in it.
            let time = watch.touched.saturating_add(1).min(now).max(last.time);
            let reached = Mark { version: watch.version.max(last.version), time };
            let waiting =
                rest.iter().filter(|trigger| trigger.key.resource == selection.resource).map(|trigger| trigger.history);
            let mark = waiting.fold(reached, |mark, history| Mark {
                version: mark.version.min(history.version.saturating_sub(1)),
                time: mark.time.min(history.touched),
            });
            progress.checkpoints.insert(kind, mark);
        }
        Some(record)
    }

    /// One rule's part of a limit that is for all the rules of its policy whose work is done once.
    fn share_of(&self, limit: usize, state: &RuleState) -> usize {
        let rules = self.policies.get(&state.rule.id.policy).into_iter().flat_map(|policy| policy.rules.values());
        limit / rules.filter(|sibling| !sibling.rule.synchronize || needs_revisions(sibling)).count().max(1)
    }

    fn revisions(&self, state: &RuleState) -> Option<Revisions> {
        if !needs_revisions(state) || !state.sees_every_trigger() {
            return None;
        }
        let is_served = |item: &Item| state.rule.synchronize && item.operations != Operations::NONE;
        let items = state.items.values().filter(|item| !item.one_off && !is_served(item));
        let triggers = Receipts(items.map(|item| item.trigger.revision).collect());
        (triggers.0.len() <= self.share_of(MAX_REVISIONS, state))
            .then(|| Revisions { reach: reach_of(&state.rule), triggers })
    }

    /// Stores a rule's first revisions, which no write of a downstream may come to do.
    pub fn save_first_revisions(&mut self, id: &RuleId) {
        let stored = self.record(id).and_then(|record| record.progress.revisions.as_ref());
        let is_missing = |state: &RuleState| {
            stored.is_none_or(|known| known.reach != reach_of(&state.rule)) && self.revisions(state).is_some()
        };
        if self.rule(id).is_some_and(is_missing) {
            self.save_progress(&id.policy);
        }
    }

    fn list_unmatched(&self, state: &RuleState, progress: &mut Progress) {
        let earlier = progress.unmatched.take().filter(|_| !state.sees_every_trigger());
        if !state.rule.follows_surroundings() {
            return;
        }
        let (mut unmatched, room) = (earlier.unwrap_or_default(), self.share_of(MAX_UNMATCHED, state));
        for item in state.items.values().filter(|item| item.eligible && !item.one_off) {
            if item.applied == Some(false) && unmatched.0.len() < room {
                unmatched.0.insert(trigger_mark(&item.trigger.uid));
            } else if !state.sees_every_trigger() {
                unmatched.0.remove(&trigger_mark(&item.trigger.uid));
            }
        }
        progress.unmatched = Some(unmatched);
    }

    fn requesters(&self, state: &RuleState) -> Vec<(Admission, Receipts)> {
        let siblings = self.policies.get(&state.rule.id.policy).into_iter().flat_map(|policy| policy.rules.values());
        let mut room = MAX_REQUESTER_BYTES / siblings.filter(|own| own.rule.admission.is_some()).count().max(1);
        let mut by_text = BTreeMap::<String, (Admission, Receipts)>::new();
        let served = state.items.values().filter(|item| !item.one_off);
        for (admission, uid) in served.filter_map(|item| Some((item.admission.as_deref()?, &item.trigger.uid))) {
            let text = serde_json::to_string(admission).unwrap_or_default();
            let Some(left) =
                room.checked_sub(RECEIPT_BYTES + if by_text.contains_key(&text) { 0 } else { text.len() + 8 })
            else {
                tracing::warn!(rule = %state.rule.id, "the ledger has no room for more requesters");
                break;
            };
            room = left;
            by_text
                .entry(text)
                .or_insert_with(|| (admission.clone(), Receipts::default()))
                .1
                .0
                .insert(trigger_mark(uid));
        }
        by_text.into_values().collect()
    }

    pub fn recall_requester(&self, rule: &RuleId, uid: &str) -> Option<Arc<Admission>> {
        let (mut requesters, mark) = (self.record(rule)?.requesters.iter(), trigger_mark(uid));
        requesters.find(|(_, triggers)| triggers.0.contains(&mark)).map(|(admission, _)| Arc::new(admission.clone()))
    }

    /// Returns the unfinished triggers that there is no room to list.
    fn list_owed<'a>(&self, state: &'a RuleState, progress: &mut Progress) -> Vec<&'a Trigger> {
        let is_due = |item: &&Item| item.operations != Operations::NONE && !item.one_off;
        let mut due: Vec<&Trigger> = state.items.values().filter(is_due).map(|item| &*item.trigger).collect();
        due.sort_by_key(|trigger| trigger.history.version);
        let mut by_digest = due.split_off(due.len().min(MAX_OWED_BY_UID));
        let rest = by_digest.split_off(by_digest.len().min(self.share_of(MAX_OWED_BY_DIGEST, state)));
        if state.sees_every_trigger() {
            progress.more_owed.0.clear();
        } else {
            state.items.keys().for_each(|uid| _ = progress.more_owed.0.remove(&trigger_mark(uid)));
        }
        progress.more_owed.0.extend(by_digest.iter().map(|trigger| trigger_mark(&trigger.uid)));
        progress.owed.retain(|uid| !state.sees_every_trigger() && !state.items.contains_key(uid));
        progress.owed.extend(due.iter().map(|trigger| trigger.uid.clone()));
        if state.items.values().all(|item| item.queued.is_none()) {
            progress.namespaces = progress.namespaces.max(self.namespaces.version);
        }
        rest
    }

    /// A trigger that needed no write moves the checkpoint in memory only, so that it costs no call.
    pub fn note_finished(&mut self, rule: &RuleId) {
        let progress = self.record(rule).map(|record| &record.progress);
        let lists_work =
            |p: &Progress| !p.owed.is_empty() || !p.patches.due.is_empty() || !p.patches.started.is_empty();
        if progress.is_some_and(|p| lists_work(p) || (p.checkpoints.is_empty() && p.backfilled.is_some())) {
            self.save_progress(&rule.policy);
        }
        if let Some(policy) = self.policies.get_mut(&rule.policy) {
            policy.ledger.behind = true;
        }
    }

    /// Keeps the next start from taking a trigger for one that matched when it was created.
    pub fn note_passed_over(&mut self, id: &ItemId) {
        let Some((item, record)) = self.item(id).zip(self.record(&id.rule)) else { return };
        let since_birth = item.trigger.history.since(record.born).without(Operations::STATUS);
        let misleading = since_birth.without(item.operations) != Operations::NONE;
        if !misleading || record.passed_over.len() >= MAX_PASSED_OVER {
            return;
        }
        let record =
            self.policies.get_mut(&id.rule.policy).and_then(|policy| policy.ledger.record.rules.get_mut(&id.rule.name));
        if record.is_some_and(|record| record.passed_over.insert(id.trigger.clone())) {
            self.save_progress(&id.rule.policy);
        }
    }

    pub fn has_receipt(&self, id: &PolicyId, receipt: u64) -> bool {
        self.policies.get(id).is_some_and(|policy| policy.ledger.record.receipts.0.contains(&receipt))
    }

    pub fn record_receipt(&mut self, id: &PolicyId, receipt: u64) {
        let receipts = self.policies.get_mut(id).map(|policy| &mut policy.ledger.record.receipts.0);
        if receipts.is_some_and(|receipts| receipts.len() < MAX_RECEIPTS && receipts.insert(receipt)) {
            self.save_progress(id);
        }
    }

    /// Forgets receipts that no object relies on, once every object has had its turn.
    pub fn prune_receipts(&mut self, id: &PolicyId) {
        let Some(policy) = self.policies.get_mut(id) else { return };
        let settled = self.queue.is_idle()
            && self.queue.parked() == 0
            && policy.invalid.is_none()
            && self.slots.feeds.values().all(|feed| feed.synced);
        if policy.ledger.record.receipts.0.len() > FEW_RECEIPTS
            && settled
            && policy.rules.values().all(|rule| rule.running)
        {
            let used: BTreeSet<u64> = self
                .slots
                .iter()
                .flat_map(|(_, slot)| slot.adoption_mark().into_iter().chain([slot.receipt]))
                .collect();
            policy.ledger.record.receipts.0.retain(|receipt| used.contains(receipt));
        }
    }
}

/// A synchronized rule that serves old triggers has no need to tell which of them changed.
fn needs_revisions(state: &RuleState) -> bool {
    let rule = &state.rule;
    let has_status = state.binding.triggers.iter().any(|selection| has_status(&selection.resource));
    has_status && rule.admission.is_none() && !(rule.synchronize && rule.serves_existing)
}
