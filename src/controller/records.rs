//! The UpdateRequests that we write: each policy's latest roll-out, and its failing triggers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::{
    failures::{Failure, reference, shorten},
    foundation::Base,
    ledger_format::Brake,
    pace::TICK,
    policies::PolicyState,
    requests::Stored,
    rollout::Rollout,
    rules::{Item, ItemId},
    state::{Role, Shared, State},
    status::REPORT_EVERY,
    triggers::Trigger,
};
use crate::{
    api::{
        labels::{self, FAILURE_RECORD, SUMMARY_RECORD},
        object::{Digest, put, take},
        policy::Any,
        resource::{ObjectKey, Resource, Text, well_known},
        update_request::{
            CEL_GENERATE, CEL_MUTATE, COMPLETED, FAILED, GENERATE, MUTATE, PENDING, Reference, RuleContext,
            UpdateRequestSpec, UpdateRequestStatus,
        },
    },
    cluster::{ApiError, Write},
    policy::{Family, PolicyId},
};

/// For each policy. The rest share one summary.
const MAX_FAILURE_RECORDS: usize = 20;
/// These records are the only copy of the work, so they get a limit of their own.
const MAX_DELETION_RECORDS: usize = 200;
const MAX_KEPT_OBJECT_BYTES: usize = 64 << 10;
/// A roll-out that ends sooner is written once.
const SHOW_PROGRESS_AFTER: Duration = Duration::from_secs(1);
pub const ROLLOUT: &str = "rollout";

struct Wanted {
    role: &'static str,
    spec: UpdateRequestSpec,
    status: UpdateRequestStatus,
}

struct Batch {
    policy: PolicyId,
    /// What should be there, and what is.
    changes: Vec<(ObjectKey, Option<Wanted>, Option<Stored>)>,
    ends_rollout: bool,
}

pub async fn keep(shared: Arc<Shared>) {
    loop {
        let batches = shared.state.lock().records_to_write();
        write_all(&shared, batches).await;
        tokio::time::sleep(TICK).await;
    }
}

/// Records the DELETE triggers that are not done, so that the next leader does them.
pub async fn flush(shared: &Shared) {
    let batches = shared.state.lock().unfinished_one_offs();
    write_all(shared, batches).await;
}

async fn write_all(shared: &Shared, batches: Vec<Batch>) {
    let write_batch = |batch: Batch| async move {
        let mut succeeded = true;
        for (key, wanted, stored) in batch.changes {
            if let Err(error) = write(shared, &batch.policy, &key, wanted, stored).await {
                tracing::warn!(%error, "cannot write {key}");
                succeeded = false;
                break;
            }
        }
        let mut state = shared.state.lock();
        match state.policies.get_mut(&batch.policy) {
            Some(policy) => {
                policy.records_pace.note(succeeded);
                policy.rollout.take_if(|rollout| rollout.finished && batch.ends_rollout && succeeded);
            }
            None => state.requests.orphans_pace.note(succeeded),
        }
    };
    stream::iter(batches).for_each_concurrent(4, write_batch).await;
}

async fn write(
    shared: &Shared,
    policy: &PolicyId,
    key: &ObjectKey,
    wanted: Option<Wanted>,
    stored: Option<Stored>,
) -> Result<(), ApiError> {
    let Some(wanted) = wanted else {
        if let Some(stored) = stored {
            shared.client.delete(key, &stored.uid, None).await?;
            shared.state.lock().requests.forget(&key.name);
        }
        return Ok(());
    };
    let mut object = key.header();
    let own_labels = json!({labels::RECORD: wanted.role, labels::POLICY_NAME: labels::fit(&policy.name)});
    put(&mut object, &["metadata", "labels"], own_labels);
    put(&mut object, &["spec"], json!(wanted.spec));
    put(&mut object, &["status"], json!(wanted.status));
    let mut version = stored.as_ref().map(|stored| stored.version);
    let spec_write =
        stored.map_or(Some(Write::Create), |stored| (*stored.spec != wanted.spec).then_some(Write::Update));
    for how in spec_write.into_iter().chain([Write::UpdateStatus]) {
        put(&mut object, &["metadata", "resourceVersion"], json!(version.map(|version| version.to_string())));
        let raw = shared.client.write(how, key, &object).await?;
        version = Some(raw.version());
        shared.state.lock().requests.wrote(&raw);
    }
    Ok(())
}

