//! One policy's ledger: written before its first downstream, and removed after its last.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::Instant;

use super::{
    alignment::{self, Alignment, Past, PolicyFacts},
    budget,
    format::{Content, RuleEntry},
    last_settings::LastSettings,
    wave_progress::WaveProgress,
};
use crate::{
    api::{
        identity::{Uid, Version},
        object::Digest,
        raw::Raw,
        resource::{ObjectKey, Resource, Text, well_known},
    },
    cluster::ApiError,
    controller::{
        queue::{Alarm, Throttle},
        report::shorten,
    },
    message::Message,
    plan::{Brake, History},
    policy::{CleanUp, PolicyId, Problem},
};

/// This lets a burst of work share one write, and puts a checkpoint's time past the second of that work.
const SAVE_AFTER: Duration = Duration::from_secs(1);
/// About 430 KB of a ConfigMap's 1 MiB. An object without its receipt costs one write after a restart.
const MAX_RECEIPTS: usize = 40_000;
/// Past it, a Job or Pod that is deleted is made again like any other downstream.
const MAX_EXECUTIONS: usize = 20_000;
const MAX_PASSED_OVER: usize = 1_000;
const MAX_NOTICE_BYTES: usize = 500;

#[derive(Default)]
pub struct Ledger {
    content: Content,
    last_settings: LastSettings,
    storage: Storage,
    loss: Loss,
    /// Why it cannot be written.
    error: Option<String>,
    /// The gravest consequence of what its last write had no room for.
    shortfall: Option<&'static str>,
    /// Counts the changes that must be stored before any downstream is written.
    revision: u64,
    stored_revision: u64,
    save_at: Option<Instant>,
    /// Work has been done that the checkpoints do not show yet. A clean stop stores it.
    is_behind: bool,
    /// The checkpoints in memory have moved, so they no longer say what a start would find.
    has_unstored_progress: bool,
    throttle: Throttle,
    /// For the live lists by which a deleted rule's last downstreams are looked for.
    search_throttle: Throttle,
}

#[derive(Default)]
enum Storage {
    #[default]
    Absent,
    /// The ConfigMap as we last wrote or read it, and as the watch last showed it.
    Stored { uid: Uid, created: i64, written: Snapshot, seen: Snapshot },
    /// A later release wrote the ConfigMap.
    Unreadable(Problem),
}

#[derive(Clone, Copy, Default)]
struct Snapshot {
    version: Version,
    time: i64,
    data: Digest,
}

impl Snapshot {
    fn of(raw: &Raw) -> Self {
        Self {
            version: raw.version(),
            time: History::of(raw).touched,
            data: Digest::of(&raw.parse(&well_known::CONFIG_MAP).unwrap_or_default()["data"]),
        }
    }
}

/// What the cluster shows about a ledger that was not there when we took the lead.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Loss {
    #[default]
    None,
    /// We had reported the policy as not ready. It had a ledger if that was for the sake of only some of its rules.
    IfRunningInPart,
    Certain,
}

pub struct LedgerWrite {
    pub policy: PolicyId,
    pub key: ObjectKey,
    /// `None` deletes the ConfigMap.
    pub body: Option<Value>,
    pub stored_as: Option<Uid>,
    revision: u64,
}

pub enum Saved {
    Written(Box<Raw>),
    Deleted,
    /// A dry run left the ConfigMap as it is.
    Pretended,
}

impl Ledger {
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// Whether everything is stored that has to be before a downstream is written.
    pub fn is_stored(&self) -> bool {
        self.stored_revision == self.revision
    }

    pub fn is_being_stored(&self) -> bool {
        !self.is_stored() && self.error.is_none() && self.unreadable().is_none()
    }

    /// Since when the policy's downstreams have been given stamps that we can check, in seconds since the epoch.
    pub fn stamps_since(&self) -> i64 {
        let Storage::Stored { created, .. } = self.storage else { return i64::MAX };
        created.max(self.content.signer_changed.unwrap_or_default())
    }

    pub fn has_config_map(&self) -> bool {
        matches!(self.storage, Storage::Stored { .. })
    }

