//! Checks what rules generate and read against the schemas of built-in kinds and of the CRDs among the files.

use std::collections::BTreeMap;

use clap::Args;
use serde_json::{Value, json};

use super::walk::{Flaw, Walk, fields, text};
use crate::api::built_in::{self, RELEASE, resolve};
use crate::{
    api::{
        object::{items, put, take},
        resource::Resource,
    },
    cli::offline::{
        bundle::{Bundle, GivenPolicy},
        finding::Severity,
    },
    message::nearest,
    patch::Schemas,
    policy::{self, Body, Catalog, Problem, Projection, Rule},
};

#[derive(Args, Default)]
pub struct Leniency {
    /// Accept a field of this name, which a newer Kubernetes has, in a generated object; may be repeated
    #[arg(long = "allow-field", value_name = "NAME", value_delimiter = ',')]
    allowed_fields: Vec<String>,
}

pub struct Kinds<'b> {
    /// By `apiVersion` and kind.
    given: BTreeMap<(String, String), Value>,
    catalog: &'b Catalog,
    leniency: &'b Leniency,
}

/// The first thing in a whole object of a built-in kind that the server is sure to refuse.
pub fn built_in_problem(resource: &Resource, object: &Value, refuses_unknown_fields: bool) -> Option<Problem> {
    let mut body = object.clone();
    ["apiVersion", "kind", "metadata", "status"].into_iter().for_each(|field| drop(take(&mut body, &[field])));
    let flaws = Walk::of_sketch().run(&body, built_in::of_kind(&resource.api_version(), &resource.kind)?);
    let is_sure = |flaw: &Flaw| flaw.unknown_key.is_none() || (refuses_unknown_fields && !flaw.is_unexplained);
    flaws.into_iter().find(is_sure).map(|flaw| flaw.problem)
}

impl<'b> Kinds<'b> {
    pub fn new(bundle: &'b Bundle, leniency: &'b Leniency) -> Self {
        let mut given = BTreeMap::new();
        for crd in bundle.objects.iter().filter(|document| document.object["kind"] == "CustomResourceDefinition") {
            let spec = &crd.object["spec"];
            for version in items(&spec["versions"]) {
                let mut schema = version["schema"]["openAPIV3Schema"].clone();
                if schema.is_object() {
                    // A CRD leaves these to the API server.
                    put(&mut schema, &["properties", "metadata"], built_in::metadata().clone());
                    let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
                    given.insert((api_version, text(&spec["names"]["kind"]).to_owned()), schema);
                }
            }
        }
        Self { given, catalog: &bundle.catalog, leniency }
    }

    fn given(&self, resource: &Resource) -> Option<&Value> {
        self.given.get(&(resource.api_version(), resource.kind.clone()))
    }

    fn schema(&self, resource: &Resource) -> Option<&Value> {
        self.given(resource).or_else(|| built_in::of_kind(&resource.api_version(), &resource.kind))
    }

    /// How the lists of a kind merge, if that is known.
    pub fn merging(&self, resource: &Resource) -> Option<Schemas> {
        let Some(schema) = self.given(resource) else { return self.schema(resource).map(|_| Schemas::built_in()) };
        let Resource { group, version, kind, .. } = resource;
        let mut schema = schema.clone();
        let metadata = json!({"properties": {
            "finalizers": {"items": {}, "x-kubernetes-list-type": "set"},
            "ownerReferences": {"items": {}, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["uid"]},
        }});
        put(&mut schema, &["properties", "metadata"], metadata);
        let kinds = json!([{"group": group, "version": version, "kind": kind}]);
        put(&mut schema, &["x-kubernetes-group-version-kind"], kinds);
        Schemas::from_openapi(json!({"components": {"schemas": {"kind": schema}}}).to_string().as_bytes()).ok()
    }

