//! The optional webhook: what it refuses, and the requests that it passes on.

use crate::fixtures::*;

const POD: Kind = Kind::new("v1", "Pod", "pods");

/// Runs kubectl as a user of the group `developers`.
fn as_user(cluster: &Cluster, user: &str, command: &str) -> anyhow::Result<String> {
    let identity = ["--as", user, "--as-group=developers"];
    cluster.plane.kubectl(&identity.into_iter().chain(command.split(' ')).collect::<Vec<_>>())
}

fn allow_developers(cluster: &Cluster, rules: Value) {
    cluster.api.create(&CLUSTER_ROLE.named("developer"), json!({"rules": rules}));
    cluster
        .plane
        .kubectl(&["create", "clusterrolebinding", "developers", "--clusterrole=developer", "--group=developers"])
        .unwrap();
    eventually("the role is in force", || as_user(cluster, "anyone", "auth can-i create namespaces").is_ok());
}

fn registered(cluster: &Cluster) -> Vec<String> {
    let webhooks = cluster.api.field(&WEBHOOKS.named("offshoot"), "/webhooks");
    let rules = webhooks.as_array().unwrap().iter().skip(1).flat_map(|webhook| webhook["rules"].as_array().unwrap());
    rules.map(|rule| rule["resources"][0].as_str().unwrap().to_owned()).collect()
}

#[test]
fn it_refuses_an_invalid_policy_missing_rights_and_an_authors_overreach() {
    let cluster = running_with_webhook(&[]);
    let answer = |policy: Address, spec: Value| cluster.api.try_create(&policy, "?dryRun=All", json!({"spec": spec}));
    let refusal =
        |rule: Rule| answer(CLUSTER_POLICY.named("p"), json!({"rules": [rule.json]})).body["message"].to_string();
    let rule = || Rule::for_namespaces("r", "team");

    assert!(refusal(rule().config_map("a", "{{ nothing }}")).contains("rule r: generate: there is no variable"));
    assert!(refusal(rule().data(SECRET, "a", json!({}))).contains("lacks get, create, update, delete on secrets"));
    cluster.grant(SECRET, &["get", "create"]);
    assert_eq!(refusal(rule().data(SECRET, "a", json!({})).unsynchronized()), "null");
    assert_eq!(refusal(rule().data(WIDGET, "a", json!({}))), "null", "an unknown kind only warns");
    let service = "{'apiVersion': 'v1', 'kind': 'Service', 'metadata': {'name': 'a'}}";
    answer(GENERATING_POLICY.named("p"), generating("team", &[service])).accepted();
    assert_eq!(answer(GENERATING_POLICY.named("p"), generating("team", &["nothing"])).code, 400);

    allow_developers(
        &cluster,
        json!([
            {"apiGroups": ["", "kyverno.io"], "resources": ["namespaces", "configmaps", "policies"], "verbs": ["*"]},
        ]),
    );
    let apply = |kind: Kind| {
        let rule = Rule::for_objects("r", json!({"kinds": ["ServiceAccount"]})).data(kind, "a", json!({}));
        let policy = json!({"apiVersion": "kyverno.io/v1", "kind": "Policy", "metadata": {"name": "p"}, "spec": {"rules": [rule.json]}});
        let file = cluster.plane.directory().join("policy.json");
        std::fs::write(&file, policy.to_string()).unwrap();
        as_user(&cluster, "alice", &format!("apply --namespace=default --filename={}", file.display()))
    };
    let overreach = apply(NETWORK_POLICY).unwrap_err().to_string();
    assert!(overreach.contains("you lack create, update, delete on networkpolicies"), "{overreach}");
    apply(CONFIG_MAP).unwrap();
    assert_eq!(registered(&cluster), [] as [String; 0], "no rule needs a workload's requests");
}

#[test]
fn the_requester_is_remembered_and_workloads_are_admitted_while_it_is_down() {
    let mut cluster = running_with_webhook(&[]);
    allow_developers(&cluster, json!([{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["*"]}]));
    let filter = json!({"resources": {"kinds": ["Namespace"]}, "clusterRoles": ["developer"]});
    let rule = Rule::for_namespaces("owner", "").config_map("owner", "{{ request.userInfo.username }}");
    cluster.policy("owners", [rule.with("match", json!({"any": [filter]}))]);
    assert_eq!(registered(&cluster), ["namespaces"]);

    as_user(&cluster, "alice", "create namespace blue").unwrap();
    as_user(&cluster, "mallory", "create namespace trial --dry-run=server").unwrap();
    as_user(&cluster, "mallory", "create namespace blue").unwrap_err();
    cluster.namespace("by-an-administrator", &[]);
    let owner = CONFIG_MAP.at("blue", "owner");
    cluster.await_value(&owner, "alice");
    as_user(&cluster, "bob", "label namespace blue edited=true").unwrap();
    cluster.settle();
    assert_eq!(cluster.audit().all().downstream_writes().on(&owner).count(), 1);
    assert_eq!(cluster.audit().all().downstream_writes().matching(|call| call.resource == "configmaps").count(), 1);

    cluster.kill();
    as_user(&cluster, "carol", "create namespace while-down").unwrap();
    cluster.api.delete(&owner);
    cluster.start();
    cluster.await_value(&owner, "alice");
}