pub(super) fn name_of(role: &str, policy: &PolicyId, trigger: &str) -> Text {
    let digest = Digest::of(&(policy, trigger)).short();
    format!("{role}-{digest:016x}").into()
}

/// Each mass deletion has its own, so that an approval cannot outlast what it was given for.
pub(super) fn brake_name(policy: &PolicyId, brake: &Brake) -> Text {
    name_of(labels::BRAKE_RECORD, policy, &brake.engaged.to_string())
}

pub fn spec_of(policy: &PolicyId, patches: bool) -> UpdateRequestSpec {
    UpdateRequestSpec {
        request_type: match policy.family {
            Family::Classic if patches => MUTATE,
            Family::Classic => GENERATE,
            Family::Generating => CEL_GENERATE,
            Family::Mutating => CEL_MUTATE,
        }
        .into(),
        policy: policy.to_string(),
        context: Any(json!({})),
        ..Default::default()
    }
}

fn status(state: &str, message: String, retries: u32) -> UpdateRequestStatus {
    UpdateRequestStatus { state: state.into(), message, retry_count: retries.into(), ..Default::default() }
}

impl State {
    fn records_to_write(&mut self) -> Vec<Batch> {
        self.catch_up();
        if self.role != Role::Leader || !self.is_synced(Base::Requests) || !self.is_warm() {
            return Vec::new();
        }
        self.resume_recorded_work();
        self.finish_rollouts();
        let mut stored = self.requests.records_by_policy();
        let mut batches = Vec::new();
        for (id, policy) in &self.policies {
            let own = stored.remove(id).unwrap_or_default();
            let idle = own.is_empty()
                && policy.rollout.is_none()
                && policy.failures.is_empty()
                && policy.announced.is_empty()
                && policy.engaged_brake().is_none();
            if !idle && policy.records_pace.allows(REPORT_EVERY) {
                batches.push(self.batch(id, self.wanted_records(id, policy), own, Some(policy)));
            }
        }
        if self.requests.orphans_pace.allows(Duration::ZERO) {
            batches.extend(stored.into_iter().map(|(id, own)| self.batch(&id, BTreeMap::new(), own, None)));
        }
        batches.retain(|batch| !batch.changes.is_empty() || batch.ends_rollout);
        batches
    }

    fn finish_rollouts(&mut self) {
        for policy in self.policies.values_mut() {
            let evaluated =
                !self.queue.has_items() && policy.rules.values().all(|rule| rule.running && rule.pending.is_empty());
            if let Some(rollout) = policy.rollout.as_mut().filter(|rollout| evaluated && rollout.outstanding() == 0) {
                rollout.finished = true;
            }
            policy
                .rollout
                .take_if(|rollout| policy.rules.is_empty() || (rollout.finished && !rollout.is_worth_recording()));
        }
    }

    fn batch(
        &self,
        id: &PolicyId,
        wanted: BTreeMap<Text, Wanted>,
        mut stored: BTreeMap<Text, &Stored>,
        policy: Option<&PolicyState>,
    ) -> Batch {
        let key = |name: Text| ObjectKey::new(&well_known::UPDATE_REQUEST, self.options.namespace.as_str(), name);
        let mut changes = Vec::new();
        for (name, wanted) in wanted {
            let old = stored.remove(&name);
            if old.is_none_or(|old| *old.spec != wanted.spec || old.status != wanted.status) {
                changes.push((key(name), Some(wanted), old.cloned()));
            }
        }
        let has_rules = policy
            .is_some_and(|policy| policy.live.is_some() && (policy.invalid.is_some() || !policy.rules.is_empty()));
        let shows_rollout = policy.is_some_and(|policy| !policy.only_patches());
        // The latest roll-out stays on show, and recorded work stays until it has been taken up.
        stored.retain(|_, old| {
            !(has_rules && ((shows_rollout && old.role.as_deref() == Some(ROLLOUT)) || old.awaits_resuming()))
        });
        changes.extend(stored.into_iter().map(|(name, old)| (key(name), None, Some(old.clone()))));
        let ends_rollout = policy.and_then(|policy| policy.rollout.as_ref()).is_some_and(|rollout| rollout.finished);
        Batch { policy: id.clone(), changes, ends_rollout }
    }

