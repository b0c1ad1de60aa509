//! An uninstall or a restore from backup costs no downstream.

use crate::fixtures::*;

fn start_with_generated_password() -> (Cluster, Address, Value) {
    let cluster = running_with(&[SECRET]);
    let body = json!({"stringData": {"password": "{{ random('[a-z0-9]{24}') }}"}});
    cluster.policy("passwords", [Rule::for_namespaces("database", "team").data(SECRET, "database", body)]);
    cluster.namespace("shop", &["team"]);
    let secret = SECRET.at("shop", "database");
    let password = cluster.api.await_object(&secret)["data"]["password"].take();
    assert!(password.is_string());
    cluster.settle();
    (cluster, secret, password)
}

/// An object as a backup tool restores it: without anything that the old cluster assigned.
fn backed_up(kind: Kind, mut object: Value) -> (Address, Value) {
    let metadata = object["metadata"].take();
    object["metadata"] = json!({"labels": metadata["labels"], "annotations": metadata["annotations"]});
    object.as_object_mut().unwrap().remove("status");
    (kind.at(metadata["namespace"].as_str().unwrap_or_default(), metadata["name"].as_str().unwrap()), object)
}

/// A new cluster with the namespace `shop`, the policies and the controller's state, and then the controller.
fn restored_elsewhere(original: Cluster) -> Cluster {
    let mut backup = vec![backed_up(NAMESPACE, original.api.await_object(&NAMESPACE.named("shop")))];
    for kind in [SECRET, CONFIG_MAP, CLUSTER_POLICY, UPDATE_REQUEST] {
        backup.extend(original.api.list(kind, "").into_iter().map(|object| backed_up(kind, object)));
    }
    backup.retain(|(address, _)| address.namespace != "kube-system");
    drop(original);

    let mut cluster = installed();
    cluster.grant(SECRET, READ_AND_WRITE);
    for (address, object) in backup {
        cluster.api.create(&address, object);
    }
    cluster.start();
    cluster
}

#[test]
fn deleting_the_policy_crd_deletes_no_downstream() {
    let (mut cluster, secret, password) = start_with_generated_password();
    let spec = cluster.api.field(&CLUSTER_POLICY.named("passwords"), "/spec");

    let crd = CRD.named("clusterpolicies.kyverno.io");
    cluster.api.delete(&crd);
    cluster.api.await_gone(&crd);
    // Not `settle`: it may keep looking for the lost kind.
    let has_deleted = || (cluster.audit().all().downstream_deletes().count() > 0).then_some(());
    assert_eq!(wait::poll(2 * audit::QUIET_PERIOD, has_deleted), None, "a downstream was deleted");

    cluster.stop();
    cluster.plane.kubectl(&["apply", "--server-side", "--kustomize", &project_path("crds")]).unwrap();
    cluster.await_crds();
    let policy = cluster.submit(CLUSTER_POLICY.named("passwords"), spec);
    cluster.start();
    cluster.await_ready(&policy);
    cluster.settle();
    cluster.audit().all().downstream_deletes().assert_none();
    assert_eq!(cluster.api.field(&secret, "/data/password"), password);
}

#[test]
fn a_restore_with_new_uids_keeps_every_downstream_and_generated_password() {
    let (original, secret, password) = start_with_generated_password();
    let (namespace, cluster) = (NAMESPACE.named("shop"), restored_elsewhere(original));

    cluster.api.await_field(&secret, &label("generate.kyverno.io/trigger-uid"), cluster.api.uid(&namespace));
    cluster.settle();
    cluster.audit().all().downstream_deletes().assert_none();
    assert_eq!(cluster.api.field(&secret, "/data/password"), password);
}

#[test]
fn a_restore_into_another_cluster_repeats_no_work_that_is_done_once() {
    let original = running_with(&[SECRET]);
    let (journal, note) = (CONFIG_MAP.at("shop", "journal"), CONFIG_MAP.at("shop", "note"));
    original.namespace("shop", &["team"]);
    original.api.create(&journal, json!({"data": {"value": "-"}}));
    let patch = Rule::patching("append", NAMESPACE.named("shop").as_trigger(), journal.as_target());
    let once = Rule::for_namespaces("note", "team").config_map("note", "a").unsynchronized().generate_existing();
    let policy = original.policy("once", [patch.append("x").on_policy_update(), once]);
    original.api.await_field(&journal, "/data/value", "-x");
    original.api.await_object(&note);
    original.api.delete(&note);
    original.settle();

    let cluster = restored_elsewhere(original);
    cluster.await_ready(&policy);
    cluster.settle();
    assert_eq!((cluster.api.field(&journal, "/data/value"), cluster.api.get(&note)), (json!("-x"), None));
    assert!(cluster.events(&policy).iter().any(|event| event["reason"] == "LedgerLost"));
}
