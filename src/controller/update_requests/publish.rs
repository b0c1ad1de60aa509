//! The records that we write: each policy's health and latest roll-out, its failing triggers, and its deletions that wait.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use super::{
    allowance::leave_room_for_kyverno,
    cache::UpdateRequests,
    request::UpdateRequest,
    spec::{brake_record_name, context_of, record_name, spec_of},
    start,
};
use crate::{
    api::{
        health::{Counts, Health, READY, STALLED, State},
        identity::{Uid, Version},
        labels::{self, BRAKE_RECORD, FAILURE_RECORD, POLICY_RECORD, ROLLOUT_RECORD, SUMMARY_RECORD},
        object::put,
        policy::Any,
        resource::{ObjectKey, Text, well_known},
        update_request::{COMPLETED, FAILED, PENDING, Reference, RuleContext, UpdateRequestSpec, UpdateRequestStatus},
    },
    controller::{
        context::Context,
        generate,
        queue::Alarm,
        report::{Failure, Rollout, RolloutPhase, reference},
        status::{Healths, REPORT_EVERY, describe_rollout},
        work::Work,
    },
    plan::{Brake, BrakeAnswer, ItemId},
    policy::PolicyId,
};

/// For each policy. The rest share one summary.
const MAX_FAILURE_RECORDS: usize = 20;
/// These records are the only copy of the work, so they get a limit of their own.
const MAX_ONE_OFF_RECORDS: usize = 200;
/// A roll-out that ends sooner is written once.
const SHOW_PROGRESS_AFTER: Duration = Duration::from_secs(1);

struct Record {
    sort: &'static str,
    spec: UpdateRequestSpec,
    status: UpdateRequestStatus,
    /// With the UID of its policy.
    health: Option<(String, Health)>,
}

impl Record {
    fn new(sort: &'static str, spec: UpdateRequestSpec, state: &str, message: String, retries: u32) -> Self {
        Self {
            sort,
            spec,
            health: None,
            status: UpdateRequestStatus {
                state: state.into(),
                message,
                retry_count: retries.into(),
                ..Default::default()
            },
        }
    }
}

/// One policy's records as they should be.
#[derive(Default)]
struct Wanted {
    records: BTreeMap<Text, Record>,
    /// The sorts of record that stay as they are, because there is nothing to put in their place yet.
    undecided: Vec<&'static str>,
}

impl Wanted {
    /// For the sorts of which a policy has one.
    fn add(&mut self, policy: &PolicyId, sort: &'static str, record: Option<Record>) {
        match record {
            Some(record) => drop(self.records.insert(record_name(sort, policy, ""), record)),
            None => self.undecided.push(sort),
        }
    }
}

/// The calls for one policy's records, to be made in order.
pub struct Batch {
    pub(super) policy: PolicyId,
    pub calls: Vec<RecordCall>,
    ends_rollout: bool,
}

pub enum RecordCall {
    Create(ObjectKey, Value),
    /// The spec and then the status, from this version.
    Update(ObjectKey, Value, Version),
    UpdateStatus(ObjectKey, Value, Version),
    Delete(ObjectKey, Uid),
}

impl RecordCall {
    pub fn key(&self) -> &ObjectKey {
        let (Self::Create(key, _) | Self::Update(key, ..) | Self::UpdateStatus(key, ..) | Self::Delete(key, _)) = self;
        key
    }
}

type Stored<'a> = BTreeMap<&'a Text, &'a UpdateRequest>;

fn stored_by_policy(requests: &UpdateRequests) -> BTreeMap<PolicyId, Stored<'_>> {
    let mut by_policy = BTreeMap::<_, Stored<'_>>::new();
    for (name, record) in requests.records() {
        by_policy.entry(record.policy()).or_default().insert(name, record);
    }
    by_policy
}

