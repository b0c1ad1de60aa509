//! The calls that create, update, replace, release and delete a downstream, and that store a ledger.

use serde_json::Value;

use super::shared::Shared;
use crate::{
    api::{
        labels,
        object::{put, take},
        raw::Raw,
        resource::ObjectKey,
    },
    cluster::{ApiError, Client, Write},
    controller::{
        context::Outcome,
        generate::{
            adoption,
            steps::{RemoveRequest, WriteRequest},
        },
        ledger::{LedgerWrite, Saved},
    },
    message::{Draft, draft},
    plan::{self, Decision, Observed},
};

pub fn client_for(shared: &Shared, request: &WriteRequest) -> Client {
    shared.client(&request.scope).refusing_unknown_fields(request.desired.refuses_unknown_fields)
}

pub async fn read(client: &Client, key: &ObjectKey) -> Result<Option<Value>, ApiError> {
    let parse = |raw: Raw| raw.parse(&key.resource).map_err(|error| ApiError::Refused(Draft::words(error)));
    client.get(key).await?.map(parse).transpose()
}

/// The object itself, if the write has to carry over something that only it shows.
pub async fn read_if_needed(
    shared: &Shared,
    client: &Client,
    request: &WriteRequest,
) -> Result<Option<Value>, ApiError> {
    let WriteRequest { desired, observed, carryover, .. } = request;
    if !observed.as_ref().is_some_and(|observed| desired.needs_live(*carryover, observed)) {
        return Ok(None);
    }
    let mut live = read(client, &desired.key).await?;
    if let Some(live) = live.as_mut().filter(|_| carryover.pinned) {
        shared.update(|engine| adoption::replace_outdated_values(&mut engine.cx, &request.item.rule, desired, live));
    }
    Ok(live)
}

/// The body of an update if there is an object, and otherwise of a create.
pub fn body(shared: &Shared, request: &WriteRequest, live: Option<&Value>) -> Value {
    let mut body = request.desired.body(request.carryover, live, &shared.signing_key);
    if let Some(observed) = &request.observed {
        put(&mut body, &["metadata", "resourceVersion"], observed.resource_version().into());
        put(&mut body, &["metadata", "uid"], (*observed.uid).into());
        if !request.desired.stamp.applied {
            request.desired.carry_over(&mut body, observed, live);
        }
    }
    body
}

pub async fn write(shared: &Shared, request: &WriteRequest) -> Result<(Raw, Outcome), ApiError> {
    let (key, client) = (&request.desired.key, client_for(shared, request));
    let live = read_if_needed(shared, &client, request).await?;
    let body = body(shared, request, live.as_ref());
    let Some(observed) = &request.observed else {
        return Ok((create(&client, request, body).await?, Outcome::Created));
    };
    let how = if request.desired.stamp.applied { Write::Apply } else { Write::Update };
    match client.write(how, key, &body).await {
        Err(error) if error.is_immutable_field() && plan::is_replaceable(&key.resource) => {
            if let Some(obstacle) = plan::obstacle_to_replacing(observed, request.carryover) {
                return Err(ApiError::Refused(draft![error.cause(), "; ", obstacle]));
            }
            let body = request.desired.body(request.carryover, live.as_ref(), &shared.signing_key);
            Ok((replace(&client, request, observed, body).await?, Outcome::Replaced))
        }
        reply => Ok((reply?, Outcome::Updated)),
    }
}

async fn create(client: &Client, request: &WriteRequest, mut body: Value) -> Result<Raw, ApiError> {
    let key = &request.desired.key;
    if !request.desired.stamp.applied {
        return client.write(Write::Create, key, &body).await;
    }
    // No object has this version, so the apply creates, or conflicts instead of taking over unnoticed.
    put(&mut body, &["metadata", "resourceVersion"], "1".into());
    client.write(Write::Apply, key, &body).await
}

/// Deletes the old object only once a dry run has shown that the server would take the new one.
async fn replace(client: &Client, request: &WriteRequest, old: &Observed, body: Value) -> Result<Raw, ApiError> {
    let key = &request.desired.key;
    // A quota that is full counts as a refusal too, because deleting frees it only later, if at all.
    if let Err(refusal) = client.write(Write::TryCreate, key, &body).await
        && !refusal.is_name_taken()
    {
        let reason = "an immutable field has changed, and the object that would replace it is refused";
        return Err(ApiError::Refused(draft![reason, ": ", &refusal]));
    }
    client.delete(key, &old.uid, old.resource_version()).await?;
    create(client, request, body).await
}

/// Asks the server whether the update would leave the object as it is. If that fails, the update itself will say why.
pub async fn would_change_nothing(shared: &Shared, request: &WriteRequest) -> bool {
    let (key, client) = (&request.desired.key, client_for(shared, request));
    let (Some(observed), Ok(live)) = (&request.observed, read_if_needed(shared, &client, request).await) else {
        return false;
    };
    let mut update = body(shared, request, live.as_ref());
    take(&mut update, &["metadata", "annotations", labels::STAMP]);
    let how = if request.desired.stamp.applied { Write::TryApply } else { Write::TryUpdate };
    let Ok(reply) = client.write(how, key, &update).await else { return false };
    Observed::read(&reply, key, &shared.signing_key).fingerprint.content == observed.fingerprint.content
}

/// Both a deletion and a release go through only if the object is still at the version that was judged.
pub async fn remove(shared: &Shared, key: &ObjectKey, request: &RemoveRequest) -> Result<Outcome, ApiError> {
    let client = shared.client(&request.scope);
    if let Decision::Delete(_) = request.decision {
        client.delete(key, &request.uid, request.version.clone()).await?;
        return Ok(Outcome::Deleted);
    }
    if let Some(object) = read(&client, key).await? {
        let mut body = plan::released(object);
        put(&mut body, &["metadata", "resourceVersion"], request.version.clone().into());
        client.write(Write::Update, key, &body).await?;
    }
    Ok(Outcome::Released)
}

/// The leader's ledger is the newer one, so it overwrites whatever is there.
pub async fn store_ledger(client: &Client, write: &LedgerWrite) -> Result<Saved, ApiError> {
    let LedgerWrite { key, body, stored_as, .. } = write;
    let Some(body) = body else {
        if let Some(uid) = stored_as
            && let Err(error) = client.delete(key, uid, None).await
            && !error.is_conflict()
        {
            return Err(error);
        }
        return Ok(Saved::Deleted);
    };
    let stored = overwrite(client, key, body, stored_as.is_some()).await?;
    Ok(Saved::Written(Box::new(stored)))
}

/// Stores an object of our own, whatever is there. `is_there` only says what to try first.
pub async fn overwrite(client: &Client, key: &ObjectKey, body: &Value, is_there: bool) -> Result<Raw, ApiError> {
    let [first, second] = if is_there { [Write::Update, Write::Create] } else { [Write::Create, Write::Update] };
    match client.write(first, key, body).await {
        Err(error) if error.is_conflict() || error.is_not_found() => client.write(second, key, body).await,
        reply => reply,
    }
}
