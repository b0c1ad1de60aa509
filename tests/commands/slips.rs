//! Each case puts one slip into a sound policy. The remedy in its message leads back to that policy.

use super::*;

const CLASSIC: &str = r#"
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: p}
spec:
  rules:
  - name: r
    match: {resources: {kinds: [Namespace]}}
    context: [{name: sizes, configMap: {namespace: central, name: catalogue}}]
    generate:
      apiVersion: policy/v1
      kind: PodDisruptionBudget
      name: '{{ to_lower(sizes.data."acme.io/name") }}'
      namespace: '{{ request.object.metadata.name }}'
      data: {spec: {minAvailable: 1}}
"#;
const CEL: &str = r#"
apiVersion: policies.kyverno.io/v1
kind: GeneratingPolicy
metadata: {name: p}
spec:
  evaluation: {generateExisting: {enabled: true}}
  matchConstraints:
    resourceRules: [{apiGroups: [apps], apiVersions: [v1], resources: [statefulsets], operations: [CREATE]}]
  variables:
  - {name: found, expression: "resource.List('v1', 'configmaps', 'central').items"}
  - {name: accounts, expression: "variables.found.map(c, {'apiVersion': 'v1', 'kind': 'ServiceAccount',
      'metadata': {'name': c.metadata.name}, 'automountServiceAccountToken': false})"}
  generate:
  - expression: generator.Apply(object.metadata.namespace, variables.accounts)
  - template:
      interpolate: cel
      value: |
        apiVersion: v1
        kind: Service
        metadata: {name: '(( object.spec.serviceName ))', namespace: team}
        spec: {clusterIP: None}
"#;
const OBJECTS: &str = "{apiVersion: v1, kind: List, items: [
  {apiVersion: v1, kind: Namespace, metadata: {name: team}},
  {apiVersion: v1, kind: ConfigMap, metadata: {name: catalogue, namespace: central}, data: {acme.io/name: a}},
  {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db, namespace: team}, spec: {serviceName: db}}]}";

#[track_caller]
fn each_is_named(sound: &str, made: &str, slips: &[(&str, &str, &str)]) {
    run_on("check --strict", &[sound, OBJECTS]).says(0, "warnings: 0");
    run_on("render", &[sound, OBJECTS]).says(0, made);
    for (right, wrong, message) in slips {
        assert!(sound.contains(right), "{right}");
        let outcome = run_on("check --strict", &[&sound.replacen(right, wrong, 1), OBJECTS]);
        outcome.says(1, message);
        assert_eq!(outcome.stdout.lines().count(), 2, "one slip is one finding: {}", outcome.stdout);
    }
}

#[test]
fn slips_in_a_classic_policy() {
    let placeholder = "{{ request.object.metadata.name }}";
    let slips = [
        ("kind: ClusterPolicy", "kind: ClusterPolicies", "Kyverno has no such kind"),
        ("kind: ClusterPolicy", "kind: ClutserPolicy", "did you mean ClusterPolicy?"),
        ("kinds: [Namespace]", "kinds: Namespace", "it must be a list"),
        ("[Namespace]", "[Namespce]", "did you mean \"v1/Namespace\"? If not, check the spelling"),
        ("policy/v1", "v1", "did you mean apiVersion: policy/v1, kind: PodDisruptionBudget?"),
        ("policy/v1", "policies/v1", "did you mean apiVersion: policy/v1, kind: PodDisruptionBudget?"),
        ("(sizes.", "(szies.", "there is no variable \"szies\": did you mean sizes?"),
        ("to_lower", "tolower", "did you mean to_lower?"),
        ("\"acme.io/name\"", "acme.io/name", "needs double quotes: write \"acme.io/name\""),
        ("\") }}", "\" }}", "it ends too early"),
        ("request.object", "object", "write request.object"),
        ("request.object", "request.objetc", "generate.namespace: a request has no field \"objetc\": did you mean"),
        ("object.metadata", "object.metadta", "did you mean metadata?"),
        ("metadata.name }}", "metadata.nmae }}", "metadata has no field \"nmae\": did you mean name?"),
        ("metadata.name }}", "metadata.namespace }}", "for its name, write request.object.metadata.name"),
        (placeholder, "{{ .Release.Namespace }}", "as a Helm or Go template does"),
        (placeholder, "{ request.object.metadata.name }}", "write {{ and }} in pairs"),
        ("minAvailable: 1", "minAvailable: '{{ request.name }'", "minAvailable: its braces make no placeholder"),
        ("namespace: central", "namespace: cnetral", "no namespace cnetral, but they have central"),
        ("name: catalogue", "name: cataloge", "no ConfigMap cataloge, but they have catalogue"),
    ];
    each_is_named(CLASSIC, "generates PodDisruptionBudget team/a", &slips);
}

