//! Starts the rules that need admission data or may not list their triggers, for a request that has been seen to take effect.

use std::sync::Arc;

use serde_json::Value;

use super::{
    request::{LastRead, Progress, UpdateRequest},
    spec::{admitted_kind, subject_of},
};
use crate::{
    api::{
        identity::{Uid, Version},
        object::{Digest, Object, put},
        policy::Operation,
        resource::{ObjectKey, Text, well_known},
        selection::Selection,
    },
    controller::{
        cache::{Cache, OneOff, Trigger, read_and_keep},
        context::Context,
        generate,
        policies::BoundRule,
        work::{Work, routing},
    },
    message::{Message, Secrecy, draft},
    plan::ItemId,
    policy::{Admission, Operations, PolicyId, Read, RuleId, Scope, Unavailable},
};

/// An object's creation time is set just before our webhook is called.
const CREATED_WITHIN_SECONDS: i64 = 30;

/// Why a request cannot be started now.
pub enum Delay {
    /// The admission request has not taken effect, and may never.
    NotYet,
    /// A live read of this object will tell whether it has.
    Read(ObjectKey),
    /// A watch or a lookup has not answered yet.
    Caches,
    Blocked(Message),
}

pub fn version_of(object: &Value) -> Version {
    Version::parse(object.meta("resourceVersion"))
}

/// The same for every report of one change, which the API server makes again when it retries.
pub fn event_id(admission: &Admission, request: &Value, trigger: &Trigger) -> Uid {
    let is_stored = matches!(admission.cause().subresource, "" | "status") && admission.operation != Operation::Connect;
    // A mutating webhook sees a new object before it has a UID.
    let is_identified = is_stored && trigger.uid.is_known();
    let replaced =
        if admission.operation == Operation::Update { version_of(&request["oldObject"]) } else { Version::default() };
    Text::from(
        Digest::of(&(&trigger.uid, admission.operation, replaced, (!is_identified).then_some(&request["uid"]))).hex(),
    )
    .into()
}

/// Returns the item that serves the request, or `None` if the rule has nothing to do for it.
pub fn start(
    work: &mut Work,
    cx: &mut Context,
    rule: &Arc<RuleId>,
    stored: &UpdateRequest,
) -> Result<Option<ItemId>, Delay> {
    let (Some(request), Some(mut admission), Some(bound)) =
        (stored.admission_request(), stored.admission(), cx.policies.rule(rule))
    else {
        return Ok(None);
    };
    let Some(kind) = admitted_kind(bound, &admission) else { return Ok(None) };
    let (need, is_unlisted) = (bound.rule.admission.clone(), bound.binding.unlisted.contains(kind));
    let (key, is_record, synchronize) = (subject_of(kind, request), stored.record.is_some(), bound.rule.synchronize);
    let trigger = match admission.cause().subresource {
        // We wrote the record after the request had been seen to take effect.
        _ if is_record => Trigger::from_request(stored.subject(), &key, &cx.signing_key),
        "" | "status" if admission.operation != Operation::Connect && is_unlisted => verify_by_name(cx, stored, &key)?,
        "" | "status" if admission.operation != Operation::Connect => verify_by_watch(cx, bound, stored, &key)?,
        subresource => Some(verify_by_parent(cx, subresource, stored, &key)?),
    };
    let Some(trigger) = trigger else { return Ok(None) };
    if stored.is_from_webhook()
        && (need.as_ref().is_some_and(|need| need.roles) || cx.cache.configuration.settings().excludes_roles())
    {
        admission.resolve_roles(role_bindings(cx, &rule.policy)?.iter());
        if cx.cache.configuration.settings().excludes(&admission) {
            return Ok(None);
        }
    }
    if let Some(need) = need.filter(|_| synchronize && !is_unlisted && admission.operation != Operation::Delete) {
        let id = ItemId::new(rule, &trigger.uid);
        return Ok(
            generate::triggers::offer_requester(&mut work.generator, cx, &id, need.trim(&admission)).then_some(id)
        );
    }
    let id = ItemId::new(rule, &event_id(&admission, request, &trigger));
    if work.item(&id).is_none() && (is_record || !cx.cache.recent.was_handled(&id)) {
        let old = Trigger::from_request(&request["oldObject"], &key, &cx.signing_key);
        routing::start_one_off(
            work,
            cx,
            &id,
            OneOff { trigger, old, operations: Operations::CREATE, admission: Some(Arc::new(admission)) },
        );
    }
    Ok(Some(id))
}

fn role_bindings(cx: &mut Context, policy: &PolicyId) -> Result<Vec<Value>, Delay> {
    // Both are asked for before either answer is looked at, so that their watches start together.
    let Cache { lookups, permissions, .. } = &mut cx.cache;
    let answers = [&well_known::ROLE_BINDING, &well_known::CLUSTER_ROLE_BINDING].map(|kind| {
        // No rule sees the bindings, only the names of the roles that its requester has.
        read_and_keep(lookups, permissions, (policy, &Scope::CONTROLLER), &Read::Objects(Selection::all(kind)))
    });
    match answers.into_iter().collect::<Result<Vec<_>, _>>() {
        Ok(bindings) => Ok(bindings.concat()),
        Err(Unavailable::Pending) => Err(Delay::Caches),
        Err(why) => Err(Delay::Blocked(Secrecy::NONE.clear(draft!["cannot work out the requester's roles: ", why]))),
    }
}

