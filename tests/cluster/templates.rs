//! What goes into a downstream: names, text from triggers, and looked-up data.

use crate::fixtures::*;

#[test]
fn every_legal_name_works_and_an_illegal_one_shows_the_servers_complaint() {
    let cluster = running();
    let roles = || json!({"kinds": ["Role"]});
    let name = "{{ request.object.metadata.name }}";
    let binding = json!({"roleRef": {"apiGroup": ROLE.group(), "kind": "Role", "name": name}});
    let legal = cluster.policy("legal", [Rule::for_objects("bind", roles()).data(ROLE_BINDING, name, binding)]);
    let illegal = cluster.policy("illegal", [Rule::for_objects("note", roles()).config_map(name, "")]);
    cluster.namespace("shop", &[]);
    let longest = "n".repeat(253);
    let names = ["a_b", "system:x:y", &longest];

    for name in names {
        cluster.api.create(&ROLE.at("shop", name), json!({}));
        cluster.api.await_field(&ROLE_BINDING.at("shop", name), "/roleRef/name", name);
    }
    cluster.api.await_object(&CONFIG_MAP.at("shop", &longest));
    cluster.await_failure(&illegal, &["RFC 1123 subdomain"]);
    cluster.await_healthy(&legal);

    for name in names {
        cluster.api.delete(&ROLE.at("shop", name));
        cluster.api.await_gone(&ROLE_BINDING.at("shop", name));
    }
    cluster.await_no_failure(&illegal);
}

#[test]
fn text_from_a_trigger_source_or_lookup_is_never_evaluated() {
    const TEXT: &str = r"{{ request.object.metadata.uid }} $(./../name) \{{ unclosed";
    let cluster = running();
    cluster.namespace("platform", &[]);
    let source = cluster.config_map("platform", "cloned", TEXT);
    let lookup = json!([{"name": "found", "configMap": {"namespace": "platform", "name": "cloned"}}]);
    let variable = json!([{"name": "note", "variable": {"jmesPath": "request.object.metadata.annotations.note"}}]);
    let rule = |name| Rule::for_namespaces(name, "team");
    let rules = [
        rule("direct").config_map("direct", "{{ request.object.metadata.annotations.note }}"),
        rule("variable").with("context", variable).config_map("variable", "<{{ note }}>"),
        rule("lookup").with("context", lookup).config_map("lookup", "{{ found.data.value }}"),
        rule("cloned").clone_of(&source),
    ];
    cluster.policy("verbatim", rules);

    let metadata = json!({"labels": {"team": "true"}, "annotations": {"note": TEXT}});
    cluster.api.create(&NAMESPACE.named("shop"), json!({"metadata": metadata}));

    for name in ["direct", "lookup", "cloned"] {
        cluster.await_value(&CONFIG_MAP.at("shop", name), TEXT);
    }
    cluster.await_value(&CONFIG_MAP.at("shop", "variable"), &format!("<{TEXT}>"));
}

#[test]
fn a_downstream_follows_what_its_rule_looks_up() {
    let cluster = running();
    cluster.namespace("platform", &[]);
    let size = cluster.config_map("platform", "quota-size", "10");
    let context = json!([
        {"name": "size", "configMap": {"namespace": "platform", "name": "quota-size"}},
        {"name": "overrides", "apiCall": {
            "urlPath": "/api/v1/namespaces/{{ request.object.metadata.name }}/resourcequotas",
            "jmesPath": "items[?metadata.name == 'override'] | length(@)",
        }},
    ]);
    let rule = Rule::for_namespaces("default", "team")
        .with("context", context)
        .only_if_equal("{{ overrides }}", 0)
        .data(QUOTA, "default", json!({"spec": {"hard": {"pods": "{{ size.data.value }}"}}}));
    cluster.policy("quota", [rule]);
    cluster.namespace("shop", &["team"]);
    let [default, own] = ["default", "override"].map(|name| QUOTA.at("shop", name));
    cluster.api.await_field(&default, "/spec/hard/pods", "10");

    cluster.set_value(&size, "20");
    cluster.api.await_field(&default, "/spec/hard/pods", "20");
    cluster.api.create(&own, json!({"spec": {"hard": {"pods": "99"}}}));
    cluster.api.await_gone(&default);
    cluster.api.delete(&own);
    cluster.api.await_field(&default, "/spec/hard/pods", "20");

    cluster.assert_silent_since(cluster.settle());
}