#[test]
fn slips_in_a_cel_policy() {
    let rule = r#"did you mean apiGroups: ["apps"], apiVersions: [v1], resources: [statefulsets]?"#;
    let slips = [
        ("{enabled: true}", "true", "it must be a map: write {enabled: true}"),
        ("[statefulsets]", "[StatefulSet]", rule),
        ("[apps]", "['']", rule),
        ("'configmaps'", "'ConfigMap'", "did you mean \"configmaps\" in v1?"),
        (").items", ")", "spec.variables[1].expression: resource.List() gives a map"),
        ("variables.accounts", "variables.acounts", "did you mean variables.accounts?"),
        ("variables.accounts", "accounts", "write variables.accounts"),
        ("generator.Apply", "generator.Aply", "did you mean generator.Apply()?"),
        ("accounts)", "accounts", "1:16: syntax error: this ( is never closed"),
        ("generator.Apply(object.metadata.namespace, ", "(", "pass the list to generator.Apply"),
        ("object.metadata", "object.matadata", "did you mean metadata?"),
        (
            "spec.serviceName",
            "spec.servicename",
            "the trigger has no field spec.servicename: did you mean serviceName?",
        ),
        ("Token': false", "Token': 'no'", "ServiceAccount, automountServiceAccountToken: it must be true or false"),
        ("clusterIP", "clusterIp", "document 1, spec.clusterIp: unknown field: did you mean clusterIP?"),
        (", namespace: team", "", "Service is namespaced: add metadata.namespace"),
        ("      interpolate: cel\n", "", "set interpolate: cel"),
        ("(( object.spec.serviceName ))", "{{ object.spec.serviceName }}", "write (( )) instead"),
    ];
    each_is_named(CEL, "generates ServiceAccount team/catalogue", &slips);
}

#[test]
fn targets_without_mutate_existing_are_said_to_stay_unpatched() {
    let sound = r#"{apiVersion: policies.kyverno.io/v1, kind: MutatingPolicy, metadata: {name: p}, spec: {
      evaluation: {mutateExisting: {enabled: true}},
      matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [namespaces], operations: [CREATE]}]},
      targetMatchConstraints: {resourceRules: [{apiGroups: [apps], apiVersions: [v1], resources: [statefulsets]}]},
      mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{spec: Object.spec{replicas: 0}}"}}]}}"#;
    let slip = ("mutateExisting: {enabled: true}", "", "set spec.evaluation.mutateExisting.enabled to true");
    each_is_named(sound, "patches StatefulSet team/db", &[slip]);
}

#[test]
fn what_only_looks_like_a_slip_passes() {
    let cases = [
        (CLASSIC, "metadata.name }}", "metadata.namespace || request.name }}"),
        (CLASSIC, "minAvailable: 1", r"minAvailable: '\{{ request.name }'"),
        (CLASSIC, "namespace: central", "namespace: central2"),
        (CLASSIC, "namespace: central", "namespace: elsewhere"),
        (CEL, "clusterIP: None", "clusterIP: '{{ .Values.address }}'"),
        (CEL, "spec.serviceName", "spec.fieldOfTheFuture"),
    ];
    for (sound, old, new) in cases {
        run_on("check --strict", &[&sound.replace(old, new), OBJECTS]).says(0, "warnings: 0");
    }
}

#[test]
fn an_error_in_evaluation_says_which_key_and_what_to_do() {
    let computed = CEL.replace("c.metadata.name", "c.data[object.metadata.name]");
    run_on("render", &[&computed, OBJECTS]).says(1, "give a default with c.data[?object.metadata.name].orValue(");
    let unplaced = CLASSIC.replace("metadata.name }}", "metadata.namespace }}");
    run_on("render", &[&unplaced, OBJECTS]).says(1, "has none, so use its metadata.name");
}
