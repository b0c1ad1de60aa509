//! Patches one target: one writer at a time, at the version that was read, and again after a conflict.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    namespaces::Presence,
    outcomes::Outcome,
    own_writes::WriteResult,
    patch_queue::Ending,
    patcher::Patcher,
    patches::Round,
    redact::redact_patch,
    rehearsal::{Action, Entry},
    triggers::change_digest,
};
use crate::{
    ambient::HashMap,
    api::{object::Object, raw::Raw, resource::ObjectKey},
    cluster::ApiError,
    plan::{self, SCALE},
    policy::{self, Cause, Patched, Subject, TargetSelector},
};

const MAX_CONFLICTS: usize = 8;

/// Holds what the last writer left, so that the next one need not read it.
type Gate = tokio::sync::Mutex<Option<(ObjectKey, Raw)>>;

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

enum Miss {
    Conflict(ApiError),
    Gone,
    Failed(String),
    Ended(Ending),
}

impl From<Ending> for Miss {
    fn from(ending: Ending) -> Self {
        Self::Ended(ending)
    }
}

impl Miss {
    fn of(error: ApiError, key: &ObjectKey) -> Self {
        if error.is_conflict() {
            Self::Conflict(error)
        } else if error.is_absence_of(&key.resource.plural, &key.name) || error.is_namespace_gone(&key.namespace) {
            Self::Gone
        } else {
            Self::Failed(error.to_string())
        }
    }
}