#[test]
fn each_request_that_takes_effect_runs_once_even_across_a_crash() {
    let mut cluster = running_with_webhook(&[SECRET]);
    cluster.namespace("team", &[]);
    let log = cluster.config_map("team", "log", "");
    let (deployment, secret) = (cluster.deployment("team", "web", Value::Null), SECRET.at("team", "login"));
    cluster.api.create(&secret, json!({"stringData": {"password": "hunter2"}}));
    cluster.api.create(&SERVICE_ACCOUNT.at("team", "app"), json!({}));
    let pod = POD.at("team", "web");
    cluster
        .api
        .create(&pod, json!({"spec": {"serviceAccountName": "app", "containers": [{"name": "a", "image": "a"}]}}));
    let noting = |name: &str, kind: &str, text: &str| {
        Rule::patching(name, json!({"kinds": [kind]}), log.as_target()).append(text)
    };
    let audit = Rule::for_objects("audit", json!({"kinds": ["Secret"], "operations": ["UPDATE", "DELETE"]}))
        .config_map(
            "audit-{{ random('[a-z]{9}') }}",
            "{{ request.operation }} by {{ request.userInfo.username }} {{ length(request.object) }}",
        );
    let rules = [
        noting("scale", "Deployment/scale", "[scale {{ request.object.spec.replicas }}]"),
        noting("exec", "Pod/exec", "[exec {{ request.object.command[0] }}]"),
        noting("binding", "Pod/binding", "[filtered]"),
        noting("eviction", "Pod/eviction", "[evict {{ request.name }}]"),
        audit.unsynchronized(),
    ];
    let policy = cluster.policy("requests", rules);

    let kubectl = |cluster: &Cluster, command: &str| cluster.plane.kubectl(&command.split(' ').collect::<Vec<_>>());
    kubectl(&cluster, &format!("scale --namespace=team deployment/{} --replicas=3", deployment.name)).unwrap();
    cluster.await_value(&log, "[scale 3]");
    // There is no node to run it on, but the request is admitted first.
    cluster.api.send("POST", &format!("{}/exec?command=date&stdout=true", pod.path()), None);
    cluster.await_value(&log, "[scale 3][exec date]");
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "web"}});
    cluster.api.send("POST", &format!("{}/eviction", pod.path()), Some((api::JSON, &eviction))).accepted();
    cluster.await_value(&log, "[scale 3][exec date][evict web]");

    let refusal = cluster.refuse_config_maps("team");
    cluster.annotate(&secret, "edit", "first");
    cluster.annotate(&secret, "edit", "second");
    cluster.api.delete(&secret);
    cluster.await_failure(&policy, &["ValidatingAdmissionPolicy 'refuse-team'"]);
    eventually("each request has its record", || cluster.records(&policy, "failure").len() == 3);
    assert!(!cluster.everything_reported().contains("aHVudGVyMg"));
    cluster.kill();
    cluster.api.delete(&refusal);
    cluster.start();
    let audits = || {
        let all = cluster
            .api
            .list(CONFIG_MAP, "team")
            .into_iter()
            .filter_map(|own| Some(own["data"]["value"].as_str()?[..6].to_owned()));
        let mut operations: Vec<_> = all.filter(|text| !text.starts_with('[')).collect();
        operations.sort();
        operations
    };
    eventually("all three are served", || audits().len() >= 3);
    cluster.await_no_failure(&policy);
    assert_eq!(audits(), ["DELETE", "UPDATE", "UPDATE"]);
}

#[test]
fn a_deleted_configuration_is_made_again() {
    let (cluster, configuration) = (running_with_webhook(&[]), WEBHOOKS.named("offshoot"));
    cluster.settle();
    let before = cluster.api.field(&configuration, "/webhooks");

    cluster.api.delete(&configuration);

    cluster.api.await_field(&configuration, "/webhooks", before);
}

#[test]
fn failing_closed_refuses_policies_but_no_workload_while_it_is_down() {
    let mut cluster = running_with_webhook(&[]);
    cluster.launch.flags.push("--webhook-fail-closed".into());
    cluster.restart();
    let filter = json!({"resources": {"kinds": ["Namespace"]}, "clusterRoles": ["developer"]});
    let rule = || Rule::for_namespaces("owner", "").config_map("owner", "a").with("match", json!({"any": [filter]}));
    cluster.policy("owners", [rule()]);

    cluster.kill();

    let answer = cluster.api.try_create(&CLUSTER_POLICY.named("late"), "", json!({"spec": {"rules": [rule().json]}}));
    assert!(answer.body["message"].to_string().contains("failed calling webhook"), "{}", answer.body);
    cluster.namespace("while-down", &[]);
}

#[test]
fn what_a_platform_adds_to_every_webhooks_selector_stays() {
    let mut cluster = running_with_webhook(&[]);
    let configuration = WEBHOOKS.named("offshoot");
    assert_eq!(cluster.api.field(&configuration, "/metadata/annotations/admissions.enforcer~1disabled"), "true");
    let mut webhooks = cluster.api.field(&configuration, "/webhooks");
    webhooks[0]["namespaceSelector"] =
        json!({"matchExpressions": [{"key": "control-plane", "operator": "DoesNotExist"}]});
    let mark = cluster.settle();

    cluster.api.patch(&configuration, json!({"webhooks": webhooks}));

    cluster.assert_silent_since(mark);
    cluster.restart();
    assert_eq!(cluster.api.field(&configuration, "/webhooks"), webhooks);
}

#[test]
fn a_replica_with_a_new_webhook_gets_ready_while_one_without_it_leads() {
    let mut cluster = running();
    cluster.plane.kubectl(&["apply", "--server-side", "--kustomize", &project_path("deploy/webhook")]).unwrap();

    start_with_webhook(&mut cluster);

    assert_eq!(cluster.controller().metric("offshoot_leader", &[]), Some(0.0));
}