pub fn batches_due(
    requests: &UpdateRequests,
    healths: &Healths,
    work: &Work,
    cx: &Context,
    alarm: &mut Alarm,
) -> Vec<Batch> {
    let mut stored = stored_by_policy(requests);
    let mut batches = Vec::new();
    for policy in cx.policies.ids() {
        let stored = stored.remove(policy).unwrap_or_default();
        if requests.record_throttle(&Some(policy.clone())).is_none_or(|throttle| throttle.allows(REPORT_EVERY, alarm)) {
            let calls = calls(cx, policy, wanted_records(healths, work, cx, policy, alarm), stored);
            let ends_rollout = cx.reports.rollouts.get(policy).is_some_and(Rollout::has_succeeded);
            batches.push(Batch { policy: policy.clone(), calls, ends_rollout });
        }
    }
    if requests.record_throttle(&None).is_none_or(|throttle| throttle.is_clear(alarm)) {
        for (policy, stored) in stored {
            batches.push(Batch { calls: calls(cx, &policy, Wanted::default(), stored), policy, ends_rollout: false });
        }
    }
    if cx.cache.kyverno.has_webhooks() {
        leave_room_for_kyverno(&mut batches, requests, cx.cache.configuration.settings().update_request_threshold);
    }
    batches.retain(|batch| !batch.calls.is_empty() || batch.ends_rollout);
    batches
}

pub fn note_published(requests: &mut UpdateRequests, cx: &mut Context, batch: &Batch, succeeded: bool) {
    requests.note_published(Some(batch.policy.clone()).filter(|policy| cx.policies.contains(policy)), succeeded);
    if batch.ends_rollout && succeeded {
        cx.reports.rollouts.forget_finished(&batch.policy);
    }
}

/// Records the deletions of triggers whose work is not done, so that the next leader does it.
pub fn batches_at_stop(requests: &UpdateRequests, work: &Work, cx: &Context) -> Vec<Batch> {
    let batch = |policy: &PolicyId| {
        let mut by_trigger = BTreeMap::<Uid, (Reference, Vec<ItemId>)>::new();
        for item in
            cx.policies.rules_of(policy).flat_map(|bound| work.items_of(bound.id())).filter(|item| item.is_one_off)
        {
            // An admission request still has the UpdateRequest that it came in.
            if work.one_off(&item.id).is_some_and(|one_off| one_off.admission.is_none()) {
                let trigger = reference(&item.trigger.key, &item.trigger.uid);
                by_trigger.entry(item.trigger.uid.clone()).or_insert((trigger, Vec::new())).1.push(item.id);
            }
        }
        let mut wanted = BTreeMap::new();
        for (uid, (trigger, items)) in by_trigger.into_iter().take(MAX_ONE_OFF_RECORDS) {
            let spec = trigger_spec(work, cx, policy, &items.iter().collect::<Vec<_>>(), trigger);
            let record =
                Record::new(FAILURE_RECORD, spec, PENDING, "the controller stopped before this was done".into(), 0);
            wanted.insert(record_name(FAILURE_RECORD, policy, &uid), record);
        }
        wanted.retain(|name, _| requests.record(name).is_none());
        Batch {
            policy: policy.clone(),
            calls: calls(cx, policy, Wanted { records: wanted, ..Wanted::default() }, Stored::new()),
            ends_rollout: false,
        }
    };
    cx.policies.ids().map(batch).collect()
}

/// Takes up what the last leader recorded and did not finish.
pub fn resume(requests: &mut UpdateRequests, work: &mut Work, cx: &mut Context) {
    requests.unstart_records_of_invalid(&cx.policies);
    let unseen = requests.records().filter(|(_, record)| !record.is_started());
    for (name, record) in unseen.map(|(name, record)| (name.clone(), record.clone())).collect::<Vec<_>>() {
        let policy = record.policy();
        if record.holds_unstarted_work() {
            if !cx.policies.is_running(&policy) {
                continue;
            }
            // A record is written only for a request that took effect, so nothing can delay it.
            let _ = start::start(work, cx, &record);
        }
        requests.set_started(&name, Vec::new());
    }
}

/// `None` while the mass deletion has no record.
pub fn brake_answer(requests: &UpdateRequests, policy: &PolicyId, brake: &Brake) -> Option<BrakeAnswer> {
    requests.record(&brake_record_name(policy, brake)).map(|record| record.brake_answer)
}

pub(super) fn has_failure_record(requests: &UpdateRequests, id: &ItemId) -> bool {
    let record = requests.record(&record_name(FAILURE_RECORD, &id.rule.policy, &id.trigger));
    record.is_some_and(|record| record.spec.rule_context.iter().any(|entry| *entry.rule == *id.rule.name))
}

