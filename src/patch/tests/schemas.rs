use serde_json::{Value, json};

use super::{FAILS, SAME, Schemas, check, shape, strategic_merge, yaml};

const DOCUMENT: &str = "
Meta:
  properties:
    finalizers: {items: {}, x-kubernetes-patch-strategy: merge}
Port:
  description: A port
  required: [port]
  properties: {port: {default: 0}, protocol: {default: TCP}, name: {}}
Loop: {$ref: '#/components/schemas/Loop'}
Widget:
  x-kubernetes-group-version-kind: [{group: example.com, version: v1, kind: Widget}]
  properties:
    metadata: {allOf: [{$ref: '#/components/schemas/Meta'}], default: {}}
    ports:
      items: {allOf: [{$ref: '#/components/schemas/Port'}], default: {}}
      x-kubernetes-list-type: map
      x-kubernetes-list-map-keys: [port, protocol]
    secrets: {items: {properties: {name: {default: ''}, v: {}}}, x-kubernetes-patch-merge-key: name}
    refs:
      items: {properties: {group: {default: ''}, id: {}}, allOf: [{required: [id]}]}
      x-kubernetes-list-type: map
      x-kubernetes-list-map-keys: [group, id]
    tags: {items: {}, x-kubernetes-list-type: set}
    args: {items: {}, x-kubernetes-list-type: atomic}
    containers: {items: {properties: {name: {}}}}
    selector: {additionalProperties: {type: string}, x-kubernetes-map-type: atomic}
    target: {allOf: [{$ref: '#/components/schemas/Port'}], x-kubernetes-map-type: atomic}
    children: {additionalProperties: {$ref: '#/components/schemas/Widget'}}
    free: {properties: {a: {}}, x-kubernetes-preserve-unknown-fields: true}
    open: {properties: {a: {}}, additionalProperties: true}
    loop: {$ref: '#/components/schemas/Loop'}
    dangling: {$ref: '#/components/schemas/Absent'}
";

fn read(schemas: Value) -> Schemas {
    Schemas::from_openapi(json!({"paths": {}, "components": {"schemas": schemas}}).to_string().as_bytes()).unwrap()
}

pub(super) fn widgets() -> Schemas {
    read(yaml(DOCUMENT))
}

#[test]
#[rustfmt::skip]
fn the_schema_says_how_lists_merge() {
    let schemas = widgets();
    check(&[
        ("{ports: [{port: 1, protocol: TCP}]}", "{ports: [{port: 1, name: a}, {port: 1, protocol: UDP}]}", "{ports: [{port: 1, protocol: UDP}, {port: 1, protocol: TCP, name: a}]}"),
        ("{}", "{ports: [{name: a}]}", FAILS),
        ("{secrets: [{name: a}]}", "{secrets: [{name: b}]}", "{secrets: [{name: b}, {name: a}]}"),
        ("{}", "{secrets: [{v: 1}]}", FAILS),
        ("{refs: [{group: '', id: 1}]}", "{refs: [{id: 1}]}", SAME),
        ("{tags: [a], metadata: {finalizers: [a]}}", "{tags: [b], metadata: {finalizers: [b]}}", "{tags: [b, a], metadata: {finalizers: [b, a]}}"),
        ("{args: [a], containers: [{name: a}]}", "{args: [b], containers: [{name: b}]}", "{args: [b], containers: [{name: b}]}"),
        ("{selector: {a: b}}", "{selector: {c: d}}", "{selector: {a: b, c: d}}"),
        ("{children: {a: {children: {b: {tags: [a]}}}}}", "{children: {a: {children: {b: {tags: [a, a]}}}}}", SAME),
        ("{loop: {l: [a]}, dangling: [a]}", "{loop: {l: [b]}, dangling: [b]}", "{loop: {l: [b]}, dangling: [b]}"),
    ], |target, patch| strategic_merge(target, patch, shape(&schemas, "example.com/v1", "Widget")));
}

#[test]
fn of_an_unknown_kind_only_metadata_is_known() {
    for schemas in [widgets(), Schemas::default(), Schemas::built_in()] {
        let row = (
            "{metadata: {finalizers: [a], ownerReferences: [{uid: a}]}, volumes: [{name: a}]}",
            "{metadata: {finalizers: [b], ownerReferences: [{uid: b}]}, volumes: [{name: b}]}",
            "{metadata: {finalizers: [b, a], ownerReferences: [{uid: b}, {uid: a}]}, volumes: [{name: b}]}",
        );
        check(&[row], |target, patch| strategic_merge(target, patch, shape(&schemas, "example.com/v1", "Gadget")));
    }
}

#[test]
fn reads_a_schema_deeper_than_json_is_parsed() {
    read(json!({"Deep": (0..200).fold(json!({}), |inner, _| json!({"properties": {"a": inner}}))}));
}

#[test]
fn refuses_what_is_not_openapi() {
    for text in ["", "<html>", "{}", r#"{"components": {"schemas": {"A": {"properties": 1}}}}"#] {
        assert!(Schemas::from_openapi(text.as_bytes()).is_err(), "{text}");
    }
}
