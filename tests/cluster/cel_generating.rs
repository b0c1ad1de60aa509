//! A GeneratingPolicy keeps the same promises as a generate rule.

use crate::fixtures::*;

const SOURCE: &str = "resource.Get('v1', 'configmaps', 'default', 'bundle')";

fn policy(cluster: &Cluster, name: &str, spec: Value) -> Address {
    let policy = cluster.submit(GENERATING_POLICY.named(name), spec);
    cluster.await_ready(&policy);
    policy
}

#[test]
fn one_create_then_silence_and_no_call_for_a_deleted_namespace() {
    let mut cluster = running();
    let deny = "{'apiVersion': 'networking.k8s.io/v1', 'kind': 'NetworkPolicy', 'metadata': {'name': 'deny'}, \
                'spec': {'podSelector': {}, 'policyTypes': ['Ingress']}}";
    let mut spec = generating("team", &[deny]);
    spec["matchConstraints"]["resourceRules"][0]["operations"] = json!(["CREATE"]);
    let isolate = policy(&cluster, "isolate", spec);
    assert_eq!(cluster.api.field(&isolate, "/status/conditionStatus/ready"), true);
    let (blue, downstream) = (cluster.namespace("blue", &["team"]), NETWORK_POLICY.at("blue", "deny"));
    cluster.api.await_object(&downstream);
    assert_eq!(cluster.api.field(&downstream, &label("generate.kyverno.io/trigger-name")), "blue");
    assert_eq!(cluster.api.field(&downstream, &label("generate.kyverno.io/rule-name")), Value::Null);

    // An operation that is not listed is not an unmatch.
    let settled = cluster.settle();
    cluster.set_label(&blue, "edited", "true");
    cluster.assert_silent_since(settled);
    cluster.restart();
    cluster.settle();
    assert_eq!(cluster.audit().all().in_namespace("blue").on(&downstream).verbs(), ["create"]);

    cluster.refuse_config_maps("blue");
    let failing = policy(&cluster, "settings", generating("team", &[&cel_config_map("settings", "''")]));
    cluster.set_label(&blue, "edited", "again");
    cluster.await_failure(&failing, &[Cluster::REFUSAL]);
    assert_eq!(cluster.records(&failing, "failure")[0]["spec"]["requestType"], "cel-generate");
    cluster.api.delete(&blue);
    cluster.await_no_failure(&failing);
    cluster.assert_silent_since(cluster.settle());
}

#[test]
fn sources_and_lookups_are_followed_and_an_error_deletes_nothing() {
    let cluster = running();
    let overrides = "resource.List('v1', 'configmaps', object.metadata.name, {'override': 'true'}).items";
    let mut defaults = generating("team", &[&cel_config_map("defaults", "object.metadata.labels.size")]);
    defaults["matchConditions"] = json!([{"name": "no-override", "expression": format!("size({overrides}) == 0")}]);
    let (defaults, copies) =
        (policy(&cluster, "defaults", defaults), policy(&cluster, "copies", generating("team", &[SOURCE])));
    let blue = NAMESPACE.named("blue");
    cluster.api.create(&blue, json!({"metadata": {"labels": {"team": "true", "size": "small"}}}));
    let (copy, default) = (CONFIG_MAP.at("blue", "bundle"), CONFIG_MAP.at("blue", "defaults"));

    cluster.await_failure(&copies, &["default/bundle not found"]);
    for value in ["first", "second"] {
        let source = cluster.config_map("default", "bundle", value);
        cluster.await_value(&copy, value);
        cluster.api.delete(&source);
        cluster.api.await_gone(&copy);
    }

    cluster.await_value(&default, "small");
    let own = CONFIG_MAP.at("blue", "own");
    cluster.api.create(&own, json!({"metadata": {"labels": {"override": "true"}}}));
    cluster.api.await_gone(&default);
    cluster.api.delete(&own);
    cluster.await_value(&default, "small");

    cluster.remove_label(&blue, "size");
    cluster.await_failure(&defaults, &["spec.generate[0].expression", "size"]);
    cluster.settle();
    cluster.await_value(&default, "small");
}

#[test]
fn what_happened_while_it_was_down_is_made_right_and_anothers_object_is_left() {
    let mut cluster = running();
    let source = cluster.config_map("default", "bundle", "first");
    let taken = cluster.namespace("taken", &[]);
    let theirs = cluster.config_map("taken", "bundle", "theirs");
    policy(&cluster, "copies", generating("team", &[SOURCE]));
    let doomed = policy(&cluster, "doomed", generating("team", &[&cel_config_map("doomed", "''")]));
    cluster.set_label(&taken, "team", "true");
    let [edited, deleted, stripped] = ["edited", "deleted", "stripped"].map(|name| {
        cluster.namespace(name, &["team"]);
        cluster.api.await_object(&CONFIG_MAP.at(name, "doomed"));
        cluster.await_value(&CONFIG_MAP.at(name, "bundle"), "first");
        CONFIG_MAP.at(name, "bundle")
    });
    cluster.await_event_naming("taken/bundle already exists");

    cluster.stop();
    cluster.set_value(&source, "second");
    cluster.set_value(&edited, "drifted");
    cluster.api.delete(&deleted);
    cluster.api.patch(&stripped, json!({"metadata": {"labels": null, "annotations": null}}));
    cluster.namespace("added", &["team"]);
    cluster.api.delete(&doomed);
    cluster.start();

    for copy in [&edited, &deleted, &stripped, &CONFIG_MAP.at("added", "bundle")] {
        cluster.await_value(copy, "second");
    }
    cluster.api.await_gone(&CONFIG_MAP.at("edited", "doomed"));
    cluster.await_value(&theirs, "theirs");
    cluster.api.delete(&theirs);
    cluster.set_label(&taken, "touched", "true");
    cluster.await_value(&theirs, "second");
}
