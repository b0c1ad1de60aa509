//! Explanations name the cause, and agree with evaluation.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Objects, catalog, policy_with, scope, yaml};
use crate::policy::*;

/// Checks the explanation of the policy's last rule against evaluation, under every operation.
fn why(policy: &Value, kind: &str, exceptions: &[Value]) -> String {
    let (catalog, scope, settings) = (catalog(), scope(""), Settings::read(&Value::Null, "own"));
    let lookups = Objects(vec![yaml("{kind: Secret, metadata: {name: s, namespace: team}, data: {k: hunter2}}")]);
    let exceptions: Vec<_> =
        exceptions.iter().map(|document| Arc::new(Exception::compile(document).unwrap())).collect();
    let environment = Environment {
        catalog: &catalog,
        scope: &scope,
        settings: &settings,
        exceptions: &exceptions,
        lookups: &lookups,
    };
    let object = yaml("{metadata: {name: in, namespace: team, labels: {tier: gold}}, data: {k: hunter2}}");
    let (resource, rule) = (catalog.target("v1", kind).unwrap(), compile(policy).unwrap().rules.pop().unwrap());
    let trigger = Candidate { resource: &resource, object: &object, namespace_labels: &[], admission: None };
    let entropy = Entropy { seed: [0; 32], now: jiff::Timestamp::UNIX_EPOCH };
    let [why, ..] =
        [Operations::CREATE, Operations::ANY_LIVE, Operations::DELETE, Operations::EXISTING].map(|operations| {
            let request = Request { trigger, old_object: None, operations };
            let applies = if rule.patches() {
                find_targets(&rule, request, environment, entropy).cause.is_some()
            } else {
                evaluate(&rule, request, environment, entropy).applies
            };
            let why = explain(&rule, request, environment, entropy);
            assert_eq!(why.is_none(), applies, "{policy}");
            assert_ne!(why.as_deref(), Some(""), "{policy}");
            why.unwrap_or_default()
        });
    why
}

#[test]
fn a_classic_rule_names_its_filter_or_precondition() {
    let filter = |fields: &str| format!("match: {{resources: {{kinds: [ConfigMap], {fields}}}}}");
    let cases = [
        (String::new(), ""),
        ("match: {resources: {kinds: [Secret]}}".into(), "match.resources.kinds does not match kind ConfigMap"),
        (filter("names: [x]"), r#"match.resources.names does not match name "in""#),
        (filter("selector: {matchLabels: {a: b}}"), r#"match.resources.selector does not match labels {"tier":"gold"}"#),
        (filter("operations: [UPDATE]"), r#"match.resources.operations does not match operation "CREATE""#),
        (
            "exclude: {any: [{resources: {names: [x]}}, {resources: {namespaces: ['t*']}}]}".into(),
            r#"exclude.any[1] excludes it, with namespace "team" and kind ConfigMap"#,
        ),
        (
            "preconditions: {all: [{key: a, operator: Equals, value: a}, {key: '{{request.name}}', operator: AnyIn, value: [b]}]}".into(),
            r#"preconditions.all[1] is false: "in" AnyIn ["b"]"#,
        ),
        (
            "context: [{name: s, apiCall: {urlPath: /api/v1/namespaces/team/secrets/s}}], preconditions: [{key: '{{s.data.k}}', operator: Equals, value: b}]".into(),
            "preconditions[0] is false: (hidden) Equals (hidden)",
        ),
        (
            "generate: null, mutate: {targets: [{kind: Secret}], patchStrategicMerge: {data: {a: b}}}, exclude: {resources: {names: [in]}}".into(),
            r#"exclude excludes it, with name "in" and kind ConfigMap"#,
        ),
    ];
    for (changes, expected) in cases {
        assert_eq!(why(&policy_with("", &changes), "ConfigMap", &[]), expected);
    }
}

#[test]
fn a_cel_policy_names_its_constraint_or_condition() {
    let policy = |condition: &str| {
        json!({"kind": "GeneratingPolicy", "metadata": {"name": "p"}, "spec": {
            "matchConstraints": {"resourceRules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps", "secrets"], "operations": ["CREATE"]},
            ]},
            "matchConditions": [{"name": "c", "expression": condition}],
            "generate": [{"expression": "true"}],
        }})
    };
    let cases = [
        ("true", "ConfigMap", ""),
        ("true", "Service", "spec.matchConstraints.resourceRules[0].resources does not match kind Service"),
        ("object.data.k == 'a'", "ConfigMap", r#"spec.matchConditions[0] (c) is false: object.data.k is "hunter2""#),
        ("object.data.k == 'a'", "Secret", "spec.matchConditions[0] (c) is false: object.data.k is (hidden)"),
    ];
    for (condition, kind, expected) in cases {
        assert_eq!(why(&policy(condition), kind, &[]), expected);
    }
}

#[test]
fn the_exception_that_covers_a_trigger_is_named() {
    let exception = |name: &str| {
        json!({"metadata": {"name": name, "namespace": "ops"}, "spec": {
            "exceptions": [{"policyName": "p", "ruleNames": ["*"]}], "match": {"resources": {"names": [name]}},
        }})
    };
    let said = why(&policy_with("", ""), "ConfigMap", &[exception("other"), exception("in")]);
    assert_eq!(said, "PolicyException ops/in covers it");
}
