use serde_json::{Value, json};

use super::{Error, Shape, merge_pod};
use crate::patch::{JsonPatchTemplate, Strictness, apply_configuration, check_strategic, json_patch};

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(1), |inner, _| json!({"a": inner}))
}

fn volumes(count: usize, element: impl Fn(usize) -> Value) -> Value {
    json!({"volumes": (0..count).map(element).collect::<Value>()})
}

#[track_caller]
fn assert_refused(result: Result<Value, Error>, limit: &str) {
    let message = result.map(drop).unwrap_err().message.in_full();
    assert!(message.contains(limit), "{message}");
}

#[test]
fn depth_is_bounded() {
    assert_eq!(merge_pod(&json!({}), &nested(128)), Ok(nested(128)));
    assert!(check_strategic(&nested(200)).is_err());
    for (target, patch) in [(nested(200), json!({})), (json!({}), nested(200))] {
        assert_refused(merge_pod(&target, &patch), "128 levels");
        assert_refused(apply_configuration(&target, &patch, Shape::UNKNOWN, true), "128 levels");
    }
    for operation in [
        json!({"op": "add", "path": "/a".repeat(200), "value": 1}),
        json!({"op": "replace", "path": "/a".repeat(50), "value": nested(100)}),
        json!({"op": "copy", "from": "/a", "path": "/a".repeat(50)}),
    ] {
        assert_refused(json_patch(&nested(100), &json!([operation]), Strictness::Lenient), "128 levels");
    }
}

#[test]
fn long_lists_merge_in_linear_time() {
    let target = volumes(20_000, |index| json!({"name": index.to_string()}));
    let expected = volumes(20_000, |index| json!({"name": index.to_string(), "k": 1}));
    assert!(merge_pod(&target, &expected).unwrap() == expected);
    assert!(merge_pod(&target, &json!({"volumes": [{"(name)": "*", "k": 1}]})).unwrap() == expected);
}

#[test]
fn products_are_refused() {
    let target = volumes(3000, |index| json!({"name": index.to_string()}));
    assert_refused(merge_pod(&target, &volumes(3000, |_| json!({"(k)": 1}))), "steps");
    assert_refused(merge_pod(&target, &json!({"volumes": [{"+(k)": "x".repeat(20_000)}]})), "MiB");
    let glob = json!({"(k)": format!("*{}b", "a".repeat(10_000))});
    assert_refused(merge_pod(&json!({"k": "a".repeat(100_000)}), &glob), "steps");
}

#[test]
fn a_json_patch_cannot_grow_without_bound() {
    let doubling = vec![json!({"op": "copy", "from": "/l", "path": "/l/-"}); 60];
    assert_refused(json_patch(&json!({"l": ["x".repeat(1000)]}), &doubling.into(), Strictness::Strict), "MiB");
    for path in ["/m/4000000000", "/l/4000000000/a"] {
        let far = json!([{"op": "add", "path": path, "value": 1}]);
        assert_refused(json_patch(&json!({"l": []}), &far, Strictness::Lenient), "past the end");
    }
    let aliases: String = (1..30).map(|level| format!("  - &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
    assert!(JsonPatchTemplate::compile(&format!("- op: add\n  path: /a\n  value:\n  - &a0 x\n{aliases}")).is_err());
}
