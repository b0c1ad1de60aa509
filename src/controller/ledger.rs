//! Keeps each policy's ledger: written before its first downstream, removed after its last.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout};

use super::{
    events::Event,
    ledger_format::{Progress, Record, RuleRecord, Unreadable, key_of},
    marks::Mark,
    pace::{Pace, TICK},
    policies::PolicyState,
    progress::reach_of,
    queue::Lane,
    records::ROLLOUT,
    rules::RuleState,
    slots::Slot,
    state::{Role, Shared, State},
};
use crate::{
    api::{
        object::Digest,
        raw::Raw,
        resource::{ObjectKey, Resource, Text, well_known},
        update_request::COMPLETED,
    },
    cluster::{ApiError, Client, Write},
    policy::{Family, PolicyId, Problem, RuleId},
};

/// Lets a burst of work share one write, and puts a checkpoint's time past the second of that work.
const SAVE_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Ledger {
    pub record: Record,
    pub unreadable: Option<Problem>,
    /// Why it cannot be written.
    pub error: Option<String>,
    name: OnceLock<Text>,
    /// The ConfigMap's UID, if there is one.
    stored_as: Option<Text>,
    /// Counts the changes that must be stored before any downstream is written.
    revision: u64,
    stored_revision: u64,
    save_at: Option<Instant>,
    /// The checkpoints have moved since they were stored.
    pub behind: bool,
    /// `record` has taken such a move, so it no longer says what a start would find.
    pub has_unstored_progress: bool,
    /// The policy had one before, so work that is done once is taken to have been done.
    was_lost: bool,
    /// We have reported the policy as not ready. It had a ledger if that was for the sake of only some of its rules.
    may_be_lost: bool,
    /// The version and the digest of the ConfigMap's data, as we last wrote it and as the watch last showed it.
    written: (u64, Digest),
    seen: (u64, Digest),
    pace: Pace,
}

impl Ledger {
    /// The ConfigMap's name.
    fn name(&self, policy: &PolicyId) -> &str {
        self.name.get_or_init(|| key_of("", policy).name)
    }

    pub fn is_stored(&self) -> bool {
        self.stored_revision == self.revision
    }

    pub fn is_being_stored(&self) -> bool {
        !self.is_stored() && self.error.is_none() && self.unreadable.is_none()
    }

    #[cfg(test)]
    pub fn is_due(&self) -> bool {
        self.save_at.is_some() || !self.is_stored() || self.was_overwritten()
    }

    fn was_overwritten(&self) -> bool {
        self.stored_as.is_some() && self.seen.0 > self.written.0 && self.seen.1 != self.written.1
    }

    pub fn is_empty(&self) -> bool {
        self.record.rules.is_empty() && self.stored_as.is_none() && self.unreadable.is_none() && self.is_stored()
    }

    /// No downstream is written until what is in the record now has been stored.
    pub fn demand_saving(&mut self) {
        self.revision += 1;
    }

    pub fn forget_rule(&mut self, name: &str) {
        self.record.rules.remove(name);
        self.revision += 1;
    }
}

struct Save {
    policy: PolicyId,
    key: ObjectKey,
    record: Record,
    stored_as: Option<Text>,
    revision: u64,
}

pub async fn keep(shared: Arc<Shared>) {
    loop {
        let saves = shared.state.lock().ledgers_to_save(false);
        save_all(&shared, saves).await;
        let _ = timeout(TICK, shared.signals.ledger.notified()).await;
    }
}

/// Stores every checkpoint that has moved, so that the next start replays nothing.
pub async fn flush(shared: &Shared) {
    let saves = shared.state.lock().ledgers_to_save(true);
    save_all(shared, saves).await;
}

async fn save_all(shared: &Shared, saves: Vec<Save>) {
    let one = |save: Save| async move {
        let is_dry = shared.state.lock().journal.is_some();
        let result = if is_dry { Ok(Stored::Pretended) } else { store(&shared.client, &save).await };
        shared.state.lock().saved(&save, result);
        shared.signals.work.notify_one();
    };
    stream::iter(saves).for_each_concurrent(8, one).await;
}

