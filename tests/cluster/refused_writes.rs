//! A write that the server would refuse, or would silently alter, costs nobody an object.

use crate::fixtures::*;

#[test]
fn an_object_is_replaced_only_if_we_made_it_and_its_successor_is_accepted() {
    let cluster = running_with(&[SECRET]);
    cluster.namespace("shop", &["team"]);
    let theirs = SECRET.at("shop", "login");
    cluster.api.create(&theirs, json!({"type": "kubernetes.io/basic-auth", "stringData": {"password": "only-copy"}}));
    let opaque = Rule::for_namespaces("login", "team").data(SECRET, "login", json!({"type": "Opaque"}));
    let login = cluster.submit_policy("login", [opaque.generate_existing()]);
    cluster.await_failure(&login, &["someone else made it"]);

    let frozen = |value: &str| {
        let body = json!({"immutable": true, "data": {"value": value}});
        [Rule::for_namespaces("frozen", "team").data(CONFIG_MAP, "frozen", body).generate_existing()]
    };
    let (policy, ours) = (cluster.policy("frozen", frozen("first")), CONFIG_MAP.at("shop", "frozen"));
    cluster.await_value(&ours, "first");
    let (quota, full) = (QUOTA.at("shop", "objects"), json!({"count/configmaps": "1"}));
    cluster.api.create(&quota, json!({"spec": {"hard": full}}));
    cluster.api.patch_status(&quota, json!({"hard": full, "used": full}));
    eventually("the quota is in force", || {
        cluster.api.try_create(&CONFIG_MAP.at("shop", "probe"), "?dryRun=All", json!({})).code == 403
    });
    cluster.submit_policy("frozen", frozen("second"));
    cluster.await_failure(&policy, &["the object that would replace it is refused", "exceeded quota"]);

    cluster.api.patch(&ours, json!({"metadata": {"finalizers": ["example.com/keep"]}}));
    cluster.api.delete(&quota);
    cluster.await_failure(&policy, &["finalizer example.com/keep"]);
    cluster.audit().all().downstream_deletes().assert_none();

    cluster.api.patch(&ours, json!({"metadata": {"finalizers": null}}));
    cluster.await_value(&ours, "second");
}

#[test]
fn a_misspelt_field_makes_no_object_unless_the_policy_allows_it() {
    let cluster = running();
    let misspelt = json!({"spec": {"podSelecter": {"matchLabels": {"quarantine": "true"}}}});
    let rule = Rule::for_namespaces("deny", "team").data(NETWORK_POLICY, "quarantine", misspelt);
    let policy = cluster.policy("quarantine", [rule]);
    let rule = Rule::for_namespaces("labels", "team").data(CONFIG_MAP, "labels", json!({"metadata": {"lables": {}}}));
    let of_metadata = cluster.policy("labels", [rule]);
    let role =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view", "namespace": "x"});
    let rule = Rule::for_namespaces("viewers", "team").data(ROLE_BINDING, "viewers", json!({"roleRef": role}));
    cluster.policy("viewers", [rule]);
    cluster.namespace("shop", &["team"]);

    cluster.await_failure(&policy, &["spec.podSelecter", "correct the field's name"]);
    cluster.await_failure(&of_metadata, &["metadata.lables"]);
    cluster.api.await_object(&ROLE_BINDING.at("shop", "viewers"));
    let downstream = NETWORK_POLICY.at("shop", "quarantine");
    assert!(!cluster.api.exists(&downstream));

    cluster.annotate(&policy, "offshoot.dev/allow-unknown-fields", "true");
    cluster.api.await_object(&downstream);
}