    pub fn is_empty(&self) -> bool {
        self.content.rules.is_empty()
            && self.content.waves.is_none()
            && matches!(self.storage, Storage::Absent)
            && self.is_stored()
            && self.last_settings.is_empty()
    }

    pub fn unreadable(&self) -> Option<&Problem> {
        if let Storage::Unreadable(problem) = &self.storage { Some(problem) } else { None }
    }

    /// Why the policy's downstreams cannot be written, if the ledger is the reason.
    pub fn obstacle(&self) -> Option<&str> {
        self.error.as_deref().filter(|_| !self.is_stored())
    }

    pub fn notice(&self) -> Option<String> {
        self.shortfall.map(|effect| format!("its ledger is full, so after a restart {effect}: split the policy"))
    }

    pub fn has_unstored_progress(&self) -> bool {
        self.has_unstored_progress
    }

    pub fn engaged_brake(&self) -> Option<&Brake> {
        self.content.brake.as_ref().filter(|brake| !brake.released)
    }

    pub fn has_receipt(&self, receipt: u64) -> bool {
        self.content.receipts.0.contains(&receipt)
    }

    /// No downstream is written until what is in the ledger now has been stored.
    pub fn save_before_writing(&mut self) {
        self.revision += 1;
    }

    pub fn save_soon(&mut self) {
        self.save_at.get_or_insert_with(|| Instant::now() + SAVE_AFTER);
    }

    pub fn save_at_stop(&mut self) {
        self.is_behind = true;
    }

    /// A trigger that needed no write moves the checkpoint in memory only, so that it costs no call.
    pub fn note_finished(&mut self, rule: &str) {
        if self.content.rules.get(rule).is_some_and(|entry| entry.progress.lists_work()) {
            self.save_soon();
        }
        self.save_at_stop();
    }

    pub fn add_receipt(&mut self, receipt: u64) {
        let receipts = &mut self.content.receipts.0;
        if receipts.len() < MAX_RECEIPTS && receipts.insert(receipt) {
            self.save_soon();
        }
    }

    pub fn add_adoption(&mut self, rule: &str, origin: u64, digest: u64) {
        self.add_receipt(digest);
        if let Some(entry) = self.content.rules.get_mut(rule) {
            entry.adopted_origins.insert(origin);
        }
    }

    pub fn retain_receipts(&mut self, used: &BTreeSet<u64>) {
        self.content.receipts.0.retain(|receipt| used.contains(receipt));
    }

    /// Whether a random value that we only carry over is the one that was there when we first saw the object.
    pub fn vouches_for_carried(&mut self, object: &Uid, pointer: &str, value: u64) -> bool {
        let known = self.content.carried.len();
        let is_same = self.content.carried.is_as_first_seen(object, pointer, value);
        if self.content.carried.len() > known {
            self.save_soon();
        }
        is_same
    }

