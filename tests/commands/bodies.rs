//! Generated objects against the schemas of their kinds.

use super::*;

const CLEAN: &str = "errors: 0, warnings: 0";
const CRD: &str =
    "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: hives.bees.io},
  spec: {group: bees.io, scope: Namespaced, names: {kind: Hive, plural: hives}, versions: [{name: v1, schema: {
    openAPIV3Schema: {type: object, properties: {spec: {type: object, required: [frames], properties: {
      frames: {type: integer}, wood: {type: string, enum: [cedar, pine]},
      notes: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}}]}}";

/// `kind` is `apiVersion/Kind`.
fn target(kind: &str, data: &str) -> String {
    let (api_version, kind) = kind.rsplit_once('/').unwrap();
    format!("apiVersion: {api_version}, kind: {kind}, name: a, namespace: b, data: {data}")
}

fn generating(kind: &str, data: &str) -> String {
    policy(&format!("match: {{resources: {{kinds: [Namespace]}}}}, generate: {{{}}}", target(kind, data)))
}

#[test]
fn what_is_spelt_out_is_validated_and_what_is_computed_is_not() {
    let (service, binding) = ("v1/Service", "rbac.authorization.k8s.io/v1/RoleBinding");
    let cases = [
        (service, "{spec: {prots: []}}", 1, "generate.data.spec.prots: unknown field: did you mean ports?"),
        (service, "{selector: {a: b}}", 1, "data.selector: unknown field here: move it under spec"),
        (service, "{spec: {ports: [{port: 1, clusterIP: None}]}}", 1, "clusterIP: unknown field here: move it one"),
        (service, "{spec: {ports: [{port: '80'}]}}", 1, "ports[0].port: it must be a whole number, without quotes"),
        (service, "{spec: {ports: {port: 80}}}", 1, "spec.ports: it must be a list"),
        (service, "{spec: {ports: [{port: 80, targetPort: web}, {port: '{{request.name}}'}]}}", 0, CLEAN),
        (service, "{spec: {'{{request.name}}': 1, ports: '{{request.name}}', type: null}}", 0, CLEAN),
        (service, "{metadata: {labels: {a: 1, b: true}}, status: {any: thing}}", 0, CLEAN),
        (service, "{metadata: {lables: {}}}", 1, "did you mean labels?"),
        (service, "'{{request.object}}'", 0, CLEAN),
        ("v1/ConfigMap", "{data: {retries: 3}}", 1, "data.retries: it must be text: quote it"),
        ("v1/ConfigMap", "{spec: {data: {}}}", 1, "remove it, and move its fields one level up"),
        ("v1/LimitRange", "{spec: {limits: [{max: {memory: 512mb}}]}}", 1, "write the unit as Mi or M"),
        ("v1/LimitRange", "{spec: {limits: [{max: {cpu: 0.5, memory: 1e9, a: '{{request.name}}Gi'}}]}}", 0, CLEAN),
        ("v1/Secret", "{data: {a: eA==, b: ''}, stringData: {c: 'x y'}}", 0, CLEAN),
        (binding, "{roleRef: {kind: Role, name: a, namespace: b}}", 0, CLEAN),
        ("bees.io/v1/Hive", "{spec: {farmes: 1}}", 1, "did you mean frames?"),
        ("bees.io/v1/Hive", "{spec: {queen: 1}}", 1, "spec.queen: unknown field: remove it"),
        ("bees.io/v1/Hive", "{spec: {wood: oak}}", 1, "use one of cedar, pine"),
        ("bees.io/v1/Hive", "{metadata: {labels: {a: b}}, spec: {notes: {any: thing}}}", 0, CLEAN),
        ("wasps.io/v1/Nest", "{any: thing}", 0, CLEAN),
    ];
    for (kind, data, code, text) in cases {
        run_on("check", &[&generating(kind, data), CRD]).says(code, text);
    }
}

#[test]
fn a_secrets_data_is_not_quoted() {
    let outcome = run_on("check", &[&generating("v1/Secret", "{data: {password: hunter2}}")]);
    outcome.says(1, "data.password: it must be base64");
    assert!(!outcome.stdout.contains("hunter2"), "{}", outcome.stdout);
}

#[test]
fn each_entry_of_a_foreach_is_validated() {
    let entries =
        ["{data: {}}", "{dtaa: {}}"].map(|data| format!("{{list: request.name, {}}}", target("v1/Secret", data)));
    let rule = format!("match: {{resources: {{kinds: [Namespace]}}}}, generate: {{foreach: [{}]}}", entries.join(", "));
    run_on("check", &[&policy(&rule)]).says(1, "generate.foreach[1].data.dtaa: unknown field");
}

#[test]
fn a_field_of_a_newer_kubernetes_warns_and_can_be_allowed() {
    let policy = generating("v1/Pod", "{spec: {hostnameOverride: a}}");
    run_on("check", &[&policy]).says(0, "pass --allow-field hostnameOverride");
    run_on("check --strict --allow-field hostnameOverride", &[&policy]).says(0, CLEAN);
}

#[test]
fn the_annotation_allows_unknown_fields_and_nothing_else() {
    let allowing = |data| {
        let annotated = "{name: p, annotations: {offshoot.dev/allow-unknown-fields: 'true'}}";
        generating("v1/Service", data).replace("{name: p}", annotated)
    };
    run_on("check", &[&allowing("{spec: {prots: []}}")]).says(0, CLEAN);
    run_on("check", &[&allowing("{spec: {ports: 1}}")]).says(1, "it must be a list");
}