    fn wanted_records(&self, id: &PolicyId, policy: &PolicyState) -> BTreeMap<Text, Wanted> {
        let mut wanted = BTreeMap::new();
        if let Some((brake, message)) = policy.engaged_brake().zip(self.brake_message(policy)) {
            let (spec, status) = (spec_of(id, false), status(PENDING, message, 0));
            wanted.insert(brake_name(id, brake), Wanted { role: labels::BRAKE_RECORD, spec, status });
        }
        if policy.live.is_none() {
            return wanted;
        }
        if let Some(obstacle) = self.unreported_obstacle(policy) {
            let (spec, status) = (spec_of(id, policy.only_patches()), status(FAILED, obstacle, 0));
            wanted.insert(name_of("policy", id, ""), Wanted { role: "policy", spec, status });
        }
        let failures: Vec<(&ItemId, &Failure)> = policy.failures.lasting().collect();
        let (mut ordinary, mut deletions, mut unlisted) = (0, 0, Vec::new());
        for of_trigger in failures.chunk_by(|(a, _), (b, _)| a.trigger == b.trigger) {
            let deleted = of_trigger.iter().any(|(item, _)| self.item(item).is_some_and(|item| item.one_off));
            let (count, most) =
                if deleted { (&mut deletions, MAX_DELETION_RECORDS) } else { (&mut ordinary, MAX_FAILURE_RECORDS) };
            *count += 1;
            if *count <= most {
                wanted.extend(self.failure_record(id, of_trigger));
            } else {
                unlisted.extend(of_trigger.first());
            }
        }
        if let Some((item, failure)) = unlisted.first() {
            // `offshoot status` reads the number.
            let message =
                format!("{} more triggers fail, such as {}: {}", unlisted.len(), failure.trigger, failure.message);
            let spec = UpdateRequestSpec { rule: item.rule.name.to_string(), ..spec_of(id, self.is_of_patch(item)) };
            wanted.insert(
                name_of(SUMMARY_RECORD, id, ""),
                Wanted { role: SUMMARY_RECORD, spec, status: status(FAILED, message, failure.retries) },
            );
        }

        let shown = |rollout: &&Rollout| {
            let is_long = rollout.outstanding() > 0 && rollout.began.elapsed() >= SHOW_PROGRESS_AFTER;
            let is_due = if rollout.finished { !policy.only_patches() } else { is_long };
            rollout.is_worth_recording() && is_due
        };
        if let Some(rollout) = policy.rollout.as_ref().filter(shown) {
            let (total, cause) = (rollout.total(), shorten(&rollout.cause, 400));
            let what = if policy.only_patches() { "triggers" } else { "objects" };
            let message = format!("{cause}: {} of {total} {what} handled", total.saturating_sub(rollout.outstanding()));
            let status = status(if rollout.finished { COMPLETED } else { PENDING }, message, 0);
            wanted.insert(
                name_of(ROLLOUT, id, ""),
                Wanted { role: ROLLOUT, spec: spec_of(id, policy.only_patches()), status },
            );
        }
        wanted
    }

    fn failure_record(&self, policy: &PolicyId, failures: &[(&ItemId, &Failure)]) -> Option<(Text, Wanted)> {
        let (first, failure) = failures.first()?;
        let retries = failures.iter().map(|(_, failure)| failure.retries).max().unwrap_or_default();
        let more = if failures.len() > 1 { format!(" (and {} more)", failures.len() - 1) } else { String::new() };
        let items: Vec<&ItemId> = failures.iter().map(|(id, _)| *id).collect();
        let spec = self.trigger_spec(policy, &items, failure.trigger.clone());
        let status = status(FAILED, format!("{}{more}", failure.message), retries);
        Some((name_of(FAILURE_RECORD, policy, &first.trigger), Wanted { role: FAILURE_RECORD, spec, status }))
    }

    fn trigger_spec(&self, policy: &PolicyId, items: &[&ItemId], trigger: Reference) -> UpdateRequestSpec {
        let mut rules: Vec<String> = items.iter().map(|id| id.rule.name.to_string()).collect();
        rules.dedup();
        let entry = |rule: &String| RuleContext { rule: rule.clone(), trigger: trigger.clone(), ..Default::default() };
        let deleted = items.iter().filter_map(|id| self.item(id)).filter(|item| item.one_off);
        let context = deleted.max_by_key(|item| item.trigger.view.len()).map_or_else(|| json!({}), context_of);
        UpdateRequestSpec {
            rule: rules.first().cloned().unwrap_or_default(),
            rule_context: rules.iter().map(entry).collect(),
            resource: trigger,
            context: Any(context),
            ..spec_of(policy, items.first().is_some_and(|id| self.is_of_patch(id)))
        }
    }

