//! Context from a POST, a service, a GlobalContextEntry and a trigger's images.

use crate::fixtures::*;
use crate::support::service::Service;

const GLOBAL_CONTEXT: Kind = Kind::new("kyverno.io/v2", "GlobalContextEntry", "globalcontextentries");

fn showing(name: &str, entry: Value) -> Rule {
    let mut entry = entry;
    entry["name"] = "found".into();
    Rule::for_namespaces(name, "team").with("context", json!([entry])).config_map(name, "{{ to_string(found) }}")
}

#[test]
fn a_service_on_loopback_is_called_only_once_that_is_allowed() {
    let service = Service::answering(json!({"owner": "alice"}));
    let mut cluster = running();
    let url = format!("{}/teams/{{{{ request.object.metadata.annotations.id }}}}", service.url);
    let call = json!({
        "service": {"url": url, "headers": [{"key": "X-Team", "value": "{{ request.name }}"}]},
        "method": "POST",
        "data": [{"key": "namespace", "value": "{{ request.name }}"}],
        "jmesPath": "owner",
        "default": "unknown",
    });
    let policy = cluster.policy("owners", [showing("owner", json!({"apiCall": call}))]);
    let metadata = json!({"labels": {"team": "true"}, "annotations": {"id": "../admin?x"}});
    cluster.api.create(&NAMESPACE.named("blue"), json!({"metadata": metadata}));
    cluster.await_failure(&policy, &["--allow-service-addresses"]);
    assert_eq!(service.requests(), [] as [String; 0]);

    cluster.launch.flags = vec!["--allow-service-addresses=127.0.0.1".into()];
    cluster.restart();
    cluster.await_value(&CONFIG_MAP.at("blue", "owner"), "alice");
    cluster.settle();
    let [request] = &service.requests()[..] else { panic!("one call was due: {:?}", service.requests()) };
    assert!(request.starts_with("POST /teams/..%2Fadmin%3Fx HTTP/1.1"), "{request}");
    assert!(request.contains("x-team: blue") && request.ends_with(r#"{"namespace":"blue"}"#), "{request}");
    assert!(!request.to_lowercase().contains("authorization"), "{request}");

    let changing = json!({"apiCall": {"service": {"url": format!("{}/{{{{ random('[a-z]{{9}}') }}}}", service.url)}}});
    let restless = cluster.policy("restless", [showing("restless", changing).generate_existing()]);
    cluster.await_failure(&restless, &["cannot depend on random()"]);
    assert_eq!(service.requests().len(), 1);
}

#[test]
fn reviews_global_contexts_and_images_reach_both_kinds_of_rule() {
    let cluster = running();
    cluster.namespace("shared", &[]);
    cluster.config_map("shared", "first", "");
    let objects = json!({"version": "v1", "resource": "configmaps", "namespace": "shared"});
    let projections = json!([{"name": "names", "jmesPath": "[?!starts_with(metadata.name, 'kube')].metadata.name"}]);
    let spec = json!({"kubernetesResource": objects, "projections": projections});
    let review = json!({
        "urlPath": "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
        "method": "POST",
        "data": [{"key": "spec", "value": {"resourceAttributes": {"verb": "list", "resource": "secrets"}}}],
        "jmesPath": "status.allowed",
    });
    let global = json!({"name": "found", "globalReference": {"name": "shared.maps.names", "jmesPath": "join(',', @)"}});
    let image = "{{ images.containers.app.registry }} {{ images.containers.app.tag }} {{ found }}";
    let log = cluster.config_map("default", "log", "");
    let rules = [
        showing("allowed", json!({"apiCall": review})),
        showing("names", global.clone()),
        Rule::patching("image", json!({"kinds": ["Deployment"]}), log.as_target())
            .with("context", json!([global]))
            .append(image),
    ];
    let policy = cluster.policy("outside", rules);
    cluster.namespace("blue", &["team"]);
    cluster.await_value(&CONFIG_MAP.at("blue", "allowed"), "false");
    cluster.await_failure(&policy, &["GlobalContextEntry"]);

    cluster.api.create(&GLOBAL_CONTEXT.named("shared.maps"), json!({"spec": spec}));
    cluster.await_value(&CONFIG_MAP.at("blue", "names"), "first");
    cluster.config_map("shared", "second", "");
    cluster.await_value(&CONFIG_MAP.at("blue", "names"), "first,second");

    let settled = cluster.settle();
    cluster.deployment("blue", "web", Value::Null);
    cluster.await_value(&log, "docker.io 1.27 first,second");
    cluster.audit().since(settled).in_namespace("shared").assert_none();
}