impl Patcher<'_> {
    fn with_round<T>(&self, act: impl FnOnce(&mut Round) -> T) -> Result<T, Ending> {
        self.with_work(|work| work.round.as_deref_mut().map(act))?.ok_or(Ending::Interrupted)
    }

    pub async fn patch_target(&mut self, cause: Cause<'_>, aim: &TargetSelector, found: Raw) -> Result<(), Ending> {
        let key = ObjectKey::new(&aim.selection.resource, found.namespace(), found.name());
        let (passed_over, written) = aim.digests(found.uid());
        let doomed = self.shared.state.lock().namespaces.presence(&key.namespace) == Presence::Terminating;
        if self.with_round(|round| round.done.contains(&passed_over) || round.done.contains(&written))? || doomed {
            return Ok(());
        }
        let (began, gate) = (Instant::now(), self.gates.of(&key));
        let mut last = gate.lock().await;
        self.answers.make_room();
        let is_newer = |(own, raw): &(ObjectKey, Raw)| own.resource == key.resource && raw.version() > found.version();
        let mut current = match last.take().filter(is_newer) {
            Some((_, newer)) => {
                self.read_afresh();
                Some(newer)
            }
            None => Some(found),
        };
        current.take_if(|_| aim.subresource == SCALE);

        let mut conflicts = 0;
        let outcome = loop {
            match self.try_patch(cause, aim, &key, current.take(), written).await {
                Ok((raw, outcome)) => {
                    *last = Some((key.clone(), raw)).filter(|_| aim.subresource != SCALE);
                    break outcome;
                }
                Err(Miss::Conflict(_)) if conflicts < MAX_CONFLICTS => {
                    conflicts += 1;
                    self.read_afresh();
                }
                Err(Miss::Conflict(error)) => break self.fail_target(&key, &error.to_string()),
                Err(Miss::Failed(message)) => break self.fail_target(&key, &message),
                Err(Miss::Gone) => return Ok(()),
                Err(Miss::Ended(ending)) => return Err(ending),
            }
        };
        let mut state = self.shared.state.lock();
        state.count_outcome(outcome, began);
        if outcome == Outcome::Patched {
            state.save_progress(&self.job.id.rule.policy);
        }
        // Not through `with_round`: a write that ends while we stop, or after an edit to the rule, counts too.
        let round = state.patches.works.get_mut(&self.job.id).and_then(|work| work.round.as_mut());
        if let Some(round) = round.filter(|_| outcome != Outcome::Failed) {
            round.done.insert(if outcome == Outcome::Patched { written } else { passed_over });
        }
        Ok(())
    }

    /// What a patch looks up may have changed along with its target.
    fn read_afresh(&mut self) {
        self.answers.forget_reads();
        self.since = Instant::now();
    }

    fn fail_target(&mut self, key: &ObjectKey, cause: &str) -> Outcome {
        self.fail(Some(key.clone()), format!("cannot patch {key}: {cause}"));
        Outcome::Failed
    }

    async fn try_patch(
        &mut self,
        cause: Cause<'_>,
        aim: &TargetSelector,
        key: &ObjectKey,
        known: Option<Raw>,
        mark: u64,
    ) -> Result<(Raw, Outcome), Miss> {
        let is_scale = aim.subresource == SCALE;
        let raw = match known {
            Some(raw) => raw,
            None => {
                let read = self.client.get_part(key, if is_scale { SCALE } else { "" }).await;
                read.map_err(|error| Miss::of(error, key))?
            }
        };
        let before = plan::read_target(&raw, &key.resource, &aim.subresource);
        let before = before.map_err(|error| Miss::Failed(error.to_string()))?;
        let rehearsed = self.shared.state.lock().journal.as_ref().and_then(|journal| journal.patched(key).cloned());
        let before = rehearsed.filter(|own| own["kind"] == before["kind"]).unwrap_or(before);
        // A Scale has no labels.
        if !is_scale && !aim.covers(&before) {
            return Err(Miss::Gone);
        }
        let sent = self.with_round(|round| round.doubtful.get(&mark).copied())?;
        if sent.is_some_and(|sent| sent == plan::written_digest(&before)) {
            return Ok((raw, Outcome::Patched));
        }
        let (rule, entropy, subject) =
            (&self.job.rule, self.entropy, Subject { cause, selector: aim, object: &before });
        let after = self.evaluate(|request, environment| policy::patch(rule, request, subject, environment, entropy));
        let after = match after.await.map_err(|problem| Miss::Failed(problem.to_string()))? {
            Patched::Into(after) => after,
            Patched::Skipped(problem) => {
                self.shared.state.lock().note_skipped_target(&rule.id, key, &problem);
                return Ok((raw, Outcome::Unchanged));
            }
        };
        match plan::update_for(&key.resource, &before, after).map_err(Miss::Failed)? {
            None => Ok((raw, Outcome::Unchanged)),
            Some(after) if self.shared.state.lock().journal.is_some() => {
                let entry = Entry { action: Action::Patch, rule: rule.id.clone(), before, after };
                self.shared.state.lock().journal.get_or_insert_default().note(key, entry);
                Ok((raw, Outcome::Unchanged))
            }
            Some(body) => Ok((self.write(key, &aim.subresource, raw.version(), body, mark).await?, Outcome::Patched)),
        }
    }

    async fn write(&mut self, key: &ObjectKey, part: &str, version: u64, body: Value, mark: u64) -> Result<Raw, Miss> {
        self.clear_to_write().await?;
        let (id, uid) = (&self.job.id, body.meta("uid"));
        self.shared.state.lock().begin_own_write(id, &key.resource, uid, version, self.depth.saturating_add(1));
        let reply = self.client.update_part(key, part, &body).await;
        let result = match &reply {
            Ok(raw) => WriteResult::Version(raw.version()),
            Err(error) if error.may_have_taken_effect() => WriteResult::Unknown(change_digest(body.clone())),
            Err(_) => WriteResult::Refused,
        };
        self.shared.state.lock().end_own_write(uid, result);
        if let WriteResult::Unknown(_) = result {
            self.with_round(|round| round.doubtful.insert(mark, plan::written_digest(&body)))?;
        }
        match reply.map_err(|error| Miss::of(error, key)) {
            Ok(raw) => {
                tracing::debug!(rule = %id.rule, "patched {key}");
                self.shared.state.lock().announce_patch(id, key, uid);
                Ok(raw)
            }
            Err(Miss::Failed(message))
                if key.resource.is_secret()
                    || self.job.trigger.key.resource.is_secret()
                    || self.answers.has_read_secrets() =>
            {
                Err(Miss::Failed(redact_patch(message, key, &body)))
            }
            Err(miss) => Err(miss),
        }
    }
}
