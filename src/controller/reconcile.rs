//! Carries out the steps for one downstream. This is where its calls are made.

use std::sync::Arc;

use serde_json::Value;
use tokio::time::Instant;

use super::{
    outcomes::Outcome,
    queue::Lane,
    redact::redact,
    rehearsal::{Action, Entry},
    rules::ItemId,
    state::Shared,
    steps::{Attempt, Order, Step},
};
use crate::{
    api::{
        labels,
        object::{put, take},
        raw::Raw,
        resource::ObjectKey,
    },
    cluster::{ApiError, Client, Write},
    plan::{self, Observed, Removal},
};

/// Enough for a fetch, a confirmation and a write that each meet one surprise.
const MAX_STEPS: usize = 8;

enum Failure {
    /// A cache is behind, or the object keeps changing. The message is reported only if that lasts.
    Behind {
        item: Option<ItemId>,
        message: String,
    },
    Call {
        item: Option<ItemId>,
        message: String,
    },
}

impl Failure {
    fn of(item: Option<&ItemId>, action: &str, key: &ObjectKey, error: &impl std::fmt::Display) -> Self {
        Self::Call { item: item.cloned(), message: format!("cannot {action} {key}: {error}") }
    }
}

pub async fn reconcile(shared: Arc<Shared>, key: ObjectKey, lane: Lane, since: Instant) {
    let mut run = Run { shared: &shared, key: &key, outcome: None };
    let result = run.steps(lane, since).await;
    let mut state = shared.state.lock();
    let outcome = match result {
        Ok(()) => run.outcome,
        Err(Failure::Behind { item, message }) => {
            state.fell_behind(&key, item, message);
            run.outcome
        }
        Err(Failure::Call { item, message }) => {
            state.call_failed(&key, item, message);
            Some(Outcome::Failed)
        }
    };
    state.end_turn(&key, outcome, since);
}

struct Run<'a> {
    shared: &'a Shared,
    key: &'a ObjectKey,
    outcome: Option<Outcome>,
}

