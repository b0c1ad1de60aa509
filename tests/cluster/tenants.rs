//! A tenant stays in its namespace, and cannot get out from under a cluster policy.

use crate::fixtures::*;
use crate::support::service::Service;

fn tenant_rule() -> Rule {
    Rule::for_objects("rule", json!({"kinds": ["ServiceAccount"]}))
}

fn tenant_policy(cluster: &Cluster, name: &str, rule: Rule) -> Address {
    let spec = json!({"rules": [rule.json], "generateExisting": true, "mutateExistingOnPolicyUpdate": true});
    cluster.submit(POLICY.at("tenant", name), spec)
}

/// Rules that reach into the namespace `other`, by name and by each route.
fn rules_reaching(other: &str, service: &Service) -> Vec<(&'static str, Rule)> {
    let looking_up = |entry| tenant_rule().with("context", json!([entry])).config_map("loot", "{{ to_string(found) }}");
    let calling = |path: String| looking_up(json!({"name": "found", "apiCall": {"urlPath": path}}));
    let each =
        json!([{"list": "['x']", "apiVersion": "v1", "kind": "ConfigMap", "namespace": other, "name": "planted"}]);
    let posting = |path: String| looking_up(json!({"name": "found", "apiCall": {"urlPath": path, "method": "POST"}}));
    let patching = |target| Rule::patching("rule", json!({"kinds": ["ServiceAccount"]}), target).append("planted");
    vec![
        ("patch", patching(CONFIG_MAP.at(other, "private").as_target())),
        ("patch-glob", patching(CONFIG_MAP.at(&format!("{other}*"), "private").as_target())),
        ("patch-namespace", patching(NAMESPACE.named(other).as_target())),
        ("post", posting(format!("/api/v1/namespaces/{other}/configmaps"))),
        ("post-token", posting("/api/v1/namespaces/tenant/serviceaccounts/app/token".into())),
        ("service", looking_up(json!({"name": "found", "apiCall": {"service": {"url": service.url}}}))),
        ("global", looking_up(json!({"name": "found", "globalReference": {"name": other}}))),
        ("target", tenant_rule().config_map("planted", "").generate("namespace", other)),
        ("foreach", tenant_rule().generate("foreach", each)),
        ("clone", tenant_rule().clone_of(&CONFIG_MAP.at(other, "private"))),
        ("config-map", looking_up(json!({"name": "found", "configMap": {"namespace": other, "name": "private"}}))),
        ("path", calling(format!("/api/v1/namespaces/{other}/configmaps/private"))),
        ("dots", calling(format!("/api/v1/namespaces/tenant/../{other}/configmaps/private"))),
        ("encoded-dots", calling(format!("/api/v1/namespaces/tenant/%2e%2e/{other}/configmaps/private"))),
        ("query", calling(format!("/api/v1/namespaces/{other}/configmaps?x=/namespaces/tenant/"))),
        ("all-namespaces", calling("/api/v1/configmaps?x=/namespaces/tenant/".into())),
    ]
}

