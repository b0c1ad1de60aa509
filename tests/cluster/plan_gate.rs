//! `offshoot plan` as the gate of a pull request.

use std::path::Path;

use crate::fixtures::*;

fn policy(name: &str, rules: impl IntoIterator<Item = Rule>) -> Value {
    let rules: Value = rules.into_iter().map(|rule| rule.generate_existing().json).collect();
    manifest(&CLUSTER_POLICY.named(name), json!({"spec": {"rules": rules}}))
}

fn quota(hard: Value) -> Rule {
    Rule::for_namespaces("quota", "team").data(QUOTA, "tier", json!({"spec": {"hard": hard}}))
}

fn with_two_teams() -> Cluster {
    let cluster = running();
    ["a", "b"].into_iter().for_each(|name| drop(cluster.namespace(name, &["team"])));
    cluster
}

impl Cluster {
    /// Fails if the plan has changed anything.
    #[track_caller]
    fn plan_as(&self, kubeconfig: &Path, objects: &[Value], flags: &[&str]) -> (i32, String) {
        let versions = || [CONFIG_MAP, QUOTA, SERVICE, ROLE_BINDING].map(|kind| self.api.list(kind, "a"));
        let before = versions();
        let outcome =
            self.offshoot_as(kubeconfig, &[&["plan", "--timeout=60", "-f", &self.save(objects)], flags].concat());
        assert_eq!(versions(), before);
        outcome
    }

    #[track_caller]
    fn assert_plan(&self, objects: &[Value], flags: &[&str], expected: i32, words: &[&str]) -> String {
        let (code, text) = self.plan_as(&self.plane.kubeconfig, objects, flags);
        assert!(code == expected && words.iter().all(|words| text.contains(words)), "{code}: {text}");
        text
    }

    #[track_caller]
    fn roll_out(&self, objects: &[Value]) {
        self.plane.kubectl(&["apply", "--filename", &self.save(objects)]).unwrap();
        let (code, text) = self.offshoot(&["status", "--wait", "--timeout=60"]);
        assert_eq!(code, 0, "{text}");
    }
}

#[test]
fn it_shows_what_a_twin_in_the_other_language_inherits() {
    let cluster = with_two_teams();
    let classic = policy("tier", [quota(json!({"pods": "50"}))]);
    cluster.roll_out(std::slice::from_ref(&classic));
    let object = "{'apiVersion': dyn('v1'), 'kind': dyn('ResourceQuota'), 'metadata': dyn({'name': 'tier'}), \
                  'spec': dyn({'hard': {'pods': '5'}})}";
    let mut spec = generating("team", &[object]);
    spec["evaluation"]["generateExisting"] = json!({"enabled": true});
    let twin = manifest(&GENERATING_POLICY.named("tier"), json!({"spec": spec}));
    let cut = [
        "update 2 ResourceQuota",
        "from clusterpolicy/tier",
        "+ /spec/hard/pods: \"5\"",
        "0 to create, 2 to change, 0 to delete",
    ];

    cluster.assert_plan(std::slice::from_ref(&twin), &[], 2, &["2 would fail", "conflict"]);
    cluster.assert_plan(std::slice::from_ref(&twin), &["--prune"], 1, &cut);
    cluster.await_message(&cluster.submit(GENERATING_POLICY.named("tier"), spec), &["2 items fail"]);
    cluster.assert_plan(&[classic], &["--delete"], 1, &cut);
}

