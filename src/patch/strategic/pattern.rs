//! Matches the value of a condition, which is a pattern as in Kyverno's validate rules.

use serde_json::{Map, Value};

use super::scalar;
use super::tree::anchor;
use crate::patch::Error;
use crate::patch::meter::Meter;

#[derive(Clone, Copy, PartialEq)]
enum Fit {
    Yes,
    No,
    /// A condition inside the pattern failed, which excuses an element of a list.
    NotApplicable,
}

impl From<bool> for Fit {
    fn from(fits: bool) -> Self {
        if fits { Self::Yes } else { Self::No }
    }
}

/// As in Kyverno, a scalar directly under the anchor is compared as text, while one further down keeps its type.
pub(super) fn holds(pattern: &Value, value: &Value, meter: &Meter) -> Result<bool, Error> {
    let as_text = |value: &Value| match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => Some(Value::String(value.to_string())),
        Value::String(_) | Value::Array(_) | Value::Object(_) => None,
    };
    matches(as_text(pattern).as_ref().unwrap_or(pattern), as_text(value).as_ref().unwrap_or(value), meter)
}

fn matches(pattern: &Value, value: &Value, meter: &Meter) -> Result<bool, Error> {
    Ok(fit(pattern, value, meter)? == Fit::Yes)
}

fn fit(pattern: &Value, value: &Value, meter: &Meter) -> Result<Fit, Error> {
    meter.spend(1)?;
    match (pattern, value) {
        (Value::Object(pattern), Value::Object(map)) => fit_map(pattern, map, meter),
        (Value::Array(patterns), Value::Array(items)) => {
            patterns.first().map_or(Ok(Fit::No), |pattern| fit_each(pattern, items, meter))
        }
        (Value::Object(_) | Value::Array(_), _) => Ok(Fit::No),
        (_, Value::Array(items)) => fit_each(pattern, items, meter),
        _ => scalar::matches(pattern, value, meter).map(Fit::from),
    }
}

fn fit_each(pattern: &Value, items: &[Value], meter: &Meter) -> Result<Fit, Error> {
    let mut overall = if items.is_empty() { Fit::Yes } else { Fit::NotApplicable };
    for item in items {
        match fit(pattern, item, meter)? {
            Fit::Yes => overall = Fit::Yes,
            Fit::No => return Ok(Fit::No),
            Fit::NotApplicable => {}
        }
    }
    Ok(overall)
}

fn fit_map(pattern: &Map<String, Value>, map: &Map<String, Value>, meter: &Meter) -> Result<Fit, Error> {
    let mut overall = Fit::Yes;
    for (key, pattern) in pattern {
        meter.scan(key.len())?;
        match fit_entry(key, pattern, map, meter)? {
            Fit::Yes => {}
            Fit::No => overall = Fit::No,
            Fit::NotApplicable => return Ok(Fit::NotApplicable),
        }
    }
    Ok(overall)
}

fn fit_entry(key: &str, pattern: &Value, map: &Map<String, Value>, meter: &Meter) -> Result<Fit, Error> {
    let Some((prefix, key)) = anchor(key).filter(|(prefix, _)| *prefix != "+") else {
        let found = map.get(key).unwrap_or(&Value::Null);
        return if pattern == "*" { Ok((!found.is_null()).into()) } else { fit(pattern, found, meter) };
    };
    match (prefix, map.get(key)) {
        ("", None) => Ok(Fit::NotApplicable),
        (_, None) => Ok(Fit::Yes),
        ("X", Some(_)) => Ok(Fit::No),
        ("=", Some(found)) => fit(pattern, found, meter),
        ("^", Some(found)) => each_occurs(pattern, found, meter).map(Fit::from),
        (_, Some(found)) => Ok(if matches(pattern, found, meter)? { Fit::Yes } else { Fit::NotApplicable }),
    }
}

fn each_occurs(patterns: &Value, list: &Value, meter: &Meter) -> Result<bool, Error> {
    let (Value::Array(patterns), Value::Array(items)) = (patterns, list) else { return Ok(false) };
    for pattern in patterns {
        let mut outcomes = items.iter().map(|item| matches(pattern, item, meter));
        if !outcomes.find(|outcome| *outcome != Ok(false)).unwrap_or(Ok(false))? {
            return Ok(false);
        }
    }
    Ok(true)
}
