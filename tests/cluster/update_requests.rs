//! UpdateRequests are the visible record of work, and a way to ask for some.

use crate::fixtures::*;

fn settings_rule(value: &str) -> Rule {
    Rule::for_namespaces("defaults", "team").config_map("settings", value)
}

fn settings(namespace: &str) -> Address {
    CONFIG_MAP.at(namespace, "settings")
}

#[test]
fn a_roll_out_is_listed_and_a_failure_until_it_succeeds() {
    let cluster = running();
    cluster.namespace("open", &["team"]);
    cluster.namespace("closed", &[]);
    let policy = cluster.policy("settings", [settings_rule("first").generate_existing()]);
    cluster.await_value(&settings("open"), "first");
    let await_one_completed_roll_out = || {
        eventually(
            "one roll-out is listed, as completed",
            || matches!(&cluster.records(&policy, "rollout")[..], [only] if only["status"]["state"] == "Completed"),
        );
    };
    await_one_completed_roll_out();

    let refusal = cluster.refuse_config_maps("closed");
    cluster.set_label(&NAMESPACE.named("closed"), "team", "true");
    cluster.await_failure(&policy, &[Cluster::REFUSAL]);
    cluster.await_retries(&policy, 3);
    let failures = cluster.records(&policy, "failure");
    let [failure] = &failures[..] else { panic!("one trigger fails, but the records are {failures:#?}") };
    assert_eq!([&failure["spec"]["rule"], &failure["spec"]["resource"]["name"]], ["defaults", "closed"]);
    assert_eq!(failure["status"]["state"], "Failed");
    let attempts = cluster.audit().all().on(&settings("closed")).writes();
    assert!(attempts.count() <= 10, "retries must back off: {attempts:#?}");
    let table = cluster.plane.kubectl(&["get", "updaterequests", "--namespace", OWN_NAMESPACE]).unwrap();
    for word in ["settings", "defaults", "closed", "Failed", Cluster::REFUSAL] {
        assert!(table.contains(word), "{word} is missing from\n{table}");
    }

    cluster.api.delete(&refusal);
    cluster.await_value(&settings("closed"), "first");
    cluster.await_no_failure(&policy);

    cluster.api.send("DELETE", &UPDATE_REQUEST.path(OWN_NAMESPACE), None).accepted();
    cluster.policy("settings", [settings_rule("second").generate_existing()]);
    cluster.await_value(&settings("open"), "second");
    await_one_completed_roll_out();
    cluster.audit().all().downstream_deletes().assert_none();
}

#[test]
fn many_failures_end_in_one_summary_and_all_go_with_their_policy() {
    const MOST_FAILURE_RECORDS: usize = 20;
    let cluster = running();
    for index in 0..MOST_FAILURE_RECORDS + 10 {
        cluster.namespace(&format!("team-{index}"), &["team"]);
    }
    let rule = settings_rule("{{ request.object.metadata.labels.absent }}").generate_existing();
    let policy = cluster.policy("settings", [rule]);

    cluster.await_message(&policy, &["30"]);
    eventually("the records stop at the cap, with a summary", || {
        cluster.records(&policy, "summary").len() == 1
            && cluster.records(&policy, "failure").len() == MOST_FAILURE_RECORDS
    });

    let status: Value = serde_json::from_str(&cluster.offshoot(&["status", "-ojson"]).1).unwrap();
    assert_eq!(status[0]["failing"], 30, "{status}");

    cluster.api.delete(&policy);
    eventually("no UpdateRequest is left", || cluster.api.list(UPDATE_REQUEST, "").is_empty());
    cluster.assert_silent_since(cluster.settle());
}

#[test]
fn a_users_request_is_checked_carried_out_and_cleared_away() {
    let cluster = running();
    for namespace in ["asked", "asked-pending", "wrong-uid", "asked-elsewhere"] {
        cluster.namespace(namespace, &["team"]);
    }
    cluster.namespace("unmatched", &[]);
    cluster.policy("settings", [settings_rule("ours")]);
    cluster.namespace("served", &["team"]);
    cluster.api.await_object(&settings("served"));
    let request = |home: &str, trigger: &str, uid_of: &str, delete: bool| {
        let uid = cluster.api.uid(&NAMESPACE.named(uid_of));
        let reference = json!({"apiVersion": "v1", "kind": "Namespace", "name": trigger, "uid": uid});
        let spec = json!({
            "requestType": "generate",
            "policy": "settings",
            "ruleContext": [{"rule": "defaults", "trigger": reference, "deleteDownstream": delete}],
            "rule": "",
            "resource": {},
            "context": {},
            "deleteDownstream": false,
        });
        let address = UPDATE_REQUEST.at(home, trigger);
        cluster.api.create(&address, json!({"spec": spec}));
        address
    };

    let foreign = request("default", "asked-elsewhere", "asked-elsewhere", false);
    let pending = request(OWN_NAMESPACE, "asked-pending", "asked-pending", false);
    cluster.api.patch_status(&pending, json!({"state": "Pending"}));
    let requests = [
        pending,
        request(OWN_NAMESPACE, "asked", "asked", false),
        request(OWN_NAMESPACE, "wrong-uid", "unmatched", false),
        request(OWN_NAMESPACE, "unmatched", "unmatched", false),
        request(OWN_NAMESPACE, "served", "served", true),
    ];

    for request in &requests {
        cluster.api.await_gone(request);
    }
    cluster.await_value(&settings("asked"), "ours");
    cluster.await_value(&settings("asked-pending"), "ours");
    cluster.settle();
    assert_eq!(cluster.audit().all().downstream_writes().verbs(), ["create"; 3]);
    assert!(cluster.api.exists(&foreign));
}
