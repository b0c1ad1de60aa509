//! It settles, then it is silent.

use crate::fixtures::*;

#[test]
fn one_create_and_then_no_call_whatever_else_changes() {
    let mut cluster = running();
    let deny_all = json!({"spec": {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}});
    let policy =
        cluster.policy("isolate", [Rule::for_namespaces("deny", "team").data(NETWORK_POLICY, "deny", deny_all)]);
    let namespace = cluster.namespace("shop", &[]);
    let before = cluster.settle();

    cluster.set_label(&namespace, "team", "true");
    let downstream = NETWORK_POLICY.at("shop", "deny");
    let metadata = cluster.api.await_object(&downstream)["metadata"].take();
    let settled = cluster.settle();
    assert_eq!(cluster.audit().since(before).in_namespace("shop").verbs(), ["create"]);
    let labels = json!({
        MANAGED_BY: "kyverno",
        "generate.kyverno.io/policy-name": "isolate",
        "generate.kyverno.io/policy-namespace": "",
        "generate.kyverno.io/rule-name": "deny",
        "generate.kyverno.io/trigger-group": "",
        "generate.kyverno.io/trigger-version": "v1",
        "generate.kyverno.io/trigger-kind": "Namespace",
        "generate.kyverno.io/trigger-namespace": "",
        "generate.kyverno.io/trigger-uid": cluster.api.uid(&namespace),
    });
    assert_eq!(metadata["labels"], labels);
    assert!(metadata["annotations"][STAMP].is_string(), "{metadata}");
    assert_eq!(metadata["managedFields"][0]["manager"], "offshoot");

    cluster.annotate(&namespace, "example.com/note", "read by no rule");
    cluster.annotate(&downstream, "example.com/note", "somebody else's");
    cluster.namespace("unrelated", &[]);
    cluster.assert_silent_since(settled);

    cluster.restart();
    let restarted = cluster.settle();
    cluster.audit().since(settled).writes().assert_none();
    cluster.assert_silent_since(restarted);
    cluster.await_healthy(&policy);
    assert_eq!(cluster.events(&policy), [] as [Value; 0]);
}

