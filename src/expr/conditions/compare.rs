//! Equality and order, which read a string as a duration, quantity, number or version when they can.

use std::cmp::Ordering;

use semver::Version;
use serde_json::{Number, Value};

use crate::expr::duration::Duration;
use crate::expr::glob::glob_match_charged;
use crate::expr::quantity::Quantity;
use crate::expr::value::{compare_numbers, equal, parse_number};
use crate::expr::{Budget, Error};

pub(super) fn equals(key: &Value, value: &Value, budget: &Budget) -> Result<bool, Error> {
    let text = match key {
        Value::String(text) => text,
        Value::Number(_) => return Ok(as_numbers(key, value).is_some_and(Ordering::is_eq)),
        _ => return equal(key, value, budget),
    };
    if let Some(order) = as_durations(key, value) {
        return Ok(order.is_eq());
    }
    match (Quantity::parse(text), value.as_str()) {
        (_, None) => Ok(false),
        (Some(key), Some(value)) => Ok(Quantity::parse(value).is_some_and(|value| key.nanos == value.nanos)),
        (None, Some(pattern)) => glob_match_charged(pattern, text, budget),
    }
}

pub(super) fn order(key: &Value, value: &Value) -> Option<Ordering> {
    as_durations(key, value)
        .or_else(|| as_quantities(key, value))
        // A numeric string counts as seconds when it is the key, and only then.
        .or_else(|| as_durations(&parse_number(key.as_str()?)?.into(), value))
        .or_else(|| as_numbers(key, value))
        .or_else(|| as_versions(key, value))
}

/// Each side is a duration or a number of seconds.
pub(super) fn duration_order(key: &Value, value: &Value) -> Option<Ordering> {
    let duration = |side: &Value| match side {
        Value::String(text) => Duration::parse(text),
        other => Duration::from_seconds(other.as_f64()?),
    };
    Some(duration(key)?.cmp(&duration(value)?))
}

/// Applies only if one side is written as a duration. `"0"` does not count: it is as much a quantity.
fn as_durations(key: &Value, value: &Value) -> Option<Ordering> {
    let sides = [key, value].map(Value::as_str);
    let applies = sides.iter().any(Option::is_some) && !sides.contains(&Some("0"));
    duration_order(key, value).filter(|_| applies)
}

fn as_quantities(key: &Value, value: &Value) -> Option<Ordering> {
    let nanos = |side: &Value| Some(Quantity::parse(side.as_str()?)?.nanos);
    Some(nanos(key)?.cmp(&nanos(value)?))
}

fn as_numbers(key: &Value, value: &Value) -> Option<Ordering> {
    let number =
        |side: &Value| -> Option<Number> { side.as_number().cloned().or_else(|| parse_number(side.as_str()?)) };
    Some(compare_numbers(&number(key)?, &number(value)?))
}

fn as_versions(key: &Value, value: &Value) -> Option<Ordering> {
    let version = |side: &Value| Version::parse(side.as_str()?).ok();
    Some(version(key)?.cmp_precedence(&version(value)?))
}
