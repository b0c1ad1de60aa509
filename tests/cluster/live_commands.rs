//! The commands that talk to a cluster.

use std::collections::BTreeSet;

use crate::fixtures::*;

fn classic(rules: &[Rule]) -> (Address, Value) {
    (CLUSTER_POLICY.named("starter"), json!({"rules": Value::from_iter(rules.iter().map(|rule| rule.json.clone()))}))
}

fn plan(cluster: &Cluster, (policy, spec): &(Address, Value), flags: &[&str]) -> (i32, String) {
    let (file, kubeconfig) = (cluster.save_policy(policy, spec), cluster.plane.kubeconfig.to_str().unwrap());
    cluster.offshoot(&[&["plan", "--timeout=60", "--kubeconfig", kubeconfig, "-f", &file], flags].concat())
}

/// Plans, makes the change, and compares the plan with the controller's writes.
#[track_caller]
fn assert_predicted(cluster: &Cluster, policy: (Address, Value), deletes: bool, totals: [u64; 3]) {
    let before = cluster.settle();
    let (code, text) = plan(cluster, &policy, if deletes { &["-ojson", "--delete"] } else { &["-ojson"] });
    assert_eq!(code, 1, "{text}");
    cluster.assert_silent_since(before);
    let plan: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(plan["problems"], json!([]));
    assert_eq!(["create", "change", "delete"].map(|sort| plan[sort].as_u64().unwrap()), totals, "{text}");
    let mut predicted = BTreeSet::new();
    for group in plan["groups"].as_array().unwrap() {
        let verb = group["action"].as_str().filter(|own| ["create", "delete"].contains(own)).unwrap_or("update");
        predicted
            .extend(group["objects"].as_array().unwrap().iter().map(|own| format!("{verb} {}", own.as_str().unwrap())));
    }
    if deletes {
        cluster.api.delete(&policy.0);
    } else {
        cluster.await_ready(&cluster.submit(policy.0, policy.1));
    }
    let writes = || cluster.audit().since(before).downstream_writes();
    eventually("the predicted writes are made", || writes().count() >= predicted.len());
    cluster.settle();
    let mut made: Vec<_> =
        writes().0.iter().map(|own| format!("{} {}/{}", own.verb, own.namespace, own.name)).collect();
    made.sort();
    assert_eq!(made, Vec::from_iter(predicted));
}

#[test]
fn a_plan_is_what_the_controller_then_does_for_a_new_an_edited_and_a_deleted_policy() {
    let cluster = running();
    let (source, log) = (cluster.config_map("default", "bundle", "shared"), cluster.config_map("default", "log", ""));
    for (name, opt_ins) in [("a", &["team"][..]), ("b", &["team", "core"]), ("c", &["core"])] {
        cluster.namespace(name, opt_ins);
    }
    let data = |opt_in, value| Rule::for_namespaces("data", opt_in).config_map("settings", value).generate_existing();
    let copy = || Rule::for_namespaces("copy", "team").clone_of(&source).generate_existing();
    let only_new = || Rule::for_namespaces("only-new", "team").config_map("later", "x");
    let chosen = json!({"kinds": ["Namespace"], "names": ["a"]});
    let patch = Rule::patching("log", chosen, log.as_target()).append("x").on_policy_update();

    assert_predicted(&cluster, classic(&[data("team", "first"), copy(), only_new(), patch]), false, [4, 1, 0]);
    let edited = || classic(&[data("core", "second"), copy(), only_new()]);
    assert_predicted(&cluster, edited(), false, [1, 1, 1]);
    assert_eq!(plan(&cluster, &edited(), &[]), (0, "0 to create, 0 to change, 0 to delete\n".into()));
    assert_predicted(&cluster, edited(), true, [0, 0, 2]);
}

#[test]
fn a_plan_is_what_the_controller_then_does_for_a_cel_policy() {
    let cluster = running();
    for (name, opt_ins) in [("a", &["team"][..]), ("b", &["team", "core"]), ("c", &["core"])] {
        cluster.namespace(name, opt_ins);
    }
    let policy = |opt_in, value| {
        let mut spec = generating(opt_in, &[&cel_config_map("settings", value)]);
        spec["evaluation"]["generateExisting"] = json!({"enabled": true});
        (GENERATING_POLICY.named("starter"), spec)
    };
    assert_predicted(&cluster, policy("team", "'first'"), false, [2, 0, 0]);
    assert_predicted(&cluster, policy("core", "'second'"), false, [1, 1, 1]);
    assert_predicted(&cluster, policy("core", "'second'"), true, [0, 0, 2]);
}

