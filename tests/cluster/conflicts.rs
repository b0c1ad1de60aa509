//! Names that are already taken, and rules that feed themselves.

use crate::fixtures::*;

#[test]
fn the_older_of_two_policies_keeps_a_name_across_restarts_and_the_other_says_so() {
    let mut cluster = running();
    let rule = |value| [Rule::for_namespaces("settings", "team").config_map("settings", value)];
    let veteran = cluster.policy("veteran", rule("veteran"));
    cluster.namespace("shop", &["team"]);
    let contested = CONFIG_MAP.at("shop", "settings");
    cluster.await_value(&contested, "veteran");
    // Also lets a second pass, the step of creation times.
    let settled = cluster.settle();

    let newcomer = cluster.policy("newcomer", rule("newcomer").map(Rule::generate_existing));
    cluster.await_failure(&newcomer, &["veteran"]);
    cluster.restart();
    cluster.settle();
    cluster.audit().since(settled).downstream_writes().assert_none();
    cluster.await_failure(&newcomer, &["veteran"]);
    cluster.await_healthy(&veteran);

    cluster.api.delete(&veteran);
    cluster.await_value(&contested, "newcomer");
    cluster.await_no_failure(&newcomer);
}

#[test]
fn an_unsynchronized_rule_leaves_a_users_object_alone() {
    let cluster = running_with(&[SECRET]);
    let body = json!({"stringData": {"password": "ours"}});
    cluster.policy("starter", [Rule::for_namespaces("login", "team").data(SECRET, "users-own", body).unsynchronized()]);
    let namespace = cluster.namespace("shop", &[]);
    let secret = SECRET.at("shop", "users-own");
    let original = cluster.api.create(&secret, json!({"stringData": {"password": "theirs"}}));

    cluster.set_label(&namespace, "team", "true");

    cluster.await_event_naming("users-own");
    cluster.settle();
    assert_eq!(cluster.api.get(&secret), Some(original));
}

#[test]
fn a_rule_that_generates_its_own_trigger_kind_comes_to_an_end() {
    let cluster = running();
    let rule = |namespace: &str| {
        Rule::for_objects("echo", json!({"kinds": ["ConfigMap"], "namespaces": [namespace]}))
            .config_map("{{ request.object.metadata.name }}-echo", "")
    };
    let guarded = cluster.policy("guarded", [rule("guarded")]);
    let runaway = cluster.policy("runaway", [rule("runaway").with("skipBackgroundRequests", false)]);
    for namespace in ["guarded", "runaway"] {
        cluster.namespace(namespace, &[]);
        cluster.config_map(namespace, "seed", "");
    }

    cluster.await_message(&runaway, &["chain"]);
    cluster.settle();

    let writes = cluster.audit().all().downstream_writes();
    assert_eq!(writes.in_namespace("guarded").verbs(), ["create"]);
    assert_eq!(writes.in_namespace("runaway").verbs(), ["create"; 8]);
    cluster.await_healthy(&guarded);
}
