use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::schemas::widgets;
use super::{Schemas, Shape, Variables, merge_pod, shape, strategic_merge, yaml};
use crate::api::object::items;
use crate::patch::{JsonPatchTemplate, Strictness, apply_configuration, check_strategic, has_lists, json_patch};

/// The same cases on every run, unless `PROPTEST_CASES` or `PROPTEST_RNG_SEED` says otherwise.
fn config() -> ProptestConfig {
    ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

fn one_of(values: &str) -> impl Strategy<Value = Value> + use<> {
    select(items(&yaml(values)).to_vec())
}

fn tree(keys: &'static [&'static str]) -> impl Strategy<Value = Value> {
    let leaf = one_of("[null, true, 0, -1.5, '', a, b, '*', '>1|!é&1-', delete, replace, {}, []]");
    let map = move |inner| btree_map(select(keys), inner, 0..4).prop_map(|map| json!(map));
    map(leaf
        .prop_recursive(4, 24, 3, move |inner| {
            let map = btree_map(select(keys), inner.clone(), 0..4).prop_map(|map| json!(map));
            prop_oneof![2 => map, 1 => vec(inner, 0..3).prop_map(Value::from)]
        })
        .boxed())
}

const FIELDS: &[&str] = &["a", "name", "volumes", "ports", "port", "tags", "metadata", "labels", "finalizers"];
const ANCHORED: &[&str] =
    &["a", "name", "volumes", "ports", "metadata", "(a)", "(name)", "<(a)", "+(a)", "+(volumes)", "^(a)", "$patch"];

