//! Random triggers, targets and sources. Keys are often absent or empty, and text often looks like a number.

use serde_json::{Value, json};

use super::Dice;

/// A map with some of the keys, or null if it is to be left out.
fn entries(dice: &mut Dice, keys: &[&str], values: &[&str]) -> Value {
    let chosen: Vec<_> = keys.iter().filter(|_| !dice.one_in(4)).collect();
    if dice.one_in(8) { Value::Null } else { chosen.into_iter().map(|key| (*key, dice.pick(values))).collect() }
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(map) => {
            map.into_iter().filter(|(_, it)| !it.is_null()).map(|(key, it)| (key, without_nulls(it))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        scalar => scalar,
    }
}

fn metadata(dice: &mut Dice, name: &str) -> Value {
    json!({
        "name": name,
        "namespace": "shop",
        "labels": entries(dice, &["tier", "example.com/team", "size"], &["gold", "gold-2", "silver", "", "3", "03", "2Gi", "true"]),
        "annotations": entries(dice, &["note", "list"], &["a,b", "it's (( x ))", "{{ x }}", "", "5", "A b\nc"]),
    })
}

fn pod_spec(dice: &mut Dice) -> Value {
    let names: Vec<_> = ["app", "proxy", "logs"].into_iter().filter(|name| *name == "app" || dice.one_in(2)).collect();
    let container = |name| {
        json!({
            "name": name,
            "image": dice.pick(&["nginx:1", "nginx:latest", "example.com/proxy:2"]),
            "imagePullPolicy": dice.item(json!([null, "Never"])),
            "args": dice.item(json!([null, ["-v"]])),
            "env": dice.item(json!([null, [{"name": "A", "value": "1"}], [{"name": "B"}, {"name": "A", "valueFrom": {"secretKeyRef": {"name": "login", "key": "k"}}}]])),
            "ports": dice.item(json!([null, [{"containerPort": 80}], [{"containerPort": 53, "protocol": "UDP"}, {"containerPort": 80, "protocol": "TCP"}]])),
        })
    };
    let containers: Vec<_> = names.into_iter().map(container).collect();
    json!({
        "containers": containers,
        "nodeSelector": entries(dice, &["zone"], &["a"]),
        "tolerations": dice.item(json!([null, [{"key": "k"}], [{"key": "other"}]])),
        "volumes": dice.item(json!([null, [{"name": "tmp", "emptyDir": {}}], [{"name": "c", "configMap": {"name": "web"}}]])),
    })
}

pub fn trigger(dice: &mut Dice) -> Value {
    without_nulls(json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata(dice, "web"),
        "spec": {
            "replicas": dice.item(json!([null, 0, 1, 3, 3])),
            "paused": dice.item(json!([null, true, false])),
            "selector": {"matchLabels": {"app": "web"}},
            "template": {"spec": pod_spec(dice)},
        },
        // Its fields have no known types.
        "status": {"phase": dice.item(json!([null, "", "Up", 0, 3, false, [], ["a"], "3"])), "ready": dice.item(json!([null, 1, 4]))},
    }))
}

pub fn cluster(dice: &mut Dice) -> Vec<Value> {
    let labels = entries(dice, &["env"], &["prod", "dev"]);
    let mut objects = vec![
        trigger(dice),
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": labels}}),
    ];
    for name in ["web", "settings", "other"] {
        let data = entries(dice, &["colour", "gold"], &["red", "", "7"]);
        let config_map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata(dice, name), "data": data});
        objects.extend((!dice.one_in(8)).then_some(config_map));
    }
    for name in ["web", "worker"] {
        objects
            .push(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata(dice, name), "spec": pod_spec(dice)}));
    }
    objects.into_iter().map(without_nulls).collect()
}
