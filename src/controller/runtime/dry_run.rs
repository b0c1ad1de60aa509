//! The executor of a dry run. It keeps a list of the writes that would be made if the controller took over now.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{shared::Shared, writes};
use crate::{
    api::{object::Digest, resource::ObjectKey},
    cluster::{ApiError, Write},
    controller::{
        engine::Engine,
        generate::steps::{RemoveRequest, WriteRequest},
        status,
    },
    message::{Secrecy, draft},
    plan::{self, ClaimMode, Decision},
    policy::{PolicyId, RuleId, Scope},
};

/// Work that is done once stays in the list, so a long dry run needs a bound.
const MAX_PLANNED: usize = 200_000;
const SUMMARY_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Create,
    Update,
    Patch,
    Delete,
    Release,
}

impl Action {
    /// Those that count as creating, changing and deleting.
    pub const SORTS: [&[Self]; 3] = [&[Self::Create], &[Self::Update, Self::Patch, Self::Release], &[Self::Delete]];
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::Release => "release",
        })
    }
}

#[derive(Clone)]
pub struct PlannedWrite {
    pub action: Action,
    pub rule: Arc<RuleId>,
    /// `None` for a patch.
    pub decision: Option<Decision>,
    /// It is work that is done once. That leaves no claim, so no later turn would plan it again.
    is_once: bool,
    /// The object as it is, and as it would be sent. Null where there is none, or bodies are not kept.
    pub before: Value,
    pub after: Value,
    /// What may be shown of the two.
    pub secrecy: Secrecy,
}

/// The failure is reported for the write, so it has to say that the right to read is what is missing.
fn unreadable(error: ApiError) -> ApiError {
    ApiError::Refused(draft!["cannot read it: ", &error])
}

#[derive(Default)]
pub struct DryRun {
    planned: Mutex<BTreeMap<ObjectKey, PlannedWrite>>,
    keeps_bodies: bool,
    /// For each shape of object, the server's complaint about a field that its kind lacks.
    unknown_fields: Mutex<BTreeMap<Digest, Arc<OnceCell<Option<ApiError>>>>>,
}

impl DryRun {
    pub fn new(keeps_bodies: bool) -> Self {
        Self { keeps_bodies, ..Self::default() }
    }

    pub fn planned_for(&self, key: &ObjectKey) -> Option<PlannedWrite> {
        self.planned.lock().get(key).cloned()
    }

    pub fn planned_by(&self, policy: &PolicyId) -> Vec<(ObjectKey, PlannedWrite)> {
        let planned = self.planned.lock();
        let of_policy = planned.iter().filter(|(_, write)| write.rule.policy == *policy);
        of_policy.map(|(key, write)| (key.clone(), write.clone())).collect()
    }

    /// The object as earlier patches would have left it.
    pub(super) fn patched(&self, key: &ObjectKey) -> Option<Value> {
        self.planned_for(key)
            .filter(|write| write.action == Action::Patch && self.keeps_bodies)
            .map(|write| write.after)
    }

    pub(super) async fn plan_write(&self, shared: &Shared, request: &WriteRequest) -> Result<(), ApiError> {
        if let Some(refusal) = self.unknown_field(shared, request).await {
            return Err(refusal);
        }
        let (key, is_update) = (&request.desired.key, request.observed.is_some());
        let live = writes::read_if_needed(shared, &shared.client(&request.scope), request).await.map_err(unreadable)?;
        let write = PlannedWrite {
            action: if is_update { Action::Update } else { Action::Create },
            rule: request.item.rule.clone(),
            decision: Some(request.decision.clone()),
            is_once: request.mode == ClaimMode::Once,
            secrecy: request.desired.secrecy.clone(),
            before: if is_update { self.body_of(shared, &request.scope, key).await? } else { Value::Null },
            after: writes::body(shared, request, live.as_ref()),
        };
        self.add(key, write);
        Ok(())
    }

    pub(super) async fn plan_removal(
        &self,
        shared: &Shared,
        key: &ObjectKey,
        request: &RemoveRequest,
    ) -> Result<(), ApiError> {
        let before = self.body_of(shared, &request.scope, key).await?;
        let (action, after) = match request.decision {
            Decision::Delete(_) => (Action::Delete, Value::Null),
            _ => (Action::Release, plan::released(before.clone())),
        };
        self.add(
            key,
            PlannedWrite {
                action,
                rule: request.item.rule.clone(),
                decision: Some(request.decision.clone()),
                is_once: false,
                before,
                after,
                secrecy: Secrecy::NONE,
            },
        );
        Ok(())
    }

    pub(super) fn plan_patch(
        &self,
        key: &ObjectKey,
        rule: &Arc<RuleId>,
        before: Value,
        after: Value,
        secrecy: Secrecy,
    ) {
        self.add(
            key,
            PlannedWrite {
                action: Action::Patch,
                rule: rule.clone(),
                decision: None,
                is_once: true,
                before,
                after,
                secrecy,
            },
        );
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
