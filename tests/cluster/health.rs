//! Whatever a team steers by tells the truth: kubectl, `status`, the checks for GitOps tools and the metrics.

use crate::fixtures::*;

const HEALTHY: [&str; 2] = ["Healthy", "Current"];
const PROGRESSING: [&str; 2] = ["Progressing", "InProgress"];
const DEGRADED: [&str; 2] = ["Degraded", "Failed"];

fn quota_rule(memory: &str) -> Rule {
    let body = json!({"spec": {"hard": {"requests.memory": memory}}});
    Rule::for_namespaces("quota", "team").data(QUOTA, "tier", body).generate_existing()
}

fn with_teams(cluster: Cluster, count: usize) -> Cluster {
    (0..count).for_each(|index| drop(cluster.namespace(&format!("team-{index}"), &["team"])));
    cluster
}

fn conditions(cluster: &Cluster, policy: &Address) -> Vec<Value> {
    let all = cluster.api.field(policy, "/status/conditions");
    all.as_array().into_iter().flatten().map(|condition| condition["type"].clone()).collect()
}

#[test]
fn a_policy_whose_writes_are_refused_stalls_and_everything_says_so() {
    let mut cluster = with_teams(installed(), 25);
    let policy = cluster.submit_policy("quota", [quota_rule("4GB")]);
    assert_eq!(cluster.gitops_health(&policy), PROGRESSING, "no controller has seen it");
    assert_eq!(cluster.api.field(&policy, "/status/observedGeneration"), -1);
    let rule = json!({"apiGroups": ["*"], "resources": ["clusterpolicies", "updaterequests"], "verbs": ["list"]});
    cluster.api.create(&CLUSTER_ROLE.named("onlooker"), json!({"rules": [rule]}));
    let onlooker = cluster.account_with("onlooker", "", ("kyverno.io", "clusterpolicies"));
    cluster.start();

    cluster.api.await_field(&policy, "/status/state", "Failing");
    assert_eq!(conditions(&cluster, &policy), ["Ready", "Reconciling"]);
    assert_eq!(cluster.gitops_health(&policy), PROGRESSING);
    let (code, text) = cluster.offshoot_as(&onlooker, &["status", "--wait", "quota"]);
    assert!(
        code == 1 && text.contains("has stalled") && text.contains("\n  25 x cannot create ResourceQuota"),
        "{text}"
    );
    assert_eq!(cluster.offshoot_as(&onlooker, &["status"]).0, 0);
    assert_eq!(conditions(&cluster, &policy), ["Ready", "Stalled"]);
    assert_eq!(cluster.gitops_health(&policy), DEGRADED);
    assert_eq!(cluster.records(&policy, "rollout")[0]["status"]["state"], "Failed");
    let table = cluster.plane.kubectl(&["get", "clusterpolicies"]).unwrap();
    let row: Vec<&str> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert!(
        row[..6] == ["quota", "True", "Stalled", "25", "0", "25"] && table.lines().all(|line| line.len() < 80),
        "{table}"
    );
    let named = ["policy_name=\"quota\"", "scope=\"cluster\""];
    assert_eq!(cluster.controller().metric("offshoot_policy_failing_items", &named), Some(25.0));
    assert_eq!(cluster.controller().metric("offshoot_policy_stalled", &named), Some(1.0));
    let refused = cluster.controller().metric("kyverno_policy_results_total", &[named[0], "rule_result=\"fail\""]);
    assert!(refused >= Some(25.0), "{refused:?}");

    cluster.submit_policy("quota", [quota_rule("4Gi")]);
    let (code, text) = cluster.offshoot_as(&onlooker, &["status", "--wait", "clusterpolicy/quota"]);
    assert_eq!((code, cluster.api.list(QUOTA, "").len()), (0, 25), "{text}");
    let counts = json!({"wanted": 25, "inSync": 25, "pending": 0, "failing": 0});
    assert_eq!(cluster.api.field(&policy, "/status/counts"), counts);
    assert_eq!(conditions(&cluster, &policy), ["Ready"]);
    assert_eq!(cluster.gitops_health(&policy), HEALTHY);
    eventually("the roll-out completes", || cluster.records(&policy, "rollout")[0]["status"]["state"] == "Completed");
}

#[test]
fn a_cel_policy_has_the_same_status_and_a_notice_is_no_ill_health() {
    let cluster = with_teams(running(), 1);
    let policy = GENERATING_POLICY.named("note");
    let mut spec = generating("team", &[&cel_config_map("note", "'a'")]);
    spec["evaluation"]["generateExisting"] = json!({"enabled": true});
    cluster.submit(policy.clone(), spec.clone());
    cluster.plane.kubectl(&["wait", "--for=condition=Ready", "generatingpolicy/note"]).unwrap();
    cluster.api.await_field(&policy, "/status/counts/inSync", 1);
    eventually("it is healthy", || cluster.gitops_health(&policy) == HEALTHY);
    assert_eq!(cluster.api.field(&policy, "/status/observedGeneration"), 1);

    cluster.offshoot(&["suspend", "note"]);
    eventually("it is suspended", || cluster.gitops_health(&policy) == ["Suspended", "Current"]);
    spec["generate"] = json!([{"expression": "generator.Apply("}]);
    cluster.submit(policy.clone(), spec);
    eventually("it is degraded", || cluster.gitops_health(&policy) == DEGRADED);
    assert!(cluster.offshoot(&["status"]).1.contains("NotReady"));

    let filtered = Rule::for_objects("system", json!({"kinds": ["Namespace"], "names": ["kube-system"]}));
    let noticed = cluster.policy("system", [filtered.config_map("settings", "ours")]);
    cluster.await_message(&noticed, &["kube-system", "resourceFilters"]);
    eventually("it is healthy", || cluster.gitops_health(&noticed) == HEALTHY);
}