    pub fn brake_record(&self, policy: &PolicyId, brake: &Brake) -> Option<&Stored> {
        self.requests.ours.get(&brake_name(policy, brake))
    }

    pub fn has_record_of(&self, id: &ItemId) -> bool {
        let record = self.requests.ours.get(&name_of(FAILURE_RECORD, &id.rule.policy, &id.trigger));
        record.is_some_and(|own| own.spec.rule_context.iter().any(|entry| *entry.rule == *id.rule.name))
    }

    fn is_of_patch(&self, id: &ItemId) -> bool {
        self.rule(&id.rule).is_some_and(|rule| rule.rule.patches())
    }

    fn unfinished_one_offs(&self) -> Vec<Batch> {
        let stored = self.requests.records_by_policy();
        let batch = |(id, policy): (&PolicyId, &PolicyState)| {
            let deleted = policy.rules.values().flat_map(|rule| {
                // An admission request still has the UpdateRequest that it came in.
                let items = rule.items.values().filter(|item| item.one_off && item.admission.is_none());
                items.map(|item| {
                    (ItemId { trigger: item.trigger.uid.clone(), rule: rule.rule.id.clone() }, &item.trigger.key)
                })
            });
            let deleted: Vec<_> = deleted.collect::<BTreeMap<_, _>>().into_iter().collect();
            let mut wanted = BTreeMap::new();
            for of_trigger in deleted.chunk_by(|(a, _), (b, _)| a.trigger == b.trigger).take(MAX_DELETION_RECORDS) {
                let Some((first, key)) = of_trigger.first() else { continue };
                let items: Vec<&ItemId> = of_trigger.iter().map(|(id, _)| id).collect();
                let spec = self.trigger_spec(id, &items, reference(key, &first.trigger));
                let status = status(PENDING, "the controller stopped before this was done".into(), 0);
                wanted
                    .insert(name_of(FAILURE_RECORD, id, &first.trigger), Wanted { role: FAILURE_RECORD, spec, status });
            }
            wanted.retain(|name, _| stored.get(id).is_none_or(|own| !own.contains_key(name)));
            self.batch(id, wanted, BTreeMap::new(), None)
        };
        self.policies.iter().filter(|_| self.role == Role::Stopping).map(batch).collect()
    }
}

/// What it takes to do a one-off item's work after a restart.
fn context_of(item: &Item) -> Value {
    let stored = |trigger: &Trigger| {
        let mut object = storable(trigger.object(), &trigger.key.resource);
        put(&mut object, &["metadata", "uid"], json!(trigger.uid));
        put(&mut object, &["metadata", "resourceVersion"], trigger.history.version.to_string().into());
        object
    };
    // With the fields that Kyverno's CRD requires.
    let Resource { group, version, kind, plural, .. } = &*item.trigger.key.resource;
    let deletion = || {
        let (kind, resource) = (
            json!({"group": group, "version": version, "kind": kind}),
            json!({"group": group, "version": version, "resource": plural}),
        );
        json!({"operation": "DELETE", "uid": item.trigger.uid, "kind": kind, "resource": resource, "userInfo": {}})
    };
    let mut request = item.admission.as_ref().map_or_else(deletion, |admission| admission.request.clone());
    let operation = request["operation"].clone();
    item.old.iter().for_each(|old| put(&mut request, &["oldObject"], stored(old)));
    put(&mut request, &[if operation == "DELETE" { "oldObject" } else { "object" }], stored(&item.trigger));
    let roles = ["roles", "clusterRoles"].into_iter().filter_map(|field| Some((field, take(&mut request, &[field])?)));
    json!({"userInfo": roles.collect::<Value>(), "admissionRequestInfo": {"operation": operation, "admissionRequest": request}})
}

/// An object, less anything secret or too large to store.
pub fn storable(mut object: Value, resource: &Resource) -> Value {
    take(&mut object, &["metadata", "managedFields"]);
    if resource.is_secret() || object.to_string().len() > MAX_KEPT_OBJECT_BYTES {
        take(&mut object, &["metadata", "annotations", labels::LAST_APPLIED]);
        object = json!({"metadata": take(&mut object, &["metadata"]), "type": take(&mut object, &["type"])});
    }
    put(&mut object, &["apiVersion"], resource.api_version().into());
    put(&mut object, &["kind"], resource.kind.as_str().into());
    object
}
