//! What the API server and the platform's controllers put into built-in kinds.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use crate::{
    api::{
        object::{items, put, take},
        resource::Resource,
    },
    message::Draft,
};

const RBAC: &str = "rbac.authorization.k8s.io";
const NODE_PORTS: &str = "nodePorts";
/// Lists that the platform adds entries to. Each entry has a name.
const SHARED_LISTS: [&str; 2] = ["secrets", "imagePullSecrets"];

/// What `kubectl rollout restart` sets.
const RESTARTED_AT: [&str; 5] = ["spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"];
const DATA_FIELDS: [&str; 2] = ["data", "binaryData"];

type Path = &'static [&'static str];

/// Fields that the server fills in unless the writer does.
fn allocated(resource: &Resource, object: &Value) -> &'static [Path] {
    match (resource.group.as_str(), resource.kind.as_str()) {
        ("", "Service") => &[
            &["spec", "clusterIP"],
            &["spec", "clusterIPs"],
            &["spec", "ipFamilies"],
            &["spec", "ipFamilyPolicy"],
            &["spec", "healthCheckNodePort"],
        ],
        ("", "PersistentVolumeClaim") => &[&["spec", "volumeName"], &["spec", "storageClassName"]],
        ("", "PersistentVolume") => &[&["spec", "claimRef"]],
        ("", "Namespace") => &[&["spec", "finalizers"]],
        ("", "Pod") => &[&["spec", "nodeName"]],
        ("", "Secret") if object["type"] == "kubernetes.io/service-account-token" => {
            &[&["data", "token"], &["data", "ca.crt"], &["data", "namespace"]]
        }
        ("batch", "Job") if object["spec"]["manualSelector"] != true => &[
            &["spec", "selector"],
            &["spec", "template", "metadata", "labels", "controller-uid"],
            &["spec", "template", "metadata", "labels", "job-name"],
            &["spec", "template", "metadata", "labels", "batch.kubernetes.io/controller-uid"],
            &["spec", "template", "metadata", "labels", "batch.kubernetes.io/job-name"],
        ],
        (RBAC, "ClusterRole") if object["aggregationRule"].is_object() => &[&["rules"]],
        _ => &[],
    }
}

fn get<'a>(object: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(object, |value, key| &value[*key])
}

fn ports<'a>(resource: &Resource, object: &'a mut Value) -> impl Iterator<Item = &'a mut Map<String, Value>> {
    let ports = object.pointer_mut("/spec/ports").filter(|_| resource.is("", "Service")).and_then(Value::as_array_mut);
    ports.into_iter().flatten().filter_map(Value::as_object_mut)
}

fn shared_lists(resource: &Resource) -> &'static [&'static str] {
    if resource.is("", "ServiceAccount") { &SHARED_LISTS } else { &[] }
}

fn entry_id(list: &str, entry: &Value) -> String {
    format!("{list}:{}", entry["name"].as_str().unwrap_or_default())
}

/// Which of the platform's fields a wanted object sets itself.
pub(super) fn fields_set(resource: &Resource, object: &Value) -> Vec<String> {
    let set = allocated(resource, object).iter().filter(|path| !get(object, path).is_null()).map(|path| path.join("."));
    let entries = shared_lists(resource).iter().flat_map(|list| items(&object[list]).iter().map(|e| entry_id(list, e)));
    let node_ports =
        resource.is("", "Service") && items(&object["spec"]["ports"]).iter().any(|p| p["nodePort"].is_number());
    set.chain(entries).chain(node_ports.then(|| NODE_PORTS.to_owned())).collect()
}

