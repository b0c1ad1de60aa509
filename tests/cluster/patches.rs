//! What rules with `mutate.targets` do to their targets.

use crate::fixtures::*;

const POD: Kind = Kind::new("v1", "Pod", "pods");
const REPLICA_SET: Kind = Kind::new("apps/v1", "ReplicaSet", "replicasets");

#[test]
fn a_tenant_scales_a_deployment_to_zero_when_its_pod_restarts() {
    let cluster = running_with(&[DEPLOYMENT]);
    cluster.namespace("team", &[]);
    cluster.api.create(&SERVICE_ACCOUNT.at("team", "app"), json!({}));
    let deployment = cluster.deployment("team", "web", Value::Null);
    let owned_by = |owner: &Address| {
        let (kind, uid) = (owner.kind, cluster.api.uid(owner));
        json!({"ownerReferences": [{"apiVersion": kind.api_version, "kind": kind.name, "name": owner.name, "uid": uid}]})
    };
    let (replica_set, pod) = (REPLICA_SET.at("team", "web-1"), POD.at("team", "web-1-a"));
    let spec = cluster.api.field(&deployment, "/spec");
    let replicated = json!({"selector": spec["selector"], "template": spec["template"]});
    cluster.api.create(&replica_set, json!({"metadata": owned_by(&deployment), "spec": replicated}));
    let containers = &spec["template"]["spec"]["containers"];
    let pod_spec = json!({"serviceAccountName": "app", "containers": containers});
    cluster.api.create(&pod, json!({"metadata": owned_by(&replica_set), "spec": pod_spec}));

    let path = "/apis/apps/v1/namespaces/{{request.namespace}}/replicasets/{{request.object.metadata.ownerReferences[0].name}}";
    let restarts = "{{ sum(request.object.status.containerStatuses[*].restartCount || [`0`]) }}";
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "{{request.namespace}}", "name": "{{owner}}"});
    let rule = Rule::patching("stop", json!({"kinds": ["v1/Pod.status"]}), target)
        .with(
            "context",
            json!([{"name": "owner", "apiCall": {"urlPath": path, "jmesPath": "metadata.ownerReferences[0].name"}}]),
        )
        .with("preconditions", json!({"all": [{"key": restarts, "operator": "GreaterThan", "value": 2}]}));
    let submit =
        |patch| cluster.submit(POLICY.at("team", "crash-loops"), json!({"rules": [rule.clone().merge(patch).json]}));
    let restart = |count: u32| {
        let status = json!({"name": "app", "image": "nginx", "imageID": "", "ready": false, "restartCount": count});
        cluster.api.patch_status(&pod, json!({"containerStatuses": [status]}));
    };

    let policy = submit(json!({"spec": {"replicas": -1}}));
    cluster.await_healthy(&policy);
    restart(1);
    cluster.set_label(&pod, "edited", "true");
    cluster.settle();
    cluster.audit().all().downstream_writes().assert_none();

    restart(3);
    cluster.await_failure(&policy, &["Deployment team/web", "spec.replicas"]);
    let record = cluster.records(&policy, "failure").remove(0);
    assert_eq!([&record["spec"]["requestType"], &record["spec"]["resource"]["name"]], ["mutate", "web-1-a"]);
    assert!(cluster.events(&policy).iter().any(|event| event["reportingController"] == "kyverno-mutate"));

    submit(json!({"spec": {"replicas": 0}}));
    cluster.api.await_field(&deployment, "/spec/replicas", 0);
    eventually("no UpdateRequest is left", || cluster.api.list(UPDATE_REQUEST, "").is_empty());
}

#[test]
fn conditions_on_volumes_change_nothing_but_the_annotation() {
    let cluster = running_with(&[DEPLOYMENT]);
    cluster.namespace("team", &[]);
    let (other, scratch) =
        (json!({"name": "other", "secret": {"secretName": "a"}}), json!({"name": "scratch", "emptyDir": {}}));
    let host = json!({"name": "host", "hostPath": {"path": "/var/log"}});
    let volumes = [("none", Value::Null), ("other", json!([other])), ("all", json!([other, scratch, host]))];
    let deployments = volumes.map(|(name, volumes)| cluster.deployment("team", name, volumes));
    let pods = || deployments.each_ref().map(|deployment| cluster.api.field(deployment, "/spec/template/spec"));
    let before = pods();
    let rule = |name: &str, volume: Value| {
        let template =
            json!({"metadata": {"annotations": {format!("+({name})"): "true"}}, "spec": {"volumes": [volume]}});
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "team"});
        let rule = Rule::patching(name, NAMESPACE.named("team").as_trigger(), target);
        rule.merge(json!({"spec": {"template": template}})).on_policy_update()
    };
    let rules = [
        rule("empty-dir", json!({"(emptyDir)": {}})),
        rule("host-path", json!({"(hostPath)": {"path": "*"}})),
        rule("only-with-host-path", json!({"hostPath": {"<(path)": "*"}})),
    ];
    let policy = cluster.policy("evictable", rules);

    let always = json!({"empty-dir": "true", "host-path": "true"});
    let all = json!({"empty-dir": "true", "host-path": "true", "only-with-host-path": "true"});
    for (deployment, annotations) in deployments.iter().zip([always.clone(), always, all]) {
        cluster.api.await_field(deployment, "/spec/template/metadata/annotations", annotations);
    }
    assert_eq!(pods(), before);

    let settled = cluster.settle();
    cluster.set_label(&NAMESPACE.named("team"), "again", "true");
    cluster.settle();
    assert_eq!(cluster.audit().since(settled).verbs(), ["list"; 3], "an unchanged result makes no write");
    cluster.await_healthy(&policy);
}