#[test]
fn what_the_server_defaults_or_normalises_causes_no_write_after_a_restart() {
    let mut cluster = running_with(&[SERVICE, SECRET]);
    let bodies = [
        (SERVICE, json!({"spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}})),
        (LIMIT_RANGE, json!({"spec": {"limits": [{"type": "Container", "max": {"cpu": "2000m"}}]}})),
        (QUOTA, json!({"spec": {"hard": {"cpu": 4, "memory": "1024Mi"}}})),
        (SECRET, json!({"stringData": {"user": "shop"}})),
        (NETWORK_POLICY, json!({"spec": {"podSelector": {}, "egress": [], "ingress": [{"ports": [{"port": 80}]}]}})),
        (CONFIG_MAP, json!({"metadata": {"labels": {"tier": 1, "public": true}}, "data": {}})),
    ];
    let rule = |(kind, body): (Kind, Value)| Rule::for_namespaces(kind.plural, "team").data(kind, "made", body);
    cluster.policy("defaults", bodies.clone().map(rule));
    cluster.namespace("shop", &["team"]);
    for (kind, _) in &bodies {
        cluster.api.await_object(&kind.at("shop", "made"));
    }
    assert_eq!(cluster.api.field(&CONFIG_MAP.at("shop", "made"), &label("tier")), "1");
    let settled = cluster.settle();
    assert_eq!(cluster.audit().all().downstream_writes().verbs(), ["create"; 6]);

    cluster.restart();
    cluster.settle();
    cluster.audit().since(settled).writes().assert_none();

    let service = SERVICE.at("shop", "made");
    let address = cluster.api.field(&service, "/spec/clusterIP");
    cluster.api.patch(&service, json!({"spec": {"selector": {"app": "intruder"}}}));
    cluster.api.await_field(&service, "/spec/selector/app", "web");
    assert_eq!(cluster.api.field(&service, "/spec/clusterIP"), address);
}

#[test]
fn what_other_controllers_add_to_a_downstream_is_not_drift() {
    let mut cluster = installed();
    cluster.define_widgets();
    cluster.grant(WIDGET, READ_AND_WRITE);
    cluster.grant(SERVICE_ACCOUNT, READ_AND_WRITE);
    cluster.start();
    let rules = [
        Rule::for_namespaces("widget", "team").data(WIDGET, "made", json!({"spec": {"size": 1}})),
        Rule::for_namespaces("account", "team").data(
            SERVICE_ACCOUNT,
            "made",
            json!({"automountServiceAccountToken": false}),
        ),
    ];
    cluster.policy("shared", rules);
    cluster.namespace("shop", &["team"]);
    let (widget, account) = (WIDGET.at("shop", "made"), SERVICE_ACCOUNT.at("shop", "made"));
    cluster.api.await_object(&widget);
    cluster.api.await_object(&account);
    let owner_uid = cluster.api.uid(&cluster.config_map("shop", "owner", ""));
    let settled = cluster.settle();

    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner_uid});
    let additions = json!({"finalizers": ["example.com/hold"], "ownerReferences": [owner], "labels": {"seen": "yes"}});
    cluster.api.patch_as("operator", &widget, json!({"metadata": additions}));
    cluster.api.patch_status(&widget, json!({"phase": "Running"}));
    let secrets = json!([{"name": "made-dockercfg-x7k2p"}]);
    cluster.api.patch_as("platform", &account, json!({"secrets": secrets, "imagePullSecrets": secrets}));
    cluster.assert_silent_since(settled);

    cluster.restart();
    cluster.settle();
    cluster.audit().since(settled).writes().assert_none();

    cluster.api.patch(&widget, json!({"spec": {"size": 2}}));
    cluster.api.patch(&account, json!({"automountServiceAccountToken": true}));
    cluster.api.await_field(&widget, "/spec/size", 1);
    cluster.api.await_field(&account, "/automountServiceAccountToken", false);
    assert_eq!(cluster.api.field(&widget, "/metadata/finalizers"), additions["finalizers"]);
    assert_eq!(cluster.api.field(&widget, "/metadata/ownerReferences"), additions["ownerReferences"]);
    assert_eq!(cluster.api.field(&widget, &label("seen")), "yes");
    assert_eq!(cluster.api.field(&account, "/secrets"), secrets);
    assert_eq!(cluster.api.field(&account, "/imagePullSecrets"), secrets);
}

#[test]
fn a_deleted_unsynchronized_downstream_costs_a_call_only_if_a_crash_would_bring_it_back() {
    let mut cluster = running();
    let accounts = json!({"kinds": ["ServiceAccount"], "names": ["builder"]});
    let per_account = Rule::for_objects("accounts", accounts).config_map("build", "ours").unsynchronized();
    let per_team = Rule::for_namespaces("teams", "team").config_map("settings", "ours").unsynchronized();
    cluster.policy("starter", [per_team, per_account]);
    let [_, touched, doomed] = ["plain", "touched", "doomed"].map(|name| cluster.namespace(name, &["team"]));
    let account = SERVICE_ACCOUNT.at("doomed", "builder");
    cluster.api.create(&account, json!({}));
    for (namespace, name) in [("plain", "settings"), ("touched", "settings"), ("doomed", "build")] {
        cluster.await_value(&CONFIG_MAP.at(namespace, name), "ours");
    }
    let settled = cluster.settle();

    cluster.annotate(&account, "note", "newer than the checkpoint");
    cluster.annotate(&touched, "note", "newer than the checkpoint");
    cluster.assert_silent_since(settled);
    cluster.api.delete(&CONFIG_MAP.at("plain", "settings"));
    cluster.api.delete(&doomed);
    cluster.api.await_gone(&doomed);
    cluster.assert_silent_since(settled);

    let stays_deleted = |cluster: &mut Cluster, namespace: &str| {
        let downstream = CONFIG_MAP.at(namespace, "settings");
        cluster.api.delete(&downstream);
        cluster.settle();
        cluster.kill();
        cluster.start();
        let late = cluster.namespace(&format!("after-{namespace}"), &["team"]);
        cluster.await_value(&CONFIG_MAP.at(&late.name, "settings"), "ours");
        cluster.settle();
        assert!(!cluster.api.exists(&downstream), "{downstream} was made again");
        late
    };
    let late = stays_deleted(&mut cluster, "touched");

    // A change to the kinds loads each policy again, which moves its checkpoints in memory and stores nothing.
    cluster.annotate(&late, "note", "newer than the checkpoint");
    cluster.settle();
    cluster.api.delete(&CRD.named("globalcontextentries.kyverno.io"));
    cluster.settle();
    stays_deleted(&mut cluster, &late.name);
    assert!(!cluster.api.exists(&CONFIG_MAP.at("plain", "settings")));
}
