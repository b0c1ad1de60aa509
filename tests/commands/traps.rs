//! Valid policies that do less, or more, than they seem to.

use serde_json::json;

use super::*;

const CLEAN: &str = "errors: 0, warnings: 0";
const ACCOUNT: &str = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: a, namespace: team},
    imagePullSecrets: [{name: old-1}, {name: old-2}, {name: own}]}";

fn matching(resources: &str) -> String {
    GENERATE.replace("{kinds: [Namespace]}", resources)
}

fn patching(kind: &str, patch: &str) -> String {
    policy(&format!("match: {{resources: {{kinds: [Namespace]}}}}, mutate: {{targets: [{{kind: {kind}}}], {patch}}}"))
}

fn pull_secrets_after(policy: &str, account: &str) -> Value {
    run_on("render -o json", &[policy, NAMESPACE, account]).json()["items"][0]["imagePullSecrets"].clone()
}

#[test]
fn a_trigger_that_the_filters_leave_out_is_named() {
    let by_label = "{kinds: [Pod], namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-public}}}";
    let cases = [
        (
            "{kinds: [Pod], namespaces: [team, kube-system]}",
            "namespaces: resourceFilters leaves out the namespace kube-system",
        ),
        ("{kinds: [Namespace], names: [kube-system]}", "names: resourceFilters leaves out the namespace kube-system"),
        (by_label, "namespaceSelector: resourceFilters leaves out the namespace kube-public"),
        ("{kinds: [Node]}", "kinds: resourceFilters leaves out Node"),
        ("{kinds: [apps/v1/ReplicaSet]}", "resourceFilters leaves out apps/v1/ReplicaSet"),
        ("{kinds: [Pod], names: [kube-system], namespaces: ['kube-*']}", CLEAN),
        ("{kinds: [ClusterRole]}", CLEAN),
        ("{kinds: [Pod]}}\n    exclude: {resources: {namespaces: [kube-system]}", CLEAN),
    ];
    for (resources, text) in cases {
        run_on("check", &[&matching(resources)]).says(0, text);
    }
    let tenants = matching("{kinds: [Pod]}").replace("ClusterPolicy", "Policy");
    run_on("check -n kube-system", &[&tenants]).says(0, "metadata.namespace: resourceFilters leaves out");
}

#[test]
fn a_given_config_map_replaces_the_default_filters() {
    let settings = "{apiVersion: v1, kind: ConfigMap, metadata: {name: kyverno},
        data: {resourceFilters: '[Secret,team,*] [Namespace,*,lab]'}}";
    let cases = [
        ("{kinds: [Node, Pod], namespaces: [kube-system, team, lab]}", CLEAN),
        ("{kinds: [Secret], namespaces: [team]}", "leaves out the namespace team"),
        ("{kinds: [Namespace], names: [lab]}", "leaves out the namespace lab"),
    ];
    for (resources, text) in cases {
        run_on("check", &[&matching(resources), settings]).says(0, text);
    }
}

#[test]
fn an_exception_counts_only_where_the_flag_says() {
    let exception = "{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {name: e, namespace: ops},
        spec: {exceptions: [{policyName: p, ruleNames: [r]}], match: {any: [{resources: {names: [team]}}]}}}";
    let cases = [
        ("", "run the controller with --exception-namespace ops"),
        ("--exception-namespace other", "only exceptions in other count"),
        ("--exception-namespace ops", CLEAN),
        ("--exception-namespace *", CLEAN),
    ];
    for (flags, text) in cases {
        run_on(&format!("check {flags}"), &[exception]).says(0, text);
    }
}

#[test]
fn removing_by_index_must_run_backwards() {
    let removing = |order: &str, more: &str| {
        let each = format!(
            r#"foreach: [{{list: target.imagePullSecrets, {order}
              preconditions: [{{key: '{{{{element.name}}}}', operator: Equals, value: 'old-*'}}],
              patchesJson6902: '[{{op: remove, path: "/imagePullSecrets/{{{{ elementIndex }}}}"}} {more}]'}}]"#
        );
        patching("ServiceAccount", &each)
    };
    run_on("check", &[&removing("", "")]).says(0, "mutate.foreach[0]: each removal shifts");
    run_on("check", &[&removing("order: Ascending,", "")]).says(0, "set order: Descending");
    let put_back = r#", {op: add, path: "/imagePullSecrets/{{elementIndex}}", value: {name: new}}"#;
    run_on("check", &[&removing("", put_back)]).says(0, CLEAN);

    let mended = removing("order: Descending,", "");
    run_on("check", &[&mended]).says(0, CLEAN);
    assert_eq!(pull_secrets_after(&mended, ACCOUNT), json!([{"name": "own"}]));
}

#[test]
fn a_list_that_a_merge_replaces_is_named() {
    let crd = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: hives.bees.io},
      spec: {group: bees.io, scope: Namespaced, names: {kind: Hive, plural: hives}, versions: [{name: v1, schema: {
        openAPIV3Schema: {type: object, properties: {frames: {type: array, items: {type: string}},
          tags: {type: array, items: {type: string}, x-kubernetes-list-type: set}}}}}]}}";
    let cases = [
        ("ServiceAccount", "{imagePullSecrets: [{name: a}]}", "imagePullSecrets: this list has no merge key"),
        ("ServiceAccount", "{imagePullSecrets: [], secrets: [{name: a}]}", CLEAN),
        ("ServiceAccount", "{+(imagePullSecrets): [{name: a}]}", CLEAN),
        ("Pod", "{spec: {imagePullSecrets: [{name: a}], containers: [{name: a, args: [b]}]}}", CLEAN),
        (
            "Pod",
            "{spec: {containers: [{(name): '*', envFrom: [{prefix: a}]}]}}",
            "spec.containers[0].envFrom: this list",
        ),
        ("Hive", "{frames: [a]}", "append with patchesJson6902"),
        ("Hive", "{tags: [a], metadata: {finalizers: [a]}}", CLEAN),
    ];
    for (kind, patch, text) in cases {
        run_on("check", &[&patching(kind, &format!("patchStrategicMerge: {patch}")), crd]).says(0, text);
    }
}

#[test]
fn the_remedy_for_a_replaced_list_keeps_its_entries() {
    let mended = patching("ServiceAccount", r#"patchStrategicMerge: {imagePullSecrets: [{name: a}, {(name): "*"}]}"#);
    run_on("check", &[&mended]).says(0, CLEAN);
    let kept = ["a", "old-1", "old-2", "own"].map(|name| json!({"name": name}));
    assert_eq!(pull_secrets_after(&mended, ACCOUNT), json!(kept));
    assert_eq!(pull_secrets_after(&mended, &ACCOUNT.replace("imagePullSecrets", "secrets")), json!([{"name": "a"}]));
    run_on("render", &[&mended, NAMESPACE, &ACCOUNT.replace("own", "a")]).says(0, "it changes no target");
}
