//! PolicyExceptions and `resourceFilters` keep triggers out of a rule.

use crate::fixtures::*;

fn settings(namespace: &str) -> Address {
    CONFIG_MAP.at(namespace, "settings")
}

#[test]
fn an_exception_from_the_trusted_namespace_stops_work_and_deletes_nothing() {
    let mut cluster = installed();
    cluster.launch.flags.push("--exception-namespace=security".into());
    cluster.namespace("security", &[]);
    cluster.start();
    cluster.policy("settings", [Rule::for_namespaces("defaults", "team").config_map("settings", "ours")]);
    for namespace in ["exempt-later", "tenant"] {
        cluster.namespace(namespace, &["team"]);
        cluster.api.await_object(&settings(namespace));
    }
    for (home, covered) in [("security", "exempt-*"), ("tenant", "tenant")] {
        let spec = json!({
            "exceptions": [{"policyName": "settings", "ruleNames": ["default*"]}],
            "match": {"any": [{"resources": {"kinds": ["Namespace"], "names": [covered]}}]},
        });
        cluster.api.create(&POLICY_EXCEPTION.at(home, "exempt"), json!({"spec": spec}));
    }
    cluster.settle();

    cluster.namespace("exempt-from-the-start", &["team"]);
    cluster.set_value(&settings("exempt-later"), "theirs");
    cluster.set_value(&settings("tenant"), "theirs");

    cluster.await_value(&settings("tenant"), "ours");
    cluster.settle();
    assert_eq!(cluster.api.field(&settings("exempt-later"), "/data/value"), "theirs");
    assert!(!cluster.api.exists(&settings("exempt-from-the-start")));
}

#[test]
fn resource_filters_default_to_kyvernos_and_are_reloaded_live() {
    let cluster = running();
    cluster
        .policy("settings", [Rule::for_namespaces("defaults", "team").config_map("settings", "").generate_existing()]);
    cluster.set_label(&NAMESPACE.named("kube-public"), "team", "true");
    cluster.namespace("shop", &["team"]);
    cluster.api.await_object(&settings("shop"));
    cluster.settle();
    assert!(!cluster.api.exists(&settings("kube-public")));

    let configuration = CONFIG_MAP.at(OWN_NAMESPACE, "kyverno");
    cluster.api.create(&configuration, json!({"data": {"resourceFilters": "[*/*,sandbox-*,*] [Event,*,*]"}}));
    cluster.api.await_object(&settings("kube-public"));

    cluster.namespace("sandbox-1", &["team"]);
    cluster.namespace("billing", &["team"]);
    cluster.api.await_object(&settings("billing"));
    cluster.settle();
    assert!(!cluster.api.exists(&settings("sandbox-1")));
}