#[test]
fn it_plans_sources_namespaces_exceptions_and_removals_from_the_same_files() {
    let mut cluster = installed();
    cluster.launch.flags = vec!["--exception-namespace=default".into()];
    cluster.start();
    let team = |name, labels| manifest(&NAMESPACE.named(name), json!({"metadata": {"labels": labels}}));
    let source = |value| manifest(&CONFIG_MAP.at("default", "bundle"), json!({"data": {"value": value}}));
    let copy = policy("copy", [Rule::for_namespaces("copy", "team").clone_of(&CONFIG_MAP.at("default", "bundle"))]);
    let member = json!({"team": "true"});
    let present = [
        team("a", &member),
        team("b", &member),
        source("old"),
        copy.clone(),
        policy("tier", [quota(json!({"pods": "5"}))]),
    ];
    cluster.roll_out(&present);
    cluster.assert_plan(&present, &["--prune"], 0, &["0 to create, 0 to change, 0 to delete"]);

    let changed = [source("new"), team("c", &member), copy];
    let words = [
        "update 2 ConfigMap",
        "+ /data/value: \"new\"",
        "create 1 ConfigMap: c/bundle",
        "delete 2 ResourceQuota",
        "would hold its 2 deletions for 300 seconds",
    ];
    cluster.assert_plan(&changed, &["--prune", "--mass-deletion-limit=1"], 1, &words);
    assert_eq!(cluster.api.list(QUOTA, "").len(), 2, "a deletion was only tried");
    cluster.assert_plan(
        &[team("b", &json!({}))],
        &[],
        1,
        &["delete 1 ConfigMap: b/bundle", "delete 1 ResourceQuota: b/tier"],
    );

    let matched = json!({"any": [{"resources": {"kinds": ["Namespace"], "names": ["a"]}}]});
    let spec = json!({"exceptions": [{"policyName": "copy", "ruleNames": ["*"]}], "match": matched});
    let excepted = [source("new"), manifest(&POLICY_EXCEPTION.at("default", "a"), json!({"spec": spec}))];
    cluster.assert_plan(&excepted, &["--exception-namespace=default"], 1, &["update 1 ConfigMap: b/bundle"]);
    cluster.assert_plan(&excepted, &[], 1, &["update 2 ConfigMap", "has no effect"]);
    cluster.assert_plan(&[source("old")], &["--delete"], 2, &["2 would fail", "delete 2 ConfigMap"]);
}

#[test]
fn what_the_server_would_refuse_fails_the_plan() {
    let cluster = with_two_teams();
    let service =
        |port| Rule::for_namespaces("web", "team").data(SERVICE, "web", json!({"spec": {"ports": [{"port": port}]}}));
    cluster.grant(SERVICE, READ_AND_WRITE);
    cluster.roll_out(&[policy("tier", [quota(json!({"requests.memory": "4Gi"})), service(80)])]);

    let refused = [policy("tier", [quota(json!({"requests.memory": "4GB"})), service(80)])];
    cluster.assert_plan(&refused, &[], 2, &["the server refuses", "quantities must match"]);
    cluster.assert_plan(
        &refused,
        &["-omarkdown"],
        2,
        &["### Offshoot plan: this change would fail", "```diff\nupdate 2"],
    );
    let (code, text) = cluster.plan_as(&cluster.reader(), &refused, &[]);
    assert!(code == 2 && text.contains("must be a quantity"), "{text}");
    let unknown_field = [policy("tier", [quota(json!({})).generate("synchronise", true)])];
    cluster.assert_plan(&unknown_field, &[], 2, &["did you mean synchronize"]);
    let misspelt =
        Rule::for_namespaces("deny", "team").data(NETWORK_POLICY, "deny", json!({"spec": {"podSelecter": {}}}));
    cluster.assert_plan(&[policy("deny", [misspelt])], &[], 2, &["podSelecter"]);

    let sound = [policy("tier", [quota(json!({"requests.memory": "8Gi"})), service(81)])];
    let text = cluster.assert_plan(&sound, &["-ojson"], 1, &[]);
    let plan: Value = serde_json::from_str(&text).unwrap();
    let changes = plan["groups"].as_array().unwrap().iter().flat_map(|group| group["changes"].as_array().unwrap());
    let mut paths: Vec<_> = changes.map(|change| change["path"].as_str().unwrap()).collect();
    paths.dedup();
    assert_eq!(paths, ["/spec/hard/requests.memory", "/spec/ports"], "{text}");
}

#[test]
fn it_checks_the_right_to_bind_and_counts_a_role_that_comes_with_the_change() {
    let cluster = running_with_webhook(&[]);
    cluster.namespace("a", &["team"]);
    let binding = |role| {
        let body = json!({"roleRef": {"apiGroup": ROLE.group(), "kind": "ClusterRole", "name": role}});
        policy("bind", [Rule::for_namespaces("bind", "team").data(ROLE_BINDING, "own", body)])
    };
    cluster.assert_plan(&[binding("view")], &[], 1, &["1 to create"]);
    cluster.assert_plan(&[binding("admin")], &[], 2, &["the controller lacks bind on clusterroles admin"]);
    let rule = json!({"apiGroups": [ROLE.group()], "resources": ["clusterroles"], "verbs": ["bind"], "resourceNames": ["admin"]});
    let role = json!({"metadata": {"labels": {crate::support::AGGREGATION_LABEL: "true"}}, "rules": [rule]});
    cluster.assert_plan(&[binding("admin"), manifest(&CLUSTER_ROLE.named("binder"), role)], &[], 1, &["1 to create"]);

    let apply = |role| {
        cluster.plane.kubectl(&[
            "create",
            "--dry-run=server",
            "--warnings-as-errors",
            "--filename",
            &cluster.save(&[binding(role)]),
        ])
    };
    apply("view").unwrap();
    assert!(apply("admin").unwrap_err().to_string().contains("lacks bind on clusterroles admin"));
}