    /// What would make the write of a generated object fail.
    pub fn body_problems(&self, given: &GivenPolicy, rule: &Rule) -> Vec<(Severity, Problem)> {
        let mut found = Vec::new();
        for body in policy::bodies(rule) {
            let Ok(resource) = self.catalog.target(&body.api_version, &body.kind) else { continue };
            // The scope of a kind without a schema is only a guess.
            let Some(schema) = self.schema(&resource) else { continue };
            let mut problems = Vec::new();
            if resource.namespaced && !given.id.is_namespaced() && body.lacks_namespace() {
                let message = format!("{} is namespaced: add metadata.namespace", resource.kind);
                problems.push((Severity::Error, Problem::at("metadata", message)));
            }
            let flaws = Walk::of_sketch().run(&as_sent(&body, &resource), schema);
            problems.extend(flaws.into_iter().filter_map(|flaw| self.judge(flaw, rule, &resource)));
            found.extend(problems.into_iter().map(|(severity, problem)| (severity, body.locate(problem))));
        }
        found
    }

    fn judge(&self, flaw: Flaw, rule: &Rule, resource: &Resource) -> Option<(Severity, Problem)> {
        match flaw.unknown_key {
            Some(key) if rule.shaping.allows_unknown_fields || self.leniency.allowed_fields.contains(&key) => None,
            Some(key) if self.given(resource).is_none() => {
                let severity = if flaw.is_unexplained { Severity::Warning } else { Severity::Error };
                let way_out = format!(" (if a Kubernetes after {RELEASE} has it, pass --allow-field {key})");
                Some((severity, Problem { message: flaw.problem.message.then(way_out), ..flaw.problem }))
            }
            _ => Some((Severity::Error, flaw.problem)),
        }
    }

    /// Fields that a rule reads of its trigger, which none of its kinds has, and which are close to one that they have.
    pub fn misspelt_reads(&self, given: &GivenPolicy, rule: &Rule) -> Vec<Problem> {
        let kinds = policy::trigger_kinds(rule, self.catalog);
        let schemas: Option<Vec<_>> = kinds.iter().map(|kind| self.schema(kind)).collect();
        let mut slips = Vec::new();
        find_misspelt(&rule.projection, &schemas.unwrap_or_default(), "", &mut slips);
        slips.retain(|(_, key, _)| !self.leniency.allowed_fields.iter().any(|allowed| allowed == key));
        let problem = |(parent, key, near)| {
            let message = format!("the trigger has no field {parent}{key}: did you mean {near}?");
            Problem::at(policy::field_selecting(&given.document.object, rule, key), message)
        };
        slips.into_iter().map(problem).collect()
    }
}

/// Takes out what the controller sets, drops or converts before it writes.
fn as_sent(body: &Body, resource: &Resource) -> Value {
    let mut object = body.sketch.clone();
    for field in ["apiVersion", "kind", "status"] {
        take(&mut object, &[field]);
    }
    take(&mut object, &["metadata", "clusterName"]);
    if resource.group == "rbac.authorization.k8s.io" && resource.kind.ends_with("Binding") {
        take(&mut object, &["roleRef", "namespace"]);
    }
    for map in ["/metadata/labels", "/metadata/annotations"] {
        if let Some(entries) = object.pointer_mut(map).and_then(Value::as_object_mut) {
            entries.retain(|_, value| !value.is_number() && !value.is_boolean());
        }
    }
    object
}

/// Adds the path up to each misspelt key, the key, and what it is close to.
fn find_misspelt<'a>(
    read: &'a Projection,
    schemas: &[&'a Value],
    path: &str,
    out: &mut Vec<(String, &'a str, &'a str)>,
) {
    let Projection::Fields(keys) = read else { return };
    let is_closed = |schema: &&Value| {
        resolve(schema)["properties"].is_object() && schema["x-kubernetes-preserve-unknown-fields"] != true
    };
    if !schemas.iter().all(is_closed) {
        return;
    }
    for (key, within) in keys {
        let inner: Vec<_> = schemas.iter().filter_map(|schema| resolve(schema)["properties"].get(key)).collect();
        if !inner.is_empty() {
            find_misspelt(within, &inner, &format!("{path}{key}."), out);
        } else if let Some(near) = nearest(key, schemas.iter().flat_map(|schema| fields(schema))) {
            out.push((path.to_owned(), key, near));
        }
    }
}
