//! Runs the rules that need admission data, for a request that has taken effect.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::Instant;

use super::{
    intake::subject_of,
    queue::Lane,
    requests::Stored,
    rules::{Item, ItemId, RuleState},
    state::State,
    triggers::Trigger,
    uptake::Uptake,
};
use crate::{
    ambient::{self, HashMap},
    api::{
        object::{Digest, Object, put},
        policy::Operation,
        raw::Raw,
        resource::{ObjectKey, Text, well_known},
        selection::Selection,
    },
    policy::{Admission, Operations, Projection, Read, RuleId, Unavailable},
};

/// An object's creation time is set just before our webhook is called.
const CREATED_WITHIN_SECONDS: i64 = 30;
const SIGHTINGS_KEPT_FOR: Duration = Duration::from_secs(60);
const HANDLED_KEPT_FOR: Duration = Duration::from_secs(600);
const MAX_REMEMBERED: usize = 50_000;

pub struct Admissions {
    /// What each update of a trigger made of it, by its UID and the version that the update replaced.
    sightings: HashMap<(Text, u64), (u64, Instant)>,
    /// Work that happens once, so that a second report of the same event starts none.
    handled: HashMap<ItemId, Instant>,
    watching_since: i64,
}

impl Default for Admissions {
    fn default() -> Self {
        let watching_since = ambient::now().as_second();
        Self { sightings: HashMap::default(), handled: HashMap::default(), watching_since }
    }
}

impl Admissions {
    pub fn saw_update(&mut self, old: &Trigger, new: &Trigger) {
        if self.sightings.len() < MAX_REMEMBERED {
            self.sightings.insert((old.uid.clone(), old.history.version), (new.digest, Instant::now()));
        }
    }

    pub fn note_handled(&mut self, id: &ItemId) {
        if self.handled.len() < MAX_REMEMBERED {
            self.handled.insert(id.clone(), Instant::now());
        }
    }

    pub fn was_handled(&self, id: &ItemId) -> bool {
        self.handled.contains_key(id)
    }

    pub fn sweep(&mut self) {
        self.sightings.retain(|_, (_, at)| at.elapsed() < SIGHTINGS_KEPT_FOR);
        self.handled.retain(|_, at| at.elapsed() < HANDLED_KEPT_FOR);
        self.sightings.shrink_to_fit();
    }
}

fn version_of(object: &Value) -> u64 {
    object.meta("resourceVersion").parse().unwrap_or_default()
}

/// The same for every report of one change, which the API server makes again when it retries.
pub(super) fn event_id(admission: &Admission, request: &Value, trigger: &Trigger) -> Text {
    let cause = admission.cause();
    let is_stored = matches!(cause.subresource, "" | "status") && admission.operation != Operation::Connect;
    let version = version_of(&request["oldObject"]) * u64::from(admission.operation == Operation::Update);
    Digest::of(&(&trigger.uid, admission.operation, version, (!is_stored).then_some(&request["uid"]))).hex().into()
}

impl State {
    /// A trigger that is known only from a request.
    pub fn trigger_from(&self, object: &Value, key: &ObjectKey) -> Option<Arc<Trigger>> {
        let raw: Raw = serde_json::from_str(&object.as_object().map(|_| object.to_string())?).ok()?;
        Some(Arc::new(Trigger::read(&raw, key.clone(), raw.uid().into(), &Projection::Whole, &self.seal)))
    }

    pub fn take_up_admission(&mut self, rule: &Arc<RuleId>, stored: &Stored) -> Uptake {
        let (Some(request), Some(state)) = (stored.request(), self.rule(rule)) else { return Uptake::nothing() };
        let (Some(mut admission), Some(need)) = (stored.admission(), state.rule.admission.clone()) else {
            return Uptake::nothing();
        };
        let Some(key) = state.admits(&admission).map(|resource| subject_of(resource, request)) else {
            return Uptake::nothing();
        };
        let (is_ours, synchronize) = (stored.role.is_some(), state.rule.synchronize);
        let verified = match admission.cause().subresource {
            // We wrote this record when the request had been seen to take effect.
            _ if is_ours => self.trigger_from(stored.subject(), &key).ok_or(Uptake::nothing()),
            "" | "status" if admission.operation != Operation::Connect => self.stored_effect(state, stored, &key),
            part => self.passing_effect(part, stored, key.clone()),
        };
        let trigger = match verified {
            Ok(trigger) => trigger,
            Err(uptake) => return uptake,
        };
        if stored.is_from_webhook() && (need.roles || self.foundation.settings.excludes_roles()) {
            match self.role_bindings(rule) {
                Ok(bindings) => admission.resolve_roles(bindings.iter()),
                Err(Unavailable::Pending) => return Uptake::Blocked(None),
                Err(why) => return Uptake::Blocked(Some(format!("cannot work out the requester's roles: {why}"))),
            }
            if self.foundation.settings.excludes(&admission) {
                return Uptake::nothing();
            }
        }
        if synchronize && admission.operation != Operation::Delete {
            return Uptake::Items(
                self.remember_requester(rule, &trigger.uid, need.trim(&admission)).into_iter().collect(),
            );
        }
        let id = ItemId { trigger: event_id(&admission, request, &trigger), rule: rule.clone() };
        if self.item(&id).is_none() && (is_ours || !self.admissions.was_handled(&id)) {
            let (old, admission) = (self.trigger_from(&request["oldObject"], &key), Some(Arc::new(admission)));
            self.start_one_off(&id, Item { operations: Operations::CREATE, old, admission, ..Item::new(trigger) });
        }
        Uptake::Items(vec![id])
    }

