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

#[test]
fn lookups_for_many_triggers_share_a_watch_and_those_that_cannot_are_limited() {
    let cluster = running();
    let tenants: Vec<String> = (0..20).map(|index| format!("tenant-{index}")).collect();
    for tenant in &tenants {
        cluster.namespace(tenant, &["team"]);
        cluster.config_map(tenant, "input", tenant);
    }
    let own = json!([{"name": "input", "configMap": {"namespace": "{{ request.name }}", "name": "input"}}]);
    let copy = Rule::for_namespaces("copy", "team").with("context", own).config_map("output", "{{ input.data.value }}");
    cluster.policy("copy", [copy.generate_existing()]);
    tenants.iter().for_each(|tenant| cluster.await_value(&CONFIG_MAP.at(tenant, "output"), tenant));
    let settled = cluster.settle();
    let lists = cluster.audit().all().matching(|call| call.uri.contains("metadata.name%3Dinput"));
    assert!(lists.0.len() < tenants.len(), "{lists:#?}");
    tenants.iter().for_each(|tenant| cluster.set_value(&CONFIG_MAP.at(tenant, "input"), "edited"));
    tenants.iter().for_each(|tenant| cluster.await_value(&CONFIG_MAP.at(tenant, "output"), "edited"));
    assert_eq!(cluster.audit().since(settled).matching(|call| call.uri.contains("input")).0.len(), 0);

    let entry = json!({
        "list": format!("`{}`", json!((0..300).collect::<Vec<_>>())),
        "context": [{"name": "found", "apiCall": {"urlPath": "/api/v1/configmaps?labelSelector=n={{ element }}"}}],
        "preconditions": [{"key": "{{ length(found.items) }}", "operator": "Equals", "value": 1}],
        "apiVersion": "v1", "kind": "ConfigMap", "namespace": "default", "name": "never",
    });
    let greedy = Rule::for_namespaces("each", "greedy").with("generate", json!({"foreach": [entry]}));
    let policy = cluster.policy("greedy", [greedy]);
    cluster.namespace("greedy", &["greedy"]);
    cluster.await_failure(&policy, &["256 different lookups"]);
    let open_files = cluster.controller().metric("process_open_fds", &[]).unwrap();
    assert!(open_files < 50.0, "those watches take {open_files} open files");
}