/// Takes out of an object the platform's fields that are not `owned`, and returns those an update must carry.
pub(super) fn split_off(resource: &Resource, object: &mut Value, owned: &[String]) -> Value {
    let mut theirs = Value::Null;
    for path in allocated(resource, object).iter().filter(|path| !owned.contains(&path.join("."))) {
        if let Some(value) = take(object, path) {
            put(&mut theirs, path, value);
        }
    }
    if !owned.iter().any(|field| field == NODE_PORTS) {
        // The server keeps a node port that an update leaves out.
        ports(resource, object).for_each(|port| drop(port.remove("nodePort")));
    }
    for list in shared_lists(resource) {
        let Some(Value::Array(entries)) = take(object, &[list]) else { continue };
        let (ours, others): (Vec<_>, Vec<_>) = entries.into_iter().partition(|e| owned.contains(&entry_id(list, e)));
        for (holder, part) in [(&mut *object, ours), (&mut theirs, others)] {
            if !part.is_empty() {
                put(holder, &[list], part.into());
            }
        }
    }
    theirs
}

/// Puts back what [`split_off`] took from the live object, wherever the wanted one has nothing to say.
pub(super) fn carry_over(resource: &Resource, object: &mut Value, theirs: &Value) {
    // The server keeps the addresses that an update leaves out, and drops them when the type changes.
    if resource.is("", "Service") {
        return;
    }
    for path in allocated(resource, object) {
        if get(object, path).is_null() && !get(theirs, path).is_null() {
            put(object, path, get(theirs, path).clone());
        }
    }
    for list in shared_lists(resource) {
        let mut entries = items(&object[list]).to_vec();
        let others: Vec<_> = items(&theirs[list])
            .iter()
            .filter(|e| !entries.iter().any(|entry| entry["name"] == e["name"]))
            .cloned()
            .collect();
        entries.extend(others);
        if !entries.is_empty() {
            put(object, &[list], entries.into());
        }
    }
}

/// What others may add to a downstream without its counting as drift, as long as the rule says nothing there.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Addition {
    /// The time of a `kubectl rollout restart`.
    Restart(Value),
    /// The data of a ConfigMap or Secret, such as an injected CA bundle. It can be large, so it is not kept.
    Data,
}

impl Addition {
    /// What others have added to an object, and its content without that.
    pub fn find(resource: &Resource, content: &Value, holds_our_data: impl Fn() -> bool) -> Option<(Self, Value)> {
        let restarted_at = get(content, &RESTARTED_AT);
        if restarted_at.is_string() {
            let (mut rest, annotations) = (content.clone(), &RESTARTED_AT[..4]);
            take(&mut rest, &RESTARTED_AT);
            if get(&rest, annotations).as_object().is_some_and(Map::is_empty) {
                take(&mut rest, annotations);
            }
            return Some((Self::Restart(restarted_at.clone()), rest));
        }
        let holds_data = (resource.is_secret() || resource.is("", "ConfigMap")) && has_data(content);
        (holds_data && !holds_our_data()).then(|| {
            let fields = content.as_object().into_iter().flatten();
            let rest = fields.filter(|(field, _)| !DATA_FIELDS.contains(&field.as_str()));
            (Self::Data, rest.map(|(field, value)| (field.clone(), value.clone())).collect())
        })
    }

    /// Whether a wanted object leaves this to others.
    pub fn is_left_by(&self, wanted: &Value) -> bool {
        match self {
            Self::Restart(_) => get(wanted, &RESTARTED_AT).is_null(),
            Self::Data => !has_data(wanted),
        }
    }

    /// Puts it into the body of an update. Data can only come from the `live` object.
    pub fn carry_over(&self, body: &mut Value, live: Option<&Value>) {
        match (self, live) {
            (Self::Restart(time), _) => put(body, &RESTARTED_AT, time.clone()),
            (Self::Data, Some(live)) => {
                let present = DATA_FIELDS.into_iter().filter(|field| live[field].is_object());
                present.for_each(|field| put(body, &[field], live[field].clone()));
            }
            (Self::Data, None) => {}
        }
    }
}

fn has_data(object: &Value) -> bool {
    DATA_FIELDS.iter().any(|field| object[field].as_object().is_some_and(|data| !data.is_empty()))
}

