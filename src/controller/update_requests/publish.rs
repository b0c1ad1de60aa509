//! The records that we write: each policy's latest roll-out, its failing triggers, and its deletions that wait.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use super::{
    cache::UpdateRequests,
    request::UpdateRequest,
    spec::{brake_record_name, context_of, record_name, spec_of},
    start,
};
use crate::{
    api::{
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
        report::{Failure, Rollout, reference, shorten},
        status::{REPORT_EVERY, unreported_obstacle},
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
const MAX_CAUSE_BYTES: usize = 400;
/// Our records count towards Kyverno's `updateRequestThreshold`, at which it queues no more work.
const PART_OF_THRESHOLD: usize = 4;

struct Record {
    sort: &'static str,
    spec: UpdateRequestSpec,
    status: UpdateRequestStatus,
}

impl Record {
    fn new(sort: &'static str, spec: UpdateRequestSpec, state: &str, message: String, retries: u32) -> Self {
        Self {
            sort,
            spec,
            status: UpdateRequestStatus {
                state: state.into(),
                message,
                retry_count: retries.into(),
                ..Default::default()
            },
        }
    }
}

/// The calls for one policy's records, to be made in order.
pub struct Batch {
    policy: PolicyId,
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

pub fn batches_due(requests: &UpdateRequests, work: &Work, cx: &Context, alarm: &mut Alarm) -> Vec<Batch> {
    let mut stored = stored_by_policy(requests);
    let mut batches = Vec::new();
    for policy in cx.policies.ids() {
        let stored = stored.remove(policy).unwrap_or_default();
        if requests.record_throttle(&Some(policy.clone())).is_none_or(|throttle| throttle.allows(REPORT_EVERY, alarm)) {
            let calls = calls(cx, policy, wanted_records(work, cx, policy, alarm), stored);
            let ends_rollout = cx.reports.rollouts.get(policy).is_some_and(Rollout::is_finished);
            batches.push(Batch { policy: policy.clone(), calls, ends_rollout });
        }
    }
    if requests.record_throttle(&None).is_none_or(|throttle| throttle.is_clear(alarm)) {
        for (policy, stored) in stored {
            batches.push(Batch { calls: calls(cx, &policy, BTreeMap::new(), stored), policy, ends_rollout: false });
        }
    }
    if cx.cache.kyverno.has_webhooks() {
        let room = cx.cache.configuration.settings().update_request_threshold / PART_OF_THRESHOLD;
        leave_room_for_kyverno(&mut batches, requests, room);
    }
    batches.retain(|batch| !batch.calls.is_empty() || batch.ends_rollout);
    batches
}

/// The records that share one part of our room under Kyverno's threshold.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Allowance {
    Rollouts,
    /// Those that are the only copy of some work, or say that a policy does not run.
    Essential,
    Failures,
    Tenants,
}

impl Allowance {
    fn of(policy: &PolicyId, is_of_sort: impl Fn(&str) -> bool, holds_work: bool) -> Self {
        if policy.is_namespaced() {
            Self::Tenants
        } else if is_of_sort(ROLLOUT_RECORD) {
            Self::Rollouts
        } else if holds_work || is_of_sort(POLICY_RECORD) {
            Self::Essential
        } else {
            Self::Failures
        }
    }

    fn part_of(self, room: usize) -> usize {
        if self == Self::Rollouts { room / 5 * 2 } else { room / 5 }
    }
}

/// Drops the new records that there is no `room` for. A mass deletion always gets its record, because that is where it is
/// approved.
fn leave_room_for_kyverno(batches: &mut [Batch], requests: &UpdateRequests, room: usize) {
    let mut counts = BTreeMap::<Allowance, usize>::new();
    for (_, record) in requests.records() {
        let allowance =
            Allowance::of(&record.policy(), |sort| record.is_record(sort), record.admission_request().is_some());
        *counts.entry(allowance).or_default() += 1;
    }
    for Batch { policy, calls, .. } in batches {
        calls.retain(|call| {
            let RecordCall::Create(_, body) = call else { return true };
            let sort = &body["metadata"]["labels"][labels::RECORD];
            let holds_work = body["spec"]["context"]["admissionRequestInfo"]["admissionRequest"].is_object();
            let allowance = Allowance::of(policy, |other| sort == other, holds_work);
            let count = counts.entry(allowance).or_default();
            let fits = sort == BRAKE_RECORD || *count < allowance.part_of(room);
            *count += usize::from(fits);
            fits
        });
    }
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
        Batch { policy: policy.clone(), calls: calls(cx, policy, wanted, Stored::new()), ends_rollout: false }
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
        } else if record.is_record(ROLLOUT_RECORD) && record.status.state != COMPLETED {
            cx.reports.rollouts.begin(&policy, "resumed after a restart", true);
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

fn calls(cx: &Context, policy: &PolicyId, wanted: BTreeMap<Text, Record>, mut stored: Stored<'_>) -> Vec<RecordCall> {
    let key_of = |name: &Text| ObjectKey::new(&well_known::UPDATE_REQUEST, cx.options.namespace.as_str(), name.clone());
    let mut calls = Vec::new();
    for (name, record) in wanted {
        let (key, old) = (key_of(&name), stored.remove(&name));
        if old.is_some_and(|old| *old.spec == record.spec && old.status == record.status) {
            continue;
        }
        let mut body = key.header();
        put(
            &mut body,
            &["metadata", "labels"],
            json!({labels::RECORD: record.sort, labels::POLICY_NAME: labels::fit(&policy.name)}),
        );
        put(&mut body, &["spec"], json!(record.spec));
        put(&mut body, &["status"], json!(record.status));
        calls.push(match old {
            None => RecordCall::Create(key, body),
            Some(old) if *old.spec != record.spec => RecordCall::Update(key, body, old.version),
            Some(old) => RecordCall::UpdateStatus(key, body, old.version),
        });
    }
    let has_rules =
        cx.policies.live(policy).is_some() && (cx.policies.invalid(policy).is_some() || cx.policies.has_rules(policy));
    // The latest roll-out stays on show, and recorded work stays until it has been taken up.
    let stays = |old: &UpdateRequest| {
        has_rules
            && (old.holds_unstarted_work() || (old.is_record(ROLLOUT_RECORD) && !cx.policies.only_patches(policy)))
    };
    calls.extend(
        stored
            .into_iter()
            .filter(|(_, old)| !stays(old))
            .map(|(name, old)| RecordCall::Delete(key_of(name), old.uid.clone())),
    );
    calls
}

fn wanted_records(work: &Work, cx: &Context, policy: &PolicyId, alarm: &mut Alarm) -> BTreeMap<Text, Record> {
    let mut wanted = BTreeMap::new();
    if let Some((brake, message)) =
        cx.ledgers.get(policy).engaged_brake().zip(generate::brake::message(&work.generator, cx, policy))
    {
        wanted.insert(
            brake_record_name(policy, brake),
            Record::new(BRAKE_RECORD, spec_of(policy, false), PENDING, message, 0),
        );
    }
    if cx.policies.live(policy).is_none() {
        return wanted;
    }
    if let Some(obstacle) = unreported_obstacle(work, cx, policy) {
        let spec = spec_of(policy, cx.policies.only_patches(policy));
        wanted.insert(record_name(POLICY_RECORD, policy, ""), Record::new(POLICY_RECORD, spec, FAILED, obstacle, 0));
    }
    add_failure_records(work, cx, policy, &mut wanted);
    wanted.extend(rollout_record(cx, policy, alarm).map(|record| (record_name(ROLLOUT_RECORD, policy, ""), record)));
    wanted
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
        let record = Record::new(FAILURE_RECORD, spec, FAILED, format!("{}{more}", failure.message), retries);
        wanted.insert(record_name(FAILURE_RECORD, policy, &first.trigger), record);
    }
    if let Some((item, failure)) = unlisted.first() {
        // `offshoot status` reads the number at the start of this message.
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

/// A roll-out of patches is listed only while it runs.
fn rollout_record(cx: &Context, policy: &PolicyId, alarm: &mut Alarm) -> Option<Record> {
    let rollout = cx.reports.rollouts.get(policy).filter(|rollout| rollout.is_worth_recording())?;
    let only_patches = cx.policies.only_patches(policy);
    let is_shown = if rollout.is_finished() {
        !only_patches
    } else {
        rollout.outstanding() > 0 && alarm.has_come(rollout.began() + SHOW_PROGRESS_AFTER)
    };
    is_shown.then(|| {
        let (total, cause) = (rollout.total(), shorten(rollout.cause(), MAX_CAUSE_BYTES));
        let what = if only_patches { "triggers" } else { "objects" };
        let message = format!("{cause}: {} of {total} {what} handled", total.saturating_sub(rollout.outstanding()));
        Record::new(
            ROLLOUT_RECORD,
            spec_of(policy, only_patches),
            if rollout.is_finished() { COMPLETED } else { PENDING },
            message,
            0,
        )
    })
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
