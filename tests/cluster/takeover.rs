//! Taking over from Kyverno's background controller, and giving way to it.

use crate::fixtures::*;

fn rules(source: &Address) -> [Rule; 4] {
    let rule = |name| Rule::for_namespaces(name, "team");
    [
        rule("settings").config_map("settings", "{{ request.name }}"),
        rule("copy").clone_of(source),
        // The server adds policyTypes.
        rule("deny").data(NETWORK_POLICY, "deny", json!({"spec": {"podSelector": {}}})),
        rule("password").config_map("password", "{{ random('[a-z]{12}') }}"),
    ]
}

/// What Kyverno would have generated in a new namespace. With `by_name`, under its older labels.
fn generate_as_kyverno(cluster: &Cluster, namespace: &str, by_name: bool) {
    let uid = cluster.api.uid(&cluster.namespace(namespace, &["team"]));
    let create = |kind: Kind, name: &str, rule: &str, mut body: Value| {
        let mut labels = kyverno_labels(if rule.is_empty() { "limits" } else { "tenants" }, rule, &uid);
        let own = labels.as_object_mut().unwrap();
        own.retain(|key, _| !(by_name && key.ends_with("trigger-uid")));
        own.retain(|key, _| !(rule.is_empty() && (key.ends_with("rule-name") || key.ends_with("policy-namespace"))));
        own.extend((by_name || rule.is_empty()).then(|| ("generate.kyverno.io/trigger-name".into(), namespace.into())));
        own.extend((rule == "copy").then(|| ("generate.kyverno.io/source-uid".into(), "some-uid".into())));
        body["metadata"] = json!({"labels": labels});
        cluster.api.create(&kind.at(namespace, name), body);
    };
    create(CONFIG_MAP, "settings", "settings", json!({"data": {"value": namespace}}));
    create(CONFIG_MAP, "bundle", "copy", json!({"data": {"value": "first"}}));
    create(NETWORK_POLICY, "deny", "deny", json!({"spec": {"podSelector": {}}}));
    create(CONFIG_MAP, "password", "password", json!({"data": {"value": "kyvernosdraw"}}));
    create(CONFIG_MAP, "limits", "", json!({"data": {"value": "5"}}));
}

#[test]
fn a_trial_and_a_takeover_write_only_what_is_wrong() {
    let mut cluster = installed();
    let lease = cluster.hold_kyvernos_lease(OWN_NAMESPACE);
    let source = cluster.config_map("default", "bundle", "first");
    let policy = cluster.submit_policy("tenants", rules(&source));
    cluster.submit(GENERATING_POLICY.named("limits"), generating("team", &[&cel_config_map("limits", "'5'")]));
    for (namespace, by_name) in [("right", false), ("older", true), ("drifted", false)] {
        generate_as_kyverno(&cluster, namespace, by_name);
    }
    let opened = NETWORK_POLICY.at("drifted", "deny");
    cluster.api.patch(&opened, json!({"spec": {"ingress": [{}]}}));
    cluster.api.delete(&CONFIG_MAP.at("drifted", "settings"));
    let stray = CONFIG_MAP.at("default", "settings");
    cluster.api.create(&stray, json!({"metadata": {"labels": kyverno_labels("tenants", "settings", &json!("gone"))}}));
    let stored = |calls: audit::Calls| calls.writes().matching(|call| !call.uri.contains("dryRun"));

    let beside = ["--kyverno-namespace=offshoot", "--lease-name=kyverno-background-controller"].map(String::from);
    cluster.launch.flags = [&beside[..], &["--dry-run".into()]].concat();
    cluster.start();
    eventually("the trial has its totals", || {
        cluster.log().contains("would create 1, change 1 and delete 0; 0 would fail")
    });
    assert!(cluster.log().contains("would update NetworkPolicy drifted/deny"));
    cluster.stop();

    cluster.launch.flags = beside.into();
    cluster.start();
    eventually("it says that Kyverno is at work", || {
        cluster.controller().metric("offshoot_kyverno_active", &[]) == Some(1.0)
    });
    cluster.settle();
    stored(cluster.audit().all()).assert_none();

    cluster.stop_renewing(&lease);
    cluster.api.await_field(&opened, "/spec/ingress", Value::Null);
    cluster.await_value(&CONFIG_MAP.at("drifted", "settings"), "drifted");
    cluster.await_healthy(&policy);
    let settled = cluster.settle();
    assert_eq!(stored(cluster.audit().all().downstream_writes()).count(), 2);
    cluster.restart();
    cluster.settle();
    cluster.audit().since(settled).writes().assert_none();

    // What was adopted is kept in step and cleaned up like the rest, and its password stays.
    let password = CONFIG_MAP.at("right", "password");
    cluster.api.patch(&password, json!({"data": {"added": "entry"}}));
    cluster.api.await_field(&password, "/data", json!({"value": "kyvernosdraw"}));
    cluster.set_value(&source, "second");
    cluster.await_value(&CONFIG_MAP.at("older", "bundle"), "second");
    cluster.remove_label(&NAMESPACE.named("older"), "team");
    ["settings", "limits"].into_iter().for_each(|name| cluster.api.await_gone(&CONFIG_MAP.at("older", name)));
    cluster.stop();
    cluster.api.delete(&policy);
    cluster.start();
    cluster.api.await_gone(&CONFIG_MAP.at("right", "settings"));
    cluster.settle();
    assert!(cluster.api.exists(&stray), "labels alone prove nothing");
    assert!(cluster.api.exists(&CONFIG_MAP.at("right", "bundle")));
}

#[test]
fn a_standalone_install_gives_way_to_kyverno_and_the_overlay_leaves_kyvernos_objects_alone() {
    let cluster = running();
    cluster.policy("settings", [Rule::for_namespaces("defaults", "team").config_map("settings", "ours")]);
    cluster.namespace("kyverno", &[]);
    let settled = cluster.settle();
    let lease = cluster.hold_kyvernos_lease("kyverno");
    eventually("it says so", || cluster.log().contains("Kyverno's background controller holds its Lease"));
    cluster.namespace("blue", &["team"]);
    cluster.settle();
    cluster.audit().since(settled).writes().assert_none();
    cluster.stop_renewing(&lease);
    cluster.await_value(&CONFIG_MAP.at("blue", "settings"), "ours");

    let overlay = project_path("deploy/kyverno");
    let applied =
        cluster.plane.kubectl(&["apply", "--dry-run=client", "--output=name", "--kustomize", &overlay]).unwrap();
    let is_kyvernos =
        |name: &str| ["customresource", "namespace/", "serviceaccount/"].iter().any(|kind| name.starts_with(kind));
    assert!(applied.lines().all(|name| name.contains("/offshoot") && !is_kyvernos(name)), "{applied}");
}
