//! The executor of a dry run. It keeps a list of the writes that would be made if the controller took over now.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{
    baseline::Baseline,
    planned::{Action, Method, PlannedWrite},
    shared::Shared,
    writes,
};
use crate::{
    api::{object::Digest, resource::ObjectKey},
    cluster::{ApiError, Write},
    controller::{
        engine::Engine,
        generate::{
            facts,
            steps::{RemoveRequest, WriteRequest},
        },
        mutate::Job,
        status,
    },
    message::{Secrecy, draft},
    plan::{self, ClaimMode, Decision, Observed},
    policy::{PolicyId, Scope},
};

/// Work that is done once stays in the list, so a long dry run needs a bound.
const MAX_PLANNED: usize = 200_000;
const SUMMARY_EVERY: Duration = Duration::from_secs(1);

/// The failure is reported for the write, so it has to say that the right to read is what is missing.
fn unreadable(error: ApiError) -> ApiError {
    ApiError::Refused(draft!["cannot read it: ", &error])
}

#[derive(Default)]
pub struct DryRun {
    planned: Mutex<BTreeMap<ObjectKey, PlannedWrite>>,
    keeps_bodies: bool,
    baseline: Mutex<Baseline>,
    /// For each shape of object, the server's complaint about a field that its kind lacks.
    unknown_fields: Mutex<BTreeMap<Digest, Arc<OnceCell<Option<ApiError>>>>>,
}

impl DryRun {
    /// `in_sync` are the policies of which the controller reports that nothing is pending.
    pub fn for_a_command(keeps_bodies: bool, in_sync: BTreeSet<PolicyId>) -> Self {
        Self { keeps_bodies, baseline: Baseline::open(in_sync).into(), ..Self::default() }
    }

    /// What is planned from now on is for a change that has not been made.
    pub fn end_baseline(&self) {
        let planned = self.planned.lock();
        self.baseline.lock().close(planned.iter().map(|(key, write)| (key.clone(), write.digest)));
    }

    pub fn is_full(&self) -> bool {
        self.planned.lock().len() >= MAX_PLANNED
    }

    pub fn planned_for(&self, key: &ObjectKey) -> Option<PlannedWrite> {
        self.planned.lock().get(key).cloned()
    }

    pub fn planned_by(&self, policy: &PolicyId) -> Vec<(ObjectKey, PlannedWrite)> {
        let planned = self.planned.lock();
        let of_policy = planned.iter().filter(|(_, write)| write.rule.policy == *policy);
        let baseline = self.baseline.lock();
        let with_its_past = |(key, write): (&ObjectKey, &PlannedWrite)| {
            (key.clone(), PlannedWrite { was_due: baseline.was_due(key, write.digest), ..write.clone() })
        };
        of_policy.map(with_its_past).collect()
    }

    /// The object as earlier patches would have left it.
    pub(super) fn patched(&self, key: &ObjectKey) -> Option<Value> {
        self.planned_for(key)
            .filter(|write| write.action == Action::Patch && self.keeps_bodies)
            .map(|write| write.after)
    }

    pub(super) async fn plan_write(&self, shared: &Shared, request: &WriteRequest) -> Result<(), ApiError> {
        let WriteRequest { item, scope, desired, observed, carryover, .. } = request;
        let (key, wanted) = (&desired.key, desired.fingerprint);
        let digest = Digest::of(&(wanted.content.0, wanted.ownership, observed.is_some()));
        if shared.signing_key.is_stand_in() && self.is_taken_as_made(shared, request, digest).await? {
            self.cancel(key);
            return Ok(());
        }
        // The object that an earlier rule makes once would be there by now, and would stay that rule's.
        let made_once = self.planned_for(key).filter(|write| write.is_once && write.action != Action::Patch);
        if let Some(PlannedWrite { rule: maker, .. }) = made_once
            && shared.read(|engine| facts::outranks(&engine.cx, &maker, &item.rule))
        {
            return Err(ApiError::Refused(plan::conflict_message(key, &maker)));
        }
        if let Some(refusal) = self.unknown_field(shared, request).await {
            return Err(refusal);
        }
        let live = writes::read_if_needed(shared, &shared.client(scope), request).await.map_err(unreadable)?;
        let maker = observed.as_ref().and_then(Observed::proven_owner).map(|owner| &owner.rule);
        let write = PlannedWrite {
            decision: Some(request.decision.clone()),
            is_once: request.mode == ClaimMode::Once,
            secrecy: desired.secrecy.clone(),
            before: if observed.is_some() { self.body_of(shared, scope, key).await? } else { Value::Null },
            after: writes::body(shared, request, live.as_ref()),
            unknown: if carryover.pinned { Vec::new() } else { desired.varying_values().to_vec() },
            inherited_from: maker.filter(|maker| maker.policy != item.rule.policy).cloned(),
            method: Method {
                is_apply: desired.stamp.applied,
                refuses_unknown_fields: desired.refuses_unknown_fields,
                ..Method::default()
            },
            ..PlannedWrite::new(if observed.is_some() { Action::Update } else { Action::Create }, item, scope, digest)
        };
        self.add(key, write);
        Ok(())
    }

    /// Whether a write is due only by the look of it, to someone who lacks the key.
    async fn is_taken_as_made(
        &self,
        shared: &Shared,
        request: &WriteRequest,
        digest: Digest,
    ) -> Result<bool, ApiError> {
        let WriteRequest { item, scope, desired, observed, .. } = request;
        let ask = |looks_made| self.baseline.lock().takes_as_made(&item.rule.policy, &desired.key, digest, looks_made);
        if ask(false) {
            return Ok(true);
        }
        let is_its =
            |observed: &Observed| observed.unstamped || observed.fingerprint.ownership == desired.fingerprint.ownership;
        if !self.baseline.lock().is_open() || !observed.as_ref().is_some_and(is_its) {
            return Ok(false);
        }
        let live = writes::read(&shared.client(scope), &desired.key).await.map_err(unreadable)?;
        Ok(ask(live.is_some_and(|live| desired.seems_stored_as(&live))))
    }

