//! The calls of a roll-out in waves: reading, storing and deleting the previous revision, and checking downstreams.

use std::sync::Arc;

use futures::{StreamExt, future, stream};

use super::{shared::Shared, writes};
use crate::{
    ambient,
    api::resource::ObjectKey,
    cluster::{ApiError, Client},
    controller::{
        context::Context,
        engine::Engine,
        ledger::Phase,
        queue::Alarm,
        staging::{self, Previous, Revision},
        work::revisions,
    },
    message::{Draft, Secrecy},
    policy::{self, PolicyId, Scope, WaveCheck, Waves},
};

const READS_AT_ONCE: usize = 4;

pub struct RevisionCall {
    policy: PolicyId,
    /// The ConfigMap and the Secret.
    keys: [ObjectKey; 2],
    /// `None` if the policy's ledger does not say.
    has_secret: Option<bool>,
    action: RevisionAction,
}

enum RevisionAction {
    Read,
    Store(Arc<Revision>),
    Delete,
}

pub fn revision_calls_due(cx: &mut Context, alarm: &mut Alarm) -> Vec<RevisionCall> {
    let policies = cx.stagings.policies();
    let due = |policy: PolicyId| {
        let action = action_due(cx, &policy, alarm)?;
        let has_secret = cx.ledgers.waves(&policy).map(|progress| progress.has_secret);
        Some(RevisionCall { keys: staging::keys_of(&cx.options.namespace, &policy), policy, has_secret, action })
    };
    policies.into_iter().filter_map(due).collect()
}

fn action_due(cx: &mut Context, policy: &PolicyId, alarm: &mut Alarm) -> Option<RevisionAction> {
    let staged = cx.stagings.get_mut(policy).filter(|staged| staged.throttle.is_clear(alarm))?;
    if matches!(staged.previous, Previous::Unread | Previous::Unreadable(_)) {
        return Some(RevisionAction::Read);
    }
    let progress = cx.ledgers.waves(policy).filter(|_| cx.leadership.leads() && cx.ledgers.get(policy).is_stored())?;
    match progress.phase {
        Phase::Dropped => Some(RevisionAction::Delete),
        Phase::Storing => {
            let revision = staged.being_stored.clone().or_else(|| staged.latest.clone())?;
            // The ledger has to know of a Secret first, or a crash could leave it behind.
            if revision.has_secret_data() && !progress.has_secret {
                let mut progress = progress.clone();
                progress.has_secret = true;
                cx.ledgers.get_mut(policy).set_waves(Some(progress));
                return None;
            }
            staged.being_stored = Some(revision.clone());
            Some(RevisionAction::Store(revision))
        }
        _ => None,
    }
}

pub async fn make_revision_calls(shared: &Shared, calls: Vec<RevisionCall>) {
    let client = &shared.client(&Scope::CONTROLLER);
    let make = |call: RevisionCall| async move {
        match &call.action {
            RevisionAction::Read => {
                let previous = read(shared, client, &call).await.unwrap_or_else(Previous::Unreadable);
                shared.update(|engine| note_read(&mut engine.cx, &call.policy, previous));
            }
            RevisionAction::Store(revision) => {
                let result = store(shared, client, &call, revision).await;
                shared.update(|engine| note_stored(engine, &call.policy, revision, result));
            }
            RevisionAction::Delete => {
                let result = delete(client, call.places()).await;
                shared.update(|engine| note_deleted(&mut engine.cx, &call.policy, result));
            }
        }
    };
    future::join_all(calls.into_iter().map(make)).await;
}

impl RevisionCall {
    /// Where a revision may be.
    fn places(&self) -> impl Iterator<Item = &ObjectKey> + Send {
        self.keys.iter().take(if self.has_secret == Some(false) { 1 } else { 2 })
    }
}

async fn read(shared: &Shared, client: &Client, call: &RevisionCall) -> Result<Previous, String> {
    for key in call.places() {
        let object = match writes::read(client, key).await {
            Ok(Some(object)) => object,
            Ok(None) => continue,
            // Without the right to read it, we have hardly had the right to write it.
            Err(error) if error.is_denied() && call.has_secret.is_none() => continue,
            Err(error) => return Err(format!("cannot read the previous revision in {key}: {error}")),
        };
        match Revision::from_object(key, &object, &call.policy, &shared.signing_key)? {
            Some(revision) => return Ok(Previous::Known(Arc::new(revision), None)),
            None => tracing::warn!("{key} is not a revision that was signed with our key, and is ignored"),
        }
    }
    Ok(Previous::None)
}

fn note_read(cx: &mut Context, policy: &PolicyId, previous: Previous) {
    let is_awaited = |previous: &Previous| matches!(previous, Previous::Unread | Previous::Unreadable(_));
    if let Some(staged) = cx.stagings.get_mut(policy).filter(|staged| is_awaited(&staged.previous)) {
        staged.throttle.note(!is_awaited(&previous));
        staged.previous = previous;
        cx.policies.mark_stale(policy);
    }
}

