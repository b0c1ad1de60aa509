//! A change goes out in waves, stops at the first that fails, and is put back.

use std::time::Duration;

use crate::fixtures::*;

/// For a thousand writes by a debug build, beside other tests.
const PATIENCE: Duration = Duration::from_secs(240);

fn policy_with(annotations: Value, spec: Value) -> Value {
    json!({"metadata": {"annotations": annotations}, "spec": spec})
}

fn quota(memory: &str) -> Value {
    let body = json!({"spec": {"hard": {"requests.memory": memory}}});
    json!({"rules": [Rule::for_namespaces("quota", "team").data(QUOTA, "tier", body).generate_existing().json]})
}

fn await_rollout(cluster: &Cluster, policy: &Address, revision: u64, state: &str) {
    eventually_within(PATIENCE, &format!("revision {revision} is {state}"), || {
        let rollout = cluster.api.field(policy, "/status/rollout");
        rollout["revision"] == revision && rollout["state"] == state
    });
}

fn with_memory(cluster: &Cluster, memory: &str) -> usize {
    cluster.api.list(QUOTA, "").iter().filter(|quota| quota["spec"]["hard"]["requests.memory"] == memory).count()
}

#[test]
fn of_a_thousand_namespaces_a_bad_change_touches_one_wave_and_a_good_one_each_object_once() {
    let mut cluster = installed();
    (0..1000).for_each(|index| drop(cluster.namespace(&format!("team-{index:03}"), &["team"])));
    let annotations = json!({
        "offshoot.dev/waves": "[{count: 10}, {percent: 10}, {percent: 20}, {percent: 30}]",
        "offshoot.dev/undo-on-halt": "true",
    });
    let policy = CLUSTER_POLICY.named("quota");
    cluster.api.create(&policy, policy_with(annotations, quota("4Gi")));
    cluster.start();
    await_rollout(&cluster, &policy, 1, "Complete");
    assert_eq!((cluster.audit().all().downstream_writes().count(), with_memory(&cluster, "4Gi")), (1000, 1000));

    // The server refuses the change in one namespace of the first wave, and takes it in the other nine.
    let (mark, mut bad) = (cluster.settle(), quota("1Gi"));
    let by_namespace = "{{ request.object.metadata.name == 'team-007' && '1GB' || '1Gi' }}";
    bad["rules"][0]["generate"]["data"]["spec"]["hard"]["requests.memory"] = by_namespace.into();
    cluster.api.patch(&policy, json!({"spec": bad}));
    cluster.api.await_field(&QUOTA.at("team-000", "tier"), "/spec/hard/requests.memory", "1Gi");
    cluster.kill();
    assert!(with_memory(&cluster, "1Gi") > 0, "the leader crashed only after it had undone the change");
    cluster.start();
    await_rollout(&cluster, &policy, 2, "Undone");
    eventually("the first wave is put back", || with_memory(&cluster, "4Gi") == 1000);
    cluster.settle();
    let writes = cluster.audit().since(mark).downstream_writes();
    let in_first_wave: usize = (0..10).map(|index| writes.in_namespace(&format!("team-{index:03}")).count()).sum();
    assert_eq!(writes.count(), in_first_wave);
    assert_eq!(cluster.gitops_health(&policy), ["Degraded", "Failed"]);
    let (code, text) = cluster.offshoot(&["rollout", "status", "quota"]);
    assert!(
        code == 1 && text.contains("failed in wave 1 of 5: revision 1 is put back") && text.contains("team-007"),
        "{text}"
    );

    let mark = cluster.settle();
    cluster.api.patch(&policy, json!({"spec": quota("8Gi")}));
    await_rollout(&cluster, &policy, 3, "Complete");
    assert_eq!((cluster.audit().since(mark).downstream_writes().count(), with_memory(&cluster, "8Gi")), (1000, 1000));
    cluster.audit().all().downstream_deletes().assert_none();
    cluster.await_healthy(&policy);
    cluster.assert_silent_since(cluster.settle());
}

