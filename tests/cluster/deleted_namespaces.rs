//! Work for a namespace that is going or gone is dropped.

use crate::fixtures::*;

#[test]
fn a_deleted_namespace_gets_no_further_call_even_while_its_work_is_backing_off() {
    let cluster = running();
    let policy = cluster.policy("settings", [Rule::for_namespaces("settings", "team").config_map("settings", "ours")]);
    let served = cluster.namespace("served", &["team"]);
    let failing = cluster.namespace("failing", &[]);
    cluster.refuse_config_maps("failing");
    cluster.set_label(&failing, "team", "true");
    cluster.api.await_object(&CONFIG_MAP.at("served", "settings"));
    cluster.await_retries(&policy, 2);

    let before = cluster.audit().mark();
    cluster.api.delete(&served);
    cluster.api.delete(&failing);
    cluster.await_no_failure(&policy);
    // Until now, a retry may have been on its way.
    let dropped = cluster.audit().mark();
    cluster.api.await_gone(&served);
    cluster.api.await_gone(&failing);
    cluster.settle();

    cluster.audit().since(before).in_namespace("served").assert_none();
    cluster.audit().since(dropped).in_namespace("failing").assert_none();
    let requests = cluster.api.list(UPDATE_REQUEST, "");
    assert_eq!(requests, cluster.records(&policy, "rollout"), "only the roll-out may be listed");

    cluster.namespace("served", &["team"]);
    cluster.await_value(&CONFIG_MAP.at("served", "settings"), "ours");
}

#[test]
fn losing_one_namespace_disturbs_no_other_copy() {
    let cluster = running();
    cluster.namespace("platform", &[]);
    let source = cluster.config_map("platform", "bundle", "first");
    let policy = cluster.policy("bundle", [Rule::for_namespaces("copy", "team").clone_of(&source)]);
    for namespace in ["deleted", "stuck", "kept-a", "kept-b"] {
        cluster.namespace(namespace, &["team"]);
        cluster.await_value(&CONFIG_MAP.at(namespace, "bundle"), "first");
    }
    cluster.api.create(&CONFIG_MAP.at("stuck", "anchor"), json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    let settled = cluster.settle();

    cluster.api.delete(&NAMESPACE.named("deleted"));
    cluster.api.delete(&NAMESPACE.named("stuck"));
    cluster.api.await_gone(&NAMESPACE.named("deleted"));
    cluster.api.await_gone(&CONFIG_MAP.at("stuck", "bundle"));
    cluster.settle();
    cluster.audit().since(settled).downstream_writes().assert_none();

    cluster.set_value(&source, "second");
    for namespace in ["kept-a", "kept-b"] {
        cluster.await_value(&CONFIG_MAP.at(namespace, "bundle"), "second");
    }
    cluster.settle();
    let calls = cluster.audit().since(settled);
    assert_eq!(calls.downstream_writes().verbs(), ["update"; 2]);
    calls.in_namespace("deleted").assert_none();
    calls.in_namespace("stuck").assert_none();
    assert_eq!(cluster.api.field(&NAMESPACE.named("stuck"), "/status/phase"), "Terminating");
    assert_eq!(cluster.events(&policy), [] as [Value; 0]);
    cluster.await_no_failure(&policy);
}