#[test]
fn subresources_deletions_old_objects_and_exceptions() {
    let mut cluster = installed();
    cluster.launch.flags = vec!["--exception-namespace=default".into()];
    cluster.define_widgets();
    cluster.grant(WIDGET, &["get", "list"]);
    for (kind, part) in [(DEPLOYMENT, "deployments/scale"), (WIDGET, "widgets/status")] {
        cluster.grant(Kind { plural: part, ..kind }, &["get", "update"]);
    }
    cluster.start();
    cluster.namespace("team", &[]);
    let (deployment, widget) = (cluster.deployment("team", "web", Value::Null), WIDGET.at("team", "w"));
    cluster.api.create(&widget, json!({}));
    let (log, size) = (cluster.config_map("team", "log", ""), CONFIG_MAP.at("team", "size"));
    let part = |address: &Address, kind: &str| json!({"kind": kind, "namespace": "team", "name": address.name});
    let scale = "- {op: add, path: /spec/replicas, value: {{ request.object.data.value }} }";
    let excepted = json!({
        "exceptions": [{"policyName": "follow", "ruleNames": ["history"]}],
        "match": {"any": [{"resources": {"kinds": ["ConfigMap"]}}]},
        "conditions": {"all": [{"key": "{{ request.object.data.value }}", "operator": "Equals", "value": "4"}]},
    });
    cluster.api.create(&POLICY_EXCEPTION.at("default", "four"), json!({"spec": excepted}));
    let rules = [
        Rule::patching("scale", size.as_trigger(), part(&deployment, "Deployment/scale"))
            .mutate("patchesJson6902", scale),
        Rule::patching("status", size.as_trigger(), part(&widget, "Widget/status"))
            .merge(json!({"status": {"size": "{{ request.object.data.value }}"}})),
        Rule::patching("history", size.as_trigger(), log.as_target())
            .operations(&["UPDATE", "DELETE"])
            .append("[{{ request.operation }} {{ request.oldObject.data.value }}]"),
        Rule::patching("absent", size.as_trigger(), CONFIG_MAP.at("team", "absent").as_target()).append("x"),
    ];
    let policy = cluster.policy("follow", rules);

    cluster.config_map("team", "size", "2");
    for (value, history) in [("2", ""), ("3", "[UPDATE 2]"), ("4", "[UPDATE 2]"), ("5", "[UPDATE 2][UPDATE 4]")] {
        cluster.set_value(&size, value);
        cluster.api.await_field(&deployment, "/spec/replicas", value.parse::<u32>().unwrap());
        cluster.api.await_field(&widget, "/status/size", value);
        cluster.await_value(&log, history);
    }
    cluster.api.delete(&size);
    cluster.await_value(&log, "[UPDATE 2][UPDATE 4][DELETE 5]");
    cluster.assert_silent_since(cluster.settle());
    cluster.await_healthy(&policy);
    assert_eq!(cluster.api.list(UPDATE_REQUEST, ""), [] as [Value; 0], "an absent target is a skip");
}

#[test]
fn a_refused_patch_of_a_secret_shows_no_secret() {
    const PASSWORD: &str = "not a label value: hunter2";
    let cluster = running_with(&[SECRET]);
    cluster.namespace("team", &[]);
    let secret = SECRET.at("team", "login");
    cluster.api.create(&secret, json!({"stringData": {"password": PASSWORD}}));
    let leak = json!({"metadata": {"labels": {"copy": "{{ base64_decode(target.data.password) }}"}}});
    let rule = Rule::patching("leak", NAMESPACE.named("team").as_trigger(), secret.as_target()).merge(leak);
    let policy = cluster.policy("leak", [rule.on_policy_update()]);

    cluster.await_failure(&policy, &["Secret team/login", "metadata.labels"]);
    assert!(!cluster.everything_reported().contains("hunter2"));
}
