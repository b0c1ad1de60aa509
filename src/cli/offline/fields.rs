//! The fields in which two objects differ.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::api::object::items;

/// Each value that only one side has, with its path: `-` for the first side and `+` for the second.
pub fn differing_fields<'v>(one: &'v Value, other: &'v Value) -> Vec<(char, String, &'v Value)> {
    let mut found = Vec::new();
    compare("", one, other, &mut found);
    found
}

fn compare<'v>(path: &str, one: &'v Value, other: &'v Value, found: &mut Vec<(char, String, &'v Value)>) {
    let sides = [one, other];
    let keys: BTreeSet<&String> = sides.iter().filter_map(|side| side.as_object()).flat_map(|map| map.keys()).collect();
    if !keys.is_empty() && sides.iter().all(|side| side.is_object() || side.is_null()) {
        keys.into_iter().for_each(|key| compare(&child(path, key), &one[key], &other[key], found));
    } else if one.is_array() && other.is_array() {
        for index in 0..items(one).len().max(items(other).len()) {
            compare(&format!("{path}[{index}]"), &one[index], &other[index], found);
        }
    } else if !is_same(one, other) {
        let given = [('-', one), ('+', other)].into_iter().filter(|(_, value)| !value.is_null());
        found.extend(given.map(|(sign, value)| (sign, path.to_owned(), value)));
    }
}

/// Arithmetic can give 2.0 where a file says 2.
fn is_same(one: &Value, other: &Value) -> bool {
    one == other || ((one.is_f64() || other.is_f64()) && one.as_f64() == other.as_f64())
}

fn child(path: &str, key: &str) -> String {
    let is_plain = !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    let key = if is_plain { key.to_owned() } else { Value::from(key).to_string() };
    if path.is_empty() { key } else { format!("{path}.{key}") }
}
