//! Moving between the two policy languages deletes nothing.

use crate::fixtures::*;

#[test]
fn downstreams_pass_from_one_language_to_the_other_in_place() {
    let mut cluster = running();
    let downstreams = ["blue", "green"].map(|name| {
        cluster.namespace(name, &["team"]);
        CONFIG_MAP.at(name, "password")
    });
    let rule = Rule::for_namespaces("password", "team").config_map("password", "{{ random('[a-z]{20}') }}");
    let mut spec = generating("team", &[&cel_config_map("password", "random('[a-z]{20}')")]);
    let classic = cluster.policy("passwords", [rule.clone().generate_existing()]);
    downstreams.iter().for_each(|downstream| drop(cluster.api.await_object(downstream)));
    let state =
        |cluster: &Cluster| downstreams.each_ref().map(|own| [cluster.api.uid(own), cluster.api.field(own, "/data")]);
    let before = state(&cluster);
    let await_rule_label = |cluster: &Cluster, value: Value| {
        for downstream in &downstreams {
            cluster.api.await_field(downstream, &label("generate.kyverno.io/rule-name"), value.clone());
        }
    };

    // Without waiting for the new policy, and without generateExisting.
    let cel = cluster.submit(GENERATING_POLICY.named("passwords"), spec.clone());
    cluster.api.delete(&classic);
    await_rule_label(&cluster, Value::Null);
    cluster.await_healthy(&cel);
    cluster.settle();

    cluster.stop();
    let classic = cluster.submit_policy("passwords", [rule.generate_existing()]);
    cluster.api.delete(&cel);
    cluster.start();
    await_rule_label(&cluster, "password".into());

    spec["evaluation"] = json!({"generateExisting": {"enabled": true}});
    cluster.await_healthy(&cluster.submit(GENERATING_POLICY.named("passwords"), spec));
    cluster.settle();
    cluster.api.delete(&classic);
    await_rule_label(&cluster, Value::Null);

    cluster.settle();
    assert_eq!(state(&cluster), before);
    assert_eq!(cluster.audit().all().on(&downstreams[0]).writes().verbs(), ["create", "update", "update", "update"]);
    assert!(cluster.own_events().iter().all(|event| event["type"] != "Warning"), "{}", cluster.everything_reported());
}
