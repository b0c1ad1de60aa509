use serde_json::{Value, json};

use super::{TestScope, dotted_paths};
use crate::expr::{FieldError, Template};

fn scope() -> TestScope {
    TestScope::new(json!({
        "name": "web", "field": "app", "count": 3.0, "nothing": null, "sneaky": "{{ name }} $(../x)",
        "labels": {"tier": "<1>", "app": "shop"},
        "request": {"object": {"spec": {"ports": [{"a.b": "http"}]}}},
    }))
}

fn render(document: Value) -> Result<Value, FieldError> {
    Template::compile(&document)?.render(&scope())
}

#[test]
fn renders_strings() {
    for (text, expected) in [
        ("{{count}}", json!(3)),
        ("{{ nothing }}", json!(null)),
        ("{{- name }}", json!("web")),
        (" {{ count }}", json!(" 3")),
        ("{{ name }}{{ nothing }}", json!("webnull")),
        ("={{ labels }}", json!(r#"={"app":"shop","tier":"\u003c1\u003e"}"#)),
        ("{{ labels.{{ field }} }}", json!("shop")),
        ("{{{n: name}}}", json!({"n": "web"})),
        ("{{ absent || `{}` }}", json!({})),
        (r#"{{ name || "" }}"#, json!("web")),
        (r#"{{ absent || "false" }}"#, json!(null)),
        ("{{ absent || false || null }}", json!(null)),
        ("{{ absent || [] }}", json!(null)),
        (r#"{"n":{{ count }}}"#, json!(r#"{"n":3}"#)),
        ("{{ time_add('{{ time_now_utc() }}','4h') | time_to_cron(@) }}", json!("4 7 2 1 3")),
        (r"\{{ a {{ name }} }}", json!("{{ a web }}")),
        (r"\{{ open", json!("{{ open")),
        ("{{ {a: {b: c} } }}", json!("{{ {a: {b: c} } }}")),
        (r"\$(A)/\$(B) $(echo hi)", json!("$(A)/$(B) $(echo hi)")),
        ("", json!("")),
    ] {
        assert_eq!(render(json!(text)), Ok(expected), "{text}");
    }
}

#[test]
fn inserted_data_is_not_scanned() {
    let rendered = render(json!(["{{ sneaky }}", "-{{ sneaky }}", "{{ [sneaky] }}", "{{ '{{ sneaky }}' }}"]));
    let sneaky = "{{ name }} $(../x)";
    assert_eq!(rendered, Ok(json!([sneaky, format!("-{sneaky}"), [sneaky], sneaky])));
}

#[test]
fn renders_keys() {
    let document = json!({"{{ name }}": 1, "web": 2, "{{ nothing }}": 3, "n{{ count }}": 4});
    assert_eq!(render(document), Ok(json!({"web": 1, "{{ nothing }}": 3, "n3": 4})));
    assert_eq!(
        render(json!({"{{ count }}": 1})).unwrap_err().to_string(),
        "{{ count }}: a key must be a string, not number"
    );
}

#[test]
fn errors_name_their_field() {
    for text in ["{{ absent }}", "{{ nope() }}", "{{ keys(@) }}", "{{}}", "$(VAR)"] {
        let error = render(json!({"spec": {"ports": [{"name": text}]}})).unwrap_err();
        assert_eq!(error.field, "spec.ports[0].name", "{text}");
    }
    assert_eq!(render(json!("{{ absent }}")).unwrap_err().field, "");
}

#[test]
fn references_resolve_against_the_root() {
    let root = json!({"limit": 5, "parts": [{"+(a)": "{{ name }}", "b": "$(../a)!", "c": "$(<=/limit)"}]});
    let template = Template::compile_within(&root, &["parts", "0"]).unwrap();
    assert_eq!(template.render(&scope()), Ok(json!({"+(a)": "web", "b": "web!", "c": "<=5.000000"})));
    assert_eq!(Template::compile_within(&root, &["parts", "1"]).unwrap().literal(), Some(&Value::Null));
}

#[test]
fn at_is_the_triggers_value_in_the_same_place() {
    let root = json!({"data": {"spec": {"ports": [{"+(a.b)": "{{ @ }}-{{ to_upper('{{@}}') }}"}]}}});
    let template = Template::compile_within(&root, &["data"]).unwrap();
    assert_eq!(template.render(&scope()), Ok(json!({"spec": {"ports": [{"+(a.b)": "http-HTTP"}]}})));
    assert_eq!(dotted_paths(|out| template.reads(out)), ["request.object.spec.ports"]);
}

#[test]
fn a_document_without_placeholders_is_literal() {
    let template = Template::compile(&json!({r"\{{ k }}": [r"\$(A)", 1]})).unwrap();
    assert_eq!(template.literal(), Some(&json!({"{{ k }}": ["$(A)", 1]})));
    assert_eq!(Template::compile(&json!({"{{ k }}": 1})).unwrap().literal(), None);
}

#[test]
fn text_rendering_escapes_every_insertion() {
    let escape = |before: &str, inserted: &str| format!("<{}:{inserted}>", before.len());
    let render = |document| Template::compile(&document).unwrap().render_text(&scope(), &escape);
    assert_eq!(render(json!("/a/{{ name }}?n={{ count }}")).unwrap(), "/a/<3:web>?n=<13:3>");
    assert_eq!(render(json!("{{ name }}")).unwrap(), "<0:web>");
    assert_eq!(render(json!("/a")).unwrap(), "/a");
    assert!(render(json!(["/a"])).is_err());
}
