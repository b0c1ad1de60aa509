use serde_json::{Value, json};

use super::{SAME, Schemas, Shape, check, merge_pod, shape, strategic_merge, yaml};
use crate::api::object::put;

#[test]
#[rustfmt::skip]
fn anchors_in_maps() {
    check(&[
        ("{}", "{+(a): 1}", "{a: 1}"),
        ("{a: 2}", "{+(a): 1}", SAME),
        ("{a: null}", "{+(a): 1}", SAME),
        ("{}", "{m: {+(a): {+(b): 1}}}", "{m: {a: {b: 1}}}"),
        ("{m: {a: {}}}", "{m: {+(a): {(b): 1}}, c: 1}", "{m: {a: {}}, c: 1}"),
        ("{m: {a: 1}}", "{m: {(a): 1}, b: 2}", "{m: {a: 1}, b: 2}"),
        ("{m: {a: 1}}", "{m: {<(a): 1}, b: 2}", "{m: {a: 1}, b: 2}"),
        ("{m: {a: 1}}", "{m: {(a): 2}, b: 2}", SAME),
        ("{m: {a: 1}}", "{m: {<(a): 2}, b: 2}", SAME),
        ("{}", "{m: {(a): '*'}, b: 2}", SAME),
        ("{m: {a: x}}", "{(m): {a: '*'}, b: 2}", "{m: {a: x}, b: 2}"),
        ("{m: {a: x}}", "{(m): {+(b): 1, a: 'z*'}}", "{m: {a: x, b: 1}}"),
        ("{}", "{(m): {+(b): 1}, c: 1}", SAME),
        ("{a: 1}", "{=(a): 2, ^(b): 3, X(c): 4}", "{a: 1, =(a): 2, ^(b): 3, X(c): 4}"),
    ], merge_pod);
}

#[test]
#[rustfmt::skip]
fn patterns() {
    for (pattern, matching, other) in [
        ("'a* | ?b'", "[a, abc, xb]", "[b, xxb, {}]"),
        ("'a* & !*z | q'", "[ab, q]", "[az, b]"),
        ("'!a*'", "[b, 1, true, null]", "[ab, {}]"),
        ("'1-3'", "[1, 2.5, '3', '1-3']", "[0, 4, x]"),
        ("'-3--1'", "[-2]", "[0]"),
        ("'1Gi!-2Gi'", "[512Mi, 3Gi]", "[1024Mi, 2Gi, x]"),
        ("'>1h'", "[61m]", "[60m, x]"),
        ("'>= 500m'", "[1, '0.5']", "['0.4']"),
        ("'<2'", "[1]", "[2, null]"),
        ("'<=1k'", "[1000]", "[1Ki]"),
        ("1Gi", "[1024Mi]", "[1G]"),
        ("'true'", "[true, 'true']", "[false]"),
        ("true", "[true, 'true']", "[1]"),
        ("{a: true}", "[{a: true}]", "[{a: 'true'}]"),
        ("{a: 2}", "[{a: 2.0}, {a: '2'}]", "[{a: 3}, {}]"),
        ("{a: '<2'}", "[{a: 1}, {}]", "[{a: 2}]"),
        ("{a: null}", "[{}, {a: 0}, {a: ''}, {a: false}]", "[{a: 1}, {a: {}}]"),
        ("2", "[2, 2.0, '2']", "[3, x, true]"),
        ("null", "[null]", "[0, '', false, {}]"),
        ("'a*'", "[[a, ab], []]", "[[a, b]]"),
        ("{}", "[{}, {a: 1}]", "[null, x, []]"),
        ("{a: '*', b: 1}", "[{a: {}, b: 1, c: 2}]", "[{b: 1}, {a: 1, b: 2}]"),
        ("[{a: 1}, {a: 2}]", "[[{a: 1}, {a: 1}], []]", "[[{a: 1}, {a: 2}], {a: 1}]"),
        ("[{(a): 1, b: 1}]", "[[{a: 1, b: 1}, {a: 2}]]", "[[{a: 1, b: 2}], [{a: 2}]]"),
        ("{=(a): 1, X(b): null}", "[{}, {a: 1}]", "[{a: 2}, {b: 1}]"),
        ("{^(l): [{a: 1}]}", "[{l: [{a: 2}, {a: 1}]}]", "[{l: [{a: 2}]}]"),
    ] {
        let patch = json!({"(k)": yaml(pattern), "hit": true});
        for (values, expected) in [(matching, true), (other, false)] {
            for value in yaml(values).as_array().unwrap() {
                let result = merge_pod(&json!({"k": value}), &patch).unwrap();
                assert_eq!(result["hit"] == true, expected, "{pattern} against {value}");
            }
        }
    }
}

