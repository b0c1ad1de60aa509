//! A synchronized downstream is put back when somebody changes it.

use std::time::Duration;

use crate::fixtures::*;
use crate::support::wait::poll;

#[test]
fn each_edit_is_undone_in_place_by_one_call() {
    let cluster = running();
    let spec = json!({"podSelector": {"matchLabels": {"app": "web"}}, "policyTypes": ["Ingress", "Egress"]});
    let body = json!({"metadata": {"annotations": {"owner": "security"}}, "spec": spec});
    cluster.policy("isolate", [Rule::for_namespaces("deny", "team").data(NETWORK_POLICY, "deny", body)]);
    let edits = [
        ("edited", json!({"spec": {"policyTypes": ["Ingress"]}})),
        ("removed", json!({"spec": {"podSelector": {"matchLabels": null}}})),
        ("added", json!({"spec": {"egress": [{}]}})),
        ("annotated", json!({"metadata": {"annotations": {"owner": "nobody"}}})),
    ];
    let served = |namespace| {
        cluster.namespace(namespace, &["team"]);
        cluster.api.await_object(&NETWORK_POLICY.at(namespace, "deny"))["metadata"]["uid"].take()
    };
    let uids = edits.each_ref().map(|(namespace, _)| served(*namespace));
    served("deleted");
    let settled = cluster.settle();

    for ((namespace, edit), uid) in edits.iter().zip(uids) {
        let downstream = NETWORK_POLICY.at(namespace, "deny");
        cluster.api.patch(&downstream, edit.clone());
        cluster.api.await_field(&downstream, "/spec", spec.clone());
        cluster.api.await_field(&downstream, "/metadata/annotations/owner", "security");
        assert_eq!(cluster.api.uid(&downstream), uid);
    }
    cluster.api.delete(&NETWORK_POLICY.at("deleted", "deny"));
    cluster.api.await_field(&NETWORK_POLICY.at("deleted", "deny"), "/spec", spec);

    cluster.settle();
    let calls = cluster.audit().since(settled);
    for (namespace, _) in edits {
        assert_eq!(calls.in_namespace(namespace).verbs(), ["update"], "in {namespace}");
    }
    assert_eq!(calls.in_namespace("deleted").verbs(), ["create"]);
}

#[test]
fn server_side_apply_keeps_what_others_add() {
    let mut cluster = running();
    let rule = Rule::for_namespaces("settings", "team").config_map("settings", "ours");
    let policy =
        cluster.submit(CLUSTER_POLICY.named("apply"), json!({"useServerSideApply": true, "rules": [rule.json]}));
    cluster.await_ready(&policy);
    cluster.namespace("shop", &["team"]);
    let downstream = CONFIG_MAP.at("shop", "settings");
    let owner = cluster.api.await_object(&downstream)["metadata"]["managedFields"][0].take();
    assert_eq!([&owner["manager"], &owner["operation"]], ["kyverno-generate", "Apply"]);

    cluster.api.patch(&downstream, json!({"data": {"extra": "theirs"}}));
    cluster.settle();
    cluster.restart();
    cluster.settle();
    assert_eq!(cluster.audit().all().downstream_writes().verbs(), ["patch"]);

    cluster.set_value(&downstream, "tampered");
    cluster.api.await_field(&downstream, "/data", json!({"value": "ours", "extra": "theirs"}));
}

#[test]
fn a_writer_that_keeps_undoing_us_is_named_and_answered_slowly() {
    const FIGHT: Duration = Duration::from_secs(8);
    let cluster = running();
    let policy = cluster.policy("settings", [Rule::for_namespaces("settings", "team").config_map("settings", "ours")]);
    cluster.namespace("shop", &["team"]);
    let downstream = CONFIG_MAP.at("shop", "settings");
    cluster.api.await_object(&downstream);

    poll(FIGHT, || {
        cluster.api.patch_as("rival-operator", &downstream, json!({"data": {"value": "theirs"}}));
        None::<()>
    });

    let repairs = cluster.audit().all().on(&downstream).matching(|call| call.verb == "update" && call.code == 200);
    assert!((5..=15).contains(&repairs.count()), "{repairs:#?}");
    cluster.await_message(&policy, &["rival-operator"]);
    eventually_within(Duration::from_secs(90), "the last word is ours", || {
        cluster.api.field(&downstream, "/data/value") == "ours"
    });
}

#[test]
fn an_immutable_field_replaces_a_stateless_kind_and_is_reported_for_a_claim() {
    let cluster = running_with(&[SECRET, CLAIM]);
    let rules = |choice: &str| {
        let role_ref = json!({"apiGroup": ROLE.group(), "kind": "Role", "name": choice});
        let binding = json!({"roleRef": role_ref, "subjects": [{"kind": "Group", "name": "staff"}]});
        let secret = json!({"type": format!("example.com/{choice}"), "stringData": {"user": "shop"}});
        let claim = json!({"spec": {
            "storageClassName": choice,
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        }});
        [(ROLE_BINDING, binding), (SECRET, secret), (CLAIM, claim)]
            .map(|(kind, body)| Rule::for_namespaces(kind.plural, "team").data(kind, "made", body))
    };
    let namespace = cluster.namespace("shop", &[]);
    for name in ["first", "second"] {
        let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]});
        cluster.api.create(&ROLE.at("shop", name), json!({"rules": [rule]}));
    }
    let policy = cluster.policy("choices", rules("first"));
    cluster.set_label(&namespace, "team", "true");
    let [binding, secret, claim] = [ROLE_BINDING, SECRET, CLAIM].map(|kind| kind.at("shop", "made"));
    for downstream in [&binding, &secret, &claim] {
        cluster.api.await_object(downstream);
    }

    cluster.policy("choices", rules("second"));

    cluster.api.await_field(&binding, "/roleRef/name", "second");
    cluster.api.await_field(&secret, "/type", "example.com/second");
    cluster.await_failure(&policy, &["immutable"]);
    assert_eq!(cluster.api.field(&claim, "/spec/storageClassName"), "first");
    cluster.audit().all().downstream_deletes().on(&claim).assert_none();
}
