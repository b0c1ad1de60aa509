//! What the API server would refuse or prune, by the schemas of our CRDs.

use serde_json::Value;

use crate::{
    api::{object::items, resource::split_api_version},
    cli::yaml,
    policy::Problem,
};

const CRDS: [(&str, &str); 9] = [
    ("ClusterPolicy", include_str!("../../../crds/clusterpolicies.yaml")),
    ("Policy", include_str!("../../../crds/policies.yaml")),
    ("PolicyException", include_str!("../../../crds/policyexceptions.yaml")),
    ("GlobalContextEntry", include_str!("../../../crds/globalcontextentries.yaml")),
    ("GeneratingPolicy", include_str!("../../../crds/cel-generatingpolicies.yaml")),
    ("MutatingPolicy", include_str!("../../../crds/cel-mutatingpolicies.yaml")),
    ("NamespacedGeneratingPolicy", include_str!("../../../crds/cel-namespacedgeneratingpolicies.yaml")),
    ("NamespacedMutatingPolicy", include_str!("../../../crds/cel-namespacedmutatingpolicies.yaml")),
    ("PolicyException", include_str!("../../../crds/cel-policyexceptions.yaml")),
];
const METADATA: &str = "name generateName namespace labels annotations uid resourceVersion generation selfLink \
    creationTimestamp deletionTimestamp deletionGracePeriodSeconds ownerReferences finalizers managedFields";

/// The CRDs of one kind, each parsed when first needed.
#[derive(Default)]
pub struct Crds([std::cell::OnceCell<Value>; CRDS.len()]);

impl Crds {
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
        walk(&body, &served["schema"]["openAPIV3Schema"], "", &mut problems);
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

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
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
            problems.push(unknown(format!("metadata.{key}"), key, METADATA.split(' ')));
        }
        let entries = value.as_object().filter(|_| key == "labels" || key == "annotations").into_iter().flatten();
        let wrong = entries.filter(|(_, value)| !value.is_string() && !value.is_null());
        problems
            .extend(wrong.map(|(name, _)| Problem::at(format!("metadata.{key}.{name}"), "it must be text: quote it")));
    }
    problems
}

fn unknown<'a>(field: String, key: &str, known: impl Iterator<Item = &'a str>) -> Problem {
    let scored = known.map(|name| (strsim::damerau_levenshtein(&name.to_lowercase(), &key.to_lowercase()), name));
    match scored.min().filter(|(distance, _)| *distance <= 2) {
        Some((_, near)) => Problem::at(field, format!("unknown field: did you mean {near}?")),
        None => Problem::at(field, "unknown field: remove it, or check its indentation"),
    }
}

fn walk(value: &Value, schema: &Value, path: &str, out: &mut Vec<Problem>) {
    let mut say = |message: String| out.push(Problem::at(path, message));
    let expected = match text(&schema["type"]) {
        // The server drops a null.
        _ if value.is_null() => return,
        "object" if !value.is_object() => Some("a map"),
        "array" if !value.is_array() => Some("a list"),
        "string" if value.is_number() || value.is_boolean() => Some("text: quote it"),
        "string" if !value.is_string() => Some("text"),
        "boolean" if !value.is_boolean() => Some("true or false, without quotes"),
        "integer" if !value.is_i64() => Some("a whole number"),
        _ => None,
    };
    if let Some(expected) = expected {
        return say(format!("it must be {expected}"));
    }
    if schema["enum"].as_array().is_some_and(|choices| !choices.contains(value)) {
        say(format!("use one of {}", items(&schema["enum"]).iter().map(text).collect::<Vec<_>>().join(", ")));
    }
    let size = value.as_str().map_or(items(value).len(), |string| string.chars().count()) as u64;
    if let Some(most) = schema["maxItems"].as_u64().or(schema["maxLength"].as_u64()).filter(|most| size > *most) {
        say(format!("its length is over {most}: shorten it"));
    }
    if schema["minLength"].as_u64().is_some_and(|least| size < least) {
        say("it may not be empty".into());
    }
    for (index, item) in items(value).iter().enumerate() {
        walk(item, &schema["items"], &format!("{path}[{index}]"), out);
    }
    let Some(entries) = value.as_object() else { return };
    let field = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
    let missing = items(&schema["required"]).iter().map(text).filter(|key| value[*key].is_null());
    out.extend(missing.map(|key| Problem::at(field(key), "it is required")));
    for (key, child) in entries {
        match schema["properties"].get(key).or(schema.get("additionalProperties")) {
            Some(child_schema) => walk(child, child_schema, &field(key), out),
            None if schema.is_null() || schema["x-kubernetes-preserve-unknown-fields"] == true => {}
            None => {
                let known = schema["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
                out.push(unknown(field(key), key, known));
            }
        }
    }
}