    fn role_bindings(&mut self, rule: &RuleId) -> Result<Vec<Value>, Unavailable> {
        let kinds = [&well_known::ROLE_BINDING, &well_known::CLUSTER_ROLE_BINDING];
        let [own, all] = kinds.map(|kind| self.cached_answer(&Read::Objects(Selection::all(kind)), &rule.policy));
        Ok([own?, all?].concat())
    }

    /// The trigger, once its watch shows that the request was carried out.
    fn stored_effect(&self, state: &RuleState, stored: &Stored, key: &ObjectKey) -> Result<Arc<Trigger>, Uptake> {
        let (request, uid) = (stored.request().unwrap_or(&Value::Null), stored.subject().meta("uid"));
        let selection = state.seeded.iter().find(|selection| selection.resource == key.resource);
        let watch = selection.and_then(|selection| self.triggers.get(selection)).ok_or(Uptake::Blocked(None))?;
        // A mutating webhook sees a new object before it has a UID.
        let live = if uid.is_empty() { watch.triggers().find(|own| own.key == *key) } else { watch.get(uid) };
        let replaced = version_of(&request["oldObject"]);
        let holds = |holds: bool, trigger: &Arc<Trigger>| holds.then(|| trigger.clone()).ok_or(Uptake::nothing());
        match (stored.operation(), live) {
            (Some(Operation::Create), Some(trigger)) => {
                let is_new = (stored.created - trigger.history.created).abs() <= CREATED_WITHIN_SECONDS;
                holds(is_new || !stored.is_from_webhook(), trigger)
            }
            (Some(Operation::Update), Some(trigger)) if trigger.history.version > replaced => {
                let Some(effect) = &stored.effect else { return Ok(trigger.clone()) };
                let seen = self.admissions.sightings.get(&(trigger.uid.clone(), replaced)).map(|(digest, _)| *digest);
                let is_beyond_checking = seen.is_none() && stored.created <= self.admissions.watching_since;
                holds(is_beyond_checking || *effect == self.seal.effect(seen.unwrap_or(trigger.digest)), trigger)
            }
            // The request that began its deletion was the one that counted.
            (Some(Operation::Delete), _) if !stored.subject().meta("deletionTimestamp").is_empty() => {
                Err(Uptake::nothing())
            }
            (Some(Operation::Delete), None) => self.trigger_from(stored.subject(), key).ok_or(Uptake::nothing()),
            _ => Err(Uptake::NotYet),
        }
    }

    /// No watch follows the parent of a subresource, so it is read.
    fn passing_effect(&self, part: &str, stored: &Stored, key: ObjectKey) -> Result<Arc<Trigger>, Uptake> {
        let (request, read_again) = (stored.request().unwrap_or(&Value::Null), || Uptake::Read(key.clone()));
        let parent = stored.parent.as_ref().ok_or_else(read_again)?;
        let took_effect = match part {
            "eviction" => parent.is_null() || !parent.meta("deletionTimestamp").is_empty(),
            "binding" => !parent.is_null() && parent["spec"]["nodeName"] == request["object"]["target"]["name"],
            _ if stored.operation() == Some(Operation::Update) => {
                version_of(parent) > version_of(&request["oldObject"])
            }
            _ => !parent.is_null(),
        };
        let mut object = request["object"].clone();
        for field in ["uid", "labels", "annotations"].into_iter().filter(|field| !parent["metadata"][field].is_null()) {
            if object["metadata"][field].is_null() || field == "uid" {
                put(&mut object, &["metadata", field], parent["metadata"][field].clone());
            }
        }
        put(&mut object, &["metadata", "name"], (*key.name).into());
        put(&mut object, &["metadata", "namespace"], (*key.namespace).into());
        self.trigger_from(&object, &key).filter(|_| took_effect).ok_or_else(read_again)
    }

    /// The first requester that the rule applies to stays, so that a later editor does not get their downstream.
    fn remember_requester(&mut self, rule: &Arc<RuleId>, uid: &Text, admission: Admission) -> Option<ItemId> {
        let id = ItemId { trigger: uid.clone(), rule: rule.clone() };
        let item = self.item_mut(&id).filter(|item| item.admission.is_none() || item.applied == Some(false))?;
        (item.admission, item.operations, item.applied) = (Some(Arc::new(admission)), Operations::ANY_LIVE, None);
        self.policies.get_mut(&rule.policy)?.ledger.demand_saving();
        self.signals.ledger.notify_one();
        self.queue_item(id.clone(), Lane::Fresh);
        Some(id)
    }
}
