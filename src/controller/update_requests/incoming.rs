//! Takes in the UpdateRequests that Kyverno, a user or our webhook made: starts their work, and clears them away.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    admission::Delay,
    cache::{Share, UpdateRequests},
    publish,
    request::{LastRead, Progress, UpdateRequest},
    start,
};
use crate::{
    api::{
        identity::Uid,
        labels,
        object::put,
        resource::{ObjectKey, Text, well_known},
        selection::Selection,
        update_request::{COMPLETED, FAILED},
    },
    controller::{context::Context, queue::Alarm, work::Work},
    plan::ItemId,
};

/// A user's request never gets a state, and is taken as it is after this long.
const STATELESS_FOR: Duration = Duration::from_secs(5);
/// Kyverno sets the state of its own within seconds, and makes a duplicate if one is gone by then.
const ABANDONED_AFTER: Duration = Duration::from_secs(120);
/// The request's watch may be ahead of its policy's or its trigger's.
const CATCH_UP_FOR: Duration = Duration::from_secs(2);
/// Longer than the slowest other webhook may hold an admission request up.
const TAKES_EFFECT_WITHIN: Duration = Duration::from_secs(35);
const REFUSED_FOR: Duration = Duration::from_secs(600);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(250);

pub enum RequestCall {
    Delete(ObjectKey, Uid),
    /// Writes a status that says why the request is not carried out.
    Refuse(ObjectKey, Value),
    /// Lists the requests, until this share of the room is full again.
    FetchMore(Selection, Share),
    /// Reads the object whose subresource the request of this name is for.
    ReadParent(Text, ObjectKey),
}

/// What is to become of one request.
enum Handling {
    Wait,
    Delete,
    Refuse(String),
    ReadParent(ObjectKey),
}

/// Starts the work of every request that is ready for it, and returns the calls that are due.
pub fn serve(requests: &mut UpdateRequests, work: &mut Work, cx: &mut Context, alarm: &mut Alarm) -> Vec<RequestCall> {
    if !requests.may_serve(alarm) {
        return Vec::new();
    }
    let namespace = Text::from(cx.options.namespace.as_str());
    if let Some(share) = requests.drained_share() {
        let others =
            Selection::all(&well_known::UPDATE_REQUEST).within(namespace).labelled(format!("!{}", labels::RECORD));
        return vec![RequestCall::FetchMore(others, share.clone())];
    }
    let mut incoming: Vec<_> = requests
        .incoming()
        .map(|(name, request, share)| (name.clone(), request.clone(), requests.has_overflowed(share)))
        .collect();
    incoming.sort_by_key(|(_, request, _)| request.version);
    let mut calls = Vec::new();
    for (name, request, is_crowded) in incoming {
        let key = ObjectKey::new(&well_known::UPDATE_REQUEST, namespace.clone(), name.clone());
        match handle(requests, work, cx, (&name, &request), is_crowded, alarm) {
            Handling::Wait => {}
            Handling::Delete => calls.push(RequestCall::Delete(key, request.uid)),
            Handling::Refuse(message) => calls.extend(refuse(key, &request, message, alarm)),
            Handling::ReadParent(parent) => calls.push(RequestCall::ReadParent(name, parent)),
        }
    }
    calls
}

/// `is_crowded` says that more requests of its policy wait than there is room for.
fn handle(
    requests: &mut UpdateRequests,
    work: &mut Work,
    cx: &mut Context,
    (name, request): (&str, &UpdateRequest),
    is_crowded: bool,
    alarm: &mut Alarm,
) -> Handling {
    let delete_after =
        |age, alarm: &mut Alarm| if request.is_older_than(age, alarm) { Handling::Delete } else { Handling::Wait };
    match request.status.state.as_str() {
        COMPLETED => return Handling::Delete,
        "" if request.is_from_kyverno() => return delete_after(ABANDONED_AFTER, alarm),
        "" if !request.is_from_webhook() && !request.is_older_than(STATELESS_FOR, alarm) => return Handling::Wait,
        _ => {}
    }
    if request.family().is_none() {
        let named = labels::fit(&request.spec.request_type);
        let message =
            format!("requestType {named:?} is not supported; use generate, mutate, cel-generate or cel-mutate");
        return if is_crowded { Handling::Delete } else { Handling::Refuse(message) };
    }
    if let Progress::Started(items) = &request.progress {
        let is_needed = items.iter().any(|id| is_needed_for(requests, work, cx, request, id, alarm));
        return if is_needed { Handling::Wait } else { Handling::Delete };
    }
    let policy = request.policy();
    let may_come_to_run = cx.policies.invalid(&policy).is_none() || cx.cache.configuration.obstacle().is_some();
    if cx.policies.contains(&policy) && may_come_to_run && !cx.policies.is_running(&policy) {
        return Handling::Wait;
    }
    match start::start(work, cx, request) {
        Ok(items) if items.is_empty() && cx.ledgers.get(&policy).is_being_stored() => Handling::Wait,
        Ok(items) if items.is_empty() => delete_after(CATCH_UP_FOR, alarm),
        Ok(items) => {
            requests.set_started(name, items);
            // The items may have had nothing to do, in which case nothing else would prompt another look.
            alarm.set(Some(Instant::now() + LOOK_AGAIN_AFTER));
            Handling::Wait
        }
        Err(Delay::Read(parent)) => match request.progress {
            Progress::ReadingParent { ref parent, .. } if request.is_older_than(patience_after(parent), alarm) => {
                Handling::Delete
            }
            Progress::ReadingParent { next_read, .. } if !alarm.has_come(next_read) => Handling::Wait,
            _ => Handling::ReadParent(parent),
        },
        Err(Delay::NotYet) => delete_after(TAKES_EFFECT_WITHIN, alarm),
        Err(Delay::Caches) => delete_after(REFUSED_FOR, alarm),
        Err(Delay::Blocked(why)) => Handling::Refuse(why.to_string()),
    }
}

/// A read that failed has not shown that the request came to nothing.
fn patience_after(read: &LastRead) -> Duration {
    if matches!(read, LastRead::Failed) { REFUSED_FOR } else { TAKES_EFFECT_WITHIN }
}

fn refuse(key: ObjectKey, request: &UpdateRequest, message: String, alarm: &mut Alarm) -> Option<RequestCall> {
    if request.is_older_than(REFUSED_FOR, alarm) {
        tracing::warn!("clearing away {key}: {message}");
        return Some(RequestCall::Delete(key, request.uid.clone()));
    }
    if request.status.message == message {
        return None;
    }
    let mut body = key.header();
    put(&mut body, &["metadata", "resourceVersion"], request.version.to_string().into());
    put(&mut body, &["status"], json!({"state": FAILED, "message": message}));
    Some(RequestCall::Refuse(key, body))
}

/// A request stays until its work is done, or has failed and has a record of our own.
fn is_needed_for(
    requests: &UpdateRequests,
    work: &Work,
    cx: &Context,
    request: &UpdateRequest,
    id: &ItemId,
    alarm: &mut Alarm,
) -> bool {
    match work.item(id) {
        None => false,
        Some(item) if item.is_one_off => {
            // Only so many failures get a record, so the wait for one has to end.
            let is_given_up = cx.reports.failures.has(id) && request.is_older_than(TAKES_EFFECT_WITHIN, alarm);
            !publish::has_failure_record(requests, id) && !is_given_up
        }
        Some(_) => work.is_working_on(id) || cx.ledgers.get(&id.rule.policy).is_being_stored(),
    }
}
