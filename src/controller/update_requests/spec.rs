//! The parts of the UpdateRequests that we write, whether as a record or from the webhook.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    api::{
        labels,
        object::{Digest, Object, put, take},
        policy::Any,
        resource::{ObjectKey, Resource, Text},
        update_request::{CEL_GENERATE, CEL_MUTATE, GENERATE, MUTATE, UpdateRequestSpec},
    },
    controller::{
        cache::{OneOff, Trigger},
        policies::BoundRule,
    },
    plan::Brake,
    policy::{Admission, Family, PolicyId, Rule},
};

const MAX_KEPT_OBJECT_BYTES: usize = 64 << 10;

/// `of` tells apart a policy's records of one sort.
pub fn record_name(sort: &str, policy: &PolicyId, of: &str) -> Text {
    format!("{sort}-{:016x}", Digest::of(&(policy, of)).short()).into()
}

/// Each mass deletion has its own record, so that an approval cannot outlast what it was given for.
pub fn brake_record_name(policy: &PolicyId, brake: &Brake) -> Text {
    record_name(labels::BRAKE_RECORD, policy, &brake.engaged.to_string())
}

pub fn spec_of(policy: &PolicyId, patches: bool) -> UpdateRequestSpec {
    let request_type = match policy.family {
        Family::Classic if patches => MUTATE,
        Family::Classic => GENERATE,
        Family::Generating => CEL_GENERATE,
        Family::Mutating => CEL_MUTATE,
    };
    UpdateRequestSpec {
        request_type: request_type.into(),
        policy: policy.to_string(),
        context: Any(json!({})),
        ..Default::default()
    }
}

/// The kind that an admission request is for, if the rule has to see such requests.
pub fn admitted_kind<'a>(bound: &'a BoundRule, admission: &Admission) -> Option<&'a Arc<Resource>> {
    let (named, subresource) = (&admission.request["resource"], admission.cause().subresource);
    let found = bound.binding.admitted.iter().find(|admitted| {
        named["resource"] == admitted.resource.plural
            && named["group"].as_str().unwrap_or_default() == admitted.resource.group
            && (admitted.subresource == subresource || (admitted.subresource == "*" && !subresource.is_empty()))
            && admitted.operations.contains(&admission.operation)
    });
    found.map(|admitted| &admitted.resource)
}

/// The object that an admission request is about, or whose subresource it is for.
pub fn subject_of(resource: &Arc<Resource>, request: &Value) -> ObjectKey {
    let name = request["name"].as_str().filter(|name| !name.is_empty()).unwrap_or(request["object"].meta("name"));
    let namespace = if resource.namespaced { request["namespace"].as_str().unwrap_or_default() } else { "" };
    ObjectKey::new(resource, namespace, name)
}

/// An object, less anything secret or too large to store.
pub fn storable(mut object: Value, resource: &Resource, rules: &[&Rule]) -> Value {
    take(&mut object, &["metadata", "managedFields"]);
    // Several tools keep a copy of a Secret's data in an annotation.
    if resource.is_secret()
        && let Some(annotations) = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut)
    {
        annotations.retain(|key, _| rules.iter().any(|rule| rule.names_annotation(key)));
    }
    if resource.is_secret() || object.to_string().len() > MAX_KEPT_OBJECT_BYTES {
        take(&mut object, &["metadata", "annotations", labels::LAST_APPLIED]);
        object = json!({"metadata": take(&mut object, &["metadata"]), "type": take(&mut object, &["type"])});
    }
    put(&mut object, &["apiVersion"], resource.api_version().into());
    put(&mut object, &["kind"], resource.kind.as_str().into());
    object
}

/// What it takes to do a one-off item's work after a restart.
pub fn context_of(one_off: &OneOff, rules: &[&Rule]) -> Value {
    let stored = |trigger: &Trigger| {
        let mut object = storable(trigger.object(), &trigger.key.resource, rules);
        put(&mut object, &["metadata", "uid"], json!(trigger.uid));
        put(&mut object, &["metadata", "resourceVersion"], trigger.history.version.to_string().into());
        object
    };
    let OneOff { trigger, old, admission, .. } = one_off;
    let Resource { group, version, kind, plural, .. } = &*trigger.key.resource;
    let mut request = match admission {
        Some(admission) => admission.request.clone(),
        // Kyverno's CRD requires all of these fields.
        None => json!({
            "operation": "DELETE",
            "uid": trigger.uid,
            "kind": {"group": group, "version": version, "kind": kind},
            "resource": {"group": group, "version": version, "resource": plural},
            "userInfo": {},
        }),
    };
    let operation = request["operation"].clone();
    if let Some(old) = old {
        put(&mut request, &["oldObject"], stored(old));
    }
    put(&mut request, &[if operation == "DELETE" { "oldObject" } else { "object" }], stored(trigger));
    let roles: Value = ["roles", "clusterRoles"]
        .into_iter()
        .filter_map(|field| Some((field, take(&mut request, &[field])?)))
        .collect();
    json!({"userInfo": roles, "admissionRequestInfo": {"operation": operation, "admissionRequest": request}})
}
