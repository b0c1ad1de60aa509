//! Turns an admission request into UpdateRequests, by which it reaches the leader from any replica.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    failures::reference,
    health::Probe,
    records::{spec_of, storable},
    rules::RuleState,
    state::State,
    triggers::change_digest,
};
use crate::{
    api::{
        labels,
        object::{Object, put, take},
        policy::{Any, Operation},
        resource::{ObjectKey, Resource},
        update_request::{Reference, RuleContext, UpdateRequestSpec},
    },
    policy::{Admission, Catalog, Projection},
    webhook::Knowledge,
};

impl Knowledge for Probe {
    fn catalog(&self) -> Option<Arc<Catalog>> {
        let shared = self.shared()?;
        let kinds = &shared.state.lock().kinds;
        kinds.is_known().then(|| kinds.catalog.clone())
    }

    fn rediscover(&self) {
        self.shared().inspect(|shared| shared.signals.discovery.notify_one());
    }

    fn update_requests(&self, request: &Value, of_tenants: bool) -> Vec<Value> {
        self.shared().map(|shared| shared.state.lock().update_requests(request, of_tenants)).unwrap_or_default()
    }
}

impl RuleState {
    /// The kind that a request is for, if the rule has to see such requests.
    pub fn admits(&self, admission: &Admission) -> Option<&Arc<Resource>> {
        let (named, part) = (&admission.request["resource"], admission.cause().subresource);
        let mut admitted = self.binding.admitted.iter().filter(|own| {
            named["resource"] == own.resource.plural
                && named["group"].as_str().unwrap_or_default() == own.resource.group
                && (own.subresource == part || (own.subresource == "*" && !part.is_empty()))
        });
        admitted.find(|own| own.operations.contains(&admission.operation)).map(|own| &own.resource)
    }
}

/// The object that a request is about, or whose subresource it is for.
pub fn subject_of(resource: &Arc<Resource>, request: &Value) -> ObjectKey {
    let name = request["name"].as_str().filter(|name| !name.is_empty()).unwrap_or(request["object"].meta("name"));
    ObjectKey::new(resource, request["namespace"].as_str().filter(|_| resource.namespaced).unwrap_or_default(), name)
}

impl State {
    fn update_requests(&mut self, request: &Value, of_tenants: bool) -> Vec<Value> {
        self.catch_up();
        let Some(admission) = Admission::read(request).filter(|own| !self.foundation.settings.excludes(own)) else {
            return Vec::new();
        };
        let part = admission.cause().subresource;
        let object = &request[if admission.operation == Operation::Delete { "oldObject" } else { "object" }];
        let concerned = |state: &RuleState| {
            let key = subject_of(state.admits(&admission)?, request);
            let in_reach = state.scope.tenant().map_or(!of_tenants, |own| of_tenants && *own == *key.namespace);
            // A subresource's object does not have its parent's labels.
            let could_match = !part.is_empty() || state.rule.matcher.could_match(&key.resource, object);
            (in_reach && could_match && !self.foundation.settings.filters_out(&key, part)).then_some(key)
        };
        let of_policy = self.policies.iter().filter_map(|(id, policy)| {
            let rules: Vec<_> = policy.rules.values().filter_map(|state| Some((state, concerned(state)?))).collect();
            let (first, key) = rules.first()?;
            let trigger = Reference { uid: object.meta("uid").into(), ..reference(key, "") };
            let entry = |(state, _): &(&RuleState, _)| RuleContext {
                rule: state.rule.id.name.to_string(),
                trigger: trigger.clone(),
                ..RuleContext::default()
            };
            let spec = UpdateRequestSpec {
                rule_context: rules.iter().map(entry).collect(),
                context: Any(context_of(&admission, request, &key.resource, rules.iter().map(|(state, _)| *state))),
                resource: trigger.clone(),
                ..spec_of(id, first.rule.patches())
            };
            let metadata = json!({
                "generateName": "admission-",
                "labels": {labels::ADMISSION: labels::ADMISSION_FORMAT, labels::POLICY_NAME: labels::fit(&id.name)},
                "annotations": {labels::EFFECT: self.effect_of(object.clone())},
            });
            Some(json!({"apiVersion": "kyverno.io/v2", "kind": "UpdateRequest", "metadata": metadata, "spec": spec}))
        });
        of_policy.collect()
    }

    fn effect_of(&self, mut object: Value) -> String {
        take(&mut object, &["metadata", "managedFields"]);
        self.seal.effect(change_digest(object))
    }
}

/// The request, with only what the rules read of its objects.
fn context_of<'a>(
    admission: &Admission,
    request: &Value,
    kind: &Resource,
    rules: impl Iterator<Item = &'a RuleState>,
) -> Value {
    let mut projection = Projection::default();
    for field in ["uid", "resourceVersion", "deletionTimestamp"] {
        projection.add(&["metadata", field]);
    }
    projection.add(&["target"]);
    for state in rules {
        projection.merge(&state.rule.projection);
        state.exceptions.iter().for_each(|exception| projection.merge(&exception.projection));
    }
    let mut stored = admission.request.clone();
    for field in ["object", "oldObject"].into_iter().filter(|field| request[field].is_object()) {
        put(&mut stored, &[field], storable(projection.apply(&request[field]), kind));
    }
    json!({"admissionRequestInfo": {"operation": admission.operation, "admissionRequest": stored}})
}
