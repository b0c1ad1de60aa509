//! Patches one target: one writer at a time, at the version that was read, and again after a conflict.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::patch_run::PatchRun;
use crate::{
    ambient::{self, HashMap},
    api::{identity::Uid, labels::KEEP_PATCHED, object::Object, raw::Raw, resource::ObjectKey},
    cluster::ApiError,
    controller::{
        cache::change_digest,
        context::Outcome,
        engine::Engine,
        mutate::{Ending, WriteResult, jobs, keeping},
    },
    message::{Draft, draft},
    plan::{self, SCALE},
    policy::{self, Cause, Entropy, Patched, Subject, TargetSelector},
};

const MAX_CONFLICTS: usize = 8;
/// More than a year, so that a patch which writes any part of the time gives another result.
const MUCH_LATER: Duration = Duration::from_secs(400 * 86_400 + 3_661);

/// Holds what the last writer left, so that the next one need not read it.
type Gate = tokio::sync::Mutex<Option<(ObjectKey, Raw)>>;

/// One for each target that some job is patching or waiting for.
#[derive(Default)]
pub struct Gates(Mutex<HashMap<ObjectKey, Weak<Gate>>>);

impl Gates {
    fn of(&self, key: &ObjectKey) -> Arc<Gate> {
        let mut gates = self.0.lock();
        gates.retain(|_, gate| gate.strong_count() > 0);
        gates.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let gate = Arc::default();
            gates.insert(key.clone(), Arc::downgrade(&gate));
            gate
        })
    }
}

struct Target<'a> {
    key: ObjectKey,
    cause: Cause<'a>,
    selector: &'a TargetSelector,
    /// The digest by which its round remembers that it was patched.
    patched_digest: u64,
}

/// Why one try did not go through.
enum TryError {
    Conflict(ApiError),
    Gone,
    /// Its wave has not come.
    Held,
    Failed(Draft),
    Ended(Ending),
}

impl From<Ending> for TryError {
    fn from(ending: Ending) -> Self {
        Self::Ended(ending)
    }
}

impl TryError {
    fn of(error: ApiError, key: &ObjectKey) -> Self {
        if error.is_conflict() {
            Self::Conflict(error)
        } else if error.is_absence_of(&key.resource.plural, &key.name) || error.is_namespace_gone(&key.namespace) {
            Self::Gone
        } else {
            Self::Failed((&error).into())
        }
    }
}

pub async fn patch(
    run: &mut PatchRun<'_>,
    gates: &Gates,
    cause: Cause<'_>,
    selector: &TargetSelector,
    found: Raw,
) -> Result<(), Ending> {
    let key = ObjectKey::new(&selector.selection.resource, found.namespace(), found.name());
    let (unchanged_digest, patched_digest) = selector.digests(found.uid());
    let is_done =
        run.with_round(|round| round.done().contains(&unchanged_digest) || round.done().contains(&patched_digest))?;
    if is_done
        || run.shared.read(|engine| engine.cx.cache.namespaces.is_taking_with_it(&key.namespace, found.created()))
    {
        return Ok(());
    }
    let (began, gate) = (Instant::now(), gates.of(&key));
    let mut left_by_last_writer = gate.lock().await;
    run.begin_target();
    let outline = found.outline();
    let current = match left_by_last_writer.take() {
        Some((written, newer)) if written.resource == key.resource && newer.version() > found.version() => {
            run.read_afresh();
            newer
        }
        _ => found,
    };
    // A Scale is another object than its parent, so neither stands in for the other.
    let is_scale = selector.subresource == SCALE;
    let target = Target { key, cause, selector, patched_digest };
    let outcome = match try_until_no_conflict(run, &target, Some(current).filter(|_| !is_scale)).await {
        Ok((raw, outcome)) => {
            *left_by_last_writer = Some((target.key, raw)).filter(|_| !is_scale);
            outcome
        }
        Err(TryError::Gone | TryError::Held) => return Ok(()),
        Err(TryError::Ended(ending)) => return Err(ending),
        Err(TryError::Conflict(error)) => fail(run, &target.key, &outline, (&error).into()),
        Err(TryError::Failed(message)) => fail(run, &target.key, &outline, message),
    };
    run.shared.update(|Engine { cx, work, .. }| {
        cx.count_outcome(outcome, began);
        if outcome == Outcome::Patched {
            jobs::note_target_done(&mut work.mutator, run.job, patched_digest);
            cx.ledgers.get_mut(&run.job.id.rule.policy).save_soon();
        } else if outcome != Outcome::Failed {
            jobs::note_target_done(&mut work.mutator, run.job, unchanged_digest);
        }
    });
    Ok(())
}

fn fail(run: &mut PatchRun<'_>, key: &ObjectKey, outline: &Value, cause: Draft) -> Outcome {
    let message = run.secrecy(Some((&key.resource, outline))).clear(draft!["cannot patch ", key, ": ", cause]);
    run.fail(Some(key.clone()), message);
    Outcome::Failed
}

async fn try_until_no_conflict(
    run: &mut PatchRun<'_>,
    target: &Target<'_>,
    mut known: Option<Raw>,
) -> Result<(Raw, Outcome), TryError> {
    let mut conflicts = 0;
    loop {
        match try_once(run, target, known.take()).await {
            Err(TryError::Conflict(_)) if conflicts < MAX_CONFLICTS => {
                conflicts += 1;
                run.read_afresh();
            }
            result => return result,
        }
    }
}