enum Stored {
    Written(Box<Raw>),
    Deleted,
    /// In a dry run.
    Pretended,
}

fn fingerprint(raw: &Raw) -> (u64, Digest) {
    (raw.version(), Digest::of(&raw.parse(&well_known::CONFIG_MAP).unwrap_or_default()["data"]))
}

async fn store(client: &Client, save: &Save) -> Result<Stored, ApiError> {
    if save.record.rules.is_empty() {
        if let Some(uid) = &save.stored_as {
            client
                .delete(&save.key, uid, None)
                .await
                .or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) })?;
        }
        return Ok(Stored::Deleted);
    }
    let body = save.record.to_config_map(&save.key);
    let (first, second) =
        if save.stored_as.is_some() { (Write::Update, Write::Create) } else { (Write::Create, Write::Update) };
    let stored = match client.write(first, &save.key, &body).await {
        Err(error) if error.is_conflict() || error.is_not_found() => client.write(second, &save.key, &body).await,
        reply => reply,
    };
    Ok(Stored::Written(Box::new(stored?)))
}

impl State {
    pub fn on_ledger(&mut self, key: &ObjectKey, raw: Option<&Raw>) {
        let owner = self.policies.iter_mut().find(|(id, policy)| *policy.ledger.name(id) == *key.name);
        let Some(raw) = raw else {
            if let Some((id, PolicyState { ledger, .. })) = owner {
                ledger.revision += u64::from(ledger.stored_as.take().is_some());
                self.stale_policies.extend(ledger.unreadable.take().map(|_| id.clone()));
            }
            return;
        };
        // Once we lead, the record in memory is the newer one, and whatever else turns up is overwritten.
        if self.role != Role::Promoted {
            if let Some((_, policy)) = owner {
                policy.ledger.seen = fingerprint(raw);
            }
            return;
        }
        match Record::from_config_map(&raw.parse(&key.resource).unwrap_or_default()) {
            Ok(record) if key_of(&key.namespace, &record.policy) == *key => {
                let ledger = &mut self.policies.entry(record.policy.clone()).or_default().ledger;
                (ledger.record, ledger.stored_as) = (record, Some(raw.uid().into()));
                ledger.written = fingerprint(raw);
            }
            Err(Unreadable::Newer(reference)) => {
                let mut policies = Family::ALL.into_iter().map(|family| PolicyId::from_reference(family, &reference));
                let Some(policy) = policies.find(|policy| key_of(&key.namespace, policy) == *key) else { return };
                let message = format!("{key} was written by a later release: upgrade again, or delete it");
                self.policies.entry(policy).or_default().ledger.unreadable = Some(Problem::at("", message));
            }
            Ok(_) | Err(Unreadable::Damaged) => tracing::warn!("{key} is not a readable ledger, and is ignored"),
        }
    }

    /// For when the ledgers and the UpdateRequests have been read.
    pub fn find_lost_ledgers(&mut self) {
        let records = self.requests.records_by_policy();
        for (id, policy) in self.policies.iter_mut().filter(|(_, policy)| policy.ledger.stored_as.is_none()) {
            let Some(live) = &policy.live else { continue };
            // Beside Kyverno the status is not ours, and only the record of a roll-out shows that we ran the policy.
            let mut own_records = records.get(id).into_iter().flat_map(|records| records.values());
            let has_rolled_out = own_records.any(|record| {
                record.role.as_deref() == Some(ROLLOUT)
                    && record.status.state == COMPLETED
                    && record.created >= live.created
            });
            policy.ledger.was_lost = has_rolled_out || live.was_run_by_us();
            policy.ledger.may_be_lost = live.was_reported_not_ready_by_us();
        }
    }

