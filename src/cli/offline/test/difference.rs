//! How an object differs from the expected one, field by field.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    api::{object::items, resource::Resource},
    cli::offline::outcome::strip_bookkeeping,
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
    let mut lines = Vec::new();
    compare("", &expected, &actual, &mut lines);
    lines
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

fn compare(path: &str, expected: &Value, actual: &Value, lines: &mut Vec<String>) {
    let sides = [expected, actual];
    let keys: BTreeSet<&String> = sides.iter().filter_map(|side| side.as_object()).flat_map(|map| map.keys()).collect();
    if !keys.is_empty() && sides.iter().all(|side| side.is_object() || side.is_null()) {
        keys.into_iter().for_each(|key| compare(&child(path, key), &expected[key], &actual[key], lines));
    } else if expected.is_array() && actual.is_array() {
        for index in 0..items(expected).len().max(items(actual).len()) {
            compare(&format!("{path}[{index}]"), &expected[index], &actual[index], lines);
        }
    } else if !is_same(expected, actual) {
        let given = [('-', expected), ('+', actual)].into_iter().filter(|(_, value)| !value.is_null());
        lines.extend(given.map(|(sign, value)| format!("{sign} {path}: {value}")));
    }
}

/// Arithmetic can give 2.0 where a file says 2.
fn is_same(expected: &Value, actual: &Value) -> bool {
    expected == actual || ((expected.is_f64() || actual.is_f64()) && expected.as_f64() == actual.as_f64())
}

fn child(path: &str, key: &str) -> String {
    let is_plain = !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    let key = if is_plain { key.to_owned() } else { Value::from(key).to_string() };
    if path.is_empty() { key } else { format!("{path}.{key}") }
}
