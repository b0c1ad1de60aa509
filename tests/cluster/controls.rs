//! A policy's `offshoot.dev/` annotations.

use crate::fixtures::*;

#[test]
fn a_suspended_policy_writes_nothing_until_it_is_resumed_and_retry_cuts_a_backoff_short() {
    let cluster = running();
    let log = cluster.config_map("default", "log", "");
    let chosen = json!({"kinds": ["Namespace"], "names": ["added"]});
    let rules = [
        Rule::for_namespaces("defaults", "team").config_map("settings", "ours"),
        Rule::patching("log", chosen, log.as_target()).append("x"),
    ];
    let policy = cluster.policy("settings", rules);
    let [edited, left] = ["edited", "left"].map(|name| {
        cluster.namespace(name, &["team"]);
        cluster.await_value(&CONFIG_MAP.at(name, "settings"), "ours");
        CONFIG_MAP.at(name, "settings")
    });

    cluster.annotate(&policy, "offshoot.dev/suspend", "true");
    cluster.await_message(&policy, &["suspended"]);
    let mark = cluster.audit().mark();
    cluster.set_value(&edited, "theirs");
    cluster.remove_label(&NAMESPACE.named("left"), "team");
    cluster.namespace("added", &["team"]);
    cluster.settle();
    cluster.audit().since(mark).downstream_writes().assert_none();

    cluster.annotate(&policy, "offshoot.dev/suspend", "false");
    cluster.await_value(&edited, "ours");
    cluster.api.await_gone(&left);
    cluster.await_value(&CONFIG_MAP.at("added", "settings"), "ours");
    cluster.await_value(&log, "x");

    // Five failures put the next try at least four seconds off, and the one after that eight.
    let closed = cluster.namespace("closed", &[]);
    cluster.refuse_config_maps("closed");
    cluster.set_label(&closed, "team", "true");
    let attempts = || cluster.audit().all().in_namespace("closed").downstream_writes().count();
    for attempt in 5..=12 {
        eventually("it is tried again", || attempts() >= attempt);
        cluster.annotate(&policy, "offshoot.dev/retry", &attempt.to_string());
    }
}

#[test]
fn copies_are_shaped_by_annotations_in_either_language() {
    let cluster = running();
    let source = CONFIG_MAP.at("default", "bundle");
    let metadata = json!({
        "labels": {"app.kubernetes.io/instance": "hub", "internal": "true", "kept": "true"},
        "annotations": {"meta.helm.sh/release-name": "hub", "argocd.argoproj.io/tracking-id": "hub"},
    });
    cluster.api.create(&source, json!({"metadata": metadata, "data": {"value": "first", "count": "1"}}));
    let classic = cluster.policy("classic", [Rule::for_namespaces("copy", "classic").clone_of(&source)]);
    let cel = cluster.submit(
        GENERATING_POLICY.named("cel"),
        generating("cel", &["resource.Get('v1', 'configmaps', 'default', 'bundle')"]),
    );
    let controls = json!({
        "offshoot.dev/add-labels": "owner=platform",
        "offshoot.dev/strip-labels": "intern*",
        "offshoot.dev/ignore-paths": "/data/count",
    });
    let copies = [classic, cel].map(|policy| {
        cluster.namespace(&policy.name, &[&policy.name]);
        let copy = CONFIG_MAP.at(&policy.name, "bundle");
        cluster.api.await_field(&copy, &label("internal"), "true");
        cluster.api.patch(&policy, json!({"metadata": {"annotations": controls}}));
        cluster.api.await_field(&copy, &label("owner"), "platform");
        let marks = cluster.api.field(&copy, "/metadata");
        assert_eq!(marks["labels"]["kept"], "true");
        assert!(["\"hub\"", "internal\":\"true"].iter().all(|text| !marks.to_string().contains(text)), "{marks}");
        copy
    });

    let settled = cluster.settle();
    copies.iter().for_each(|copy| drop(cluster.api.patch(copy, json!({"data": {"count": "7"}}))));
    cluster.assert_silent_since(settled);
    cluster.set_value(&source, "second");
    copies.iter().for_each(|copy| cluster.api.await_field(copy, "/data", json!({"value": "second", "count": "7"})));
}
