//! Turns an admission request into UpdateRequests, by which it reaches the leader from any replica.

use serde_json::{Value, json};

use super::spec::{admitted_kind, spec_of, storable, subject_of};
use crate::{
    api::{
        labels,
        object::{Object, put, take},
        policy::{Any, Operation},
        resource::Resource,
        update_request::{RuleContext, UpdateRequestSpec},
    },
    controller::{cache::change_digest, context::Context, policies::BoundRule, report::reference},
    policy::{Admission, PolicyId, Projection},
};

/// One for each policy that has to see the request. `of_tenants` chooses between namespaced and cluster policies.
pub fn update_requests(cx: &Context, request: &Value, of_tenants: bool) -> Vec<Value> {
    let settings = cx.cache.configuration.settings();
    let Some(admission) = Admission::read(request).filter(|admission| !settings.excludes(admission)) else {
        return Vec::new();
    };
    let subresource = admission.cause().subresource;
    let object = &request[if admission.operation == Operation::Delete { "oldObject" } else { "object" }];
    let subject_for = |bound: &BoundRule| {
        let key = subject_of(admitted_kind(bound, &admission)?, request);
        let is_in_reach = bound.scope.tenant().map_or(!of_tenants, |tenant| of_tenants && *tenant == *key.namespace);
        // A subresource's object does not have its parent's labels.
        let could_match = !subresource.is_empty() || bound.could_match(&key.resource, object);
        (is_in_reach && could_match && !settings.filters_out(&key, subresource)).then_some(key)
    };
    let of_policy = |policy: &PolicyId| {
        let (rules, subjects): (Vec<_>, Vec<_>) =
            cx.policies.rules_of(policy).filter_map(|bound| Some((bound, subject_for(bound)?))).unzip();
        let (first, subject) = rules.first().zip(subjects.first())?;
        let trigger = reference(subject, object.meta("uid"));
        let entry = |bound: &&BoundRule| RuleContext {
            rule: bound.id().name.to_string(),
            trigger: trigger.clone(),
            ..RuleContext::default()
        };
        let spec = UpdateRequestSpec {
            rule_context: rules.iter().map(entry).collect(),
            context: Any(context_of(&admission, request, &subject.resource, &rules)),
            resource: trigger.clone(),
            ..spec_of(policy, first.rule.patches())
        };
        let metadata = json!({
            "generateName": "admission-",
            "labels": {labels::ADMISSION: labels::ADMISSION_FORMAT, labels::POLICY_NAME: labels::fit(&policy.name)},
            "annotations": {labels::EFFECT: effect_of(cx, object.clone())},
        });
        Some(json!({"apiVersion": "kyverno.io/v2", "kind": "UpdateRequest", "metadata": metadata, "spec": spec}))
    };
    cx.policies.ids().filter_map(of_policy).collect()
}

fn effect_of(cx: &Context, mut object: Value) -> String {
    take(&mut object, &["metadata", "managedFields"]);
    cx.signing_key.effect(change_digest(object))
}

/// The request, with only what the rules read of its objects.
fn context_of(admission: &Admission, request: &Value, kind: &Resource, rules: &[&BoundRule]) -> Value {
    let mut projection = Projection::default();
    for field in ["uid", "resourceVersion", "deletionTimestamp"] {
        projection.add(&["metadata", field]);
    }
    projection.add(&["target"]);
    for bound in rules {
        bound.revisions().for_each(|rule| projection.merge(&rule.projection));
        bound.exceptions.iter().for_each(|exception| projection.merge(&exception.projection));
    }
    let mut stored = admission.request.clone();
    let rules: Vec<_> = rules.iter().flat_map(|bound| bound.revisions()).collect();
    for field in ["object", "oldObject"].into_iter().filter(|field| request[field].is_object()) {
        put(&mut stored, &[field], storable(projection.apply(&request[field]), kind, &rules));
    }
    json!({"admissionRequestInfo": {"operation": admission.operation, "admissionRequest": stored}})
}
