//! Keeps what an expression inserts from acting as syntax where a target is named, and in a strategic merge patch.

use serde_json::Value;

use crate::{
    expr::{Error, Insertion},
    patch::syntax_of,
    policy::access::place::is_glob,
};

/// For a target's kind, namespace, name and selector, where a wildcard would reach other objects.
pub fn no_wildcards(insertion: Insertion<'_>) -> Result<(), Error> {
    let has_wildcard = match insertion {
        Insertion::Text(text) => is_glob(text),
        Insertion::Value(value) => has_text(value, &is_glob, &is_glob),
        Insertion::Key { .. } => false,
    };
    refuse(has_wildcard, "an expression inserts * or ?, which would select other objects: write wildcards in the rule")
}

pub fn no_patch_syntax(insertion: Insertion<'_>) -> Result<(), Error> {
    let is_syntax = match insertion {
        Insertion::Text(_) => false,
        Insertion::Value(value) => has_text(value, &|key| syntax_of(key).is_some(), &|_| false),
        Insertion::Key { written, rendered } => syntax_of(rendered) != syntax_of(written),
    };
    refuse(is_syntax, "an expression inserts a key that reads as an anchor or $patch: write those in the rule")
}

fn refuse(is_refused: bool, message: &str) -> Result<(), Error> {
    if is_refused { Err(Error::Type(message.into())) } else { Ok(()) }
}

fn has_text(value: &Value, as_key: &dyn Fn(&str) -> bool, as_value: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => as_value(text),
        Value::Array(list) => list.iter().any(|item| has_text(item, as_key, as_value)),
        Value::Object(map) => map.iter().any(|(key, child)| as_key(key) || has_text(child, as_key, as_value)),
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
    }
}