/// The trigger, once its watch shows that the request was carried out, or `None` if it shows that another one was.
fn verify_by_watch(
    cx: &Context,
    bound: &BoundRule,
    stored: &UpdateRequest,
    key: &ObjectKey,
) -> Result<Option<Arc<Trigger>>, Delay> {
    let (request, subject) = (stored.admission_request().unwrap_or(&Value::Null), stored.subject());
    let (_, watch) = cx
        .cache
        .triggers
        .of(bound.watches())
        .find(|(selection, _)| selection.resource == key.resource)
        .ok_or(Delay::Caches)?;
    // A mutating webhook sees a new object before it has a UID.
    let uid = subject.meta("uid");
    let live = if uid.is_empty() {
        watch.triggers().find(|trigger| trigger.key == *key && !trigger.is_terminating)
    } else {
        watch.get(uid)
    };
    let replaced = version_of(&request["oldObject"]);
    match (stored.operation(), live) {
        (Some(Operation::Create), Some(trigger)) => {
            let is_new = (stored.created - trigger.history.created).abs() <= CREATED_WITHIN_SECONDS;
            Ok((is_new || !stored.is_from_webhook()).then(|| trigger.clone()))
        }
        (Some(Operation::Update), Some(trigger)) if trigger.history.version > replaced => {
            let seen = cx.cache.recent.digest_after(&trigger.uid, replaced);
            let is_beyond_checking = seen.is_none() && stored.created <= cx.cache.recent.watching_since();
            let is_its_effect = stored
                .effect
                .as_ref()
                .is_none_or(|effect| *effect == cx.signing_key.effect(seen.unwrap_or(trigger.digest)));
            Ok((is_beyond_checking || is_its_effect).then(|| trigger.clone()))
        }
        // Only the request that began the object's deletion counts.
        (Some(Operation::Delete), _) if !subject.meta("deletionTimestamp").is_empty() => Ok(None),
        (Some(Operation::Delete), None) => Ok(Trigger::from_request(subject, key, &cx.signing_key)),
        _ => Err(Delay::NotYet),
    }
}

/// For a kind that may not be listed. Where it cannot be read by name either, the request is taken at its word.
fn verify_by_name(cx: &Context, stored: &UpdateRequest, key: &ObjectKey) -> Result<Option<Arc<Trigger>>, Delay> {
    let (request, subject) = (stored.admission_request().unwrap_or(&Value::Null), stored.subject());
    let live = match &stored.progress {
        Progress::ReadingParent { parent: LastRead::Answered(live), .. } => live,
        Progress::ReadingParent { parent: LastRead::Denied, .. } => {
            return Ok(Trigger::from_request(subject, key, &cx.signing_key));
        }
        _ => return Err(Delay::Read(key.clone())),
    };
    let is_there = !live.is_null() && ["", live.meta("uid")].contains(&subject.meta("uid"));
    let trigger = match stored.operation() {
        Some(Operation::Delete) if !is_there || !live.meta("deletionTimestamp").is_empty() => subject,
        Some(Operation::Create) if is_there => live,
        Some(Operation::Update) if is_there && version_of(live) != version_of(&request["oldObject"]) => live,
        _ => return Err(Delay::Read(key.clone())),
    };
    Ok(Trigger::from_request(trigger, key, &cx.signing_key))
}

/// No watch follows the parent of a subresource, so it is read.
fn verify_by_parent(
    cx: &Context,
    subresource: &str,
    stored: &UpdateRequest,
    key: &ObjectKey,
) -> Result<Arc<Trigger>, Delay> {
    let (request, read_again) = (stored.admission_request().unwrap_or(&Value::Null), || Delay::Read(key.clone()));
    let Progress::ReadingParent { parent: LastRead::Answered(parent), .. } = &stored.progress else {
        return Err(read_again());
    };
    let took_effect = match subresource {
        "eviction" => parent.is_null() || !parent.meta("deletionTimestamp").is_empty(),
        "binding" => !parent.is_null() && parent["spec"]["nodeName"] == request["object"]["target"]["name"],
        _ if stored.operation() == Some(Operation::Update) => version_of(parent) > version_of(&request["oldObject"]),
        _ => !parent.is_null(),
    };
    if !took_effect {
        return Err(read_again());
    }
    let mut object = request["object"].clone();
    for field in ["uid", "labels", "annotations"].into_iter().filter(|field| !parent["metadata"][field].is_null()) {
        if object["metadata"][field].is_null() || field == "uid" {
            put(&mut object, &["metadata", field], parent["metadata"][field].clone());
        }
    }
    put(&mut object, &["metadata", "name"], (*key.name).into());
    put(&mut object, &["metadata", "namespace"], (*key.namespace).into());
    Trigger::from_request(&object, key, &cx.signing_key).ok_or_else(read_again)
}