async fn store(shared: &Shared, client: &Client, call: &RevisionCall, revision: &Revision) -> Result<(), ApiError> {
    let [config_map, secret] = &call.keys;
    let key = if revision.has_secret_data() { secret } else { config_map };
    writes::overwrite(client, key, &revision.to_object(key, &call.policy, &shared.signing_key), true).await?;
    let others: Vec<&ObjectKey> = call.places().filter(|other| *other != key).collect();
    delete(client, others.into_iter()).await
}

fn note_stored(engine: &mut Engine, policy: &PolicyId, revision: &Arc<Revision>, result: Result<(), ApiError>) {
    let Engine { cx, work, .. } = engine;
    cx.stagings.note_possible_news();
    let Some(staged) = cx.stagings.get_mut(policy).filter(|staged| staged.being_stored.is_some()) else { return };
    staged.throttle.note(result.is_ok());
    if let Err(error) = result {
        tracing::warn!(%policy, %error, "cannot store the revision");
        // A refusal can last, and must not keep out an edit that would mend it.
        if error.is_denied() || error.is_rejected() {
            staged.being_stored = None;
        }
        staged.storage_error =
            Some(format!("cannot store the revision in namespace {}: {error}", cx.options.namespace));
        return;
    }
    (staged.being_stored, staged.storage_error) = (None, None);
    staged.previous = Previous::Known(revision.clone(), None);
    if let Some(mut progress) = cx.ledgers.waves(policy).cloned() {
        progress.complete();
        progress.has_secret = revision.has_secret_data();
        cx.ledgers.get_mut(policy).set_waves(Some(progress));
    }
    cx.policies.mark_stale(policy);
    revisions::serve_anew(work, cx, policy);
}

async fn delete(client: &Client, keys: impl Iterator<Item = &ObjectKey> + Send) -> Result<(), ApiError> {
    for key in keys {
        let result = match client.get(key).await {
            Ok(Some(raw)) => client.delete(key, raw.uid(), None).await,
            found => found.map(drop),
        };
        match result {
            Err(error) if error.is_denied() => tracing::warn!(%error, "{key} is left, if it is there"),
            result => result?,
        }
    }
    Ok(())
}

fn note_deleted(cx: &mut Context, policy: &PolicyId, result: Result<(), ApiError>) {
    if let Err(error) = result {
        tracing::warn!(%policy, %error, "cannot delete the stored revision");
        cx.stagings.get_or_add(policy).throttle.note(false);
    } else if cx.ledgers.waves(policy).is_some_and(|progress| progress.phase == Phase::Dropped) {
        cx.ledgers.get_mut(policy).set_waves(None);
        cx.stagings.remove(policy);
    }
}

/// Some downstreams of one wave, to be read and checked.
pub struct CheckCalls {
    policy: PolicyId,
    scope: Scope,
    waves: Arc<Waves>,
    identity: Arc<()>,
    keys: Vec<ObjectKey>,
}

pub fn check_calls_due(cx: &mut Context) -> Vec<CheckCalls> {
    let mut due = Vec::new();
    for policy in cx.stagings.policies() {
        let checks = cx.stagings.get_mut(&policy).and_then(|staged| staged.checks.as_mut());
        if let Some((checks, waves)) = checks.zip(cx.policies.waves(&policy))
            && let Some((identity, keys)) = checks.begin_reads()
        {
            due.push(CheckCalls { scope: cx.scope_of(&policy), waves: waves.clone(), policy, identity, keys });
        }
    }
    due
}

pub async fn make_check_calls(shared: &Shared, calls: Vec<CheckCalls>) {
    let make = |CheckCalls { policy, scope, waves, identity, keys }| async move {
        let (client, check) = (shared.client(&scope), waves.check.as_ref());
        let reads: Vec<_> = keys.into_iter().map(|key| failure_of(&client, check, key)).collect();
        let failed: Vec<_> = stream::iter(reads).buffered(READS_AT_ONCE).collect().await;
        shared.update(|engine| {
            if let Some(checks) = engine.cx.stagings.get_mut(&policy).and_then(|staged| staged.checks.as_mut()) {
                checks.end_reads(&identity, failed.into_iter().flatten().collect());
            }
        });
    };
    future::join_all(calls.into_iter().map(make)).await;
}

/// Why the downstream does not pass, if it does not. One that has gone meanwhile is not judged.
async fn failure_of(client: &Client, check: Option<&WaveCheck>, key: ObjectKey) -> Option<(ObjectKey, String)> {
    let why: Draft = match writes::read(client, &key).await {
        Ok(object) => match policy::passes_check(check?, object?, ambient::now()) {
            Ok(true) => return None,
            Ok(false) => "the expression is false".into(),
            Err(error) => error.into(),
        },
        Err(error) => (&error).into(),
    };
    let why = Secrecy::of_stored(&key).clear(why).to_string();
    Some((key, why))
}