#[test]
fn beside_kyverno_a_record_carries_the_health_and_status_waits_on_it() {
    let mut cluster = with_teams(installed(), 2);
    cluster.install_kyverno_admission();
    cluster.start();
    let log = cluster.config_map("default", "log", "");
    let patch = Rule::patching("log", json!({"kinds": ["Namespace"], "names": ["team-0"]}), log.as_target());
    cluster.submit_policy("log", [patch.append("x").on_policy_update()]);
    let policy = cluster.submit_policy("quota", [quota_rule("4Gi")]);

    let (code, text) = cluster.offshoot(&["status", "--wait"]);
    assert_eq!((code, cluster.api.list(QUOTA, "").len()), (0, 2), "{text}");
    assert_eq!(cluster.api.field(&log, "/data/value"), "x");
    assert_eq!(cluster.api.field(&policy, "/status/conditions"), Value::Null);
    let table = cluster.plane.kubectl(&["get", "updaterequests", "--namespace", OWN_NAMESPACE]).unwrap();
    let row = table.lines().find(|row| row.contains("Ready: 2 of 2 in sync, 0 failing"));
    assert_eq!(row.unwrap().split_whitespace().collect::<Vec<_>>()[1..4], ["quota", "policy", "Completed"], "{table}");

    cluster.submit_policy("quota", [quota_rule("{{ nothing(")]);
    let (code, text) = cluster.offshoot(&["status", "--wait", "--timeout=3", "quota"]);
    assert!(code == 1 && text.contains("was not rolled out within --timeout"), "{text}");
}

#[test]
fn on_kyvernos_crd_without_kyverno_the_health_is_on_a_record_and_nothing_is_written_again() {
    let mut cluster = with_teams(installed(), 1);
    let crd = CRD.named("clusterpolicies.kyverno.io");
    let mut versions = cluster.api.field(&crd, "/spec/versions");
    for version in versions.as_array_mut().unwrap() {
        let status = &mut version["schema"]["openAPIV3Schema"]["properties"]["status"];
        let own = status["properties"].take();
        *status =
            json!({"type": "object", "properties": {"conditions": own["conditions"], "rulecount": own["rulecount"]}});
    }
    cluster.api.patch(&crd, json!({"spec": {"versions": versions}}));
    cluster.start();
    let policy = cluster.policy("quota", [quota_rule("4Gi")]);

    let (code, text) = cluster.offshoot(&["status", "--wait", "-ojson"]);
    assert!(code == 0 && text.contains("\"inSync\": 1"), "{text}");
    assert_eq!(cluster.api.field(&policy, "/status/counts"), Value::Null);
    let settled = cluster.settle();
    cluster.restart();
    cluster.settle();
    cluster.audit().since(settled).writes().assert_none();
}

#[test]
fn an_exception_that_does_not_count_is_told_so() {
    let mut cluster = installed();
    cluster.launch.flags = vec!["--exception-namespace=default".into()];
    cluster.start();
    cluster.namespace("shop", &[]);
    let spec = json!({"exceptions": [{"policyName": "quota", "ruleNames": ["*"]}], "match": {"any": [{"resources": {"kinds": ["Namespace"]}}]}});
    let [counted, ignored] = [("default", "counted"), ("shop", "ignored")]
        .map(|(namespace, name)| cluster.submit(POLICY_EXCEPTION.at(namespace, name), spec.clone()));
    cluster.await_event_naming("exceptions count only in namespace default");
    assert_eq!([&counted, &ignored].map(|exception| cluster.events(exception).len()), [0, 1]);
}

#[test]
fn a_message_gives_its_advice_once_and_names_the_field_of_an_immutable_job() {
    let job = Kind::new("batch/v1", "Job", "jobs");
    let cluster = with_teams(running_with(&[job]), 1);
    let secret = |name| Rule::for_namespaces(name, "team").data(SECRET, name, json!({})).generate_existing();
    let denied = cluster.policy("secrets", [secret("one"), secret("two")]);
    cluster.await_message(&denied, &["2 items fail", "grant get on secrets", "grant list on secrets"]);
    assert_eq!(cluster.message(&denied).to_string().matches("in a ClusterRole labelled").count(), 1);

    let run = |image| {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]});
        Rule::for_namespaces("run", "team")
            .data(job, "run", json!({"spec": {"template": {"spec": pod}}}))
            .generate_existing()
    };
    cluster.policy("job", [run("first")]);
    cluster.api.await_object(&job.at("team-0", "run"));
    let policy = cluster.policy("job", [run("second")]);
    cluster.await_message(&policy, &["spec.template: Invalid value: {...}: field is immutable", "another name"]);
}
