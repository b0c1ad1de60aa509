//! What the API server would refuse or prune, by the schemas of our CRDs.

use serde_json::Value;

use super::walk::{Walk, text, unknown_field};
use crate::{
    api::{object::items, resource::split_api_version},
    cli::yaml,
    policy::Problem,
};

const CRDS: [(&str, &str); 9] = [
    ("ClusterPolicy", include_str!("../../../../crds/clusterpolicies.yaml")),
    ("Policy", include_str!("../../../../crds/policies.yaml")),
    ("PolicyException", include_str!("../../../../crds/policyexceptions.yaml")),
    ("GlobalContextEntry", include_str!("../../../../crds/globalcontextentries.yaml")),
    ("GeneratingPolicy", include_str!("../../../../crds/cel-generatingpolicies.yaml")),
    ("MutatingPolicy", include_str!("../../../../crds/cel-mutatingpolicies.yaml")),
    ("NamespacedGeneratingPolicy", include_str!("../../../../crds/cel-namespacedgeneratingpolicies.yaml")),
    ("NamespacedMutatingPolicy", include_str!("../../../../crds/cel-namespacedmutatingpolicies.yaml")),
    ("PolicyException", include_str!("../../../../crds/cel-policyexceptions.yaml")),
];
const METADATA: &str = "name generateName namespace labels annotations uid resourceVersion generation selfLink \
    creationTimestamp deletionTimestamp deletionGracePeriodSeconds ownerReferences finalizers managedFields";

/// The CRDs of one kind, each parsed when first needed.
#[derive(Default)]
pub struct Crds([std::cell::OnceCell<Value>; CRDS.len()]);

impl Crds {
    pub fn kinds() -> impl Iterator<Item = &'static str> {
        CRDS.into_iter().map(|(kind, _)| kind)
    }

    /// `None` for a kind that has no CRD of ours.
    pub fn validate(&self, object: &Value) -> Option<Vec<Problem>> {
        let (group, version) = split_api_version(object["apiVersion"].as_str().unwrap_or_default());
        let parse = |text| yaml::parse(text, 1).ok().and_then(|mut all| all.pop()).unwrap_or_default().0;
        let of_kind = CRDS.iter().zip(&self.0).filter(|((kind, _), _)| object["kind"] == *kind);
        let specs: Vec<&Value> = of_kind.map(|((_, text), cell)| &cell.get_or_init(|| parse(text))["spec"]).collect();
        let spec = specs.iter().find(|spec| spec["group"] == group).or(specs.first())?;
        let versions = items(&spec["versions"]);
        let Some(served) = versions.iter().find(|listed| listed["name"] == version && spec["group"] == group) else {
            let spelt = |listed: &Value| format!("{}/{}", text(&spec["group"]), text(&listed["name"]));
            let choices = versions.iter().map(spelt).collect::<Vec<_>>().join(" or ");
            return Some(vec![Problem::at("apiVersion", format!("it is not served: use {choices}"))]);
        };
        let (mut problems, mut body) = (metadata(&object["metadata"]), object.clone());
        body.as_object_mut()?.retain(|key, _| !matches!(key.as_str(), "apiVersion" | "kind" | "metadata" | "status"));
        let flaws = Walk::of_policy().run(&body, &served["schema"]["openAPIV3Schema"]);
        problems.extend(flaws.into_iter().map(|flaw| flaw.problem));
        let rules = items(&object["spec"]["rules"]);
        for (index, rule) in rules.iter().enumerate() {
            if rule["name"].is_string() && rules.iter().take(index).any(|other| other["name"] == rule["name"]) {
                let message = "two rules have the same name: rename or remove one";
                problems.push(Problem::at(format!("spec.rules[{index}].name"), message));
            }
        }
        Some(problems)
    }
}

fn metadata(metadata: &Value) -> Vec<Problem> {
    let mut problems = Vec::new();
    let is_part = |part: &str| {
        let is_edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        part.starts_with(is_edge) && part.ends_with(is_edge) && part.chars().all(|c| is_edge(c) || c == '-')
    };
    let name = text(&metadata["name"]);
    if (name.len() > 253 || !name.split('.').all(is_part)) && !(name.is_empty() && metadata["generateName"].is_string())
    {
        problems.push(Problem::at("metadata.name", "give a name of lower-case letters, digits, '-' and '.'"));
    }
    for (key, value) in metadata.as_object().into_iter().flatten() {
        if !METADATA.split(' ').any(|known| known == key) {
            problems.push(Problem::at(format!("metadata.{key}"), unknown_field(key, METADATA.split(' '))));
        }
        let entries = value.as_object().filter(|_| key == "labels" || key == "annotations").into_iter().flatten();
        let wrong = entries.filter(|(_, value)| !value.is_string() && !value.is_null());
        problems
            .extend(wrong.map(|(name, _)| Problem::at(format!("metadata.{key}.{name}"), "it must be text: quote it")));
    }
    problems
}
