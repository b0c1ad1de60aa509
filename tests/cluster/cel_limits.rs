//! What CEL policies may not do.

use crate::fixtures::*;

const TENANT_GENERATING: Kind = Kind::new(CEL, "NamespacedGeneratingPolicy", "namespacedgeneratingpolicies");
const TENANT_MUTATING: Kind = Kind::new(CEL, "NamespacedMutatingPolicy", "namespacedmutatingpolicies");

#[test]
fn a_namespaced_policy_reaches_nothing_outside_its_namespace_and_a_broken_one_says_where() {
    const PRIVATE: &str = "for-the-neighbour-only";
    let cluster = running_with(&[CLUSTER_ROLE]);
    cluster.namespace("neighbour", &[]);
    cluster.config_map("neighbour", "private", PRIVATE);
    cluster.namespace("tenant", &[]);
    let annotations =
        json!({"other": "neighbour", "kind": "ClusterRole", "path": "../../neighbour/configmaps/private"});
    cluster.api.create(&SERVICE_ACCOUNT.at("tenant", "app"), json!({"metadata": {"annotations": annotations}}));
    let constraints = json!({"resourceRules": [resource_rule(SERVICE_ACCOUNT, &["CREATE", "UPDATE"])]});
    let generates = |name: &str, entry: Value| {
        let spec = json!({"evaluation": {"generateExisting": {"enabled": true}}, "matchConstraints": constraints, "generate": [entry]});
        cluster.submit(TENANT_GENERATING.at("tenant", name), spec)
    };
    let applying = |object: &str| json!({"expression": format!("generator.Apply([{object}])")});
    let showing = |expression: &str| applying(&cel_config_map("loot", &format!("json.marshal({expression})")));
    let template = |namespace: &str| {
        let value =
            format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: planted, namespace: \"{namespace}\"}}}}");
        json!({"template": {"interpolate": "cel", "value": value}})
    };
    let role = |kind: &str| {
        let metadata = "{'name': 'planted', 'namespace': 'tenant'}";
        applying(&format!("{{'apiVersion': 'rbac.authorization.k8s.io/v1', 'kind': {kind}, 'metadata': {metadata}}}"))
    };
    let mutates = |name: &str, targets: Value| {
        let patch = json!({"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": "Object{data: {'a': 'b'}}"}});
        let evaluation = json!({"mutateExisting": {"enabled": true}});
        let spec = json!({"evaluation": evaluation, "matchConstraints": constraints, "targetMatchConstraints": targets, "mutations": [patch]});
        cluster.submit(TENANT_MUTATING.at("tenant", name), spec)
    };
    let forged = "{'apiVersion': 'v1', 'kind': 'ConfigMap', 'metadata': {'name': 'private', 'namespace': 'neighbour'}}";

    let refused = [
        (generates("argument", json!({"expression": "generator.Apply('neighbour', [])"})), "1:"),
        (generates("lookup", showing("resource.Get('v1', 'configmaps', 'neighbour', 'private')")), "1:"),
        (
            generates("dots", showing("resource.Get('v1', 'configmaps', object.metadata.annotations.path)")),
            "contain '/'",
        ),
        (generates("cluster-lookup", showing("resource.List('v1', 'namespaces')")), "cluster-scoped"),
        (generates("http", showing("http.Get('http://localhost/')")), "neither http"),
        (generates("global", showing("globalContext.Get('shared')")), "nor globalContext"),
        (generates("template", template("neighbour")), "cannot reach"),
        (generates("computed", template("(( object.metadata.annotations.other ))")), "cannot reach"),
        (generates("role", role("'ClusterRole'")), "cluster-scoped"),
        (generates("computed-role", role("object.metadata.annotations.kind")), "cluster-scoped"),
        (mutates("forged", json!({"expression": forged})), "cannot reach"),
        (mutates("namespaces", json!({"resourceRules": [resource_rule(NAMESPACE, &["UPDATE"])]})), "cluster-scoped"),
        (generates("unknown-function", showing("object.metadata.name.shout()")), "shout"),
    ];
    let listing = mutates("listing", json!({"resourceRules": [resource_rule(CONFIG_MAP, &["UPDATE"])]}));
    generates("allowed", applying(&cel_config_map("allowed", "''")));

    for (policy, words) in &refused {
        cluster.await_message(policy, &[words]);
    }
    cluster.await_not_ready(&TENANT_GENERATING.at("tenant", "unknown-function"), &["spec.generate[0].expression: 1:"]);
    cluster.await_healthy(&listing);
    cluster.api.await_object(&CONFIG_MAP.at("tenant", "allowed"));
    let calls = cluster.audit().all();
    calls.in_namespace("neighbour").assert_none();
    calls.downstream_writes().matching(|call| call.name != "allowed").assert_none();
    assert!(!cluster.everything_reported().contains(PRIVATE));
}
