//! Whatever happened while the controller was down is made right when it starts.

use crate::fixtures::*;

#[test]
fn everything_missed_is_made_right_at_the_start() {
    let mut cluster = running();
    cluster.namespace("platform", &[]);
    let source = cluster.config_map("platform", "bundle", "first");
    cluster.policy("bundle", [Rule::for_namespaces("copy", "wants-bundle").clone_of(&source)]);
    cluster.policy("settings", [Rule::for_namespaces("settings", "team").config_map("settings", "ours")]);
    let doomed = cluster.policy("doomed", [Rule::for_namespaces("doomed", "wants-bundle").config_map("doomed", "")]);
    cluster.namespace("copies", &["wants-bundle"]);
    let [copy, leftover] = ["bundle", "doomed"].map(|name| CONFIG_MAP.at("copies", name));
    cluster.api.await_object(&copy);
    cluster.api.await_object(&leftover);
    let settings = |namespace| CONFIG_MAP.at(namespace, "settings");
    for namespace in ["edited", "extended", "deleted", "opted-out", "untouched"] {
        cluster.namespace(namespace, &["team"]);
        cluster.api.await_object(&settings(namespace));
    }
    let settled = cluster.settle();

    cluster.kill();
    cluster.set_value(&source, "second");
    cluster.set_value(&settings("edited"), "tampered");
    cluster.api.patch(&settings("extended"), json!({"data": {"extra": "tampered"}}));
    cluster.api.delete(&settings("deleted"));
    cluster.remove_label(&NAMESPACE.named("opted-out"), "team");
    cluster.namespace("added", &["team"]);
    cluster.api.delete(&doomed);
    cluster.start();

    cluster.await_value(&copy, "second");
    for namespace in ["edited", "extended", "deleted", "added"] {
        cluster.api.await_field(&settings(namespace), "/data", json!({"value": "ours"}));
    }
    cluster.api.await_gone(&settings("opted-out"));
    cluster.api.await_gone(&leftover);
    cluster.settle();
    let writes = cluster.audit().since(settled).downstream_writes();
    assert_eq!(writes.count(), 7, "one write for each change: {writes:#?}");
}

#[test]
fn a_ledger_of_a_later_release_stops_its_policy_until_it_is_deleted() {
    let mut cluster = running();
    let policy = cluster.policy("settings", [Rule::for_namespaces("defaults", "team").config_map("settings", "ours")]);
    cluster.stop();
    let config_maps = cluster.api.list(CONFIG_MAP, OWN_NAMESPACE);
    let ledger = config_maps.iter().find(|config_map| config_map["data"]["policy"] == "settings").unwrap();
    let ledger = CONFIG_MAP.at(OWN_NAMESPACE, ledger["metadata"]["name"].as_str().unwrap());
    cluster.set_label(&ledger, "offshoot.dev/ledger", "v99");
    cluster.start();
    cluster.await_not_ready(&policy, &["later release"]);

    cluster.api.delete(&ledger);
    cluster.await_healthy(&policy);
    cluster.namespace("late", &["team"]);
    cluster.await_value(&CONFIG_MAP.at("late", "settings"), "ours");
}
