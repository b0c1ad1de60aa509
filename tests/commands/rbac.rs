use serde_json::json;

use super::*;

#[test]
fn the_role_has_what_is_watched_written_and_bound() {
    let binding = policy(
        "match: {resources: {kinds: [Namespace]}}, generate: {apiVersion: rbac.authorization.k8s.io/v1,
         kind: RoleBinding, name: b, namespace: '{{request.name}}', data: {roleRef: {kind: ClusterRole, name: edit}}}",
    );
    let (role, rbac) = (run_on("rbac -o json", &[&binding]).json(), ["rbac.authorization.k8s.io"]);
    assert_eq!(role["metadata"]["labels"]["rbac.kyverno.io/aggregate-to-background-controller"], "true");
    let expected = json!([
        {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": rbac, "resources": ["rolebindings"], "verbs": ["get", "list", "watch", "create"]},
        {"apiGroups": rbac, "resources": ["clusterroles"], "resourceNames": ["edit"], "verbs": ["bind"]},
    ]);
    assert_eq!(role["rules"], expected);
    run_on("rbac", &[&binding.replace("edit", "'{{request.name}}'")]).says(0, "add the verb bind");
}

#[test]
fn a_cel_policy_gets_its_role_and_its_namespace_lookup() {
    let policy = r#"{apiVersion: policies.kyverno.io/v1, kind: GeneratingPolicy, metadata: {name: p}, spec: {
      matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}]},
      generate: [{expression: "generator.Apply(namespaceObject.metadata.annotations.home, [{
        'apiVersion': 'rbac.authorization.k8s.io/v1', 'kind': 'RoleBinding', 'metadata': {'name': 'b'},
        'roleRef': {'apiGroup': 'rbac.authorization.k8s.io', 'kind': 'Role', 'name': 'reader'}}])"}]}}"#;
    let rules = &run_on("rbac -o json", &[policy]).json()["rules"];
    assert_eq!(rules[0]["resources"], json!(["namespaces", "pods"]));
    assert_eq!(rules[2]["resourceNames"], json!(["reader"]));
}

#[test]
fn what_cannot_be_known_is_said() {
    let custom = GENERATE.replace("apiVersion: v1", "apiVersion: a.io/v1").replace("ConfigMap", "Proxy");
    run_on("rbac", &[&custom]).says(0, "note: guessing that Proxy is proxies.a.io, namespaced");
    run_on("rbac", &[&GENERATE.replace("ConfigMap", "'{{request.name}}'")]).says(0, "an expression chooses a kind");
    let lookup = "    context: [{name: c, apiCall: {urlPath: api/v1/nodes}}]\n    generate:";
    run_on("rbac", &[&GENERATE.replace("    generate:", lookup)]).says(0, "- nodes");
}
