//! `offshoot doctor`, before a switch and after an install.

use crate::fixtures::*;

/// The exit code and the report.
fn doctor(cluster: &Cluster) -> (i32, Value) {
    let (code, output) = cluster.offshoot(&["doctor", "--output", "json"]);
    (code, serde_json::from_str(&output).unwrap_or_else(|_| panic!("{output}")))
}

#[track_caller]
fn assert_finds(report: &Value, level: &str, words: &str) {
    let mut findings = report["findings"].as_array().unwrap().iter();
    let found =
        findings.find(|finding| finding["level"] == level && finding["message"].as_str().unwrap().contains(words));
    let found = found.unwrap_or_else(|| panic!("no {level} says {words:?}: {report:#}"));
    assert_eq!(found["remedy"].is_string(), level != "note");
}

#[test]
fn before_a_switch_it_says_what_would_stop_and_which_values_to_use() {
    let cluster = installed();
    cluster.api.delete(&DEPLOYMENT.at(OWN_NAMESPACE, "offshoot"));
    let flags = [
        "--backgroundServiceAccountName=system:serviceaccount:kyverno:worker",
        "--enablePolicyException",
        "--exceptionNamespace=ops",
    ];
    cluster.install_kyverno(&flags);
    let rules = json!([{"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["update"]}]);
    let labels = json!({"app.kubernetes.io/component": "background-controller"});
    cluster.api.create(
        &CLUSTER_ROLE.named("engine:background-controller:additional"),
        json!({"metadata": {"labels": labels}, "rules": rules}),
    );
    cluster.namespace("shop", &["team"]);
    let rule = || Rule::for_namespaces("rule", "team").generate_existing();
    cluster.submit_policy("fine", [rule().config_map("settings", "ours")]);
    cluster.submit_policy("secret", [rule().data(SECRET, "token", json!({}))]);
    cluster.submit_policy("failing", [rule().config_map("other", "{{ request.object.absent }}")]);
    cluster.submit_policy("stopping", [rule().config_map("third", "{{ unknown }}")]);

    let (code, report) = doctor(&cluster);

    assert_eq!(code, 1);
    assert_finds(&report, "note", "from ConfigMap kyverno/engine-kyverno; PolicyExceptions count in namespace ops");
    assert_finds(&report, "error", "it does not run");
    assert_finds(&report, "error", "it fails for 1 of its triggers");
    assert_finds(&report, "error", "on secrets");
    assert_finds(&report, "note", "2 to create, 0 to change, 0 to delete");
    assert_eq!(
        report["values"],
        json!({"install": "kyverno", "kyverno": {"createServiceAccount": true}, "serviceAccount": {"name": "worker"}, "extraRules": rules})
    );
}

#[test]
fn after_an_install_it_says_whether_all_is_sound() {
    let mut cluster = running();
    let policy = cluster.policy("settings", [Rule::for_namespaces("defaults", "team").config_map("settings", "ours")]);
    let (code, report) = doctor(&cluster);
    assert_eq!(code, 0, "{report:#}");

    let subjects = json!([{"kind": "ServiceAccount", "namespace": "kyverno", "name": "kyverno-background-controller"}]);
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"});
    cluster.api.create(&ROLE_BINDING.at("default", "by-name"), json!({"subjects": subjects, "roleRef": role}));
    let shop = cluster.namespace("shop", &[]);
    cluster.refuse_config_maps("shop");
    cluster.set_label(&shop, "team", "true");
    cluster.await_retries(&policy, 1);
    cluster.stop();
    cluster.api.delete(&ROLE_BINDING.at(OWN_NAMESPACE, "offshoot"));

    let (code, report) = doctor(&cluster);

    assert_eq!(code, 1);
    assert_finds(&report, "error", "no replica holds Lease offshoot/offshoot");
    assert_finds(&report, "error", "may not update leases");
    assert_finds(&report, "error", "it fails for 1 of its triggers");
    assert_finds(&report, "warning", "RoleBinding default/by-name");
}
