//! The calls of each of the bookkeeper's duties. What to write has been decided before any of these runs.

use futures::{StreamExt, future, stream};
use serde_json::Value;

use super::{executor::Executor, shared::Shared};
use crate::{
    api::{identity::Version, labels, object::put, raw::Raw, resource::ObjectKey, selection::Selection},
    cluster::{ApiError, Client, Form, Page, Write, instance_name},
    controller::{
        engine::Engine,
        generate,
        ledger::LedgerWrite,
        mutate,
        registration::Registration,
        status::StatusWrite,
        update_requests::{
            LastRead, Share,
            incoming::RequestCall,
            publish::{self, Batch, RecordCall},
        },
        work::retirement::{self, Search},
    },
    plan::Presence,
    policy::Scope,
};

const LEDGERS_AT_ONCE: usize = 8;
const STATUSES_AT_ONCE: usize = 8;
const REQUESTS_AT_ONCE: usize = 4;
const REQUESTS_PER_PAGE: usize = 100;
/// What a search finds is cleaned up before the next, so it need not find all.
const MOST_FOUND_PER_SEARCH: usize = 100;

pub async fn store_ledgers(shared: &Shared, executor: &Executor, writes: Vec<LedgerWrite>) {
    let store = |write: LedgerWrite| async move {
        let result = executor.store_ledger(&shared.client(&Scope::CONTROLLER), &write).await;
        shared.update(|Engine { cx, work, .. }| {
            if cx.policies.contains(&write.policy) && cx.ledgers.get_mut(&write.policy).end_write(&write, result) {
                generate::turns::ledger_stored(&mut work.generator, &write.policy);
                mutate::jobs::ledger_stored(&mut work.mutator, &write.policy);
            }
        });
    };
    stream::iter(writes).for_each_concurrent(LEDGERS_AT_ONCE, store).await;
}

pub async fn search_and_retire(shared: &Shared, searches: Vec<Search>) {
    for search in searches {
        let client = shared.client(&Scope::CONTROLLER);
        let lists = search.selections.iter().map(|selection| client.list(selection, MOST_FOUND_PER_SEARCH));
        let found = future::try_join_all(lists).await;
        if shared.update(|Engine { cx, work, .. }| retirement::note_found(work, cx, &search, found)) {
            shared.decide(|Engine { cx, work, .. }| retirement::retire_if_cleaned_up(work, cx, &search.rule));
        }
    }
}

pub async fn register(shared: &Shared, how: Write, body: Value) {
    let reply = shared.client(&Scope::CONTROLLER).write(how, &Registration::key(), &body).await;
    shared.update(|engine| engine.cx.registration.note_written(reply));
}

pub async fn write_statuses(shared: &Shared, writes: Vec<StatusWrite>) {
    let write = |write: StatusWrite| async move {
        let reply =
            shared.client(&Scope::CONTROLLER).write(Write::UpdateStatus, &write.policy.key(), &write.body).await;
        shared.update(|Engine { cx, healths, statuses, .. }| statuses.note_written(healths, cx, write, reply));
    };
    stream::iter(writes).for_each_concurrent(STATUSES_AT_ONCE, write).await;
}

pub async fn write_records(shared: &Shared, batches: Vec<Batch>) {
    let write = |mut batch: Batch| async move {
        let mut succeeded = true;
        for call in std::mem::take(&mut batch.calls) {
            let key = call.key().clone();
            if let Err(error) = write_record(shared, call).await {
                tracing::warn!(%error, "cannot write {key}");
                succeeded = false;
                break;
            }
        }
        shared.update(|Engine { cx, requests, .. }| publish::note_published(requests, cx, &batch, succeeded));
    };
    stream::iter(batches).for_each_concurrent(REQUESTS_AT_ONCE, write).await;
}

async fn write_record(shared: &Shared, call: RecordCall) -> Result<(), ApiError> {
    // The status is a subresource, so a create or an update of the spec is followed by a write of its own.
    let (key, mut body, mut version, writes): (_, _, _, &[Write]) = match call {
        RecordCall::Create(key, body) => (key, body, None, &[Write::Create, Write::UpdateStatus]),
        RecordCall::Update(key, body, version) => (key, body, Some(version), &[Write::Update, Write::UpdateStatus]),
        RecordCall::UpdateStatus(key, body, version) => (key, body, Some(version), &[Write::UpdateStatus]),
        RecordCall::Delete(key, uid) => {
            shared.client(&Scope::CONTROLLER).delete(&key, &uid, None).await?;
            shared.update(|engine| engine.requests.forget(&key.name));
            return Ok(());
        }
    };
    for how in writes {
        put(&mut body, &["metadata", "resourceVersion"], version.as_ref().map(Version::to_string).into());
        let raw = shared.client(&Scope::CONTROLLER).write(*how, &key, &body).await?;
        version = Some(raw.version());
        shared.update(|Engine { cx, requests, .. }| requests.note_written(&raw, &cx.policies));
    }
    Ok(())
}

