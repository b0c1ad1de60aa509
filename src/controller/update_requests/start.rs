//! Starts the work that an UpdateRequest asks for, as far as the caches bear it out.

use std::sync::Arc;

use super::{
    admission::{self, Delay},
    request::UpdateRequest,
    spec::subject_of,
};
use crate::{
    api::{object::Object, policy::Operation, resource::ObjectKey, update_request::Reference},
    controller::{
        cache::Trigger,
        context::Context,
        work::{ItemView, Work, routing},
    },
    plan::{ClaimEnd, ItemId},
    policy::{Operations, Rule, RuleId},
};

/// Returns the items that are now working on it.
pub fn start(work: &mut Work, cx: &mut Context, stored: &UpdateRequest) -> Result<Vec<ItemId>, Delay> {
    let (spec, policy) = (&stored.spec, stored.policy());
    let mut entries: Vec<_> =
        spec.rule_context.iter().map(|entry| (&entry.rule, &entry.trigger, entry.delete_downstream)).collect();
    if entries.is_empty() {
        entries.push((&spec.rule, &spec.resource, spec.delete_downstream));
    }
    let (mut items, mut delay) = (Vec::new(), None);
    // The deletion of a downstream needs no request, because the watches see to it.
    for (rule, trigger, _) in entries.into_iter().filter(|(_, _, delete_downstream)| !delete_downstream) {
        let name = if policy.family.is_classic() { rule.as_str().into() } else { policy.name.clone() };
        let Some(rule) = cx.policies.rule(&RuleId { policy: policy.clone(), name }).map(|bound| bound.rule.clone())
        else {
            continue;
        };
        match (&rule.admission, stored.operation()) {
            (Some(_), Some(_)) => match admission::start(work, cx, &rule.id, stored) {
                Ok(item) => items.extend(item),
                Err(why) => delay = Some(why),
            },
            (_, Some(Operation::Delete)) => items.extend(start_for_deletion(work, cx, &rule.id, trigger, stored)),
            _ => items.extend(start_for_trigger(work, cx, &rule, trigger, stored)),
        }
    }
    delay.map_or(Ok(items), Err)
}

/// A request may name its trigger by UID, by name, or only by the admission request that it carries.
fn find_item<'a>(work: &'a Work, rule: &'a Rule, named: &Reference, stored: &UpdateRequest) -> Option<ItemView<'a>> {
    let is_named = |item: &ItemView<'_>| {
        let key @ ObjectKey { resource, namespace, name, .. } = &item.trigger.key;
        if !named.name.is_empty() {
            return resource.kind == named.kind
                && **name == named.name
                && (**namespace == named.namespace || !resource.namespaced);
        }
        match stored.admission_request() {
            Some(request) => request["kind"]["kind"] == resource.kind && subject_of(resource, request) == *key,
            None => rule.is_scan(resource),
        }
    };
    let item = match [named.uid.as_str(), stored.subject().meta("uid")].into_iter().find(|uid| !uid.is_empty()) {
        Some(uid) => work.item(&ItemId::new(&rule.id, &uid.into())),
        None => work.items_of(&rule.id).find(is_named),
    };
    item.filter(|item| !item.is_one_off)
}

fn start_for_trigger(
    work: &mut Work,
    cx: &mut Context,
    rule: &Rule,
    named: &Reference,
    stored: &UpdateRequest,
) -> Option<ItemId> {
    let item = find_item(work, rule, named, stored)?;
    let operations = match (stored.operation(), stored.admission().map(|admission| admission.cause().subresource)) {
        (Some(_), _) if is_left_to_the_watch(cx, &item, stored) => return None,
        (Some(Operation::Create), _) => Operations::CREATE,
        (Some(_), Some("status")) => Operations::STATUS,
        (Some(_), _) => Operations::UPDATE,
        (None, _) if rule.admission.is_some() => Operations::NONE,
        (None, _) if rule.patches() && rule.serves_existing => Operations::EXISTING,
        (None, _) => Operations::ANY_LIVE,
    };
    let reported = stored.admission_request().map(|request| {
        if rule.reads_old_object {
            Trigger::from_request(&request["oldObject"], &item.trigger.key, &cx.signing_key)
        } else {
            None
        }
    });
    let id = item.id;
    routing::requested(work, cx, &id, operations, reported);
    Some(id)
}

/// The watch runs a rule for every change since the rule became ours. A request matters only for one before that.
fn is_left_to_the_watch(cx: &Context, item: &ItemView<'_>, stored: &UpdateRequest) -> bool {
    let Some(entry) = cx.ledgers.rule(&item.id.rule) else { return true };
    let (history, start) = (item.trigger.history, entry.progress.start);
    let since = if start.is_takeover() { start } else { entry.born };
    let is_after_that =
        if since.is_takeover() { history.touched > since.time } else { history.since(since) != Operations::NONE };
    let replaced = stored.admission_request().map(|request| admission::version_of(&request["oldObject"]));
    let is_still_to_come = replaced.is_some_and(|replaced| replaced.is_known() && history.version <= replaced);
    is_after_that || item.has_seen_a_change || is_still_to_come
}

fn start_for_deletion(
    work: &mut Work,
    cx: &mut Context,
    rule: &Arc<RuleId>,
    named: &Reference,
    stored: &UpdateRequest,
) -> Option<ItemId> {
    let (bound, object) = (cx.policies.rule(rule)?, stored.subject());
    let kind = object["kind"].as_str().unwrap_or(&named.kind);
    let (selection, watch) =
        cx.cache.triggers.of(bound.watches()).find(|(selection, _)| selection.resource.kind == kind)?;
    let key = ObjectKey::new(&selection.resource, object.meta("namespace"), object.meta("name"));
    let trigger = Trigger::from_request(object, &key, &cx.signing_key).filter(|trigger| trigger.uid.is_known())?;
    if watch.get(&trigger.uid).is_some() {
        return None;
    }
    let id = ItemId::new(rule, &trigger.uid);
    let is_repeat = cx.cache.recent.was_handled(&id) || !object.meta("deletionTimestamp").is_empty();
    if work.item(&id).is_none() && (stored.record.is_some() || !is_repeat) {
        routing::trigger_deleted(work, cx, rule, trigger, ClaimEnd::NotListed);
    }
    Some(id)
}
