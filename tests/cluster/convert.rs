//! `convert --live`, and the hand-over that it prints.

use crate::fixtures::*;

#[test]
fn a_converted_policy_is_compared_on_the_cluster_and_takes_over_in_place() {
    let cluster = running();
    let [settings, journals] =
        ["settings", "journal"].map(|name| ["blue", "green"].map(|team| CONFIG_MAP.at(team, name)));
    for team in ["blue", "green"] {
        cluster.namespace(team, &["team"]);
        cluster.config_map(team, "journal", "");
    }
    cluster.config_map("default", "site", "north");
    let generates = json!({
        "name": "settings",
        "match": {"resources": {"kinds": ["Namespace"], "names": ["blue", "gr*"]}},
        "context": [{"name": "site", "configMap": {"namespace": "default", "name": "site"}}],
        "generate": {
            "apiVersion": "v1", "kind": "ConfigMap", "namespace": "{{ request.name }}", "name": "settings",
            "synchronize": true, "generateExisting": true,
            "data": {"data": {"value": "{{ site.data.value }}", "password": "{{ random('[a-z]{20}') }}"}},
        },
    });
    let patches = json!({
        "name": "mark",
        "match": {"resources": {"kinds": ["Namespace"], "names": ["blue", "green"], "annotations": {"mark": "?*"}}},
        "mutate": {
            "targets": [{"apiVersion": "v1", "kind": "ConfigMap", "namespace": "{{ request.name }}", "name": "journal"}],
            "patchStrategicMerge": {"data": {"value": "{{ request.object.metadata.annotations.mark }}"}},
        },
    });
    let mark = |value: &str| {
        cluster.api.patch(&NAMESPACE.named("blue"), json!({"metadata": {"annotations": {"mark": value}}}))
    };
    mark("before");
    let spec = json!({"rules": [generates, patches]});
    let classic = cluster.submit(CLUSTER_POLICY.named("teams"), spec.clone());
    settings.iter().for_each(|own| cluster.await_value(own, "north"));
    let state = || settings.each_ref().map(|own| [cluster.api.uid(own), cluster.api.field(own, "/data")]);
    let before = state();
    let spares = json!({"exceptions": [{"policyName": "teams", "ruleNames": ["*"]}], "match": {"any": [{"resources": {"names": ["x"]}}]}});
    cluster.api.create(&POLICY_EXCEPTION.at("default", "forgotten"), json!({"spec": spares}));

    let (code, text) = cluster.offshoot(&["convert", "--live", "-f", &cluster.save_policy(&classic, &spec)]);
    let said = [
        "rule settings: old and new render the same 2 objects",
        "rule mark: old and new render the same object",
        "PolicyException default/forgotten in the cluster spares triggers",
        "kubectl delete clusterpolicies.kyverno.io teams",
    ];
    assert!(code == 0 && said.iter().all(|words| text.contains(words)), "{text}");

    let converted = cluster.plane.directory().join("converted.yaml");
    std::fs::write(&converted, text.split_once("warning:").unwrap().0).unwrap();
    let converted = converted.to_str().unwrap();
    let (code, text) = cluster.offshoot(&["plan", "-f", converted]);
    assert!(code < 2 && text.contains("0 to delete"), "{text}");
    cluster.plane.kubectl(&["apply", "--filename", converted]).unwrap();
    let (code, text) = cluster.offshoot(&["status", "--wait"]);
    assert_eq!(code, 0, "{text}");
    cluster.api.delete(&classic);
    for own in &settings {
        cluster.api.await_field(own, &label("generate.kyverno.io/policy-name"), "teams-settings");
    }
    assert_eq!(state(), before);

    mark("after");
    cluster.await_value(&journals[0], "after");
    cluster.set_value(&CONFIG_MAP.at("default", "site"), "south");
    settings.iter().for_each(|own| cluster.await_value(own, "south"));
}