    pub(super) async fn plan_removal(
        &self,
        shared: &Shared,
        key: &ObjectKey,
        request: &RemoveRequest,
    ) -> Result<(), ApiError> {
        let RemoveRequest { item, decision, scope, .. } = request;
        // A rule that writes once would have inherited it by now, though it still looks like its earlier rule's.
        if self.planned_for(key).is_some_and(|write| write.is_once && write.action == Action::Update) {
            return Ok(());
        }
        let digest = Digest::of(&decision.to_string());
        if shared.signing_key.is_stand_in() && self.baseline.lock().takes_as_made(&item.rule.policy, key, digest, false)
        {
            self.cancel(key);
            return Ok(());
        }
        let before = self.body_of(shared, scope, key).await?;
        let (action, after) = match decision {
            Decision::Delete(_) => (Action::Delete, Value::Null),
            _ => (Action::Release, plan::released(before.clone())),
        };
        let decision = Some(decision.clone());
        self.add(key, PlannedWrite { decision, before, after, ..PlannedWrite::new(action, item, scope, digest) });
        Ok(())
    }

    /// `bodies` are the target as it is, and as it would be.
    pub(super) fn plan_patch(
        &self,
        key: &ObjectKey,
        subresource: &str,
        job: &Job,
        bodies: [Value; 2],
        secrecy: Secrecy,
    ) {
        let ([before, after], method) = (bodies, Method { subresource: subresource.into(), ..Method::default() });
        let write = PlannedWrite::new(Action::Patch, &job.id, &job.inputs.scope, Digest::of(&after));
        self.add(key, PlannedWrite { is_once: true, before, after, secrecy, method, ..write });
    }

    /// For a downstream whose latest turn has planned nothing, so that what an earlier turn planned no longer holds.
    pub(super) fn cancel(&self, key: &ObjectKey) {
        let mut planned = self.planned.lock();
        if planned.get(key).is_some_and(|write| !write.is_once) {
            planned.remove(key);
        }
    }

    fn add(&self, key: &ObjectKey, mut write: PlannedWrite) {
        let mut planned = self.planned.lock();
        let earlier = planned.remove(key);
        if earlier.as_ref().is_none_or(|earlier| earlier.action != write.action) {
            tracing::info!(rule = %write.rule, "would {} {key}", write.action);
        }
        if !self.keeps_bodies {
            write.before = Value::Null;
            write.after = Value::Null;
        } else if let Some(first_patch) = earlier.filter(|earlier| earlier.action == Action::Patch) {
            write.before = first_patch.before;
            // The difference now spans two rules, of which only one's words could be known.
            if first_patch.secrecy.is_needed() {
                write.secrecy = first_patch.secrecy;
            }
        }
        if planned.len() < MAX_PLANNED {
            planned.insert(key.clone(), write);
        }
    }

    async fn body_of(&self, shared: &Shared, scope: &Scope, key: &ObjectKey) -> Result<Value, ApiError> {
        let body =
            if self.keeps_bodies { writes::read(&shared.client(scope), key).await.map_err(unreadable)? } else { None };
        Ok(body.unwrap_or_default())
    }

    /// Asks the server, once for each shape of object, whether it would refuse a field. A caller who may not ask learns
    /// nothing.
    async fn unknown_field(&self, shared: &Shared, request: &WriteRequest) -> Option<ApiError> {
        let desired = &request.desired;
        // The complaint is reported under each rule's own secrecy, so rules do not share it.
        let shape = desired.refuses_unknown_fields.then(|| Digest::of(&(&request.item.rule, desired.shape())))?;
        let answer = self.unknown_fields.lock().entry(shape).or_default().clone();
        let ask = async || {
            let body = desired.body(request.carryover, None, &shared.signing_key);
            let reply = writes::client_for(shared, request).write(Write::TryCreate, &desired.key, &body).await;
            reply.err().filter(ApiError::is_unknown_field)
        };
        answer.get_or_init(ask).await.clone()
    }

    /// Logs the totals whenever they have changed and the controller has settled.
    pub(super) async fn log_summaries(&self, shared: &Shared) {
        let (mut last, mut last_stopped) = (String::new(), BTreeSet::new());
        loop {
            tokio::time::sleep(SUMMARY_EVERY).await;
            let found = shared.read(|engine| {
                let Engine { cx, work, .. } = engine;
                let why_not = |(policy, _)| Some(format!("{policy}: {}", status::obstacles(work, cx, policy).first()?));
                let stopped = || cx.policies.all_live().filter_map(why_not).collect::<BTreeSet<_>>();
                engine.is_settled().then(|| (cx.reports.failures.count_failing_items(), stopped()))
            });
            let Some((failing, stopped)) = found else { continue };
            stopped.difference(&last_stopped).for_each(|why| tracing::warn!("would not run policy {why}"));
            let count = |actions: &[Action]| {
                self.planned.lock().values().filter(|write| actions.contains(&write.action)).count()
            };
            let [created, changed, deleted] = Action::SORTS.map(count);
            let mut summary =
                format!("dry run: would create {created}, change {changed} and delete {deleted}; {failing} would fail");
            if !stopped.is_empty() {
                summary += &format!("; policies that would not run: {}", stopped.len());
            }
            last_stopped = stopped;
            if summary != last {
                tracing::info!("{summary}");
                last = summary;
            }
        }
    }
}
