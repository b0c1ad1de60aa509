//! What Kyverno's background controller does for the four policies of these histories.

use serde_json::{Value, json};

use super::{NAMES, TEAM, config_map, password, trigger};
use crate::{
    ambient,
    simulation::{cluster::Cluster, kubectl::Kubectl, kyverno, server::Key},
};

pub const GENERATING: [&str; 3] = ["kept", "password", "once"];
pub const PATCHING: &str = "append";

/// Each has one rule, of its own name.
pub fn policies() -> Vec<(&'static str, Value)> {
    let matching =
        |operations: &[&str]| json!({"any": [{"resources": {"kinds": ["ServiceAccount"], "operations": operations}}]});
    let generating = |name: &'static str, kind: &str, body: Value| {
        let generate = json!({
            "apiVersion": "v1", "kind": kind, "namespace": TEAM, "name": format!("{name}-{{{{request.name}}}}"),
            "synchronize": name != "once", "generateExisting": true, "data": body,
        });
        (name, json!({"name": name, "match": matching(&[]), "generate": generate}))
    };
    let target =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": TEAM, "name": "journal-{{request.name}}"});
    let mutate = json!({"targets": [target], "patchStrategicMerge": {"data": {"value": "{{target.data.value}}x"}}});
    vec![
        generating("kept", "ConfigMap", json!({"data": {"value": "right"}})),
        generating("once", "ConfigMap", json!({"data": {"value": "right"}})),
        generating("password", "Secret", json!({"data": {"value": "{{ random('[a-z]{16}') }}"}})),
        (PATCHING, json!({"name": PATCHING, "match": matching(&["UPDATE"]), "mutate": mutate})),
    ]
}

pub fn downstream(policy: &str, name: &str) -> Key {
    if policy == "password" { password(name) } else { config_map(policy, name) }
}

/// When it begins to lead, it runs every rule that generates for every trigger.
pub fn start(cluster: &Cluster) {
    for name in NAMES {
        GENERATING.into_iter().for_each(|policy| generate(cluster, policy, name));
    }
}

/// Carries out the pending UpdateRequests, and clears all away.
pub fn drain(cluster: &Cluster) {
    let kubectl = Kubectl(cluster);
    for request in kubectl.select(|object| object.key.resource.starts_with("updaterequests")) {
        let (spec, is_ours) = (&request.value["spec"], request.label("offshoot.dev/record").is_some());
        let (policy, named) = (spec["policy"].as_str().unwrap(), &spec["resource"]);
        let name = named["name"].as_str().unwrap_or_default();
        let is_there = kubectl.get(&trigger(name)).is_some_and(|found| found.value["metadata"]["uid"] == named["uid"]);
        let is_its = |key: &Key| {
            kubectl.get(key).is_some_and(|made| made.label("generate.kyverno.io/trigger-uid") == named["uid"].as_str())
        };
        match (policy, is_there) {
            _ if is_ours => {}
            (PATCHING, true) => {
                let journal = config_map("journal", name);
                let value = format!("{}x", kubectl.get(&journal).unwrap().value["data"]["value"].as_str().unwrap());
                kubectl.patch(&journal, json!({"data": {"value": value}}));
            }
            (_, true) => generate(cluster, policy, name),
            ("kept" | "password", false) if is_its(&downstream(policy, name)) => {
                drop(kubectl.delete(&downstream(policy, name)))
            }
            _ => {}
        }
        kubectl.delete(&request.key);
    }
}

/// An update drops our stamp, and draws random values anew.
fn generate(cluster: &Cluster, policy: &str, name: &str) {
    let (kubectl, key) = (Kubectl(cluster), downstream(policy, name));
    let trigger = kyverno::admitted(cluster, "ServiceAccount", &trigger(name));
    if trigger.is_null() {
        return;
    }
    let value = if policy == "password" { format!("{:016x}", ambient::random::<u64>()) } else { "right".into() };
    let labels = kyverno::labels_for(policy, policy, &trigger);
    let body = json!({"metadata": {"name": key.name, "labels": labels}, "data": {"value": value}});
    if kubectl.get(&key).is_none() {
        kubectl.create(&key, body);
    } else if policy != "once" {
        kubectl.replace(&key, &body);
    }
}
