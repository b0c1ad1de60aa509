//! Sets going the work that an UpdateRequest asks for. It is a request to look, not an authority.

use std::sync::Arc;

use super::{
    intake::subject_of,
    queue::Lane,
    requests::Stored,
    rules::{Item, ItemId},
    slots::ClaimEnd,
    state::State,
};
use crate::{
    api::{
        object::Object,
        policy::Operation,
        resource::{ObjectKey, Text},
        update_request::Reference,
    },
    policy::{Operations, RuleId},
};

pub enum Uptake {
    Items(Vec<ItemId>),
    /// The admission request has not taken effect, and may never.
    NotYet,
    /// A live read of this object will tell whether it has.
    Read(ObjectKey),
    /// We cannot judge it for now, with the reason unless that is about to pass.
    Blocked(Option<String>),
}

impl Uptake {
    pub fn nothing() -> Self {
        Self::Items(Vec::new())
    }
}

impl State {
    pub fn take_up(&mut self, stored: &Stored) -> Uptake {
        let (spec, policy) = (&stored.spec, stored.policy());
        let entries = spec.rule_context.iter().map(|entry| (&entry.rule, &entry.trigger, entry.delete_downstream));
        let own = spec.rule_context.is_empty().then_some((&spec.rule, &spec.resource, spec.delete_downstream));
        let (mut items, mut waiting) = (Vec::new(), None);
        // A deletion needs no request: the watches see to it.
        for (rule, trigger, _) in entries.chain(own).filter(|(_, _, delete_downstream)| !delete_downstream) {
            let name = if policy.family.is_classic() { rule.as_str().into() } else { policy.name.clone() };
            let Some(rule) = self.rule(&RuleId { policy: policy.clone(), name }).map(|state| state.rule.clone()) else {
                continue;
            };
            match (&rule.admission, stored.operation()) {
                (Some(_), Some(_)) => match self.take_up_admission(&rule.id, stored) {
                    Uptake::Items(taken) => items.extend(taken),
                    other => waiting = Some(other),
                },
                (_, Some(Operation::Delete)) => items.extend(self.take_up_deletion(&rule.id, trigger, stored)),
                _ => items.extend(self.take_up_trigger(&rule.id, trigger, stored)),
            }
        }
        self.signals.work.notify_one();
        waiting.unwrap_or(Uptake::Items(items))
    }

    /// A request may name its trigger by UID, by name, or only by the admission request that it carries.
    fn find_trigger(&self, rule: &RuleId, named: &Reference, stored: &Stored) -> Option<Text> {
        let (state, subject) = (self.rule(rule)?, stored.subject());
        let uid = [named.uid.as_str(), subject.meta("uid")].into_iter().find(|uid| !uid.is_empty());
        let is_named = |item: &&Item| {
            let key @ ObjectKey { resource, namespace, name } = &item.trigger.key;
            match stored.request().filter(|_| named.name.is_empty()) {
                Some(request) => request["kind"]["kind"] == resource.kind && subject_of(resource, request) == *key,
                None if named.name.is_empty() => state.rule.is_scan(resource),
                None => {
                    resource.kind == named.kind
                        && **name == named.name
                        && (**namespace == named.namespace || !resource.namespaced)
                }
            }
        };
        let item = uid.map_or_else(|| state.items.values().find(is_named), |uid| state.items.get(uid));
        item.filter(|item| !item.one_off).map(|item| item.trigger.uid.clone())
    }

    fn take_up_trigger(&mut self, rule: &Arc<RuleId>, named: &Reference, stored: &Stored) -> Option<ItemId> {
        let id = ItemId { trigger: self.find_trigger(rule, named, stored)?, rule: rule.clone() };
        let (rule, item) = (self.rule(rule)?.rule.clone(), self.item(&id)?);
        let operations = match (stored.operation(), stored.admission().map(|own| own.cause().subresource)) {
            (Some(_), _) if self.is_left_to_the_watch(&id, item, stored) => return None,
            (Some(Operation::Create), _) => Operations::CREATE,
            (Some(_), Some("status")) => Operations::STATUS,
            (Some(_), _) => Operations::UPDATE,
            (None, _) if rule.admission.is_some() => Operations::NONE,
            (None, _) if rule.patches() && rule.serves_existing => Operations::EXISTING,
            (None, _) => Operations::ANY_LIVE,
        };
        let old = stored.request().and_then(|request| self.trigger_from(&request["oldObject"], &item.trigger.key));
        let item = self.item_mut(&id)?;
        (item.operations, item.eligible) = (item.operations | operations, true);
        // Any other report of this change is then a repeat.
        item.changed_at = if stored.request().is_some() { item.trigger.history.version } else { item.changed_at };
        item.old = old.filter(|_| rule.reads_old_object).or(item.old.take());
        self.queue_item(id.clone(), Lane::Bulk);
        Some(id)
    }

    /// The watch runs a rule for every change since the rule became ours. A request matters for one before that.
    fn is_left_to_the_watch(&self, id: &ItemId, item: &Item, stored: &Stored) -> bool {
        let Some(record) = self.record(&id.rule) else { return true };
        let (history, start) = (item.trigger.history, record.progress.start);
        let replaced = stored.request().and_then(|own| own["oldObject"].meta("resourceVersion").parse().ok());
        let since = if start.is_takeover() { start } else { record.born };
        let is_ours =
            if since.is_takeover() { history.touched > since.time } else { history.since(since) != Operations::NONE };
        is_ours || item.changed_at != 0 || replaced.is_some_and(|replaced: u64| history.version <= replaced)
    }

    fn take_up_deletion(&mut self, rule: &Arc<RuleId>, named: &Reference, stored: &Stored) -> Option<ItemId> {
        let (state, object) = (self.rule(rule)?, stored.subject());
        let kind = object["kind"].as_str().unwrap_or(&named.kind);
        let selection = state.seeded.iter().find(|selection| selection.resource.kind == kind)?;
        let key = ObjectKey::new(&selection.resource, object.meta("namespace"), object.meta("name"));
        let trigger = self.trigger_from(object, &key).filter(|trigger| !trigger.uid.is_empty())?;
        let id = ItemId { trigger: trigger.uid.clone(), rule: rule.clone() };
        let is_repeat = self.admissions.was_handled(&id) || !object.meta("deletionTimestamp").is_empty();
        if self.triggers.get(selection)?.get(&trigger.uid).is_some() {
            return None;
        }
        if !state.items.contains_key(&trigger.uid) && (stored.role.is_some() || !is_repeat) {
            self.trigger_deleted(rule, trigger, ClaimEnd::NotListed);
        }
        Some(id)
    }
}