/// Returns the target as it now is.
async fn try_once(run: &mut PatchRun<'_>, target: &Target<'_>, known: Option<Raw>) -> Result<(Raw, Outcome), TryError> {
    let Target { key, cause, selector, patched_digest } = target;
    let (is_scale, rule) = (selector.subresource == SCALE, &run.job.inputs.rule);
    let raw = match known {
        Some(raw) => raw,
        None => run
            .client()
            .get_part(key, if is_scale { SCALE } else { "" })
            .await
            .map_err(|error| TryError::of(error, key))?,
    };
    let stored = plan::read_target(&raw, &key.resource, &selector.subresource)
        .map_err(|error| TryError::Failed(Draft::words(error)))?;
    let planned = run.executor.dry_run().and_then(|dry_run| dry_run.patched(key));
    let before = planned.filter(|planned| planned["kind"] == stored["kind"]).unwrap_or(stored);
    // A Scale has no labels.
    if !is_scale && !selector.covers(&before) {
        return Err(TryError::Gone);
    }
    let sent = run.with_round(|round| round.sent_without_reply(*patched_digest))?;
    if sent.is_some_and(|sent| sent == plan::written_digest(&before)) {
        return Ok((raw, Outcome::Patched));
    }

    let subject = Subject { cause: *cause, selector, object: &before };
    let patched =
        run.evaluate(|request, environment, entropy| policy::patch(rule, request, subject, environment, entropy)).await;
    let after = match patched.map_err(|problem| TryError::Failed(problem.into()))? {
        Patched::Into(after) => after,
        Patched::Skipped(problem) => {
            run.shared.update(|engine| jobs::note_target_skipped(&mut engine.cx, &rule.id, key, problem));
            return Ok((raw, Outcome::Unchanged));
        }
    };
    let kept = run.job.keeps_targets.then(|| after.clone());
    let Some(body) = plan::update_for(&key.resource, &before, after).map_err(TryError::Failed)? else {
        return Ok((raw, Outcome::Unchanged));
    };
    if let Some(after) = kept {
        check_idempotence(run, Subject { object: &after, ..subject }).await?;
    }
    if let Some(dry_run) = run.executor.dry_run() {
        let secrecy = run.secrecy(Some((&key.resource, &before)));
        dry_run.plan_patch(key, &selector.subresource, run.job, [before, body], secrecy);
        return Ok((raw, Outcome::Unchanged));
    }
    Ok((write(run, target, &raw, body).await?, Outcome::Patched))
}

/// A patch that changes its own result would be made again for each of its own writes.
async fn check_idempotence(run: &mut PatchRun<'_>, patched: Subject<'_>) -> Result<(), TryError> {
    let (rule, resource) = (&run.job.inputs.rule, &patched.selector.selection.resource);
    let later = Entropy { seed: ambient::random(), now: ambient::now().saturating_add(MUCH_LATER).unwrap_or_default() };
    let is_idempotent = match run
        .evaluate(|request, environment, _| policy::patch(rule, request, patched, environment, later))
        .await
    {
        Ok(Patched::Into(again)) => plan::update_for(resource, patched.object, again).is_ok_and(|body| body.is_none()),
        Ok(Patched::Skipped(_)) => true,
        Err(_) => false,
    };
    if is_idempotent {
        return Ok(());
    }
    let remedy = ": have it skip a target that is patched already, or remove ";
    Err(TryError::Failed(draft!["rule ", Draft::words(&rule.id.name), " is not idempotent", remedy, KEEP_PATCHED]))
}

async fn write(run: &mut PatchRun<'_>, target: &Target<'_>, replaced: &Raw, body: Value) -> Result<Raw, TryError> {
    let (shared, job, key, uid) = (run.shared, run.job, &target.key, Uid::from(body.meta("uid")));
    let is_held = || shared.decide(|Engine { cx, work, .. }| jobs::hold_for_wave(&mut work.mutator, cx, job, key));
    if job.is_edited && is_held() {
        return Err(TryError::Held);
    }
    run.clear_to_write().await?;
    let is_repair = run.changed_targets().is_some();
    if is_repair && !shared.update(|engine| keeping::may_repair(&mut engine.work.mutator, &job.id, key)) {
        let remedy = "so patches are slowed down: stop the other writer, or change the rule";
        return Err(TryError::Failed(draft!["it keeps being changed back, ", remedy]));
    }
    let depth = run.depth().saturating_add(1);
    shared.update(|Engine { cx, work, .. }| {
        jobs::begin_write(&mut work.mutator, cx, job, key, &uid, replaced.version(), depth)
    });
    let reply = run.client().update_part(key, &target.selector.subresource, &body).await;
    let result = match &reply {
        Ok(raw) => WriteResult::Stored(raw.version()),
        Err(error) if error.may_have_taken_effect() => WriteResult::Unknown(change_digest(body.clone())),
        Err(_) => WriteResult::Refused,
    };
    shared.update(|Engine { cx, work, .. }| jobs::end_write(&mut work.mutator, cx, &uid, result));
    if let WriteResult::Unknown(_) = result {
        run.with_round(|round| round.note_lost_reply(target.patched_digest, plan::written_digest(&body)))?;
    }
    let raw = reply.map_err(|error| TryError::of(error, key))?;
    tracing::debug!("patched {key}");
    shared.update(|Engine { cx, .. }| {
        cx.reports.events.emit_success(&cx.policies, cx.cache.configuration.settings(), &job.id.rule, key, &uid);
    });
    Ok(raw)
}
