//! Generates `crds/` from the types. `UPDATE_CRDS=1 cargo test --lib crds` rewrites the files.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{
    cel_policy::{CelExceptionSpec, CelStatus, GeneratingSpec, MutatingSpec},
    exception::ExceptionSpec,
    global_context::GlobalContextSpec,
    policy::{PolicySpec, PolicyStatus},
    resource::{Resource, well_known},
    update_request::{UpdateRequestSpec, UpdateRequestStatus},
};

const BUILT_IN_CLUSTER_KINDS: [&str; 12] = [
    "v1/Namespace",
    "v1/Node",
    "v1/PersistentVolume",
    "admissionregistration.k8s.io/v1/MutatingWebhookConfiguration",
    "admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration",
    "apiextensions.k8s.io/v1/CustomResourceDefinition",
    "networking.k8s.io/v1/IngressClass",
    "node.k8s.io/v1/RuntimeClass",
    "rbac.authorization.k8s.io/v1/ClusterRole",
    "rbac.authorization.k8s.io/v1/ClusterRoleBinding",
    "scheduling.k8s.io/v1/PriorityClass",
    "storage.k8s.io/v1/StorageClass",
];

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    tidy(&mut schema, false);
    schema
}

/// Keeps what a structural schema allows. A default would be written into users' objects, so none stays.
fn tidy(schema: &mut Value, upstream: bool) {
    let Some(node) = schema.as_object_mut() else { return };
    for keyword in ["title", "default", "nullable"] {
        node.remove(keyword);
    }
    if upstream {
        node.remove("description");
    }
    if let Some(Value::Array(variants)) = node.get_mut("enum") {
        variants.retain(|variant| !variant.is_null());
    }
    let properties = node.get_mut("properties").and_then(Value::as_object_mut);
    if let Some(properties) = properties {
        let upstream = upstream || properties.contains_key("matchLabels") || properties.contains_key("reason");
        properties.values_mut().for_each(|property| tidy(property, upstream));
        if upstream {
            node.remove("description");
        }
    }
    for keyword in ["items", "additionalProperties"] {
        node.get_mut(keyword).into_iter().for_each(|child| tidy(child, upstream));
    }
}

fn column(name: &str, kind: &str, path: &str) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path})
}

/// Shown only with `-o wide`.
fn wide(mut column: Value) -> Value {
    column["priority"] = json!(1);
    column
}

/// Has no zero or empty value that the server would drop, which GitOps tools then report as a difference.
fn crd(resource: &Resource, short_name: &str, versions: &[&str], properties: Value, columns: &[Value]) -> Value {
    let version = |name: &&str| {
        let mut version = json!({
            "name": name, "served": true, "storage": *name == resource.version,
            "schema": {"openAPIV3Schema": {"type": "object", "required": ["spec"], "properties": properties}},
        });
        if properties.get("status").is_some() {
            version["subresources"] = json!({"status": {}});
            version["additionalPrinterColumns"] = json!(columns);
        }
        version
    };
    let mut names = json!({
        "kind": resource.kind, "plural": resource.plural, "singular": resource.kind.to_lowercase(),
        "categories": ["kyverno"],
    });
    if !short_name.is_empty() {
        names["shortNames"] = json!([short_name]);
    }
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": resource.qualified_plural()},
        "spec": {
            "group": resource.group,
            "scope": if resource.namespaced { "Namespaced" } else { "Cluster" },
            "names": names,
            "versions": versions.iter().map(version).collect::<Vec<_>>(),
        },
    })
}

fn policy(resource: &Resource, short_name: &str) -> Value {
    let mut spec = schema::<PolicySpec>();
    let rules = &mut spec["properties"]["rules"];
    rules["x-kubernetes-validations"] = json!([{
        "rule": "self.all(a, self.exists_one(b, a.name == b.name))",
        "message": "two rules have the same name: rename or remove one",
    }]);
    if resource.namespaced {
        // The controller checks every kind by its discovered scope; these can be refused as early as `kubectl apply`.
        let clone_list = &mut rules["items"]["properties"]["generate"]["properties"]["cloneList"];
        clone_list["required"] = json!(["namespace"]);
        let kinds = &mut clone_list["properties"]["kinds"];
        kinds["maxItems"] = json!(64);
        kinds["items"]["maxLength"] = json!(400);
        kinds["items"]["x-kubernetes-validations"] = json!([{
            "rule": format!("!(self in {BUILT_IN_CLUSTER_KINDS:?})"),
            "message": "a Policy cannot clone a cluster-scoped kind: use a ClusterPolicy",
        }]);
    }
    let ready = |field| format!(".status.conditions[?(@.type == \"Ready\")].{field}");
    let mut columns = policy_columns(column("Ready", "string", &ready("status")), &ready("message"));
    columns.insert(columns.len() - 1, wide(column("Generate", "integer", ".status.rulecount.generate")));
    crd(resource, short_name, &["v1", "v2beta1"], json!({"spec": spec, "status": status::<PolicyStatus>()}), &columns)
}

