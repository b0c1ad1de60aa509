//! Starts the work that an UpdateRequest asks for, as far as the caches bear it out.

use std::sync::Arc;

use super::{
    admission::{self, Delay},
    request::UpdateRequest,
    spec::{admitted_kind, subject_of},
};
use crate::{
    api::{object::Object, policy::Operation, resource::ObjectKey, update_request::Reference},
    controller::{
        cache::Trigger,
        context::Context,
        generate::adoption,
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
    let mut abandoned = Vec::new();
    for (rule, trigger, delete_downstream) in entries {
        let name = if policy.family.is_classic() { rule.as_str().into() } else { policy.name.clone() };
        let Some(rule) = cx.policies.rule(&RuleId { policy: policy.clone(), name }).map(|bound| bound.rule.clone())
        else {
            continue;
        };
        // The watches see to the deletion of a downstream, once it is known to be the rule's.
        if delete_downstream {
            let id = ItemId::new(&rule.id, &trigger.uid.as_str().into());
            // Kyverno asks before the trigger is deleted, and another webhook may yet refuse that.
            let is_being_deleted =
                stored.operation() == Some(Operation::Delete) && stored.subject().meta("uid") == trigger.uid;
            if is_being_deleted && work.item(&id).is_some_and(|item| !item.is_one_off) {
                delay = Some(Delay::NotYet);
            } else if stored.is_from_kyverno() && !trigger.uid.is_empty() {
                abandoned.push(id);
            }
            continue;
        }
        match (rule.admission.is_some() || is_for_unlisted_kind(cx, &rule.id, stored), stored.operation()) {
            (true, Some(_)) => match admission::start(work, cx, &rule.id, stored) {
                Ok(item) => items.extend(item),
                Err(why) => delay = Some(why),
            },
            (_, Some(Operation::Delete)) => items.extend(start_for_deletion(work, cx, &rule.id, trigger, stored)),
            _ => items.extend(start_for_trigger(work, cx, &rule, trigger, stored)),
        }
    }
    if !abandoned.is_empty() {
        adoption::adopt_abandoned(&mut work.generator, cx, &abandoned);
    }
    delay.map_or(Ok(items), Err)
}

fn is_for_unlisted_kind(cx: &Context, rule: &RuleId, stored: &UpdateRequest) -> bool {
    let bound = cx.policies.rule(rule).filter(|bound| !bound.binding.unlisted.is_empty());
    bound.is_some_and(|bound| stored.admission().is_some_and(|admission| admitted_kind(bound, &admission).is_some()))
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
        (Some(_), _) if is_still_to_come(&item, stored) => return None,
        // The request stays until the work is done, in case Kyverno takes over before that.
        (Some(operation), _) if is_left_to_the_watch(cx, rule, &item, operation) => return Some(item.id),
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
fn is_left_to_the_watch(cx: &Context, rule: &Rule, item: &ItemView<'_>, operation: Operation) -> bool {
    let Some(entry) = cx.ledgers.rule(&item.id.rule) else { return true };
    let since = if entry.progress.start.is_beginning() { entry.born } else { entry.progress.start };
    let recalled = item.trigger.history.since(since);
    // An update in the second of the object's creation leaves no trace on it.
    let is_untraceable =
        operation == Operation::Update && recalled == Operations::CREATE && rule.matcher.lists_operations();
    (recalled != Operations::NONE && !is_untraceable) || item.has_seen_a_change
}

/// Whether the watch has yet to show the change, which may also have been refused.
fn is_still_to_come(item: &ItemView<'_>, stored: &UpdateRequest) -> bool {
    let replaced = stored.admission_request().map(|request| admission::version_of(&request["oldObject"]));
    replaced.is_some_and(|replaced| replaced.is_known() && item.trigger.history.version <= replaced)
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
