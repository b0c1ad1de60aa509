//! `examples/recipes`: each does on a cluster what its files expect, with no rights but its own.

use std::{fs, path::Path};

use crate::fixtures::*;
use crate::support::wait::eventually;

#[test]
fn the_classic_recipes_work_with_their_stated_rights() {
    run_each("classic.yaml");
}

#[test]
fn the_cel_recipes_work_with_their_stated_rights() {
    run_each("cel.yaml");
}

fn run_each(language: &str) {
    let mut cluster = installed();
    let rights = |cluster: &Cluster| cluster.api.field(&CLUSTER_ROLE.named("offshoot"), "/rules");
    let shipped = rights(&cluster);
    let mut folders: Vec<_> =
        fs::read_dir(project_path("examples/recipes")).unwrap().map(|entry| entry.unwrap().path()).collect();
    folders.sort();
    for folder in &folders {
        for file in ["rights.yaml", "resources.yaml", "targets.yaml"] {
            kubectl(&cluster, "apply", &folder.join(file));
        }
        eventually("its rights are granted", || (rights(&cluster) != shipped) == folder.join("rights.yaml").exists());
        cluster.start();

        kubectl(&cluster, "apply", &folder.join(language));
        for policy in documents(&folder.join(language)) {
            let mut kinds = [CLUSTER_POLICY, GENERATING_POLICY, MUTATING_POLICY].into_iter();
            let kind = kinds.find(|kind| policy["kind"] == kind.name).unwrap();
            cluster.await_healthy(&kind.named(policy["metadata"]["name"].as_str().unwrap()));
        }
        match folder.file_name().unwrap().to_str().unwrap() {
            "restart-on-rotation" => only_a_rotation_restarts(&cluster),
            name => {
                await_objects(&cluster, &folder.join("expected.yaml"));
                await_objects(&cluster, &folder.join("patched.yaml"));
                follows_a_change(&cluster, name);
            }
        }

        kubectl(&cluster, "delete", &folder.join(language));
        cluster.stop();
        kubectl(&cluster, "delete", &folder.join("rights.yaml"));
        eventually("its rights are withdrawn", || rights(&cluster) == shipped);
    }
}

/// A recipe has only the files that it needs.
fn kubectl(cluster: &Cluster, verb: &str, file: &Path) {
    if file.exists() {
        cluster.plane.kubectl(&[verb, "--filename", file.to_str().unwrap()]).unwrap();
    }
}

fn documents(file: &Path) -> Vec<Value> {
    fs::read_to_string(file).map_or(Vec::new(), |text| serde_saphyr::from_multiple(&text).unwrap())
}

fn await_objects(cluster: &Cluster, file: &Path) {
    for mut expected in documents(file) {
        // The server stores it as `data`, which `follows_a_change` looks at.
        expected.as_object_mut().unwrap().remove("stringData");
        let [kind, namespace, name] =
            [&expected["kind"], &expected["metadata"]["namespace"], &expected["metadata"]["name"]]
                .map(|text| text.as_str().unwrap());
        let plural = format!("{}s", kind.to_lowercase());
        let root = if expected["apiVersion"] == "v1" { "api" } else { "apis" };
        let path =
            format!("/{root}/{}/namespaces/{namespace}/{plural}/{name}", expected["apiVersion"].as_str().unwrap());
        eventually(&format!("the cluster has {expected}"), || {
            includes(&cluster.api.send("GET", &path, None).body, &expected)
        });
    }
}

/// The server adds fields to a map, but no elements to a list.
fn includes(actual: &Value, expected: &Value) -> bool {
    match expected {
        Value::Object(fields) => fields.iter().all(|(key, value)| includes(&actual[key], value)),
        _ => actual == expected,
    }
}

/// What the comment at the head of each policy promises, and no file can show.
fn follows_a_change(cluster: &Cluster, recipe: &str) {
    let api = &cluster.api;
    match recipe {
        "ca-bundle" => {
            api.delete(&CONFIG_MAP.at("trust", "corporate"));
            let remaining = api.field(&CONFIG_MAP.at("trust", "partner"), "/data/ca.crt");
            api.await_field(&CONFIG_MAP.at("payments", "ca-bundle"), "/data/ca.crt", remaining);
        }
        "default-pdb" => {
            let budget = Kind::new("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
            cluster.settle();
            assert_eq!(api.list(budget, "search").len(), 2);
            let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "frontend"}}});
            api.create(&budget.at("search", "frontend"), json!({"spec": spec}));
            api.await_gone(&budget.at("search", "frontend-default"));
        }
        "group-bindings" => {
            cluster.annotate(&NAMESPACE.named("billing"), "example.com/editors", "oidc:on-call");
            api.await_field(&ROLE_BINDING.at("billing", "editors"), "/subjects/0/name", "oidc:on-call");
        }
        "pull-secret" => {
            let rotated =
                api.patch(&SECRET.at("platform", "registry"), json!({"stringData": {".dockerconfigjson": "{}"}}));
            api.await_field(&SECRET.at("shop", "registry"), "/data", rotated["data"].clone());
            let account = SERVICE_ACCOUNT.at("shop", "default");
            api.patch(&account, json!({"imagePullSecrets": [{"name": "another"}]}));
            api.await_field(&account, "/imagePullSecrets", json!([{"name": "another"}, {"name": "registry"}]));
            assert!(api.field(&SERVICE_ACCOUNT.at("platform", "default"), "/imagePullSecrets").is_null());
        }
        "quota-by-tier" => {
            cluster.set_label(&NAMESPACE.named("sandbox"), "example.com/tier", "medium");
            api.await_field(&QUOTA.at("sandbox", "tier"), "/spec/hard/pods", "100");
        }
        other => panic!("say here what {other} does after a change"),
    }
}

fn only_a_rotation_restarts(cluster: &Cluster) {
    let (secret, pointer) = (SECRET.at("orders", "database"), "/spec/template/metadata/annotations");
    let [user, bystander] = ["api", "worker"].map(|name| DEPLOYMENT.at("orders", name));
    cluster.settle();
    cluster.annotate(&secret, "example.com/owner", "orders");
    cluster.settle();
    assert!(cluster.api.field(&user, pointer).is_null(), "neither the install nor an annotation restarts it");

    let rotated = cluster.api.patch(&secret, json!({"stringData": {"password": "rotated"}}));

    let version = format!("v{}", rotated["metadata"]["resourceVersion"].as_str().unwrap());
    cluster.api.await_field(&user, pointer, json!({"example.com/secret-version": version}));
    assert!(cluster.api.field(&bystander, pointer).is_null());
}