fn calls(cx: &Context, policy: &PolicyId, wanted: Wanted, mut stored: Stored<'_>) -> Vec<RecordCall> {
    let key_of = |name: &Text| ObjectKey::new(&well_known::UPDATE_REQUEST, cx.options.namespace.as_str(), name.clone());
    let mut calls = Vec::new();
    for (name, record) in wanted.records {
        let (key, old) = (key_of(&name), stored.remove(&name));
        let needs_update =
            |old: &UpdateRequest| *old.spec != record.spec || old.health.as_deref() != record.health.as_ref();
        if old.is_some_and(|old| !needs_update(old) && old.status == record.status) {
            continue;
        }
        let mut body = key.header();
        put(
            &mut body,
            &["metadata", "labels"],
            json!({labels::RECORD: record.sort, labels::POLICY_NAME: labels::fit(&policy.name)}),
        );
        if let Some((uid, health)) = &record.health {
            put(&mut body, &["metadata", "annotations", labels::HEALTH], health.to_annotation(uid).into());
        }
        put(&mut body, &["spec"], json!(record.spec));
        put(&mut body, &["status"], json!(record.status));
        calls.push(match old {
            None => RecordCall::Create(key, body),
            Some(old) if needs_update(old) => RecordCall::Update(key, body, old.version),
            Some(old) => RecordCall::UpdateStatus(key, body, old.version),
        });
    }
    let has_rules =
        cx.policies.live(policy).is_some() && (cx.policies.invalid(policy).is_some() || cx.policies.has_rules(policy));
    // The latest roll-out stays on show, and recorded work stays until it has been taken up.
    let stays = |old: &UpdateRequest| {
        let is_on_show =
            old.is_record(ROLLOUT_RECORD) && old.status.state == COMPLETED && !cx.policies.only_patches(policy);
        (has_rules && (old.holds_unstarted_work() || is_on_show))
            || wanted.undecided.iter().any(|sort| old.is_record(sort))
    };
    calls.extend(
        stored
            .into_iter()
            .filter(|(_, old)| !stays(old))
            .map(|(name, old)| RecordCall::Delete(key_of(name), old.uid.clone())),
    );
    calls
}

fn wanted_records(healths: &Healths, work: &Work, cx: &Context, policy: &PolicyId, alarm: &mut Alarm) -> Wanted {
    let mut wanted = Wanted::default();
    if let Some((brake, message)) =
        cx.ledgers.get(policy).engaged_brake().zip(generate::brake::message(&work.generator, cx, policy))
    {
        wanted.records.insert(
            brake_record_name(policy, brake),
            Record::new(BRAKE_RECORD, spec_of(policy, false), PENDING, message, 0),
        );
    }
    let Some(live) = cx.policies.live(policy) else { return wanted };
    let health = healths.get(cx, policy);
    let is_stopped = health.is_some_and(|health| !health.is(READY));
    if healths.needs_a_record(cx, policy) && (is_stopped || cx.policies.has_rules(policy)) {
        wanted.add(policy, POLICY_RECORD, health.map(|health| health_record(cx, policy, &live.uid, health)));
    }
    add_failure_records(work, cx, policy, &mut wanted.records);
    // A policy that is not ready says so elsewhere, and its roll-out goes on when it is.
    if let Some(rollout) = cx.reports.rollouts.get(policy).filter(|_| !is_stopped) {
        // A roll-out of patches is listed only while it runs.
        if rollout.phase() == RolloutPhase::Running || cx.has_waves_to_go(policy) || !cx.policies.only_patches(policy) {
            wanted.add(policy, ROLLOUT_RECORD, rollout_record(work, cx, policy, rollout, alarm));
        }
    }
    wanted
}

fn health_record(cx: &Context, policy: &PolicyId, uid: &str, health: &Health) -> Record {
    let Counts { wanted, in_sync, failing, .. } = health.counts;
    let state = match health.state {
        _ if health.is(STALLED) => FAILED,
        State::Ready => COMPLETED,
        _ => PENDING,
    };
    let message = match health.message(READY) {
        obstacles if health.state == State::NotReady => obstacles.into(),
        remarks => {
            let summary = format!("{:?}: {in_sync} of {wanted} in sync, {failing} failing", health.state);
            if remarks == "Ready" { summary } else { format!("{summary}; {remarks}") }
        }
    };
    let record = Record::new(POLICY_RECORD, spec_of(policy, cx.policies.only_patches(policy)), state, message, 0);
    Record { health: Some((uid.into(), health.clone())), ..record }
}

