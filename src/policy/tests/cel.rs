//! CEL policies in, wanted objects or problems out.

use serde_json::{Value, json};

use super::{Objects, catalog, scope, yaml};
use crate::{
    api::{object::put, resource::Text},
    policy::*,
};

const OBJECT: &str = "{'apiVersion': 'v1', 'kind': 'Secret', 'metadata': {'name': 'out'}}";

/// A GeneratingPolicy for ConfigMaps, with the given fields of its spec replaced.
fn policy(changes: &str) -> Value {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]});
    let generate = json!([{"expression": format!("generator.Apply('team', [{OBJECT}])")}]);
    let mut spec = json!({"matchConstraints": {"resourceRules": [rule]}, "generate": generate});
    for (path, value) in yaml(&format!("{{{changes}}}")).as_object().unwrap() {
        put(&mut spec, &path.split('.').collect::<Vec<_>>(), value.clone());
    }
    json!({"kind": "GeneratingPolicy", "metadata": {"name": "p"}, "spec": spec})
}

fn run(changes: &str) -> Evaluation {
    let rule = compile(&policy(changes)).unwrap().rules.remove(0);
    let (catalog, scope, settings) = (catalog(), scope(""), Settings::read(&Value::Null, "own"));
    let source = "[{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: hub, uid: u, resourceVersion: '1', creationTimestamp: t}}]";
    let lookups = Objects(serde_json::from_value(yaml(source)).unwrap());
    let environment =
        Environment { catalog: &catalog, scope: &scope, settings: &settings, exceptions: &[], lookups: &lookups };
    let object =
        rule.projection.apply(&yaml("{metadata: {name: in, namespace: team, labels: {tier: gold}}, data: {a: b}}"));
    let (resource, labels) = (catalog.target("v1", "ConfigMap").unwrap(), [(Text::from("env"), Text::from("prod"))]);
    let trigger = Candidate { resource: &resource, object: &object, namespace_labels: &labels, admission: None };
    let entropy = Entropy { seed: [0; 32], now: jiff::Timestamp::UNIX_EPOCH };
    evaluate(&rule, Request { trigger, old_object: None, operations: Operations::CREATE }, environment, entropy)
}

#[test]
fn only_a_namespace_that_is_written_as_empty_lists_all_of_them() {
    for (namespace, lists) in [("''", true), ("'hub' + ''", true), ("object.data.a.replace('b', '')", false)] {
        let condition = format!("size(resource.List('v1', 'secrets', {namespace}).items) == 1");
        let evaluation = run(&format!("matchConditions: [{{name: c, expression: \"{condition}\"}}]"));
        assert_eq!((evaluation.applies, evaluation.errors.is_empty()), (lists, lists), "{namespace}");
    }
}

#[test]
fn constraints_and_conditions_match_as_in_kubernetes() {
    let rules = |rest: &str| {
        format!("[{{apiGroups: ['', apps], apiVersions: ['*'], resources: [deployments, configmaps], {rest}}}]")
    };
    let condition = |expression: &str| format!("{{name: c, expression: \"{expression}\"}}");
    let cases = [
        (format!("matchConstraints.resourceRules: {}", rules("operations: ['*']")), true),
        (format!("matchConstraints.resourceRules: {}", rules("operations: [UPDATE]")), false),
        (format!("matchConstraints.resourceRules: {}", rules("scope: Cluster")), false),
        (format!("matchConstraints.resourceRules: {}", rules("resourceNames: [other]")), false),
        (format!("matchConstraints.excludeResourceRules: {}", rules("resourceNames: [in]")), false),
        ("matchConstraints.objectSelector: {matchLabels: {tier: gold}}".into(), true),
        ("matchConstraints.objectSelector: {}, matchConstraints.namespaceSelector: {}".into(), true),
        ("matchConstraints.namespaceSelector: {matchLabels: {env: test}}".into(), false),
        (
            format!(
                "matchConditions: [{}]",
                condition("object.data.a == 'b' && namespaceObject.metadata.labels.env == 'prod'")
            ),
            true,
        ),
        (format!("matchConditions: [{}]", condition("request.operation == 'CREATE' && oldObject == null")), true),
        (format!("matchConditions: [{}, {}]", condition("object.absent == 1"), condition("false")), false),
    ];
    for (changes, expected) in cases {
        let evaluation = run(&changes);
        assert_eq!((evaluation.applies, evaluation.errors), (expected, Vec::new()), "{changes}");
    }
}

#[test]
fn a_source_is_cloned_but_never_onto_itself_and_only_its_absence_is_an_answer() {
    let applying = |namespace: &str, object: &str| {
        run(&format!("generate: [{{expression: \"generator.Apply('{namespace}', [{object}])\"}}]"))
    };
    let get = |name: &str| format!("resource.Get('v1', 'secrets', 'hub', '{name}')");
    let summary = |evaluation: Evaluation| {
        (
            evaluation.wanted.iter().filter(|w| w.source.is_some()).count(),
            evaluation.missing.len(),
            evaluation.errors.len(),
        )
    };

    assert_eq!(summary(applying("team", &get("s"))), (1, 0, 0));
    assert_eq!(summary(applying("hub", &get("s"))), (0, 0, 0));
    assert_eq!(summary(applying("team", &format!("{}, {}", get("absent"), get("s")))), (1, 1, 0));
    assert_eq!(summary(applying("team", &format!("{}.data", get("absent")))), (0, 0, 1));
    assert_eq!(summary(applying("team", &get("forbidden"))), (0, 0, 1));
}

#[test]
fn a_mistake_is_named_with_its_field() {
    let cases = [
        ("generate: []", "spec.generate: it needs at least one"),
        ("generate: [{}]", "spec.generate[0]: give exactly one"),
        ("generate: [{expression: 'generator.Apply('}]", "spec.generate[0].expression: 1:"),
        ("variables: [{name: a, expression: 'size(1, 2)'}]", "spec.variables[0].expression: 1:"),
        ("matchConditions: [{name: a, expression: 'variables.b'}]", "spec.matchConditions[0].expression: 1:"),
        ("matchConstraints.resourceRules: []", "spec.matchConstraints.resourceRules: it needs"),
        ("matchConstraints.resourceRules: [{resources: [pods]}]", "resourceRules[0]: it needs apiGroups"),
        ("evaluation.admission.enabled: false", "it does nothing"),
    ];
    for (changes, expected) in cases {
        let problem = compile(&policy(changes)).unwrap_err().to_string();
        assert!(problem.contains(expected), "{changes}: {problem}");
    }
}
