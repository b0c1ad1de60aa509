//! How an object differs from the expected one, field by field.

use serde_json::Value;

use crate::{
    api::resource::Resource,
    cli::offline::{fields::differing_fields, outcome::strip_bookkeeping},
    plan,
};

/// A line with `-` for each expected value that is not there, and one with `+` for what is there instead.
pub fn between(resource: &Resource, expected: &Value, actual: &Value) -> Vec<String> {
    let [expected, actual] = [expected, actual].map(|object| {
        let mut object = plan::as_stored(resource, object);
        strip_bookkeeping(&mut object);
        tidy(&mut object);
        object
    });
    differing_fields(&expected, &actual)
        .into_iter()
        .map(|(sign, path, value)| format!("{sign} {path}: {value}"))
        .collect()
}

/// A field that is null or empty counts as absent. An empty element of a list counts: in `egress`, it allows everything.
fn tidy(value: &mut Value) {
    match value {
        Value::Array(elements) => elements.iter_mut().for_each(tidy),
        Value::Object(fields) => fields.retain(|_, field| {
            tidy(field);
            !(field.is_null()
                || field.as_array().is_some_and(Vec::is_empty)
                || field.as_object().is_some_and(|map| map.is_empty()))
        }),
        _ => {}
    }
}
