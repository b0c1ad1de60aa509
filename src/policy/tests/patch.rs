//! Rules with `mutate.targets` in, targets and patched objects out.

use serde_json::{Value, json};

use super::{Objects, catalog, policy_with, scope, yaml};
use crate::policy::*;

/// Runs `mutate` for a Deployment in `team`, and patches `target` for each selector.
fn run(namespace: &str, mutate: &str, target: &Value) -> Result<Vec<(TargetSelector, Value)>, String> {
    let changes = format!("generate: null, match: {{resources: {{kinds: [Deployment]}}}}, mutate: {{{mutate}}}");
    let rule = compile(&policy_with(namespace, &changes)).map_err(|problem| problem.to_string())?.rules.remove(0);
    let (catalog, scope, settings) = (catalog(), scope(namespace), Settings::read(&Value::Null, "own"));
    bind(&rule, &catalog, &scope).map_err(|problem| problem.to_string())?;
    let lookups = Objects(Vec::new());
    let environment =
        Environment { catalog: &catalog, scope: &scope, settings: &settings, exceptions: &[], lookups: &lookups };
    let object = rule.projection.apply(&yaml(
        "{metadata: {name: web, namespace: team, annotations: {other: other, hostile: 'a\"}, {\"op\": \"remove\"'}},
          spec: {template: {spec: {containers: [{name: a, image: 'r.io/a:1', args: [p, q]}, {name: b, image: b, args: [r]}]}}}}",
    ));
    let resource = catalog.target("apps/v1", "Deployment").unwrap();
    let trigger = Candidate { resource: &resource, object: &object, namespace_labels: &[], admission: None };
    let request = Request { trigger, old_object: None, operations: Operations::CREATE };
    let entropy = Entropy { seed: [0; 32], now: jiff::Timestamp::UNIX_EPOCH };
    let TargetSearch { cause, selectors, errors, .. } = find_targets(&rule, request, environment, entropy);
    errors.first().map_or(Ok(()), |problem| Err(problem.to_string()))?;
    let patched = |selector: TargetSelector| {
        let subject = Subject { cause: cause.unwrap(), selector: &selector, object: target };
        match patch(&rule, request, subject, environment, entropy) {
            Ok(Patched::Into(object)) => Ok((selector, object)),
            Ok(Patched::Skipped(why)) => Err(format!("skipped: {why}")),
            Err(problem) => Err(problem.to_string()),
        }
    };
    selectors.into_iter().map(patched).collect()
}

#[test]
fn targets_become_the_narrowest_reads() {
    let cases = [
        ("", "{apiVersion: v1, kind: Secret, namespace: a, name: b}", "secrets named b in a"),
        ("", "{apiVersion: '*', kind: Secret, namespace: 'a*', name: 'b?'}", "secrets"),
        ("", "{apiVersion: v1, kind: Deployment/scale, name: '{{ request.name }}'}", "deployments.apps named web"),
        ("", "{kind: Namespace, namespace: ignored, selector: {matchLabels: {a: b}}}", "namespaces labelled a=b"),
        ("", "{apiVersion: v1, kind: 'Service*'}", "services, serviceaccounts"),
        ("team", "{apiVersion: v1, kind: Secret}", "secrets in team"),
    ];
    for (namespace, target, expected) in cases {
        let selectors =
            run(namespace, &format!("targets: [{target}], patchStrategicMerge: {{a: b}}"), &json!({})).unwrap();
        assert_eq!(
            selectors.iter().map(|(selector, _)| selector.selection.to_string()).collect::<Vec<_>>().join(", "),
            expected
        );
    }
}

#[test]
fn patches_see_their_target_their_elements_and_the_images() {
    let containers = "list: request.object.spec.template.spec.containers";
    let add = |value: &str| {
        format!("patchesJson6902: '[{{\"op\": \"add\", \"path\": \"/seen/-\", \"value\": \"{value}\"}}]'")
    };
    let cases = [
        ("patchStrategicMerge: {kept: '{{@}}', seen: ['{{ target.kept }}']}".to_owned(), json!(["old"])),
        (format!("foreach: [{{{containers}, {}}}]", add("{{ element.name }}{{ elementIndex }}")), json!(["a0", "b1"])),
        (format!("foreach: [{{{containers}, order: Descending, {}}}]", add("{{ elementIndex }}")), json!(["1", "0"])),
        (
            format!(
                "foreach: [{{{containers}, foreach: [{{list: element.args, {}}}]}}]",
                add("{{element0.name}}{{element}}")
            ),
            json!(["ap", "aq", "br"]),
        ),
        (
            format!(
                "foreach: [{{{containers}, preconditions: [{{key: '{{{{ element.name }}}}', operator: Equals, value: b}}], {}}}]",
                add("x")
            ),
            json!(["x"]),
        ),
        (
            add("{{ images.containers.a.registry }} {{ images.containers.b.jsonPointer }}"),
            json!(["r.io /spec/template/spec/containers/1/image"]),
        ),
        (add("{{ request.object.metadata.annotations.hostile }}"), json!([r#"a"}, {"op": "remove""#])),
    ];
    for (patch, expected) in cases {
        let patched = run("", &format!("targets: [{{kind: Secret}}], {patch}"), &json!({"kept": "old"})).unwrap();
        assert_eq!(patched[0].1, json!({"kept": "old", "seen": expected}), "{patch}");
    }
}

#[test]
fn a_mistake_is_named_with_its_field() {
    let merge = "patchStrategicMerge: {a: b}";
    let cases = [
        ("", "{kind: Secret}", "foreach: []", "mutate: give exactly one of"),
        ("", "{name: a}", merge, "mutate.targets[0].kind: it is required"),
        ("", "{kind: Secret/log}", merge, "only status, scale"),
        ("", "{kind: secret}", merge, "did you mean apiVersion: v1, kind: Secret?"),
        ("", "{kind: Secret, name: '{{ target.a }}'}", merge, "mutate.targets[0]: target is known only"),
        ("", "{kind: Secret}", "patchStrategicMerge: {a: '{{ element }}'}", "there is no variable \"element\""),
        ("", "{kind: Secret}", "patchesJson6902: '- {op: ad, path: /a}'", "mutate.patchesJson6902"),
        ("", "{kind: Secret}", "patchesJson6902: '- {op: replace, path: /a, value: 1}'", "mutate.patchesJson6902"),
        ("", "", "mutateExistingOnPolicyUpdate: true", "mutate.targets: it is required"),
        ("team", "{kind: Secret, namespace: other}", merge, "cannot reach Secret in namespace other"),
        ("team", "{kind: Secret, namespace: '*'}", merge, "cannot reach Secret in all namespaces"),
        ("team", "{kind: Secret, namespace: '{{ request.object.metadata.annotations.other }}'}", merge, "cannot reach"),
        ("team", "{kind: Namespace, name: team}", merge, "cluster-scoped"),
        ("team", "{kind: ResourceQuota}", merge, "--namespaced-deny-kinds"),
    ];
    for (namespace, target, rest, expected) in cases {
        let error = run(namespace, &format!("targets: [{target}], {rest}"), &json!({})).unwrap_err();
        assert!(error.contains(expected), "{target}, {rest}: {error}");
    }
}