pub async fn serve_requests(shared: &Shared, calls: Vec<RequestCall>) {
    let calls: Vec<_> = calls.into_iter().map(|call| serve_request(shared, call)).collect();
    let results: Vec<_> = stream::iter(calls).buffer_unordered(REQUESTS_AT_ONCE).collect().await;
    let failure = results.into_iter().find_map(Result::err);
    if let Some(error) = &failure {
        tracing::warn!(%error, "cannot clear away an UpdateRequest");
    }
    shared.update(|engine| engine.requests.note_served(failure.is_none()));
}

async fn serve_request(shared: &Shared, call: RequestCall) -> Result<(), ApiError> {
    match call {
        RequestCall::Delete(key, uid) => {
            shared.client(&Scope::CONTROLLER).delete(&key, &uid, None).await?;
            shared.update(|engine| engine.requests.forget(&key.name));
        }
        RequestCall::Refuse(key, body) => {
            let raw = shared.client(&Scope::CONTROLLER).write(Write::UpdateStatus, &key, &body).await?;
            shared.update(|Engine { cx, requests, .. }| requests.note_seen(&raw, &cx.policies));
        }
        RequestCall::FetchMore(selection, share) => {
            let overflowed = shared.update(|engine| engine.requests.take_overflowed());
            let has_reached_the_end = fetch_more(shared, &selection, &share).await;
            if !matches!(has_reached_the_end, Ok(true)) {
                shared.update(|engine| engine.requests.restore_overflowed(overflowed));
            }
            has_reached_the_end?;
        }
        RequestCall::ReadParent(name, key) => {
            let parse = |raw: Raw| raw.parse(&key.resource).unwrap_or_else(|_| raw.outline());
            let parent = match shared.client(&Scope::CONTROLLER).get(&key).await {
                Ok(found) => LastRead::Answered(found.map(parse).unwrap_or_default()),
                Err(error) => {
                    tracing::warn!(%error, "cannot read {key}");
                    if error.is_denied() { LastRead::Denied } else { LastRead::Failed }
                }
            };
            shared.update(|engine| engine.requests.note_parent(&name, parent));
        }
    }
    Ok(())
}

/// Returns whether it came to the end of the list before the share was full again.
async fn fetch_more(shared: &Shared, selection: &Selection, share: &Share) -> Result<bool, ApiError> {
    let mut next_page = Some(String::new());
    while let Some(token) = next_page {
        if shared.read(|engine| engine.requests.has_overflowed(share)) {
            return Ok(false);
        }
        let page = Page { limit: REQUESTS_PER_PAGE, token: &token, form: Form::Whole };
        let note = |raw| shared.update(|Engine { cx, requests, .. }| requests.note_seen(&raw, &cx.policies));
        (next_page, _) = shared.client(&Scope::CONTROLLER).visit_page(selection, page, note).await?;
    }
    Ok(true)
}

pub async fn send_events(shared: &Shared) {
    let instance = instance_name();
    while let Some(event) = shared.update(|engine| engine.cx.reports.next_event()) {
        let (key, object) = event.to_object(&instance);
        if shared.read(|engine| engine.cx.cache.namespaces.presence(&key.namespace)) != Presence::Live {
            continue;
        }
        // An Event is not retried. The status and the UpdateRequests carry the same news, and those are.
        if let Err(error) = shared.client(&Scope::CONTROLLER).write(Write::Create, &key, &object).await {
            tracing::warn!(%error, "cannot record an Event");
        }
    }
}

pub async fn label_sources(shared: &Shared, first: ObjectKey) {
    let mut next = Some(first);
    while let Some(source) = next {
        if let Err(error) = label_source(&shared.client(&Scope::CONTROLLER), &source).await {
            tracing::warn!(%error, "cannot label {source} as a source for Kyverno; its clones are followed all the same");
        }
        next = shared.update(|engine| engine.work.generator.next_source_to_label());
    }
}

async fn label_source(client: &Client, source: &ObjectKey) -> Result<(), ApiError> {
    let found = client.get(source).await?.filter(|raw| raw.label(labels::CLONE_SOURCE).is_none());
    let Some(mut object) = found.and_then(|raw| raw.parse(&source.resource).ok()) else { return Ok(()) };
    put(&mut object, &["metadata", "labels", labels::CLONE_SOURCE], "".into());
    client.update_part(source, "", &object).await.map(drop)
}
