//! What ships: `deploy/base` and `examples/`.

use crate::fixtures::*;
use crate::support::plane::Plane;

#[test]
fn the_install_is_hardened_and_grants_no_more_than_it_must() {
    let cluster = installed();

    let template = cluster.api.field(&DEPLOYMENT.at(OWN_NAMESPACE, "offshoot"), "/spec/template");
    let selector = cluster.api.field(&SERVICE.at(OWN_NAMESPACE, "offshoot-metrics"), "/spec/selector");
    assert_eq!(selector, template["metadata"]["labels"]);
    let pod = Kind::new("v1", "Pod", "pods").at(OWN_NAMESPACE, "offshoot");
    let mut unconfined = template.clone();
    unconfined["spec"]["securityContext"] = json!({});
    assert_eq!(cluster.api.try_create(&pod, "?dryRun=All", unconfined).code, 403, "the namespace is restricted");
    cluster.api.try_create(&pod, "?dryRun=All", template).accepted();

    let rules = cluster.api.field(&CLUSTER_ROLE.named("offshoot"), "/rules");
    assert!(!rules.to_string().contains('*'), "{rules}");
    let may_read_secret = |namespace, name| {
        cluster.controller_may(json!({"verb": "get", "resource": "secrets", "namespace": namespace, "name": name}))
    };
    assert!(may_read_secret(OWN_NAMESPACE, "offshoot-key"));
    assert!(!may_read_secret(OWN_NAMESPACE, "other") && !may_read_secret("default", "offshoot-key"));
    assert!(!cluster.controller_may(json!({"verb": "update", "group": "kyverno.io", "resource": "clusterpolicies"})));

    let chart_labels = json!({
        "app.kubernetes.io/component": "background-controller",
        "app.kubernetes.io/instance": "kyverno",
        "app.kubernetes.io/part-of": "kyverno",
    });
    let rule = json!({"apiGroups": [""], "resources": ["services"], "verbs": ["create"]});
    cluster
        .api
        .create(&CLUSTER_ROLE.named("for-kyverno"), json!({"metadata": {"labels": chart_labels}, "rules": [rule]}));
    cluster.await_right("create", "", "services");
}

#[test]
fn the_examples_do_what_they_say() {
    let mut cluster = installed();
    cluster.plane.kubectl(&["apply", "--filename", &project_path("examples")]).unwrap();
    cluster.await_right("watch", "", "secrets");
    cluster.namespace("platform", &[]);
    cluster.api.create(&SECRET.at("platform", "registry-credentials"), json!({"stringData": {"token": "example"}}));
    cluster.start();

    let metadata =
        json!({"labels": {"example.com/team": "shop"}, "annotations": {"example.com/viewers": "support,audit"}});
    cluster.api.create(&NAMESPACE.named("shop"), json!({"metadata": metadata}));

    cluster.api.await_object(&NETWORK_POLICY.at("shop", "default-deny"));
    cluster.api.await_object(&SECRET.at("shop", "registry-credentials"));
    cluster.api.await_object(&LIMIT_RANGE.at("shop", "starter-limits"));
    cluster.api.await_field(&ROLE_BINDING.at("shop", "viewers-support"), "/subjects/0/name", "support");
    cluster.api.await_field(&ROLE_BINDING.at("shop", "viewers-audit"), "/subjects/0/name", "audit");
    for policy in cluster.api.list(CLUSTER_POLICY, "") {
        cluster.await_healthy(&CLUSTER_POLICY.named(policy["metadata"]["name"].as_str().unwrap()));
    }
}

/// A value that the server drops or rewrites would also keep a GitOps tool out of sync for ever.
#[test]
fn the_server_stores_the_manifests_as_they_are_written() {
    let plane = Plane::start().unwrap();
    let install = project_path("deploy/webhook");

    for manager in ["first", "second"] {
        plane.kubectl(&["apply", "--server-side", "--field-manager", manager, "--kustomize", &install]).unwrap();
    }
}