#[test]
fn a_namespaced_policy_reaches_nothing_outside_its_namespace() {
    const PRIVATE: &str = "for-the-neighbour-only";
    let (mut cluster, service) = (installed(), Service::answering(json!(PRIVATE)));
    cluster.launch.flags = vec!["--allow-service-addresses=127.0.0.1".into()];
    [CLUSTER_ROLE, NAMESPACE].into_iter().for_each(|kind| cluster.grant(kind, READ_AND_WRITE));
    cluster.start();
    cluster.namespace("neighbour", &[]);
    cluster.config_map("neighbour", "private", PRIVATE);
    cluster.namespace("tenant", &[]);
    cluster
        .api
        .create(&SERVICE_ACCOUNT.at("tenant", "app"), json!({"metadata": {"annotations": {"other": "neighbour"}}}));
    cluster.api.create(&SERVICE_ACCOUNT.at("neighbour", "app"), json!({}));

    let mut refused = Vec::new();
    for (style, other) in [("literal", "neighbour"), ("computed", "{{ request.object.metadata.annotations.other }}")] {
        for (route, rule) in rules_reaching(other, &service) {
            refused.push(tenant_policy(&cluster, &format!("{style}-{route}"), rule));
        }
    }
    refused.push(tenant_policy(&cluster, "cluster-scoped", tenant_rule().data(CLUSTER_ROLE, "planted", json!({}))));
    refused.push(tenant_policy(&cluster, "denied-kind", tenant_rule().data(QUOTA, "generous", json!({}))));
    let list = json!({"namespace": "neighbour", "kinds": ["v1/ConfigMap"]});
    tenant_policy(&cluster, "clone-list", tenant_rule().clone_list(list));
    let allowed = tenant_policy(&cluster, "allowed", tenant_rule().config_map("allowed", ""));

    cluster.await_healthy(&allowed);
    cluster.api.await_object(&CONFIG_MAP.at("tenant", "allowed"));
    for policy in &refused {
        eventually(&format!("{policy} says that it is refused"), || {
            cluster.message(policy).as_str().is_some_and(|message| message != "Ready")
        });
    }
    cluster.await_failure(&POLICY.at("tenant", "computed-target"), &["neighbour", "ClusterPolicy"]);
    cluster.settle();
    let calls = cluster.audit().all();
    assert_eq!(calls.downstream_writes().verbs(), ["create"], "{:#?}", calls.downstream_writes());
    calls.matching(|call| ["..", "%2e", "x="].iter().any(|trick| call.uri.contains(trick))).assert_none();
    assert!(!cluster.everything_reported().contains(PRIVATE));
    assert_eq!(service.requests(), [] as [String; 0]);

    for list in [json!({"kinds": ["v1/ConfigMap"]}), json!({"namespace": "tenant", "kinds": ["v1/Namespace"]})] {
        let spec = json!({"rules": [tenant_rule().clone_list(list.clone()).json]});
        let reply = cluster.api.try_create(&POLICY.at("tenant", "unscoped"), "", json!({"spec": spec}));
        assert_eq!(reply.code, 422, "{list}: {}", reply.body);
    }
}

#[test]
fn a_cluster_policy_holds_whatever_a_tenant_writes() {
    let cluster = running();
    let namespace = cluster.namespace("tenant", &[]);
    cluster.set_label(&namespace, MANAGED_BY, "kyverno");
    cluster.api.create(&SERVICE_ACCOUNT.at("tenant", "app"), json!({}));
    let open = json!({"spec": {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]}});
    let older = tenant_policy(&cluster, "open-up", tenant_rule().data(NETWORK_POLICY, "deny", open));
    let downstream = NETWORK_POLICY.at("tenant", "deny");
    cluster.api.await_object(&downstream);

    let closed = json!({"podSelector": {}, "policyTypes": ["Egress"]});
    cluster.policy(
        "isolate",
        [Rule::for_namespaces("deny", "team").data(NETWORK_POLICY, "deny", json!({"spec": closed}))],
    );
    cluster.set_label(&namespace, "team", "true");
    cluster.api.await_field(&downstream, "/spec", closed.clone());
    cluster.await_failure(&older, &["isolate"]);

    let allow_all = json!({"egress": [{}]});
    cluster.api.patch(&downstream, json!({"metadata": {"labels": null}, "spec": allow_all}));
    cluster.api.await_field(&downstream, "/spec", closed.clone());
    assert_eq!(cluster.api.field(&downstream, &label("generate.kyverno.io/policy-name")), "isolate");

    cluster.api.patch_as("offshoot", &downstream, json!({"spec": allow_all}));
    cluster.api.await_field(&downstream, "/spec", closed);
}

#[test]
fn an_edit_under_our_field_managers_name_is_undone_after_downtime_too() {
    let mut cluster = running();
    let closed = json!({"podSelector": {}, "policyTypes": ["Egress"]});
    cluster.policy(
        "isolate",
        [Rule::for_namespaces("deny", "team").data(NETWORK_POLICY, "deny", json!({"spec": closed}))],
    );
    let [disguised, stripped] = ["disguised", "stripped"].map(|namespace| {
        cluster.namespace(namespace, &["team"]);
        let downstream = NETWORK_POLICY.at(namespace, "deny");
        cluster.api.await_object(&downstream);
        downstream
    });

    cluster.stop();
    cluster.api.patch_as("offshoot", &disguised, json!({"spec": {"egress": [{}]}}));
    cluster.api.patch(&stripped, json!({"metadata": {"labels": null}, "spec": {"egress": [{}]}}));
    cluster.start();

    cluster.api.await_field(&disguised, "/spec", closed.clone());
    cluster.api.await_field(&stripped, "/spec", closed);
}