/// Whether one entry of `managedFields` owns a key of the data.
pub(super) fn owns_data(entry: &Value) -> bool {
    let keys = |field: &str| entry["fieldsV1"][format!("f:{field}")].as_object().into_iter().flat_map(Map::keys);
    DATA_FIELDS.iter().any(|field| keys(field).any(|key| key != "."))
}

/// Whether an object does its work and ends. A Pod that always restarts ends only by being evicted.
pub(super) fn is_meant_to_end(resource: &Resource, object: &Value) -> bool {
    let is_restarted = !matches!(object["spec"]["restartPolicy"].as_str(), Some("Never" | "OnFailure"));
    runs_to_completion(resource) && !(resource.is("", "Pod") && is_restarted)
}

fn runs_to_completion(resource: &Resource) -> bool {
    resource.is("batch", "Job") || resource.is("", "Pod")
}

pub(super) fn has_finished(resource: &Resource, status: &Value) -> bool {
    let is_final = |condition: &Value| {
        condition["status"] == "True" && (condition["type"] == "Complete" || condition["type"] == "Failed")
    };
    let has_ended = matches!(status["phase"].as_str(), Some("Succeeded" | "Failed"));
    runs_to_completion(resource) && (has_ended || items(&status["conditions"]).iter().any(is_final))
}

/// Takes out of a source what was allocated to it alone.
pub(super) fn strip_for_clone(resource: &Resource, object: &mut Value) {
    let mut chosen = vec!["spec.storageClassName".to_owned()];
    if object["spec"]["clusterIP"] == "None" {
        chosen.push("spec.clusterIP".into());
    }
    chosen.push("spec.ipFamilyPolicy".into());
    chosen.extend(items(&object["imagePullSecrets"]).iter().map(|entry| entry_id("imagePullSecrets", entry)));
    split_off(resource, object, &chosen);
}

/// Whether a label or annotation describes the source itself, and would be false on a copy.
pub(super) fn describes_source(key: &str) -> bool {
    const PREFIXES: [&str; 7] = [
        "kubernetes.io/metadata.name",
        "kubernetes.io/service-account.uid",
        "deployment.kubernetes.io/revision",
        "pv.kubernetes.io/",
        "volume.kubernetes.io/",
        "volume.beta.kubernetes.io/storage-provisioner",
        "batch.kubernetes.io/",
    ];
    PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

/// Takes out fields that a kind lacks, but that people often write and that mean nothing.
pub(super) fn drop_harmless_slips(resource: &Resource, object: &mut Value) {
    if resource.is(RBAC, "RoleBinding") || resource.is(RBAC, "ClusterRoleBinding") {
        take(object, &["roleRef", "namespace"]);
    }
}

/// An object in the form that generated ones are given, so that two spellings of one object compare as equal.
pub fn as_stored(resource: &Resource, object: &Value) -> Value {
    let mut stored = object.clone();
    drop_harmless_slips(resource, &mut stored);
    normalise(resource, &mut stored).map_or_else(|_| object.clone(), |()| stored)
}

/// Writes the commonest defaults the way that the server will, so that no receipt is needed for them.
pub(super) fn normalise(resource: &Resource, object: &mut Value) -> Result<(), Draft> {
    if resource.is_secret() {
        if let Some(Value::Object(plain)) = take(object, &["stringData"]) {
            for (key, value) in plain {
                let text = value
                    .as_str()
                    .ok_or_else(|| Draft::path(format!("stringData.{key}")).then(" must come out as text"))?;
                put(object, &["data", &key], BASE64_STANDARD.encode(text).into());
            }
        }
        if object["type"].is_null() {
            put(object, &["type"], json!("Opaque"));
        }
    }
    if resource.is(RBAC, "RoleBinding") || resource.is(RBAC, "ClusterRoleBinding") {
        let subjects = object.get_mut("subjects").and_then(Value::as_array_mut).into_iter().flatten();
        for subject in subjects.filter(|s| s["apiGroup"].is_null() && (s["kind"] == "User" || s["kind"] == "Group")) {
            put(subject, &["apiGroup"], RBAC.into());
        }
    }
    Ok(())
}
