//! How an object differs from the expected one, field by field.

use serde_json::{Value, json};

use crate::{
    api::{object::put, resource::Resource},
    cli::offline::{fields::differing_fields, outcome::strip_bookkeeping},
    plan,
};

/// A line with `-` for each expected value that is not there, and one with `+` for what is there instead.
pub fn between(resource: &Resource, expected: &Value, actual: &Value) -> Vec<String> {
    let [expected, actual] = [expected, actual].map(|object| {
        let mut object = plan::as_stored(resource, object);
        strip_bookkeeping(&mut object);
        // In a PodDisruptionBudget an empty selector selects every Pod, and an absent one selects none.
        let has_selector = resource.is("policy", "PodDisruptionBudget") && object["spec"]["selector"].is_object();
        tidy(&mut object, false);
        if has_selector && object["spec"]["selector"].is_null() {
            put(&mut object, &["spec", "selector"], json!({}));
        }
        object
    });
    differing_fields(&expected, &actual)
        .into_iter()
        .map(|(sign, path, value)| format!("{sign} {path}: {value}"))
        .collect()
}

/// A field that is null or empty counts as absent. An empty element of a list counts, and so does an empty selector in
/// one: in `egress`, each allows traffic.
fn tidy(value: &mut Value, is_in_list: bool) {
    match value {
        Value::Array(elements) => elements.iter_mut().for_each(|element| tidy(element, true)),
        Value::Object(fields) => fields.retain(|key, field| {
            tidy(field, is_in_list);
            let selects_all = is_in_list && matches!(key.as_str(), "podSelector" | "namespaceSelector");
            !(field.is_null()
                || field.as_array().is_some_and(Vec::is_empty)
                || field.as_object().is_some_and(|map| map.is_empty() && !selects_all))
        }),
        _ => {}
    }
}
