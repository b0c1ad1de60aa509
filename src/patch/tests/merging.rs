use serde_json::json;

use super::{FAILS, SAME, Schemas, check, merge_pod, shape, strategic_merge, yaml};
use crate::patch::{check_strategic, has_lists};

#[test]
#[rustfmt::skip]
fn maps_and_scalars() {
    check(&[
        ("{m: {a: 1, b: 2}}", "{m: {b: x, c: 3}}", "{m: {a: 1, b: x, c: 3}}"),
        ("{m: {a: 1}, l: [1]}", "{m: {a: null}, l: null, z: null}", "{m: {}}"),
        ("{}", "{m: {a: null}}", SAME),
        ("{a: x, b: x, port: '80', c: 1}", "{a: 1, b: true, port: 81, c: '2'}", "{a: '1', b: 'true', port: '81', c: '2'}"),
        ("{targetPort: http, maxSurge: 25%}", "{targetPort: 80, maxSurge: 1}", "{targetPort: 80, maxSurge: 1}"),
        ("{m: null}", "{m: {a: 1}}", "{m: {a: 1}}"),
        ("{m: {a: 1}}", "{m: {}}", SAME),
        ("{}", "{volumes: [{name: a, emptyDir: {}}]}", "{volumes: [{name: a, emptyDir: {}}]}"),
        ("{}", "{m: {+(k): {}}}", "{m: {k: {}}}"),
        ("{metadata: {}}", "{metadata: {labels: {}}}", SAME),
        ("{m: {a: 1}}", "{m: 1}", FAILS),
        ("{m: 1}", "{m: {a: 1}}", FAILS),
        ("{m: {a: 1}}", "{m: [1]}", FAILS),
        ("{l: [1]}", "{l: {a: 1}}", FAILS),
        ("{}", "[]", FAILS),
        ("{}", "{metadata: {labels: {a: 1}, annotations: {+(b): true}, generation: 1}}", "{metadata: {labels: {a: '1'}, annotations: {b: 'true'}, generation: 1}}"),
        ("{}", "{l: [{metadata: {labels: {a: 1.5}}}], labels: {a: 1}}", "{l: [{metadata: {labels: {a: '1.5'}}}], labels: {a: 1}}"),
    ], merge_pod);
}

#[test]
fn built_in_lists_merge_by_their_keys() {
    let schemas = Schemas::built_in();
    for (kind, place, key) in [
        ("Pod", "{spec: {containers: LIST}}", Some("name")),
        ("Pod", "{spec: {initContainers: LIST}}", Some("name")),
        ("Pod", "{spec: {ephemeralContainers: LIST}}", Some("name")),
        ("Pod", "{spec: {volumes: LIST}}", Some("name")),
        ("Pod", "{spec: {imagePullSecrets: LIST}}", Some("name")),
        ("Pod", "{spec: {schedulingGates: LIST}}", Some("name")),
        ("Pod", "{spec: {hostAliases: LIST}}", Some("ip")),
        ("Pod", "{spec: {containers: [{name: c, env: LIST}]}}", Some("name")),
        ("Pod", "{spec: {containers: [{name: c, volumeMounts: LIST}]}}", Some("mountPath")),
        ("Pod", "{spec: {containers: [{name: c, volumeDevices: LIST}]}}", Some("devicePath")),
        ("Pod", "{spec: {containers: [{name: c, ports: LIST}]}}", Some("containerPort")),
        ("Pod", "{metadata: {ownerReferences: LIST}}", Some("uid")),
        ("Pod", "{status: {conditions: LIST}}", Some("type")),
        ("Service", "{spec: {ports: LIST}}", Some("port")),
        ("ServiceAccount", "{secrets: LIST}", Some("name")),
        ("ServiceAccount", "{imagePullSecrets: LIST}", None),
        ("Pod", "{spec: {tolerations: LIST}}", None),
        ("Pod", "{spec: {containers: [{name: c, envFrom: LIST}]}}", None),
        ("Node", "{spec: {taints: LIST}}", None),
        ("Endpoints", "{ports: LIST}", None),
    ] {
        let with = |list: &str| place.replace("LIST", &list.replace('K', key.unwrap_or("name")));
        let patch = "[{K: c}, {K: b, v: 2}, {K: d}]";
        let expected = if key.is_some() { "[{K: c}, {K: d}, {K: a}, {K: b, u: 1, v: 2}]" } else { patch };
        check(&[(&with("[{K: a}, {K: b, u: 1}]"), &with(patch), &with(expected))], |target, patch| {
            strategic_merge(target, patch, shape(&schemas, "v1", kind))
        });
    }
}