/// A map with some of the fields, each drawn from its own values.
fn some_of(fields: Vec<(&'static str, BoxedStrategy<Value>)>) -> BoxedStrategy<Value> {
    let optional = |(key, values)| prop::option::of(values).prop_map(move |value| Some((key, value?)));
    let fields: Vec<_> = fields.into_iter().map(optional).collect();
    fields.prop_map(|fields| fields.into_iter().flatten().collect()).boxed()
}

fn named(element: BoxedStrategy<Value>) -> BoxedStrategy<Value> {
    let name = |(name, mut element): (&str, Value)| {
        element["name"] = name.into();
        element
    };
    let elements = btree_map(select(&["a", "b", "c", "d"][..]), element, 1..4);
    elements
        .prop_map(move |elements| elements.into_iter().map(name).collect::<Vec<_>>())
        .prop_shuffle()
        .prop_map(Value::from)
        .boxed()
}

fn pod() -> BoxedStrategy<Value> {
    let element = some_of(vec![
        ("image", one_of("[x, z]").boxed()),
        ("tty", one_of("[true, false, null]").boxed()),
        ("limits", one_of("[{}, {cpu: 1, disk: 1}]").boxed()),
        ("env", named(some_of(vec![("value", one_of("[u, v]").boxed())]))),
    ]);
    let list = named(element);
    some_of(vec![("containers", list.clone()), ("unkeyed", list), ("limits", one_of("[{cpu: 1, disk: 1}]").boxed())])
}

/// Its conditions read nothing that it writes, without which no patch could be idempotent.
fn pod_patch() -> BoxedStrategy<Value> {
    let limits = || one_of("[{}, {cpu: 2}, {cpu: null}, {gpu: 1}]").boxed();
    let env = || named(one_of("[{}, {value: w}, {$patch: delete}, {$patch: replace}]").boxed());
    let data = some_of(vec![("tty", one_of("[true, null]").boxed()), ("limits", limits()), ("env", env())]);
    let template = some_of(vec![("+(tty)", one_of("[true]").boxed()), ("limits", limits()), ("env", env())]);
    let template = (template, select(&["(image)", "<(image)"][..]), one_of("[x, '*', '!x']"));
    let template = template.prop_map(|(mut template, anchor, pattern)| {
        template[anchor] = pattern;
        json!([template])
    });
    let list = prop_oneof![named(data), template].boxed();
    some_of(vec![("containers", list.clone()), ("unkeyed", list), ("limits", limits()), ("+(extra)", limits())])
}

fn operation() -> impl Strategy<Value = Value> {
    let segment = select(&["/a", "/name", "/volumes", "/0", "/1", "/-", "/-1", "/-9223372036854775808", "/~", "/"][..]);
    let pointer = vec(segment, 0..4).prop_map(|segments| segments.concat());
    (one_of("[add, add, add, remove, replace, move, copy, test]"), pointer.clone(), pointer, tree(FIELDS))
        .prop_map(|(op, path, from, value)| json!({"op": op, "path": path, "from": from, "value": value}))
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn merging_never_panics(target in tree(FIELDS), patch in tree(ANCHORED), plain in tree(FIELDS)) {
        static SCHEMAS: std::sync::LazyLock<Schemas> = std::sync::LazyLock::new(widgets);
        let built_in = Schemas::built_in();
        let _ = check_strategic(&patch);
        for shape in [shape(&SCHEMAS, "example.com/v1", "Widget"), shape(&built_in, "v1", "Pod"), Shape::UNKNOWN] {
            let merged = strategic_merge(&target, &patch, shape);
            prop_assert!(has_lists(&patch) || merged == merge_pod(&target, &patch));
            let _ = apply_configuration(&target, &plain, shape, true);
        }
    }

    #[test]
    fn merging_is_idempotent(target in pod(), patch in pod_patch()) {
        let once = merge_pod(&target, &patch).unwrap();
        prop_assert_eq!(merge_pod(&once, &patch).unwrap(), once);
    }

    #[test]
    fn merging_leaves_alone_what_is_not_named(target in pod(), patch in pod_patch()) {
        let merged = merge_pod(&target, &patch).unwrap();
        for (key, value) in target.as_object().unwrap() {
            prop_assert!(patch.get(key).is_some() || merged[key] == *value);
        }
        prop_assert_eq!(&merged["limits"]["disk"], &target["limits"]["disk"]);
        // New elements go first, so the old ones are the tail, in their order.
        let (before, after) = (items(&target["containers"]), items(&merged["containers"]));
        prop_assert!(after.len() >= before.len());
        for (old, new) in before.iter().rev().zip(after.iter().rev()) {
            let unnamed = |element: &Value| json!([element["name"], element["image"], element["limits"]["disk"]]);
            prop_assert_eq!(unnamed(old), unnamed(new));
            let may_name = |element: &Value| element["name"].is_null() || element["name"] == old["name"];
            prop_assert!(items(&patch["containers"]).iter().any(may_name) || old == new);
        }
    }

    #[test]
    fn json_patches_never_panic(target in tree(FIELDS), operations in vec(operation(), 0..4)) {
        for strictness in [Strictness::Lenient, Strictness::Strict] {
            let _ = json_patch(&target, &json!(operations), strictness);
        }
    }

    #[test]
    fn text_never_panics(parts in vec(select(&[
        "- op: add\n  path: /a\n  value: ", "{{ a }}", "{{", "}}", "[", "]", "{", "}", "\"", "'", ": ", ",", "\n", "- ",
        "é", "z", "0", "&x ", "*x", "\\", "#", "{\"components\":{\"schemas\":",
    ][..]), 0..8)) {
        let text = parts.concat();
        let _ = Schemas::from_openapi(text.as_bytes());
        let _ = JsonPatchTemplate::compile(&text).map(|template| template.render(&Variables::new(json!({"a": "["}))));
    }

    #[test]
    fn inserted_text_stays_data(data in "[-a01~/:#,'\"\\\\\n {}\\[\\]]{0,12}") {
        let template = JsonPatchTemplate::compile("- op: add\n  path: /m/{{ a }}\n  value: '{{ a }}'").unwrap();
        let operations = template.render(&Variables::new(json!({"a": data}))).unwrap();
        let patched = json_patch(&json!({"m": {}}), &operations, Strictness::Strict).unwrap();
        prop_assert_eq!(patched["m"].as_object().unwrap().values().collect::<Vec<_>>(), [&json!(data)]);
    }
}
