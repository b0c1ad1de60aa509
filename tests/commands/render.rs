use serde_json::json;

use super::*;

fn rendered(flags: &str, documents: &[&str]) -> Vec<Value> {
    let outcome = run_on(&format!("render -o json {flags}"), documents);
    outcome.says(0, "");
    outcome.json()["items"].as_array().unwrap().clone()
}

#[test]
fn a_downstream_is_printed_without_its_stamp() {
    let objects = rendered("", &[GENERATE, NAMESPACE]);
    assert_eq!((objects.len(), &objects[0]["data"]), (1, &json!({"a": "yes"})));
    assert_eq!(objects[0]["metadata"]["namespace"], "team");
    assert!(objects[0]["metadata"]["annotations"].is_null());
}

#[test]
fn the_bookkeeping_labels_can_be_left_out() {
    let objects = rendered("--no-bookkeeping", &[GENERATE, NAMESPACE]);
    assert_eq!(objects[0]["metadata"], json!({"name": "out", "namespace": "team"}));
    let labelled = GENERATE.replace("data: {data", "data: {metadata: {labels: {own: a}}, data");
    assert_eq!(rendered("--no-bookkeeping", &[&labelled, NAMESPACE])[0]["metadata"]["labels"], json!({"own": "a"}));
}

#[test]
fn sources_come_from_the_files_by_label() {
    let clone = policy(
        "match: {resources: {kinds: [Namespace]}}, generate: {namespace: '{{request.name}}',
         cloneList: {namespace: default, kinds: [v1/Secret], selector: {matchLabels: {copy: a}}}}",
    );
    let secret = |name| {
        format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: {name}, labels: {{copy: {name}}}}}, stringData: {{k: x}}}}"
        )
    };
    let objects = rendered("", &[&clone, NAMESPACE, &secret("a"), &secret("b")]);
    assert_eq!((objects.len(), &objects[0]["data"]), (1, &json!({"k": "eA=="})));
}

#[test]
fn a_target_is_printed_as_patched() {
    let deployment =
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: d, namespace: team}, spec: {replicas: 2}}";
    for kind in ["Deployment", "Deployment/scale"] {
        let patch = policy(&format!(
            "match: {{resources: {{kinds: [Namespace], operations: [DELETE]}}}},
             mutate: {{targets: [{{apiVersion: apps/v1, kind: {kind}}}], patchStrategicMerge: {{spec: {{replicas: 0}}}}}}"
        ));
        let expected: Value = serde_saphyr::from_str(&deployment.replace('2', "0")).unwrap();
        assert_eq!(rendered("--operation DELETE", &[&patch, NAMESPACE, deployment]), [expected]);
        run_on("render", &[&patch, NAMESPACE, deployment]).says(0, "does not match operation \"CREATE\"");
    }
}

#[test]
fn ordinary_mutations_apply_to_the_resource() {
    let classic = policy(
        "match: {resources: {kinds: [Pod]}},
         mutate: {patchStrategicMerge: {metadata: {labels: {+(env): prod}}, spec: {volumes: [{(emptyDir): {}}]}}}",
    );
    let cel = r#"{apiVersion: policies.kyverno.io/v1, kind: MutatingPolicy, metadata: {name: p}, spec: {
      matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}]},
      mutations: [{patchType: ApplyConfiguration, applyConfiguration: {
        expression: "Object{metadata: Object.metadata{labels: {'env': namespaceObject.metadata.labels.env}}}"}}]}}"#;
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {}}";
    let metadata = json!({"name": "a", "namespace": "team", "labels": {"env": "prod"}});
    for policy in [&classic, cel, &classic.replace("[Pod]", "['*']")] {
        let expected = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {}});
        assert_eq!(rendered("-n team", &[policy, NAMESPACE, pod]), [expected]);
    }
    run_on("render", &[&classic, pod]).says(0, "autogen is not applied");
}

#[test]
fn the_requester_has_the_roles_of_the_given_bindings() {
    let policy = GENERATE.replace("[Namespace]}", "[Namespace]}, clusterRoles: [admin]");
    let binding = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: b},
        roleRef: {kind: ClusterRole, name: admin}, subjects: [{kind: Group, name: ops}]}";
    let documents = [&policy, NAMESPACE, binding];
    assert_eq!(rendered("--as ann --as-group ops", &documents).len(), 1);
    run_on("render --as ann", &documents).says(0, "match.clusterRoles does not match cluster roles []");
    run_on("render", &documents).says(1, "pass --as");
}

#[test]
fn exceptions_and_settings_stop_a_rule() {
    let exception = "{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {name: e, namespace: ops},
        spec: {exceptions: [{policyName: p, ruleNames: [r]}], match: {any: [{resources: {names: [team]}}]}}}";
    let settings =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: kyverno}, data: {resourceFilters: '[*,team,*]'}}";
    run_on("render", &[GENERATE, NAMESPACE, exception]).says(0, "PolicyException ops/e covers it");
    run_on("render", &[GENERATE, NAMESPACE, settings]).says(0, "resourceFilters leaves it out");
}

#[test]
fn a_call_that_needs_a_cluster_fails_even_with_a_default() {
    let call = "    context: [{name: c, apiCall: {urlPath: /version, default: x}}]\n    generate:";
    let policy = GENERATE.replace("    generate:", call).replace("'yes'", "'{{c}}'");
    run_on("render", &[&policy, NAMESPACE]).says(1, "cannot be made offline");
}

#[test]
fn a_misspelt_field_or_a_missing_name_is_reported() {
    run_on("render", &[&GENERATE.replace("data: {data", "date: {data"), NAMESPACE]).says(1, "did you mean data?");
    run_on("render", &[&GENERATE.replace("name: p", "name:"), NAMESPACE]).says(1, "metadata.name: it is required");
}

#[test]
fn an_object_that_the_server_would_refuse_is_printed_with_an_error() {
    let outcome = run_on("render", &[&GENERATE.replace("{data: {a", "{dtaa: {a"), NAMESPACE]);
    outcome.says(1, "generate.data.dtaa: unknown field: did you mean data?");
    assert!(outcome.stdout.contains("kind: ConfigMap"), "{}", outcome.stdout);
}

#[test]
fn the_example_binds_each_group_without_the_spaces_around_it() {
    let namespace = NAMESPACE.replace("labels: {env: prod}", "annotations: {example.com/viewers: 'support, audit ,'}");
    let bindings = rendered("", &[include_str!("../../examples/viewer-groups.yaml"), &namespace]);
    let names: Vec<_> = bindings.iter().map(|b| json!([b["metadata"]["name"], b["subjects"][0]["name"]])).collect();
    assert_eq!(names, [json!(["viewers-support", "support"]), json!(["viewers-audit", "audit"])]);
}

#[test]
fn a_trigger_that_exists_already_has_no_old_object() {
    let policy = r#"{apiVersion: policies.kyverno.io/v1, kind: MutatingPolicy, metadata: {name: p}, spec: {
      evaluation: {mutateExisting: {enabled: true}}, matchConditions: [{name: c, expression: oldObject == null}],
      matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [namespaces], operations: [UPDATE]}]},
      targetMatchConstraints: {expression: object},
      mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/metadata/labels/a', value: 'b'}]"}}]}}"#;
    assert_eq!(rendered("--operation existing", &[policy, NAMESPACE]).len(), 1);
    assert_eq!(rendered("--operation update", &[policy, NAMESPACE]).len(), 0);
}