#[test]
fn the_role_that_rbac_prints_is_enough_to_run_the_policy() {
    let cluster = running();
    let source = SECRET.at("default", "login");
    cluster.api.create(&source, json!({"data": {"value": "b2xk"}}));
    let evict = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["delete"]});
    cluster.api.create(&CLUSTER_ROLE.named("evictor"), json!({"rules": [evict]}));
    let binding = json!({"roleRef": {"apiGroup": ROLE.group(), "kind": "ClusterRole", "name": "evictor"}});
    let team = |name| Rule::for_namespaces(name, "team");
    let (policy, spec) = classic(&[team("copy").clone_of(&source), team("grant").data(ROLE_BINDING, "evict", binding)]);

    let (code, text) = cluster.offshoot(&["rbac", "-ojson", "-f", &cluster.save_policy(&policy, &spec)]);
    assert_eq!(code, 0, "{text}");
    let role = serde_json::Deserializer::from_str(&text).into_iter::<Value>().next().unwrap().unwrap();
    cluster.api.create(&CLUSTER_ROLE.named(role["metadata"]["name"].as_str().unwrap()), role);
    cluster.await_right("watch", "", "secrets");

    cluster.await_ready(&cluster.submit(policy.clone(), spec));
    let (shop, copy) = (cluster.namespace("shop", &["team"]), SECRET.at("shop", "login"));
    cluster.api.await_object(&ROLE_BINDING.at("shop", "evict"));
    cluster.set_value(&source, "bmV3");
    cluster.await_value(&copy, "bmV3");
    cluster.remove_label(&shop, "team");
    cluster.api.await_gone(&copy);
    cluster.await_healthy(&policy);
}

#[test]
fn a_plan_groups_like_changes_masks_secrets_and_names_missing_rights() {
    let cluster = installed();
    for name in ["a", "b"] {
        cluster.namespace(name, &["team"]);
    }
    let body = json!({"stringData": {"token": "hunter2"}});
    let broken = Rule::for_namespaces("broken", "team").config_map("broken", "{{ request.object.absent }}");
    let rules = classic(&[
        Rule::for_namespaces("token", "team").data(SECRET, "token", body).generate_existing(),
        broken.generate_existing(),
    ]);
    let (code, text) = plan(&cluster, &rules, &[]);
    assert_eq!(code, 2, "{text}");
    for words in [
        "create 2 Secret: a/token, b/token",
        "/token: ***",
        "2 would fail",
        "lacks get, create, update, delete on secrets:",
    ] {
        assert!(text.contains(words), "{text}");
    }
    assert!(!text.contains("hunter2") && !text.contains("aHVudGVyMg"), "{text}");
    assert!(cluster.api.list(SECRET, "").is_empty());
    let (code, text) = plan(&cluster, &rules, &["--delete"]);
    assert!(code == 2 && text.contains("not in the cluster"), "{text}");
}

#[test]
fn status_shows_what_the_steering_commands_do() {
    let mut cluster = installed();
    cluster.launch.flags = vec!["--mass-deletion-limit=1".into()];
    cluster.start();
    let policy = cluster.policy("starter", [Rule::for_namespaces("data", "team").config_map("settings", "ours")]);
    for name in ["a", "b"] {
        cluster.namespace(name, &["team"]);
        cluster.await_value(&CONFIG_MAP.at(name, "settings"), "ours");
    }
    let closed = cluster.namespace("closed", &[]);
    cluster.refuse_config_maps("closed");
    cluster.set_label(&closed, "team", "true");
    cluster.await_retries(&policy, 1);
    let status = || serde_json::from_str::<Value>(&cluster.offshoot(&["status", "-ojson"]).1).unwrap()[0].take();
    let await_row = |states: &[&str], counts: [u64; 4]| {
        eventually(&format!("the policy is {states:?}, with {counts:?}"), || {
            let row = status();
            states.iter().any(|state| row["state"] == *state)
                && ["wanted", "inSync", "pending", "failing"].map(|own| &row[own]) == counts.map(Value::from).each_ref()
        });
    };
    await_row(&["Failing", "Stalled"], [3, 2, 1, 1]);

    let steer = |order| assert_eq!(cluster.offshoot(&[order, "starter"]).0, 0, "{order}");
    steer("suspend");
    cluster.await_message(&policy, &["suspended"]);
    cluster.set_value(&CONFIG_MAP.at("a", "settings"), "theirs");
    await_row(&["Suspended"], [3, 1, 2, 1]);
    steer("resume");
    steer("retry");
    await_row(&["Failing", "Stalled"], [3, 2, 1, 1]);
    assert!(cluster.offshoot(&["approve", "starter"]).1.contains("has no deletions waiting"));

    cluster.api.delete(&policy);
    let waits =
        |words| cluster.records(&policy, "deletion").iter().any(|own| own["status"].to_string().contains(words));
    eventually("the deletions wait", || waits("will be deleted at"));
    steer("hold");
    eventually("the clock stops", || waits("wait to be deleted"));
    assert_eq!(status()["state"], "Braked");
    steer("approve");
    cluster.api.await_gone(&CONFIG_MAP.at("a", "settings"));
}