/// Without the default, kstatus would take a policy that no controller has seen for one that is up to date.
fn status<T: JsonSchema>() -> Value {
    let mut status = schema::<T>();
    status["default"] = json!({"observedGeneration": -1});
    status
}

/// A message can be longer than a terminal is wide.
fn policy_columns(ready: Value, message: &str) -> Vec<Value> {
    vec![
        ready,
        column("State", "string", ".status.state"),
        column("Wanted", "integer", ".status.counts.wanted"),
        column("In-Sync", "integer", ".status.counts.inSync"),
        column("Failing", "integer", ".status.counts.failing"),
        column("Age", "date", ".metadata.creationTimestamp"),
        wide(column("Message", "string", message)),
    ]
}

fn cel_policy<Spec: JsonSchema>(resource: &Resource, short_name: &str) -> Value {
    let versions = if resource.namespaced { &["v1", "v1beta1"][..] } else { &["v1", "v1beta1", "v1alpha1"] };
    let ready = column("Ready", "boolean", ".status.conditionStatus.ready");
    let columns = policy_columns(ready, ".status.conditionStatus.message");
    crd(resource, short_name, versions, json!({"spec": schema::<Spec>(), "status": status::<CelStatus>()}), &columns)
}

fn all() -> Vec<Value> {
    let global = json!({"spec": schema::<GlobalContextSpec>()});
    let request = json!({"spec": schema::<UpdateRequestSpec>(), "status": schema::<UpdateRequestStatus>()});
    let request_columns = [
        column("Policy", "string", ".spec.policy"),
        column("Record", "string", r".metadata.labels.offshoot\.dev/record"),
        column("State", "string", ".status.state"),
        column("Age", "date", ".metadata.creationTimestamp"),
        column("Message", "string", ".status.message"),
        wide(column("Rule", "string", ".spec.rule")),
        wide(column("Trigger-Kind", "string", ".spec.resource.kind")),
        wide(column("Trigger-Namespace", "string", ".spec.resource.namespace")),
        wide(column("Trigger", "string", ".spec.resource.name")),
        wide(column("Retries", "integer", ".status.retryCount")),
        wide(column("Type", "string", ".spec.requestType")),
    ];
    let cel_exception = json!({"spec": schema::<CelExceptionSpec>()});
    vec![
        cel_policy::<GeneratingSpec>(&well_known::GENERATING_POLICY, "gpol"),
        cel_policy::<GeneratingSpec>(&well_known::NAMESPACED_GENERATING_POLICY, "ngpol"),
        cel_policy::<MutatingSpec>(&well_known::MUTATING_POLICY, "mpol"),
        cel_policy::<MutatingSpec>(&well_known::NAMESPACED_MUTATING_POLICY, "nmpol"),
        crd(&well_known::CEL_EXCEPTION, "", &["v1", "v1beta1", "v1alpha1"], cel_exception, &[]),
        crd(&well_known::GLOBAL_CONTEXT, "gctxentry", &["v2", "v2beta1", "v2alpha1"], global, &[]),
        policy(&well_known::CLUSTER_POLICY, "cpol"),
        policy(&well_known::POLICY, "pol"),
        crd(&well_known::EXCEPTION, "polex", &["v2", "v2beta1"], json!({"spec": schema::<ExceptionSpec>()}), &[]),
        crd(&well_known::UPDATE_REQUEST, "ur", &["v2"], request, &request_columns),
    ]
}

#[test]
fn crds_are_current() {
    for crd in all() {
        let plural = crd["spec"]["names"]["plural"].as_str().unwrap();
        let prefix = if crd["spec"]["group"] == "kyverno.io" { "" } else { "cel-" };
        let path = format!("{}/crds/{prefix}{plural}.yaml", env!("CARGO_MANIFEST_DIR"));
        let text = format!("# Generated from src/api. Do not edit.\n{}", serde_saphyr::to_string(&crd).unwrap());
        if std::env::var_os("UPDATE_CRDS").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        let stored = std::fs::read_to_string(&path).unwrap();
        assert!(stored == text, "{path} is out of date: run UPDATE_CRDS=1 cargo test --lib crds");
    }
}