#[test]
#[rustfmt::skip]
fn templates() {
    let two = "{containers: [{name: a, image: x}, {name: b, image: z, tty: false}]}";
    check(&[
        (two, "{containers: [{(image): z, image: w}]}", "{containers: [{name: a, image: x}, {name: b, image: w, tty: false}]}"),
        (two, "{containers: [{(image): q, tty: true}]}", SAME),
        (two, "{containers: [{(name): '*', +(tty): true}]}", "{containers: [{name: a, image: x, tty: true}, {name: b, image: z, tty: false}]}"),
        (two, "{containers: [{name: b, +(tty): true}]}", "{containers: [{name: a, image: x, tty: true}, {name: b, image: z, tty: false}]}"),
        (two, "{containers: [{(image): x, image: z}, {(image): z, image: x}]}", "{containers: [{name: a, image: z}, {name: b, image: x, tty: false}]}"),
        (two, "{containers: [{(image): x, $patch: delete}]}", "{containers: [{name: b, image: z, tty: false}]}"),
        (two, "{containers: [{(name): b, $patch: replace, image: w}]}", "{containers: [{name: a, image: x}, {name: b, image: w}]}"),
        (two, "{containers: [{$patch: replace}, {(name): b, tty: true}, {name: c}]}", "{containers: [{name: c}, {name: b, image: z, tty: true}]}"),
        ("{}", "{containers: [{(name): '*', tty: true}], a: 1}", "{a: 1}"),
        ("{}", "{containers: [{name: a, image: (x)}]}", "{containers: [{name: a, image: (x)}]}"),
        (
            "{containers: [{name: a, env: [{name: A}]}, {name: b, env: [{name: B}]}]}",
            "{containers: [{env: [{(name): B, value: v}]}]}",
            "{containers: [{name: a, env: [{name: A}]}, {name: b, env: [{name: B, value: v}]}]}",
        ),
        (
            "{containers: [{name: a, ports: [{containerPort: 1}, {containerPort: 2}]}]}",
            "{containers: [{name: a, ports: [{(containerPort): 2, name: web}, {containerPort: 1, protocol: TCP, +(hostPort): 9}]}]}",
            "{containers: [{name: a, ports: [{containerPort: 1, protocol: TCP, hostPort: 9}, {containerPort: 2, name: web}]}]}",
        ),
        ("{tolerations: [{key: a}, {key: b}]}", "{tolerations: [{(key): b, value: v}]}", "{tolerations: [{key: a}, {key: b, value: v}]}"),
        ("{tolerations: [{key: a}, {key: b}]}", "{tolerations: [{(key): b, $patch: delete}, {key: a}, {key: c}]}", "{tolerations: [{key: c}, {key: a}]}"),
        ("{l: [{name: a}, 1]}", "{l: [{name: b, +(k): 1}]}", "{l: [{name: a, k: 1}, 1]}"),
    ], merge_pod);
}

#[test]
#[rustfmt::skip]
fn a_global_anchor_makes_an_element_a_test() {
    let patch = "{containers: [{<(image): x, tty: true}], a: 1}";
    let nested = "{containers: [{(name): b, env: [{<(name): B}]}], a: 1}";
    check(&[
        ("{containers: [{image: z}, {image: x}]}", patch, "{containers: [{image: z}, {image: x}], a: 1}"),
        ("{containers: [{image: z}]}", patch, SAME),
        ("{}", patch, SAME),
        ("{containers: []}", patch, "{containers: [], a: 1}"),
        ("{containers: [{name: b, env: [{name: A}]}]}", nested, SAME),
        ("{containers: [{name: b, env: [{name: B}]}]}", nested, "{containers: [{name: b, env: [{name: B}]}], a: 1}"),
        ("{l: [{k: 1}]}", "{l: [{<(k): 1}, {k: 2}]}", "{l: [{k: 2}]}"),
    ], merge_pod);
}

fn nested(path: &[&str], value: Value) -> Value {
    let mut root = json!({});
    put(&mut root, path, value);
    root
}

#[test]
fn a_condition_on_volumes_changes_only_the_annotation() {
    let schemas = Schemas::built_in();
    let other = "{name: c, configMap: {name: c}}";
    let both = format!("{{volumes: [{other}, {{name: e, emptyDir: {{}}}}, {{name: h, hostPath: {{path: /x}}}}]}}");
    let empty = "{volumes: null, containers: [], securityContext: {}, nodeName: '', hostPID: false, priority: 0}";
    let blank = "{volumes: [{name: '', emptyDir: null, hostPath: {}}, {}]}";
    let specs = ["{}", &format!("{{volumes: [{other}]}}"), &both, "{volumes: []}", empty, blank];
    let (always, conditional) = ([true; 6], [false, false, true, true, false, false]);
    for (elements, annotated) in [
        ("[{(emptyDir): {}}]", always),
        ("[{(hostPath): {path: '*'}}]", always),
        ("[{(emptyDir): {}}, {(hostPath): {path: '*'}}]", always),
        ("[{<(emptyDir): {}}]", conditional),
        ("[{<(hostPath): {path: '*'}}]", conditional),
        ("[{hostPath: {<(path): '*'}}]", conditional),
        ("[{<(emptyDir): {}}, {<(hostPath): {path: '*'}}]", conditional),
    ] {
        let patch = json!({"metadata": {"annotations": {"+(evict)": "true"}}, "spec": {"volumes": yaml(elements)}});
        for (shape, path) in [
            (shape(&schemas, "v1", "Pod"), &[][..]),
            (shape(&schemas, "apps/v1", "Deployment"), &["spec", "template"]),
            (shape(&schemas, "batch/v1", "CronJob"), &["spec", "jobTemplate", "spec", "template"]),
            (Shape::UNKNOWN, &["spec", "template"]),
        ] {
            for (spec, is_annotated) in specs.into_iter().zip(annotated) {
                let pod =
                    |annotations| nested(path, json!({"metadata": {"annotations": annotations}, "spec": yaml(spec)}));
                let apply = |target: &Value| strategic_merge(target, &nested(path, patch.clone()), shape).unwrap();
                let expected = pod(if is_annotated { json!({"evict": "true"}) } else { Value::Null });
                assert_eq!(apply(&pod(Value::Null)), expected, "{elements} on {spec}");
                assert_eq!(apply(&pod(json!({"evict": "no"}))), pod(json!({"evict": "no"})), "{elements} on {spec}");
            }
        }
    }
}
