use serde_json::{Value, json};

use super::{Variables, yaml};
use crate::expr::{Reads, Template};
use crate::patch::{Error, JsonPatchTemplate};

const SNEAKY: &str = "x\"}, {\"op\": \"remove\", \"path\": \"/a\n- op: remove\n  path: /b # {{ count }}'";

fn render(text: &str) -> Result<Value, Error> {
    JsonPatchTemplate::compile(text)?.render(&Variables::new(json!({
        "count": 3, "digits": "3", "flag": "true", "word": "web", "map": {"a": 1}, "json": "{\"a\": 1}",
        "sneaky": SNEAKY, "key": "a/b~c~1d~0~", "pointer": "/spec/l/0", "verb": "remove",
        "operations": [{"op": "remove", "path": "/a"}], "text": r#"[{"op": "remove", "path": "/a"}]"#,
    })))
}

#[test]
fn values_keep_to_their_scalar() {
    for (written, expected) in [
        ("{{ count }}", json!(3)),
        ("{{ digits }} # {{ not valid }}", json!(3)),
        ("{{ flag }}", json!(true)),
        ("{{ word }}", json!("web")),
        ("{{ map }}", json!({"a": 1})),
        ("{{ json }}", json!({"a": 1})),
        ("\"{{ count }}\"", json!("3")),
        ("'{{ map }}'", json!(r#"{"a":1}"#)),
        ("{{ count }}{{ count }}.{{ count }}", json!("33.3")),
        ("z{{ count }}z {{ count }}", json!("z3z 3")),
        ("{{ sneaky }}", json!(SNEAKY)),
        ("\"{{ sneaky }}\"", json!(SNEAKY)),
        ("|\n    {{ count }}\n", json!("3\n")),
        ("[{{ count }},{{ word }}, {k: {{ count }}}]", json!([3, "web", {"k": 3}])),
        ("\n    {{ word }}: {{ map.\"a\" }}", json!({"web": 1})),
        (r"'\{{ word }} \$(A) $(B)'", json!("{{ word }} $(A) $(B)")),
        ("[0644, yes, off, y, 'yes', ~, 1.5]", json!([420, true, false, true, "yes", null, 1.5])),
    ] {
        let found = render(&format!("- op: add\n  path: /a\n  value: {written}"));
        assert_eq!(found, Ok(json!([{"op": "add", "path": "/a", "value": expected}])), "{written}");
    }
}

#[test]
fn json_text_works_alike() {
    let found = render(r#"[{"op":"add","path":"/a","value":[{{count}},"{{count}}","{{sneaky}}",{"k":{{map}}}]}]"#);
    assert_eq!(found, Ok(json!([{"op": "add", "path": "/a", "value": [3, "3", SNEAKY, {"k": {"a": 1}}]}])));
}

#[test]
fn paths_keep_to_their_segment() {
    for (written, expected) in [
        ("/l/{{ count }}/a", "/l/3/a"),
        ("'/m/{{ key }}'", "/m/a~1b~0c~1d~0~0"),
        ("{{ pointer }}", "/spec/l/0"),
        ("'{{ pointer }}/{{ pointer }}'", "/spec/l/0/~1spec~1l~10"),
    ] {
        let found = render(&format!("- op: copy\n  from: {written}\n  path: {written}"));
        assert_eq!(found, Ok(json!([{"op": "copy", "from": expected, "path": expected}])), "{written}");
    }
}

#[test]
fn a_placeholder_may_give_operations_but_not_as_text() {
    for text in ["{{ operations }}\n", "- {{ operations[0] }}", "- {op: {{ verb }}, path: /a}"] {
        assert_eq!(render(text), Ok(yaml("[{op: remove, path: /a}]")), "{text}");
    }
    assert_eq!(render("{{ parse_yaml(text) }}"), render("{{ operations }}"));
    assert!(render("{{ text }}").is_err());
}

#[test]
fn mistakes_show_at_compile_time() {
    for (text, field) in [
        ("", ""),
        ("op: add", ""),
        ("- [", ""),
        ("- add", "[0]"),
        ("- {op: put, path: /a}", "[0].op"),
        ("- {op: add, path: '/{{ a }}'}", "[0].value"),
        ("- {op: move, path: /a}", "[0].from"),
        ("- {op: remove}", "[0].path"),
        ("- {op: remove, path: 'a/{{ a }}'}", "[0].path"),
        ("- {op: add, path: /a, value: {{ a b }} }", "[0].value"),
        ("- {op: remove, path: /a, '{{ a }}': b}", "[0]"),
    ] {
        assert_eq!(JsonPatchTemplate::compile(text).unwrap_err().field, field, "{text}");
    }
    assert_eq!(render("- {op: add, path: /a, value: {{ absent }} }").unwrap_err().field, "[0].value");
}

#[test]
fn tells_what_it_reads() {
    let mut reads = Reads::default();
    let text = "- {op: add, path: '/{{ a.b }}', value: {{ c }} } # {{ d }}";
    JsonPatchTemplate::compile(text).unwrap().reads(&mut reads);
    assert_eq!(json!(reads.paths), yaml("[[a, b], [c]]"));
}

#[test]
fn in_a_strategic_patch_at_is_the_targets_value() {
    let template = Template::compile_patch(&yaml("{patch: {data: {+(a): '{{ @ }}!'}}}"), &["patch"]).unwrap();
    let scope = Variables::new(yaml("{target: {data: {a: old}}}"));
    assert_eq!(template.render(&scope), Ok(yaml("{data: {+(a): old!}}")));
}