#[test]
fn a_reader_plans_and_explains_without_the_key() {
    let cluster = with_two_teams();
    cluster.grant(SECRET, READ_AND_WRITE);
    let login = |user| {
        let body = json!({"data": {"user": user, "password": "{{ random('[a-z]{20}') }}"}});
        // The server rewrites this quantity, and only a receipt under the key shows that the object is right.
        policy(
            "starter",
            [Rule::for_namespaces("login", "team").data(CONFIG_MAP, "login", body), quota(json!({"cpu": "2000m"}))],
        )
    };
    cluster.roll_out(&[login("first")]);
    let (reader, password) = (cluster.reader(), cluster.api.field(&CONFIG_MAP.at("a", "login"), "/data/password"));
    let assert_plan = |objects: &[Value], flags: &[&str], expected, words: &[&str]| {
        let (code, text) = cluster.plan_as(&reader, objects, flags);
        assert!(code == expected && words.iter().all(|words| text.contains(words)), "{code}: {text}");
        assert!(!text.contains(password.as_str().unwrap()) && !text.contains("ClusterRole labelled"), "{text}");
    };

    assert_plan(&[login("first")], &[], 0, &["0 to create, 0 to change, 0 to delete"]);
    let words = [
        "update 2 ConfigMap",
        "+ /data/password: (unknown)",
        "2 to change",
        "your own account needs update on configmaps",
    ];
    assert_plan(&[login("second")], &[], 1, &words);
    assert_plan(&[login("first")], &["--delete"], 1, &["4 to delete"]);
    let secrets = policy("token", [Rule::for_namespaces("token", "team").data(SECRET, "token", json!({}))]);
    assert_plan(&[secrets], &[], 1, &["as far as can be told", "your own account needs get on secrets"]);

    let assert_in_sync = || {
        for object in ["configmap/login", "quota/tier"] {
            let (code, text) = cluster.offshoot_as(&reader, &["explain", object, "-n", "a"]);
            assert!(code == 0 && text.contains("InSync"), "{text}");
        }
    };
    assert_in_sync();
    // Once some of the policy's work is pending, its counts do not say which, and each object is read instead.
    let closed = cluster.namespace("closed", &[]);
    cluster.refuse_config_maps("closed");
    cluster.set_label(&closed, "team", "true");
    cluster.await_failure(&CLUSTER_POLICY.named("starter"), &[Cluster::REFUSAL]);
    assert_in_sync();
    assert_plan(&[login("first")], &[], 1, &["1 to create, 0 to change, 0 to delete"]);

    let viewer = cluster.account_with("view", "", ("", "namespaces"));
    let (code, text) = cluster.plan_as(&viewer, &[login("second")], &[]);
    assert!(code == 2 && text.contains("your own account needs list on clusterpolicies"), "{text}");
}

#[test]
fn it_foresees_a_lost_right_a_missing_role_and_the_deletion_of_a_sources_namespace() {
    let cluster = with_two_teams();
    cluster.grant(SECRET, READ_AND_WRITE);
    let (hub, source) = (cluster.namespace("hub", &[]), SECRET.at("hub", "login"));
    cluster.api.create(&source, json!({}));
    let copy = [policy("copy", [Rule::for_namespaces("copy", "team").clone_of(&source)])];
    cluster.roll_out(&copy);

    let role = manifest(&CLUSTER_ROLE.named(&format!("granted:secrets:{}", READ_AND_WRITE.join("-"))), json!({}));
    cluster.assert_plan(
        &[role],
        &["--delete"],
        2,
        &["the controller would lose get, create, update, delete on secrets"],
    );
    cluster.assert_plan(&[manifest(&hub, json!({}))], &["--delete"], 2, &["2 would fail", "delete 2 Secret"]);
    let body = json!({"roleRef": {"apiGroup": ROLE.group(), "kind": "Role", "name": "absent"}});
    let binding = [policy("bind", [Rule::for_namespaces("bind", "team").data(ROLE_BINDING, "own", body)])];
    cluster.assert_plan(&binding, &[], 1, &["the Role absent that it binds"]);

    let reader = cluster.reader();
    let (code, text) = cluster.plan_as(&reader, &copy, &["--delete"]);
    assert!(code == 1 && text.contains("as far as can be told"), "{text}");
    let (_, text) = cluster.offshoot_as(&reader, &["explain", "ns/a"]);
    assert!(text.contains("your own account needs") && !text.contains("Failing"), "{text}");
}