    /// Brings the record in line with the policy's rules. Those of deleted rules stay until they are cleaned up.
    pub fn record_policy(&mut self, id: &PolicyId) {
        let Some(policy) = self.policies.get_mut(id).filter(|policy| policy.invalid.is_none()) else { return };
        let Some(live) = &policy.live else { return };
        let (record, before) = (&mut policy.ledger.record, policy.ledger.stored_as.is_some());
        let old = record.clone();
        let reborn = record.uid != live.uid || record.cluster != self.seal.cluster;
        // A policy that no controller has seen may have had its rules from the start.
        let from_the_start = live.generation == 1 || (reborn && live.status.is_null());
        let born = if from_the_start { Mark { time: live.created, ..live.edited } } else { live.edited };
        if reborn {
            (record.policy, record.uid, record.first_seen) = (id.clone(), live.uid.clone(), born.version);
            record.cluster.clone_from(&self.seal.cluster);
        }
        (record.generation, record.delete_stateful) = (live.generation, live.delete_stateful);
        if let Some(crd) = self.kinds.crd_uid(&id.key().resource) {
            record.crd = crd.clone();
        }
        // Work that is done once must not be done again for all that happened while Kyverno ran the policy.
        let runs_in_part = live.compiled.as_ref().is_ok_and(|compiled| compiled.rules.len() > policy.rules.len())
            || policy.rules.values().any(RuleState::lacks_a_kind);
        policy.ledger.was_lost |= std::mem::take(&mut policy.ledger.may_be_lost) && runs_in_part;
        let was_lost = !policy.rules.is_empty() && std::mem::take(&mut policy.ledger.was_lost);
        let is_takeover = was_lost || (old.rules.is_empty() && !before && live.served_by_kyverno);
        let (served_from, namespaces) =
            if is_takeover { (Mark::takeover(), self.namespaces.version) } else { (born, born.version) };
        let mut toggled = false;
        for (name, state) in &mut policy.rules {
            let rematched = std::mem::take(&mut state.rematched) && state.rule.patches();
            if rematched {
                // A trigger that the edit makes match has not changed, and neither has its namespace.
                state.items.values_mut().for_each(|item| item.applied = None);
            }
            let (rule, is_new) = (&state.rule, reborn || !record.rules.contains_key(name));
            let entry = record.rules.entry(name.clone()).or_default();
            if is_new {
                let RuleRecord { kinds, adopted_origins, .. } = std::mem::take(entry);
                *entry = RuleRecord { born, kinds, adopted_origins, ..RuleRecord::default() };
            }
            let backfilled = (rule.serves_existing && !rule.synchronize).then(|| reach_of(rule));
            let backfills = backfilled.is_some() && backfilled != entry.progress.backfilled && !was_lost;
            entry.notice.take_if(|_| old.generation != live.generation);
            // To a rule that patches, a trigger that it has not seen before must not look changed.
            if rematched || (rule.patches() && (backfills || is_takeover)) {
                entry.born = served_from;
            }
            // No version is later than a takeover's, so a rule that generates would never see a trigger change.
            if entry.born.is_takeover() && !rule.patches() {
                entry.born.version = record.first_seen;
            }
            if is_new || backfills || rematched || entry.synchronize != rule.synchronize {
                let start = if backfills { Mark::default() } else { served_from };
                let patches = std::mem::take(&mut entry.progress.patches);
                entry.progress = Progress { start, namespaces, patches, ..Progress::default() };
            }
            // Triggers that an edit brings into view must not be backfilled for a setting that is off now.
            if backfilled.is_none() && entry.progress.start == Mark::default() {
                entry.progress.start = entry.born;
                entry.progress.checkpoints.retain(|_, checkpoint| checkpoint.version >= entry.born.version);
            }
            toggled |= !is_new && entry.synchronize != rule.synchronize;
            (entry.synchronize, entry.orphan, entry.progress.backfilled) = (rule.synchronize, rule.orphan, backfilled);
            entry.kinds.extend(state.binding.targets.iter().cloned());
        }
        if *record != old && (before || !record.rules.is_empty()) {
            policy.ledger.revision += 1;
        }
        let lost_once_work = was_lost && policy.rules.values().any(|state| !state.rule.synchronize);
        let policy_uid = live.uid.clone();
        if (reborn || old.generation != live.generation) && !policy.rules.is_empty() {
            let cause = format!("generation {}", live.generation);
            self.begin_rollout(id, &cause, true);
        }
        if lost_once_work {
            let note = format!(
                "the ledger of policy {id} was lost, so its patches and unsynchronized rules are taken to have run for \
                 every trigger: change a trigger to run them again"
            );
            tracing::warn!("{note}");
            self.emit(Event::warning(&id.key(), &policy_uid, note).because("LedgerLost"));
        }
        if toggled {
            let made_here = |slot: &Slot| {
                slot.observed.as_ref().and_then(|o| o.proven_owner()).is_some_and(|o| o.rule.policy == *id)
            };
            let keys: Vec<ObjectKey> =
                self.slots.iter().filter(|(_, slot)| made_here(slot)).map(|(key, _)| key.clone()).collect();
            keys.iter().for_each(|key| self.queue_slot(key, Lane::Bulk));
        }
    }