#[test]
#[rustfmt::skip]
fn lists() {
    let two = "{volumes: [{name: a}, {name: b}]}";
    let ports = |list: &str| format!("{{containers: [{{name: c, ports: {}}}]}}", list.replace("at:", "containerPort:"));
    let spread = |list: &str| format!("{{topologySpreadConstraints: {}}}", list.replace("when:", "topologyKey: z, whenUnsatisfiable:"));
    check(&[
        (two, "{volumes: [{name: b}, {name: a}]}", SAME),
        (two, "{volumes: []}", SAME),
        ("{}", "{volumes: []}", SAME),
        ("{args: [a]}", "{args: []}", "{args: []}"),
        ("{args: [a, b]}", "{args: [c, c]}", "{args: [c, c]}"),
        (two, "{volumes: [{hostPath: {path: '*'}}]}", FAILS),
        (two, "{volumes: [a]}", FAILS),
        ("{volumes: [{k: 1}, {name: a}, {name: a}]}", "{volumes: [{name: a, v: 1}]}", "{volumes: [{k: 1}, {name: a, v: 1}, {name: a, v: 1}]}"),
        ("{}", "{volumes: [{name: a, u: 1}, {name: a, v: 1, w: null}]}", "{volumes: [{name: a, u: 1, v: 1}]}"),
        ("{metadata: {finalizers: [a, b]}}", "{metadata: {finalizers: [b, c]}}", "{metadata: {finalizers: [c, a, b]}}"),
        (&ports("[{at: 1, protocol: TCP}]"), &ports("[{at: 1, name: a}]"), &ports("[{at: 1, protocol: TCP, name: a}]")),
        (&ports("[{at: 1, protocol: UDP}]"), &ports("[{at: 1}]"), &ports("[{at: 1}, {at: 1, protocol: UDP}]")),
        (&spread("[{when: a}]"), &spread("[{when: a, v: 1}, {when: b}]"), &spread("[{when: b}, {when: a, v: 1}]")),
    ], merge_pod);
}

#[test]
#[rustfmt::skip]
fn directives() {
    let two = "{volumes: [{name: a}, {name: b, u: 1}]}";
    check(&[
        ("{m: {a: 1}}", "{m: {$patch: delete}, z: {$patch: delete}}", "{}"),
        ("{m: {a: 1}}", "{m: {$patch: replace, b: 2}}", "{m: {b: 2}}"),
        ("{m: {a: 1}}", "{m: {$patch: replace}}", "{m: {}}"),
        ("{m: {a: 1, b: 1}}", "{m: {$patch: replace, +(b): 2}}", "{m: {b: 1}}"),
        ("{m: {a: 1}}", "{m: {$patch: merge, b: 2}}", "{m: {a: 1, b: 2}}"),
        (two, "{volumes: [{name: b, $patch: delete}, {name: c, $patch: delete}]}", "{volumes: [{name: a}]}"),
        (two, "{volumes: [{(name): '*', $patch: delete}]}", "{}"),
        (two, "{volumes: [{name: b, $patch: replace, v: 1}]}", "{volumes: [{name: a}, {name: b, v: 1}]}"),
        (two, "{volumes: [{$patch: replace}, {name: b}]}", "{volumes: [{name: b}]}"),
        (two, "{volumes: [{$patch: replace}]}", "{}"),
        (two, "{volumes: [{$patch: delete}]}", "{}"),
        ("{}", "{m: {$patch: erase}}", FAILS),
        ("{}", "{$patch: delete}", FAILS),
        ("{l: [{k: 1}]}", "{l: [{k: 1, $patch: delete}]}", "{l: [{k: 1, $patch: delete}]}"),
        ("{a: 1}", "{$retainKeys: [b], $deleteFromPrimitiveList/l: [c]}", "{a: 1, $retainKeys: [b], $deleteFromPrimitiveList/l: [c]}"),
    ], merge_pod);
}

#[test]
fn errors_name_the_place_and_no_value() {
    let target = json!({"spec": {"containers": [{"name": "hunter2", "image": "hunter2"}]}});
    for (container, field) in [
        ("{name: hunter2, image: {a: hunter2}}", "spec.containers[0].image"),
        ("{name: hunter2, env: [{value: hunter2}]}", "spec.containers[0].env[0]"),
        ("{name: hunter2, $patch: hunter2}", "spec.containers[0].$patch"),
    ] {
        let error = merge_pod(&target, &json!({"spec": {"containers": [yaml(container)]}})).unwrap_err();
        assert_eq!(error.field, field);
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}

#[test]
fn checks_a_patch_before_it_is_rendered() {
    for valid in ["{}", "'{{ p }}'", "{m: {$patch: '{{ d }}'}}", "{l: [{$patch: replace}]}"] {
        assert_eq!(check_strategic(&yaml(valid)), Ok(()), "{valid}");
    }
    for invalid in ["null", "[]", "text", "'a{{ p }}'", "{l: [{$patch: erase}]}", "{m: {$patch: 1}}"] {
        assert!(check_strategic(&yaml(invalid)).is_err(), "{invalid}");
    }
}

#[test]
fn only_a_list_needs_a_schema() {
    assert!(has_lists(&yaml("{a: {+(b): []}}")));
    assert!(!has_lists(&yaml("{a: {b: '[]'}}")));
}