#[test]
fn a_person_plans_follows_aborts_and_promotes_a_rotated_secret() {
    let cluster = running_with(&[SECRET]);
    for (name, opt_ins) in [("platform", &[][..]), ("bank", &["team"]), ("shop", &["team", "canary"])] {
        cluster.namespace(name, opt_ins);
    }
    let source = SECRET.at("platform", "pull");
    cluster.api.create(&source, json!({"data": {"token": "b2xk"}}));
    let policy = cluster.policy("pull", [Rule::for_namespaces("pull", "team").clone_of(&source).generate_existing()]);
    let tokens = || ["bank", "shop"].map(|namespace| cluster.api.field(&SECRET.at(namespace, "pull"), "/data/token"));
    eventually("it is cloned", || tokens() == ["b2xk", "b2xk"]);
    assert!(cluster.offshoot(&["rollout", "status", "pull"]).1.contains("has no annotation offshoot.dev/waves"));
    let selector = json!({"matchExpressions": [{"key": "canary", "operator": "Exists"}]});
    cluster.annotate(
        &policy,
        "offshoot.dev/waves",
        &json!([{"namespaceSelector": selector, "approval": true}]).to_string(),
    );
    await_rollout(&cluster, &policy, 1, "Complete");

    let rotated = json!({"data": {"token": "bmV3"}});
    let (_, plan) = cluster.offshoot(&["plan", "--filename", &cluster.save(&[manifest(&source, rotated.clone())])]);
    assert!(plan.contains("wave 1 of 2: 1 namespace (shop), then approval") && plan.contains("wave 2 of 2"), "{plan}");
    cluster.api.patch(&source, rotated);
    await_rollout(&cluster, &policy, 2, "Paused");
    assert_eq!((tokens(), cluster.gitops_health(&policy)[0].as_str()), ([json!("b2xk"), json!("bmV3")], "Progressing"));
    let says_so = |record: &Value| record["status"]["message"].to_string().contains("has passed wave 1 of 2");
    eventually("the record says so", || cluster.records(&policy, "rollout").iter().any(says_so));
    let (_, explanation) = cluster.offshoot(&["explain", "secret/pull", "--namespace", "bank"]);
    assert!(explanation.contains("its wave of the roll-out"), "{explanation}");

    assert_eq!(cluster.offshoot(&["rollout", "abort", "pull"]).0, 0);
    await_rollout(&cluster, &policy, 2, "Aborted");
    eventually("it is put back", || tokens() == ["b2xk", "b2xk"]);
    assert_eq!(cluster.offshoot(&["rollout", "promote", "pull"]).0, 0);
    await_rollout(&cluster, &policy, 3, "Paused");
    assert_eq!(cluster.offshoot(&["rollout", "promote", "pull"]).0, 0);
    let (code, text) = cluster.offshoot(&["rollout", "status", "pull", "--timeout", "60"]);
    assert_eq!((code, tokens()), (0, [json!("bmV3"), json!("bmV3")]), "{text}");
    let (_, history) = cluster.offshoot(&["rollout", "history", "pull"]);
    let states: Vec<_> = history.lines().skip(1).filter_map(|line| line.split_whitespace().nth(1)).collect();
    assert_eq!(states, ["Complete", "Aborted", "Complete"], "{history}");
    assert_eq!(cluster.offshoot(&["rollout", "abort", "pull"]).0, 1);

    let is_revision = |object: &Value| object["metadata"]["labels"]["offshoot.dev/revision"] == "v1";
    let stored = |kind| cluster.api.list(kind, OWN_NAMESPACE).into_iter().filter(is_revision).count();
    assert_eq!([stored(SECRET), stored(CONFIG_MAP)], [1, 0]);
    cluster.api.delete(&policy);
    eventually("its revision is deleted", || stored(SECRET) == 0);
}

#[test]
fn a_wave_waits_for_its_check_of_what_another_controller_writes() {
    let cluster = running();
    ["bank", "shop"].iter().for_each(|name| drop(cluster.namespace(name, &["team"])));
    let annotations = json!({
        "offshoot.dev/waves": "[{count: 1}]",
        "offshoot.dev/wave-check": "object.status.hard == object.spec.hard",
    });
    let policy = CLUSTER_POLICY.named("quota");
    cluster.api.create(&policy, policy_with(annotations, quota("4Gi")));
    eventually("it is checked", || {
        cluster.api.field(&policy, "/status/rollout/message").to_string().contains("checked")
    });
    assert!(!cluster.api.exists(&QUOTA.at("shop", "tier")));
    cluster.api.patch_status(&QUOTA.at("bank", "tier"), json!({"hard": {"requests.memory": "4Gi"}}));
    cluster.api.await_object(&QUOTA.at("shop", "tier"));
}

#[test]
fn a_patch_is_kept_with_the_shipped_rights() {
    let cluster = running();
    let shop = cluster.namespace("shop", &[]);
    let target = json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": "shop", "name": "settings-*"});
    let rule =
        Rule::patching("mark", shop.as_trigger(), target).merge(json!({"data": {"value": "ours"}})).on_policy_update();
    let policy = CLUSTER_POLICY.named("mark");
    cluster
        .api
        .create(&policy, policy_with(json!({"offshoot.dev/keep-patched": "true"}), json!({"rules": [rule.json]})));
    cluster.await_healthy(&policy);
    let mark = cluster.settle();

    let (later, other) =
        (cluster.config_map("shop", "settings-a", "theirs"), cluster.config_map("shop", "other", "theirs"));
    cluster.await_value(&later, "ours");
    cluster.set_value(&later, "theirs");
    cluster.await_value(&later, "ours");
    cluster.assert_silent_since(cluster.settle());
    let writes = cluster.audit().since(mark).writes();
    assert_eq!([writes.on(&later).count(), writes.on(&other).count()], [2, 0]);
}