impl Run<'_> {
    async fn steps(&mut self, lane: Lane, since: Instant) -> Result<(), Failure> {
        let Self { shared, key, .. } = *self;
        let mut attempt = Attempt { lane, fetched: false, confirmed: Vec::new(), tried: false, written: None };
        let is_dry = shared.state.lock().journal.is_some();
        for _ in 0..MAX_STEPS {
            let step = shared.state.lock().next_step(key, &attempt);
            let surprised = match step {
                Step::Rest => return Ok(()),
                Step::Right => {
                    self.outcome.get_or_insert(Outcome::Unchanged);
                    return Ok(());
                }
                Step::Fetch => true,
                Step::Confirm(item, checks) => {
                    let stale = shared.live.confirm(shared, &checks, since).await;
                    if let Some(stale) =
                        stale.map_err(|error| Failure::of(Some(&item), "check the inputs of", key, &error))?
                    {
                        return Err(Failure::Behind {
                            item: Some(item),
                            message: format!("{key} has to wait: {stale}"),
                        });
                    }
                    attempt.confirmed = checks;
                    false
                }
                Step::Write(order) if order.trial.is_some() => {
                    self.try_out(&order).await;
                    attempt.tried = true;
                    false
                }
                // Only a failed create would show that the name is taken.
                Step::Write(order) if is_dry && order.observed.is_none() && !attempt.fetched => true,
                Step::Write(order) if is_dry => {
                    if let Some(refusal) = self.unknown_field(&order).await {
                        return Err(Failure::of(Some(&order.item), "write", key, &redact(refusal, &order)));
                    }
                    let noted = self.rehearse_write(&order).await;
                    noted.map_err(|error| Failure::of(Some(&order.item), "read", key, &error))?;
                    attempt.written = Some(order.desired.fingerprint);
                    false
                }
                Step::Remove { item, removal, .. } if is_dry => {
                    let noted = self.rehearse_removal(&item, removal).await;
                    return noted.map_err(|error| Failure::of(Some(&item), "read", key, &error));
                }
                Step::Write(order) => match self.write(&order).await {
                    Ok((raw, outcome)) => {
                        shared.state.lock().wrote(key, &order, &raw, outcome);
                        (self.outcome, attempt.written) = (Some(outcome), Some(order.desired.fingerprint));
                        false
                    }
                    Err(error) if error.is_namespace_gone(&key.namespace) => {
                        shared.state.lock().drop_for_namespace(key, true);
                        return Ok(());
                    }
                    Err(error) if self.is_surprise(&error) && !attempt.fetched => true,
                    Err(error) => {
                        let action = if order.observed.is_some() { "update" } else { "create" };
                        return Err(Failure::of(Some(&order.item), action, key, &redact(error.to_string(), &order)));
                    }
                },
                Step::Remove { item, removal, uid, version } => {
                    match self.remove(&item, removal, &uid, version).await {
                        Ok(outcome) => {
                            shared.state.lock().removed(key, &item, removal, &uid);
                            self.outcome = Some(outcome);
                            false
                        }
                        Err(error) if self.is_surprise(&error) && !attempt.fetched => true,
                        Err(error) => return Err(Failure::of(Some(&item), "remove", key, &error)),
                    }
                }
            };
            if surprised {
                let found = shared.client.get(key).await.map_err(|error| Failure::of(None, "read", key, &error))?;
                shared.state.lock().fetched(key, found.as_ref());
                attempt.fetched = true;
            }
        }
        Err(Failure::Behind {
            item: None,
            message: format!("{key} or its inputs change faster than it can be written"),
        })
    }

    /// The object is not as we thought: someone else's, changed, or gone.
    fn is_surprise(&self, error: &ApiError) -> bool {
        error.is_conflict() || error.is_absence_of(&self.key.resource.plural, &self.key.name)
    }

    fn client_for(&self, order: &Order) -> Client {
        self.shared.client.scoped(order.scope.clone()).refusing_unknown_fields(order.desired.refuses_unknown_fields)
    }

    /// The object itself, if the write has to carry over something that only it shows.
    async fn live_for(&self, client: &Client, order: &Order) -> Result<Option<Value>, ApiError> {
        let needs_live =
            order.observed.as_ref().is_some_and(|observed| order.desired.needs_live(order.takeover, observed));
        if needs_live { self.read(client).await } else { Ok(None) }
    }

    /// The body for an update if there is an object, and otherwise for a create.
    fn body(&self, order: &Order, live: Option<&Value>) -> Value {
        let mut body = order.desired.body(order.takeover, live, &self.shared.seal);
        if let Some(observed) = &order.observed {
            put(&mut body, &["metadata", "resourceVersion"], observed.version.to_string().into());
            put(&mut body, &["metadata", "uid"], (*observed.uid).into());
            if !order.desired.stamp.applied {
                order.desired.carry_over(&mut body, observed, live);
            }
        }
        body
    }

    /// Asks the server what it would make of the update. If that fails, the update itself will say why.
    async fn try_out(&self, order: &Order) {
        let client = self.client_for(order);
        let (Some(observed), Ok(live)) = (&order.observed, self.live_for(&client, order).await) else { return };
        let mut update = self.body(order, live.as_ref());
        take(&mut update, &["metadata", "annotations", labels::STAMP]);
        let how = if order.desired.stamp.applied { Write::TryApply } else { Write::TryUpdate };
        let Ok(reply) = client.write(how, self.key, &update).await else { return };
        let content = Observed::read(&reply, self.key, &self.shared.seal).fingerprint.content;
        if let Some(receipt) = order.trial.filter(|_| observed.fingerprint.content == content) {
            self.shared.state.lock().record_receipt(&order.item.rule.policy, receipt);
        }
    }

    /// Asks the server, once for each shape of object, whether it would refuse a field. A caller who may not ask
    /// learns nothing.
    async fn unknown_field(&self, order: &Order) -> Option<String> {
        let shape = order.desired.refuses_unknown_fields.then(|| order.desired.shape())?;
        let answer = self.shared.state.lock().journal.as_mut()?.unknown_fields.entry(shape).or_default().clone();
        let ask = async || {
            let body = order.desired.body(order.takeover, None, &self.shared.seal);
            let refusal = self.client_for(order).write(Write::TryCreate, self.key, &body).await.err()?;
            refusal.is_unknown_field().then(|| refusal.to_string())
        };
        answer.get_or_init(ask).await.clone()
    }

    async fn rehearse_write(&self, order: &Order) -> Result<(), ApiError> {
        let live = self.live_for(&self.shared.client, order).await?;
        let action = if order.observed.is_some() { Action::Update } else { Action::Create };
        self.note(action, &order.item, |_| self.body(order, live.as_ref())).await
    }

    async fn rehearse_removal(&self, item: &ItemId, removal: Removal) -> Result<(), ApiError> {
        match removal {
            Removal::Delete => self.note(Action::Delete, item, |_| Value::Null).await,
            _ => self.note(Action::Release, item, |before| plan::released(before.clone())).await,
        }
    }

    async fn note(&self, action: Action, item: &ItemId, after: impl FnOnce(&Value) -> Value) -> Result<(), ApiError> {
        let keeps_bodies = self.shared.state.lock().journal.as_ref().is_some_and(|journal| journal.keeps_bodies);
        let before =
            if keeps_bodies && action != Action::Create { self.read(&self.shared.client).await? } else { None };
        let before = before.unwrap_or_default();
        let entry = Entry { action, rule: item.rule.clone(), after: after(&before), before };
        self.shared.state.lock().journal.get_or_insert_default().note(self.key, entry);
        Ok(())
    }

    async fn write(&self, order: &Order) -> Result<(Raw, Outcome), ApiError> {
        let (key, client) = (self.key, self.client_for(order));
        let live = self.live_for(&client, order).await?;
        let body = self.body(order, live.as_ref());
        let Some(observed) = &order.observed else {
            return Ok((self.create(&client, order, body).await?, Outcome::Created));
        };
        let how = if order.desired.stamp.applied { Write::Apply } else { Write::Update };
        match client.write(how, key, &body).await {
            Err(error) if error.is_immutable_field() && plan::is_replaceable(&key.resource) => {
                if let Some(obstacle) = plan::obstacle_to_replacing(observed, order.takeover) {
                    return Err(ApiError::Refused(format!("{}; {obstacle}", error.cause())));
                }
                let body = order.desired.body(order.takeover, live.as_ref(), &self.shared.seal);
                // A quota that is full counts as a refusal too: deleting frees it only later, if at all.
                match client.write(Write::TryCreate, key, &body).await {
                    Err(refusal) if !refusal.is_name_taken() => {
                        let remedy = "an immutable field has changed, and the object that would replace it is refused";
                        return Err(ApiError::Refused(format!("{remedy}: {refusal}")));
                    }
                    _ => client.delete(key, &observed.uid, Some(observed.version)).await?,
                }
                Ok((self.create(&client, order, body).await?, Outcome::Replaced))
            }
            reply => Ok((reply?, Outcome::Updated)),
        }
    }

    async fn create(&self, client: &Client, order: &Order, mut body: Value) -> Result<Raw, ApiError> {
        if !order.desired.stamp.applied {
            return client.write(Write::Create, self.key, &body).await;
        }
        // No object has this version, so the apply creates, or conflicts instead of taking over unnoticed.
        put(&mut body, &["metadata", "resourceVersion"], "1".into());
        client.write(Write::Apply, self.key, &body).await
    }

    async fn read(&self, client: &Client) -> Result<Option<Value>, ApiError> {
        let parse = |raw: Raw| raw.parse(&self.key.resource).map_err(|error| ApiError::Refused(error.to_string()));
        client.get(self.key).await?.map(parse).transpose()
    }

    async fn remove(&self, item: &ItemId, removal: Removal, uid: &str, version: u64) -> Result<Outcome, ApiError> {
        let scope = self.shared.state.lock().scope_of(&item.rule.policy);
        let client = self.shared.client.scoped(scope);
        if removal == Removal::Delete {
            return client.delete(self.key, uid, Some(version)).await.map(|()| Outcome::Deleted);
        }
        if let Some(object) = self.read(&client).await? {
            let mut body = plan::released(object);
            put(&mut body, &["metadata", "resourceVersion"], version.to_string().into());
            client.write(Write::Update, self.key, &body).await?;
        }
        Ok(Outcome::Released)
    }
}