fn add_failure_records(work: &Work, cx: &Context, policy: &PolicyId, wanted: &mut BTreeMap<Text, Record>) {
    let failures: Vec<(&ItemId, &Failure)> = cx.reports.failures.lasting(policy).collect();
    let (mut ordinary, mut one_offs, mut unlisted) = (0, 0, Vec::new());
    for of_trigger in failures.chunk_by(|(one, _), (other, _)| one.trigger == other.trigger) {
        let Some((first, failure)) = of_trigger.first() else { continue };
        let items: Vec<&ItemId> = of_trigger.iter().map(|(id, _)| *id).collect();
        let is_one_off = items.iter().any(|id| work.item(id).is_some_and(|item| item.is_one_off));
        let (count, most) =
            if is_one_off { (&mut one_offs, MAX_ONE_OFF_RECORDS) } else { (&mut ordinary, MAX_FAILURE_RECORDS) };
        *count += 1;
        if *count > most {
            unlisted.push((first, failure));
            continue;
        }
        let retries = of_trigger.iter().map(|(_, failure)| failure.retries).max().unwrap_or_default();
        let more = if items.len() > 1 { format!(" (and {} more)", items.len() - 1) } else { String::new() };
        let spec = trigger_spec(work, cx, policy, &items, failure.trigger.clone());
        let message = format!("{}{}{more}", spec.failure_prefix(), failure.message);
        let record = Record::new(FAILURE_RECORD, spec, FAILED, message, retries);
        wanted.insert(record_name(FAILURE_RECORD, policy, &first.trigger), record);
    }
    if let Some((item, failure)) = unlisted.first() {
        // `offshoot doctor` reads the number at the start of this message.
        let message =
            format!("{} more triggers fail, such as {}: {}", unlisted.len(), failure.trigger, failure.message);
        let spec =
            UpdateRequestSpec { rule: item.rule.name.to_string(), ..spec_of(policy, cx.policies.patches(&item.rule)) };
        wanted.insert(
            record_name(SUMMARY_RECORD, policy, ""),
            Record::new(SUMMARY_RECORD, spec, FAILED, message, failure.retries),
        );
    }
}

/// `None` while it is too young to be shown, or concerns nothing.
fn rollout_record(
    work: &Work,
    cx: &Context,
    policy: &PolicyId,
    rollout: &Rollout,
    alarm: &mut Alarm,
) -> Option<Record> {
    let state = match rollout.phase() {
        _ if !rollout.is_worth_recording() => return None,
        _ if cx.ledgers.waves(policy).is_some_and(|progress| progress.state().is_stopped()) => FAILED,
        RolloutPhase::Succeeded if !cx.has_waves_to_go(policy) => COMPLETED,
        RolloutPhase::Blocked if cx.reports.failures.lasting(policy).next().is_some() => FAILED,
        _ if alarm.has_come(rollout.began() + SHOW_PROGRESS_AFTER) => PENDING,
        _ => return None,
    };
    let spec = spec_of(policy, cx.policies.only_patches(policy));
    Some(Record::new(ROLLOUT_RECORD, spec, state, describe_rollout(work, cx, policy, rollout), 0))
}

/// For the items of one trigger. If that is a deletion or a request, the spec holds enough to do the work from.
fn trigger_spec(
    work: &Work,
    cx: &Context,
    policy: &PolicyId,
    items: &[&ItemId],
    trigger: Reference,
) -> UpdateRequestSpec {
    let mut rules: Vec<String> = items.iter().map(|id| id.rule.name.to_string()).collect();
    rules.dedup();
    let entry = |rule: &String| RuleContext { rule: rule.clone(), trigger: trigger.clone(), ..Default::default() };
    let readers: Vec<_> = items.iter().filter_map(|id| Some(&*cx.policies.rule(&id.rule)?.rule)).collect();
    let fullest = items.iter().filter_map(|id| work.one_off(id)).max_by_key(|one_off| one_off.trigger.view.len());
    UpdateRequestSpec {
        rule: rules.first().cloned().unwrap_or_default(),
        rule_context: rules.iter().map(entry).collect(),
        resource: trigger,
        context: Any(fullest.as_ref().map_or_else(|| json!({}), |one_off| context_of(one_off, &readers))),
        ..spec_of(policy, items.first().is_some_and(|id| cx.policies.patches(&id.rule)))
    }
}
