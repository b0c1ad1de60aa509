//! A bad policy says what is wrong, deletes nothing and disturbs no other.

use crate::fixtures::*;
use crate::support::api::JSON_PATCH;

fn settings_rule(name: &str) -> Rule {
    Rule::for_namespaces(name, "team").config_map(name, "ours")
}

fn rule_matching(kinds: &[&str]) -> Rule {
    Rule::for_objects("rule", json!({"kinds": kinds})).config_map("note", "")
}

#[test]
fn a_duplicate_is_refused_or_done_once_and_a_near_miss_names_the_fix() {
    let cluster = running();
    let rule = settings_rule("twice");
    let twice = json!({"spec": {"rules": [rule.json, rule.json]}});
    assert_eq!(cluster.api.try_create(&CLUSTER_POLICY.named("twice"), "", twice).code, 422);
    let append = json!([{"op": "add", "path": "/spec/rules/-", "value": rule.json}]);
    let once = cluster.policy("once", [rule]);
    assert_eq!(cluster.api.send("PATCH", &once.path(), Some((JSON_PATCH, &append))).code, 422);

    let spellings = cluster.policy("spellings", [rule_matching(&["ServiceAccount", "v1/ServiceAccount"])]);
    let near_misses = [("lower-case", "serviceaccount"), ("spaces", " ServiceAccount ")]
        .map(|(name, kind)| cluster.submit_policy(name, [rule_matching(&[kind])]));
    cluster.namespace("shop", &[]);
    cluster.api.create(&SERVICE_ACCOUNT.at("shop", "app"), json!({}));

    cluster.api.await_object(&CONFIG_MAP.at("shop", "note"));
    cluster.await_message(&spellings, &["ServiceAccount"]);
    for policy in &near_misses {
        cluster.await_not_ready(policy, &["did you mean", "ServiceAccount"]);
    }
    for policy in near_misses.iter().chain([&spellings]) {
        eventually(&format!("an Event on {policy} names the kind"), || {
            cluster.events(policy).iter().any(|event| event["note"].to_string().contains("ServiceAccount"))
        });
    }
    cluster.settle();
    assert_eq!(cluster.audit().all().downstream_writes().verbs(), ["create"]);
}

#[test]
fn an_invalid_policy_names_rule_and_field_and_keeps_its_downstreams() {
    let mut cluster = running();
    cluster.policy("edited", [settings_rule("culprit")]);
    cluster.namespace("shop", &["team"]);
    let downstream = CONFIG_MAP.at("shop", "culprit");
    cluster.api.await_object(&downstream);

    let mut for_one_user = settings_rule("culprit").generate_existing();
    for_one_user.json["match"]["any"][0]["subjects"] = json!([{"kind": "User", "name": "alice"}]);
    let faults = [
        ("edited", settings_rule("culprit").config_map("culprit", "{{ request.object.[ }}"), "data"),
        ("two-bodies", settings_rule("culprit").generate("clone", json!({"namespace": "a", "name": "b"})), "clone"),
        ("nameless", settings_rule("culprit").generate("name", ""), "name"),
        ("unknown-target", settings_rule("culprit").generate("kind", "Gadget"), "Gadget"),
        ("for-one-user", for_one_user, "subjects"),
    ];
    for (name, rule, field) in faults {
        cluster.await_not_ready(&cluster.submit_policy(name, [rule]), &["culprit", field]);
    }
    cluster.restart();
    cluster.policy("sound", [settings_rule("sound").generate_existing()]);
    cluster.api.await_object(&CONFIG_MAP.at("shop", "sound"));
    cluster.settle();
    assert_eq!(cluster.audit().all().downstream_writes().verbs(), ["create"; 2]);

    cluster.policy("edited", [settings_rule("culprit").config_map("culprit", "mended")]);
    cluster.await_value(&downstream, "mended");
}

#[test]
fn oversized_input_fails_alone() {
    let mut cluster = installed();
    cluster.define_widgets();
    cluster.grant(WIDGET, READ_AND_WRITE);
    cluster.namespace("shop", &["team"]);
    let deep = (0..200).fold(json!("bottom"), |inner, _| json!({"next": inner}));
    // Present from the start, so that they arrive in a list, beside sound objects.
    cluster.api.create(&WIDGET.at("shop", "deep"), json!({"spec": deep}));
    cluster.api.create(&WIDGET.at("shop", "flat"), json!({"spec": {"size": "small"}}));
    cluster.submit_policy("deep", [Rule::for_namespaces("deep", "team").data(WIDGET, "made", json!({"spec": deep}))]);
    let describe = Rule::for_objects("describe", json!({"kinds": ["Widget"]}))
        .config_map("{{ request.object.metadata.name }}", "{{ request.object.spec.size }}");
    cluster.submit_policy("describe", [describe.generate_existing()]);
    cluster.start();

    let doubling = (0..60).map(|step| {
        let value = if step == 0 { "seed".into() } else { format!("{{{{ v{0} }}}}{{{{ v{0} }}}}", step - 1) };
        json!({"name": format!("v{step}"), "variable": {"value": value}})
    });
    let bomb = settings_rule("bomb").with("context", doubling.collect::<Value>()).config_map("bomb", "{{ v59 }}");
    let bomb = cluster.submit_policy("doubling", [bomb.generate_existing()]);
    let mistyped = settings_rule("mistyped").data(CONFIG_MAP, "mistyped", json!({"data": ["not", "a", "map"]}));
    let mistyped = cluster.submit_policy("mistyped", [mistyped.generate_existing()]);
    cluster.api.create(&WIDGET.at("shop", "deep-later"), json!({"spec": deep}));
    cluster.api.create(&WIDGET.at("shop", "flat-later"), json!({"spec": {"size": "large"}}));

    cluster.await_value(&CONFIG_MAP.at("shop", "flat"), "small");
    cluster.await_value(&CONFIG_MAP.at("shop", "flat-later"), "large");
    cluster.await_message(&bomb, &["bomb"]);
    cluster.await_failure(&mistyped, &["unmarshal"]);
    // Through kubectl, because the policy is too deep for our own JSON parser.
    eventually("the deep policy is not Ready", || {
        let ready = cluster.plane.kubectl(&["get", "clusterpolicy/deep", "-o=jsonpath={.status.conditions[0].status}"]);
        ready.unwrap() == "False"
    });
    cluster.stop();
}
