//! JSON values as JMESPath sees them: one kind of number, and Go's way of printing.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::io;

use serde::Serialize;
use serde_json::ser::Formatter;
use serde_json::{Number, Value};

use super::budget::footprint;
use super::{Budget, Error};

pub(super) fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

pub(super) fn is_truthy(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(_) => true,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(map) => !map.is_empty(),
    }
}

/// The integer that a float equals, if there is one.
pub(super) fn whole(float: f64) -> Option<i64> {
    (float.fract() == 0.0 && float.abs() < i64::MAX as f64).then_some(float as i64)
}

/// A JSON number, whole if it can be. JSON has none for infinity or NaN.
pub(super) fn number(float: f64) -> Option<Value> {
    whole(float).map(Number::from).or_else(|| Number::from_f64(float)).map(Value::Number)
}

pub(super) fn parse_number(text: &str) -> Option<Number> {
    text.parse::<i64>().ok().map(Number::from).or_else(|| number(text.parse().ok()?)?.as_number().cloned())
}

/// Rewrites `3.0` as `3` throughout, because the API server refuses the former for an integer field.
pub(super) fn make_integers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            if let Some(integer) = number.as_f64().and_then(whole) {
                *number = integer.into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(make_integers),
        Value::Object(map) => map.values_mut().for_each(make_integers),
        _ => {}
    }
}

/// A total order that stays exact for integers too large for a float.
pub(super) fn compare_numbers(left: &Number, right: &Number) -> Ordering {
    let key = |number: &Number| {
        let float = number.as_f64().unwrap_or_default();
        (float, number.as_i128().unwrap_or(float as i128))
    };
    key(left).partial_cmp(&key(right)).unwrap_or(Ordering::Equal)
}

/// Deep equality in which `1` equals `1.0`.
pub(super) fn equal(left: &Value, right: &Value, budget: &Budget) -> Result<bool, Error> {
    budget.spend(1)?;
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => Ok(compare_numbers(left, right).is_eq()),
        (Value::String(left), Value::String(right)) if left.len() == right.len() => {
            budget.scan(left.len())?;
            Ok(left == right)
        }
        (Value::Array(left), Value::Array(right)) if left.len() == right.len() => {
            all(left.iter().zip(right), |(left, right)| equal(left, right, budget))
        }
        (Value::Object(left), Value::Object(right)) if left.len() == right.len() => all(left, |(key, left)| {
            budget.scan(key.len())?;
            right.get(key).map_or(Ok(false), |right| equal(left, right, budget))
        }),
        (Value::Bool(left), Value::Bool(right)) => Ok(left == right),
        _ => Ok(left.is_null() && right.is_null()),
    }
}

/// [`Iterator::any`] for a test that can fail.
pub(super) fn any<T, E>(
    items: impl IntoIterator<Item = T>,
    mut test: impl FnMut(T) -> Result<bool, E>,
) -> Result<bool, E> {
    for item in items {
        if test(item)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// [`Iterator::all`] for a test that can fail.
pub(super) fn all<T, E>(
    items: impl IntoIterator<Item = T>,
    mut test: impl FnMut(T) -> Result<bool, E>,
) -> Result<bool, E> {
    Ok(!any(items, |item| Ok(!test(item)?))?)
}

/// A value as it appears inside text: a string as it is, anything else as JSON.
pub(super) fn to_text<'v>(value: &'v Value, budget: &Budget) -> Result<Cow<'v, str>, Error> {
    match value {
        Value::String(text) => Ok(Cow::Borrowed(text)),
        other => to_json(other, budget).map(Cow::Owned),
    }
}

/// Compact JSON, byte for byte as Go writes it, so that text which Kyverno rendered need not be rewritten.
pub(super) fn to_json(value: &Value, budget: &Budget) -> Result<String, Error> {
    // Serializing recurses, so the depth is checked first.
    footprint(value)?;
    let mut output = ChargedBuffer { bytes: Vec::new(), budget };
    let written = value.serialize(&mut serde_json::Serializer::with_formatter(&mut output, GoFormatter));
    // Only a spent budget fails a write, and asking it again says which limit was reached.
    budget.allocate(0)?;
    written
        .ok()
        .and_then(|()| String::from_utf8(output.bytes).ok())
        .ok_or_else(|| Error::Type("a value cannot be written as JSON".into()))
}

struct ChargedBuffer<'b> {
    bytes: Vec<u8>,
    budget: &'b Budget,
}

impl io::Write for ChargedBuffer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.budget.allocate(bytes.len()).map_err(io::Error::other)?;
        self.bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct GoFormatter;

impl Formatter for GoFormatter {
    fn write_f64<W: io::Write + ?Sized>(&mut self, writer: &mut W, float: f64) -> io::Result<()> {
        if float.abs() >= 1e21 {
            writer.write_all(format!("{float:e}").replace('e', "e+").as_bytes())
        } else if float != 0.0 && float.abs() < 1e-6 {
            write!(writer, "{float:e}")
        } else {
            write!(writer, "{float}")
        }
    }

    fn write_string_fragment<W: io::Write + ?Sized>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()> {
        const ESCAPED: [char; 5] = ['<', '>', '&', '\u{2028}', '\u{2029}'];
        for run in fragment.split_inclusive(ESCAPED) {
            let mut chars = run.chars();
            match chars.next_back() {
                Some(last) if ESCAPED.contains(&last) => {
                    write!(writer, "{}\\u{:04x}", chars.as_str(), u32::from(last))?
                }
                _ => writer.write_all(run.as_bytes())?,
            }
        }
        Ok(())
    }
}