    pub fn retain_carried<'a>(&mut self, objects: impl Iterator<Item = &'a Uid>) {
        self.content.carried.retain(objects);
    }

    pub fn add_execution(&mut self, execution: u64) {
        let executions = &mut self.content.executions.0;
        if executions.len() < MAX_EXECUTIONS && executions.insert(execution) {
            self.save_soon();
        }
    }

    pub fn remove_execution(&mut self, execution: u64) {
        if self.content.executions.0.remove(&execution) {
            self.save_soon();
        }
    }

    pub fn retain_executions(&mut self, rendered: &BTreeSet<u64>) {
        self.content.executions.0.retain(|execution| rendered.contains(execution));
    }

    pub fn add_passed_over(&mut self, rule: &str, trigger: &Uid) {
        let entry = self.content.rules.get_mut(rule).filter(|entry| entry.passed_over.len() < MAX_PASSED_OVER);
        if entry.is_some_and(|entry| entry.passed_over.insert(trigger.clone())) {
            self.save_soon();
        }
    }

    /// Only a rule's first notice is kept, so that the status does not change with every trigger.
    pub fn add_notice(&mut self, rule: &str, notice: &Message) {
        if let Some(entry) = self.content.rules.get_mut(rule).filter(|entry| entry.notice.is_none()) {
            entry.notice = Some(shorten(&notice.to_string(), MAX_NOTICE_BYTES));
            self.save_soon();
        }
    }

    pub fn set_brake(&mut self, brake: Option<Brake>) {
        if self.content.brake != brake {
            self.content.brake = brake;
            self.save_before_writing();
        }
    }

    pub fn set_waves(&mut self, progress: Option<WaveProgress>) {
        if self.content.waves.as_deref() != progress.as_ref() {
            self.content.waves = progress.map(Box::new);
            self.save_before_writing();
        }
    }

    pub fn set_progress(&mut self, rule: &Text, entry: RuleEntry) {
        self.has_unstored_progress |= self.content.rules.get(rule).is_none_or(|stored| **stored != entry);
        self.content.rules.insert(rule.clone(), Box::new(entry));
    }

    /// Returns whether the kind is new to the rule.
    pub(super) fn add_kind(&mut self, rule: &str, kind: &Arc<Resource>) -> bool {
        let is_new = self.content.rules.get_mut(rule).is_some_and(|entry| entry.kinds.insert(kind.clone()));
        if is_new {
            self.save_before_writing();
        }
        is_new
    }

    pub(super) fn forget_rule(&mut self, rule: &str) {
        self.content.rules.remove(rule);
        self.save_before_writing();
    }

    pub fn may_search(&self, alarm: &mut Alarm) -> bool {
        self.search_throttle.is_clear(alarm)
    }

    pub fn note_searched(&mut self, succeeded: bool) {
        self.search_throttle.note(succeeded);
    }

    pub fn note_clean_up_settings(&mut self, policy: &Raw, settings: Vec<(Text, CleanUp)>) {
        self.last_settings.note(policy, settings);
    }

    pub fn record_clean_up_settings(&mut self, is_bound: impl Fn(&Text) -> bool) {
        if self.last_settings.move_into(&mut self.content, is_bound) {
            self.save_before_writing();
        }
    }

    pub(super) fn sweep(&mut self) {
        self.last_settings.sweep();
    }

    pub fn set_loss(&mut self, loss: Loss) {
        self.loss = loss;
    }

    /// Records the policy's rules. Those of deleted rules stay until they are cleaned up. Also returns what it took
    /// the policy's past to be.
    pub fn record_policy(&mut self, facts: &PolicyFacts<'_>) -> (Alignment, Past) {
        if self.loss == Loss::IfRunningInPart {
            let has_unbound_rules =
                facts.live.compiled.as_ref().is_ok_and(|compiled| compiled.rules.len() > facts.rules.len());
            let runs_in_part = has_unbound_rules || facts.rules.iter().any(|bound| bound.lacks_a_kind());
            self.loss = if runs_in_part { Loss::Certain } else { Loss::None };
        }
        let past = if !facts.rules.is_empty() && std::mem::take(&mut self.loss) == Loss::Certain {
            Past::Lost
        } else {
            self.past_of(facts)
        };
        let before = self.content.clone();
        let alignment = alignment::align(&mut self.content, facts, past);
        if self.content != before && (self.has_config_map() || !self.content.rules.is_empty()) {
            self.save_before_writing();
        }
        (alignment, past)
    }

    fn past_of(&self, facts: &PolicyFacts<'_>) -> Past {
        let is_from_elsewhere = !self.content.cluster.is_empty() && self.content.cluster != facts.signing_key.cluster;
        let ours = if is_from_elsewhere { Past::Restored } else { Past::Recorded };
        let Some(handover) = facts.handover else {
            let is_new_to_us = self.content.rules.is_empty() && !self.has_config_map();
            return if is_new_to_us && facts.live.is_served_by_kyverno { Past::Kyvernos(None) } else { ours };
        };
        // The first release stored no `kyverno_until`, and wrote a ledger only after Kyverno had stopped.
        let written = if let Storage::Stored { written, .. } = self.storage { Some(written.time) } else { None };
        let is_news = Some(handover.kyverno_until) > self.content.kyverno_until.or(written);
        if is_news && facts.live.created <= handover.kyverno_until { Past::Kyvernos(Some(handover)) } else { ours }
    }

    pub(super) fn load(&mut self, content: Content, raw: &Raw) {
        self.content = content;
        self.storage = Storage::Stored {
            uid: raw.uid().into(),
            created: raw.created(),
            written: Snapshot::of(raw),
            seen: Snapshot::default(),
        };
    }

    pub(super) fn set_unreadable(&mut self, problem: Problem) {
        self.storage = Storage::Unreadable(problem);
    }

    pub(super) fn note_seen(&mut self, raw: &Raw) {
        if let Storage::Stored { seen, .. } = &mut self.storage {
            *seen = Snapshot::of(raw);
        }
    }

    /// Returns whether the ConfigMap was one of a later release, which has kept the policy from running.
    pub(super) fn note_gone(&mut self) -> bool {
        let was = std::mem::take(&mut self.storage);
        // The watch can show the deletion before the reply to our create has come.
        if matches!(was, Storage::Stored { .. }) || !self.is_stored() {
            self.save_before_writing();
        }
        matches!(was, Storage::Unreadable(_))
    }

    fn was_overwritten(&self) -> bool {
        matches!(&self.storage, Storage::Stored { written, seen, .. } if seen.version > written.version && seen.data != written.data)
    }

    /// Whether it is to be written, now or soon.
    pub(super) fn has_news(&self) -> bool {
        self.save_at.is_some() || !self.is_stored() || self.was_overwritten()
    }

    #[cfg(test)]
    pub fn has_pending_write(&self) -> bool {
        self.has_news() || !self.may_search(&mut Alarm::default())
    }

    pub(super) fn is_due(&self, is_stopping: bool, alarm: &mut Alarm) -> bool {
        let has_progress = if is_stopping {
            self.save_at.is_some() || self.is_behind
        } else {
            self.save_at.is_some_and(|at| alarm.has_come(at))
        };
        let is_owed = has_progress || !self.is_stored() || self.was_overwritten();
        is_owed && self.unreadable().is_none() && self.throttle.is_clear(alarm)
    }

    pub(super) fn begin_write(&mut self, policy: &PolicyId, key: ObjectKey) -> LedgerWrite {
        self.save_at = None;
        self.is_behind = false;
        self.has_unstored_progress = false;
        let (content, shortfall) = budget::fit(&self.content, budget::MAX_BYTES);
        self.shortfall = shortfall;
        LedgerWrite {
            policy: policy.clone(),
            body: (!content.rules.is_empty() || content.waves.is_some()).then(|| content.to_config_map(&key)),
            stored_as: if let Storage::Stored { uid, .. } = &self.storage { Some(uid.clone()) } else { None },
            revision: self.revision,
            key,
        }
    }

    /// Returns whether work that waited for the ledger may now go ahead.
    pub fn end_write(&mut self, write: &LedgerWrite, result: Result<Saved, ApiError>) -> bool {
        self.throttle.note(result.is_ok());
        let saved = match result {
            Ok(saved) => saved,
            Err(error) => {
                tracing::warn!(policy = %write.policy, %error, "cannot write {}", write.key);
                self.error = Some(format!("cannot write {}: {error}", write.key));
                self.save_at = Some(Instant::now());
                return false;
            }
        };
        let seen = if let Storage::Stored { seen, .. } = self.storage { seen } else { Snapshot::default() };
        match (saved, &mut self.storage) {
            (Saved::Written(raw), storage) => {
                *storage =
                    Storage::Stored { uid: raw.uid().into(), created: raw.created(), written: Snapshot::of(&raw), seen }
            }
            (Saved::Deleted, storage) => *storage = Storage::Absent,
            (Saved::Pretended, Storage::Stored { written, .. }) => *written = seen,
            (Saved::Pretended, _) => {}
        }
        let was_awaited = !self.is_stored();
        self.stored_revision = write.revision;
        self.error = None;
        was_awaited
    }
}
