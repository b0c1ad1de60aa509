//! Missing rights are named, and granting them is all it takes.

use std::time::Duration;

use crate::fixtures::*;

/// Twice the longest time between two polls.
const POLLING_PATIENCE: Duration = Duration::from_secs(60);

#[test]
fn a_missing_right_is_named_and_work_resumes_once_it_is_granted() {
    const PASSWORD: &str = "correct-horse-battery";
    const PASSWORD_IN_BASE64: &str = "Y29ycmVjdC1ob3JzZS1iYXR0ZXJ5";
    let cluster = running();
    let evict = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["delete"]});
    cluster.api.create(&CLUSTER_ROLE.named("evictor"), json!({"rules": [evict]}));
    let secret = json!({"stringData": {"password": PASSWORD}});
    let binding = json!({"roleRef": {"apiGroup": ROLE.group(), "kind": "ClusterRole", "name": "evictor"}});
    let writes = cluster.policy("writes", [Rule::for_namespaces("rule", "team").data(SECRET, "login", secret)]);
    let grants = cluster.policy("grants", [Rule::for_namespaces("rule", "team").data(ROLE_BINDING, "evict", binding)]);
    let on_secrets = Rule::for_objects("rule", json!({"kinds": ["Secret"], "names": ["users-own"]}));
    let reads = cluster.submit_policy("reads", [on_secrets.config_map("seen", "")]);
    cluster.namespace("shop", &["team"]);
    cluster.api.create(&SECRET.at("shop", "users-own"), json!({}));

    cluster.await_failure(&writes, &["secrets", AGGREGATION_LABEL]);
    cluster.await_failure(&grants, &["bind", AGGREGATION_LABEL]);
    cluster.await_not_ready(&reads, &["list", "secrets", AGGREGATION_LABEL]);
    let reported = cluster.everything_reported();
    assert!(!reported.contains(PASSWORD) && !reported.contains(PASSWORD_IN_BASE64), "{reported}");

    cluster.grant(SECRET, READ_AND_WRITE);
    cluster.grant(CLUSTER_ROLE, &["bind"]);

    for downstream in [SECRET.at("shop", "login"), ROLE_BINDING.at("shop", "evict"), CONFIG_MAP.at("shop", "seen")] {
        eventually_within(POLLING_PATIENCE, &format!("{downstream} exists"), || cluster.api.exists(&downstream));
    }
    for policy in [writes, grants, reads] {
        cluster.await_no_failure(&policy);
    }
}

#[test]
fn without_the_right_to_watch_it_polls_and_says_so() {
    let mut cluster = installed();
    cluster.define_widgets();
    cluster.grant(SECRET, &["get", "list", "create", "update", "delete"]);
    cluster.grant(WIDGET, &["get", "create", "update", "delete"]);
    cluster.start();
    cluster.namespace("platform", &[]);
    let source = SECRET.at("platform", "login");
    cluster.api.create(&source, json!({"data": {"value": "b2xk"}}));
    let by_list = cluster.policy("by-list", [Rule::for_namespaces("copy", "team").clone_of(&source)]);
    let by_name =
        cluster.policy("by-name", [Rule::for_namespaces("make", "team").data(WIDGET, "made", json!({"size": 1}))]);
    cluster.namespace("shop", &["team"]);
    let (copy, widget) = (SECRET.at("shop", "login"), WIDGET.at("shop", "made"));
    cluster.await_value(&copy, "b2xk");
    cluster.api.await_object(&widget);
    cluster.await_message(&by_list, &["watch", "secrets"]);
    cluster.await_message(&by_name, &["widgets"]);

    cluster.set_value(&source, "bmV3");
    cluster.api.patch(&widget, json!({"size": 2}));

    eventually_within(POLLING_PATIENCE, "both changes are noticed", || {
        cluster.api.field(&copy, "/data/value") == "bmV3" && cluster.api.field(&widget, "/size") == 1
    });
}