    /// Notes a kind that an expression named, so that it is watched, and searched when the rule goes.
    pub fn record_kind(&mut self, rule: &RuleId, kind: &Arc<Resource>) {
        let Some(ledger) = self.policies.get_mut(&rule.policy).map(|policy| &mut policy.ledger) else { return };
        if ledger.record.rules.get_mut(&rule.name).is_some_and(|record| record.kinds.insert(kind.clone())) {
            ledger.revision += 1;
            (self.watches_stale, self.readiness_stale) = (true, true);
        }
    }

    pub fn save_progress(&mut self, policy: &PolicyId) {
        if let Some(policy) = self.policies.get_mut(policy) {
            policy.ledger.save_at.get_or_insert_with(|| Instant::now() + SAVE_AFTER);
        }
    }

    fn ledgers_to_save(&mut self, stopping: bool) -> Vec<Save> {
        if self.role != if stopping { Role::Stopping } else { Role::Leader } {
            return Vec::new();
        }
        if !stopping {
            self.catch_up();
        }
        let now = Instant::now();
        let is_due = |ledger: &Ledger| {
            let progress = ledger.save_at.is_some_and(|at| stopping || at <= now) || (stopping && ledger.behind);
            ledger.unreadable.is_none()
                && ledger.pace.allows(Duration::ZERO)
                && (progress || !ledger.is_stored() || ledger.was_overwritten())
        };
        let due: Vec<PolicyId> =
            self.policies.iter().filter(|(_, policy)| is_due(&policy.ledger)).map(|(id, _)| id.clone()).collect();
        let save = |id: PolicyId| {
            self.note_progress(&id);
            self.prune_receipts(&id);
            self.prune_executions(&id);
            let ledger = &mut self.policies.get_mut(&id)?.ledger;
            (ledger.save_at, ledger.behind, ledger.has_unstored_progress) = (None, false, false);
            Some(Save {
                key: key_of(&self.options.namespace, &id),
                record: ledger.record.clone(),
                stored_as: ledger.stored_as.clone(),
                revision: ledger.revision,
                policy: id,
            })
        };
        due.into_iter().filter_map(save).collect()
    }

    fn saved(&mut self, save: &Save, result: Result<Stored, ApiError>) {
        let Some(ledger) = self.policies.get_mut(&save.policy).map(|policy| &mut policy.ledger) else { return };
        ledger.pace.note(result.is_ok());
        match result {
            Ok(stored) => {
                self.queue.progressed |= !ledger.is_stored();
                match stored {
                    Stored::Written(raw) => {
                        ledger.stored_as = Some(raw.uid().into());
                        ledger.written = fingerprint(&raw);
                    }
                    Stored::Deleted => ledger.stored_as = None,
                    Stored::Pretended => ledger.written = ledger.seen,
                }
                ledger.stored_revision = save.revision;
                ledger.error = None;
                self.unpark_patches();
            }
            Err(error) => {
                tracing::warn!(policy = %save.policy, %error, "cannot write {}", save.key);
                (ledger.error, ledger.save_at) =
                    (Some(format!("cannot write {}: {error}", save.key)), Some(Instant::now()));
            }
        }
        self.signals.report.notify_one();
    }
}
