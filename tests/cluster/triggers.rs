//! Which triggers a rule serves, and when.

use crate::fixtures::*;

#[test]
fn an_unsynchronized_downstream_stays_as_its_users_leave_it_until_the_trigger_changes() {
    let mut cluster = running();
    let rule = Rule::for_namespaces("starter", "team").config_map("starter", "ours").unsynchronized();
    cluster.policy("starter", [rule.generate_existing()]);
    let [edited, deleted, opted_out] = ["edited", "deleted", "opted-out"].map(|namespace| {
        cluster.namespace(namespace, &["team"]);
        let downstream = CONFIG_MAP.at(namespace, "starter");
        cluster.api.await_object(&downstream);
        downstream
    });
    let settled = cluster.settle();

    cluster.set_value(&edited, "theirs");
    cluster.api.delete(&deleted);
    cluster.remove_label(&NAMESPACE.named("opted-out"), "team");
    cluster.settle();
    cluster.restart();
    cluster.settle();
    cluster.audit().since(settled).downstream_writes().assert_none();

    for namespace in ["edited", "deleted"] {
        cluster.annotate(&NAMESPACE.named(namespace), "example.com/note", "changed");
    }
    cluster.await_value(&deleted, "ours");
    cluster.settle();
    assert_eq!(cluster.api.field(&edited, "/data/value"), "theirs");
    assert!(cluster.api.exists(&opted_out));
}

#[test]
fn without_generate_existing_only_triggers_newer_than_the_rule_are_served() {
    let mut cluster = running();
    // Back to back, so that the three mostly share a creation time.
    let surround_policy = |cluster: &Cluster, name: &str| {
        cluster.namespace(&format!("{name}-before"), &[name]);
        cluster.submit_policy(name, [Rule::for_namespaces("settings", name).config_map("settings", "")]);
        cluster.namespace(&format!("{name}-after"), &[name]);
    };
    let settings = |namespace| CONFIG_MAP.at(namespace, "settings");

    surround_policy(&cluster, "up");
    cluster.api.await_object(&settings("up-after"));
    cluster.settle();
    cluster.stop();
    surround_policy(&cluster, "down");
    cluster.namespace("up-meanwhile", &["up"]);
    cluster.start();

    cluster.api.await_object(&settings("down-after"));
    cluster.api.await_object(&settings("up-meanwhile"));
    cluster.settle();
    for namespace in ["up-before", "down-before"] {
        assert!(!cluster.api.exists(&settings(namespace)), "{namespace} is older than its rule");
        cluster.annotate(&NAMESPACE.named(namespace), "example.com/note", "changed");
        cluster.api.await_object(&settings(namespace));
    }
}

#[test]
fn a_delete_trigger_runs_once_even_if_it_fails_first_and_the_controller_restarts() {
    let mut cluster = running();
    let rule = Rule::for_objects("farewell", json!({"kinds": ["ServiceAccount"]}))
        .operations(&["DELETE"])
        .config_map("farewell", "{{ request.object.metadata.name }}");
    let policy = cluster.policy("farewell", [rule]);
    let triggers = ["open", "closed"].map(|namespace| {
        cluster.namespace(namespace, &[]);
        let trigger = SERVICE_ACCOUNT.at(namespace, "leaver");
        cluster.api.create(&trigger, json!({}));
        trigger
    });
    let refusal = cluster.refuse_config_maps("closed");
    cluster.settle();
    cluster.audit().all().downstream_writes().assert_none();

    for trigger in &triggers {
        cluster.api.delete(trigger);
    }
    cluster.await_value(&CONFIG_MAP.at("open", "farewell"), "leaver");
    cluster.await_failure(&policy, &[Cluster::REFUSAL]);
    cluster.kill();
    cluster.api.delete(&refusal);
    cluster.start();

    cluster.await_value(&CONFIG_MAP.at("closed", "farewell"), "leaver");
    cluster.await_no_failure(&policy);
    cluster.settle();
    let writes = cluster.audit().all().downstream_writes().matching(|call| call.code < 300);
    assert_eq!(writes.verbs(), ["create"; 2], "a downstream must outlive its deleted trigger");
}

#[test]
fn apply_rules_one_stops_at_the_first_rule_that_applies() {
    let cluster = running();
    let rules = ["premium", "team"].map(|tier| Rule::for_namespaces(tier, tier).config_map(tier, "").json);
    cluster.await_ready(&cluster.submit(CLUSTER_POLICY.named("tiers"), json!({"applyRules": "One", "rules": rules})));

    cluster.namespace("both", &["premium", "team"]);
    cluster.namespace("plain", &["team"]);

    cluster.api.await_object(&CONFIG_MAP.at("both", "premium"));
    cluster.api.await_object(&CONFIG_MAP.at("plain", "team"));
    cluster.settle();
    assert_eq!(cluster.audit().all().downstream_writes().verbs(), ["create"; 2]);
}
