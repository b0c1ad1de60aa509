//! What becomes of downstreams when their policy is edited or deleted.

use crate::fixtures::*;

const ORPHAN: &str = "orphanDownstreamOnPolicyDelete";

#[test]
fn what_is_dropped_from_a_rule_or_source_disappears_downstream() {
    let cluster = running();
    cluster.namespace("platform", &[]);
    let source = CONFIG_MAP.at("platform", "bundle");
    cluster.api.create(&source, json!({"metadata": {"labels": {"old": "yes"}}, "data": {"kept": "1", "dropped": "2"}}));
    let ports =
        |numbers: &[u16]| numbers.iter().map(|port| json!({"port": port, "protocol": "TCP"})).collect::<Value>();
    let each_app = json!([{
        "list": "split(request.object.metadata.annotations.apps, ',')",
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "namespace": "{{ request.object.metadata.name }}",
        "name": "app-{{ element }}",
        "data": {"data": {"value": "{{ element }}"}},
    }]);
    let rules = |numbers: &[u16]| {
        let allow = json!({"spec": {"podSelector": {}, "ingress": [{"ports": ports(numbers)}]}});
        [
            Rule::for_namespaces("ports", "team").data(NETWORK_POLICY, "ports", allow),
            Rule::for_namespaces("copy", "team").clone_of(&source),
            Rule::for_namespaces("apps", "team").generate("foreach", each_app.clone()),
        ]
    };
    cluster.policy("shrinking", rules(&[80, 443]));
    let namespace = NAMESPACE.named("shop");
    cluster
        .api
        .create(&namespace, json!({"metadata": {"labels": {"team": "true"}, "annotations": {"apps": "web,db"}}}));
    let (network_policy, copy) = (NETWORK_POLICY.at("shop", "ports"), CONFIG_MAP.at("shop", "bundle"));
    cluster.api.await_field(&network_policy, "/spec/ingress/0/ports", ports(&[80, 443]));
    cluster.api.await_field(&copy, &label("old"), "yes");
    cluster.await_value(&CONFIG_MAP.at("shop", "app-web"), "web");
    cluster.await_value(&CONFIG_MAP.at("shop", "app-db"), "db");
    let settled = cluster.settle();

    cluster.policy("shrinking", rules(&[443]));
    cluster.api.await_field(&network_policy, "/spec/ingress/0/ports", ports(&[443]));
    cluster.api.patch(&source, json!({"metadata": {"labels": {"old": null}}, "data": {"dropped": null}}));
    cluster.api.await_field(&copy, "/data", json!({"kept": "1"}));
    assert_eq!(cluster.api.field(&copy, &label("old")), Value::Null);
    cluster.annotate(&namespace, "apps", "web");
    cluster.api.await_gone(&CONFIG_MAP.at("shop", "app-db"));

    cluster.settle();
    assert_eq!(cluster.audit().since(settled).downstream_writes().verbs(), ["update", "update", "delete"]);
}

#[test]
fn a_renamed_rule_keeps_its_downstream_and_an_edited_target_is_released() {
    let cluster = running();
    cluster.policy("renamed", [Rule::for_namespaces("before", "team").config_map("kept", "")]);
    cluster.policy("retargeted", [Rule::for_namespaces("rule", "team").config_map("old-target", "")]);
    cluster.namespace("shop", &["team"]);
    let [kept, old_target, new_target] = ["kept", "old-target", "new-target"].map(|name| CONFIG_MAP.at("shop", name));
    cluster.api.await_object(&kept);
    cluster.api.await_object(&old_target);

    cluster.policy("renamed", [Rule::for_namespaces("after", "team").config_map("kept", "")]);
    cluster.policy("retargeted", [Rule::for_namespaces("rule", "team").config_map("new-target", "")]);

    cluster.api.await_field(&kept, &label("generate.kyverno.io/rule-name"), "after");
    cluster.api.await_object(&new_target);
    cluster.await_released(&old_target);
    cluster.settle();
    cluster.audit().all().downstream_deletes().assert_none();
}

#[test]
fn deleting_a_rule_or_policy_deletes_data_and_keeps_clones_unless_told_otherwise() {
    let cluster = running();
    cluster.namespace("platform", &[]);
    let rule = |name| Rule::for_namespaces(name, "team");
    let data = |name| rule(name).config_map(name, "");
    let clone = |name| rule(name).clone_of(&cluster.config_map("platform", name, ""));
    let lasting_rules = [
        data("data"),
        data("orphaned-data").generate(ORPHAN, true),
        data("unsynchronized").unsynchronized(),
        clone("clone"),
        clone("owned-clone").generate(ORPHAN, false),
    ];
    let removed_rules = [data("removed"), data("orphaned-removed").generate(ORPHAN, true)];
    let policy = cluster.policy("doomed", lasting_rules.iter().chain(&removed_rules).cloned());
    cluster.namespace("shop", &["team"]);
    let await_only = |wanted: &[&str]| {
        eventually(&format!("the namespace holds just {wanted:?}"), || {
            cluster
                .api
                .list(CONFIG_MAP, "shop")
                .iter()
                .map(|found| &found["metadata"]["name"])
                .eq(wanted.iter().copied())
        });
    };
    await_only(&["clone", "data", "orphaned-data", "orphaned-removed", "owned-clone", "removed", "unsynchronized"]);

    cluster.policy("doomed", lasting_rules);
    await_only(&["clone", "data", "orphaned-data", "orphaned-removed", "owned-clone", "unsynchronized"]);
    cluster.api.delete(&policy);
    await_only(&["clone", "orphaned-data", "orphaned-removed", "unsynchronized"]);

    eventually("the policy's ledger and UpdateRequests are gone", || {
        [CONFIG_MAP, UPDATE_REQUEST].into_iter().all(|kind| cluster.api.list(kind, OWN_NAMESPACE).is_empty())
    });
    cluster.settle();
    assert_eq!(cluster.audit().all().downstream_deletes().count(), 3);
}
