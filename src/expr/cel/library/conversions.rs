//! The conversions between core types, `type()` and `size()`.

use super::{Call, Function, global, method};
use crate::expr::Error;
use crate::expr::cel::val::{Opaque, Val};

pub(super) const FUNCTIONS: &[Function] = &[
    global("bool", 1..=1, to_bool),
    global("bytes", 1..=1, to_bytes),
    global("double", 1..=1, to_double),
    global("int", 1..=1, |call| to_integer(call).map(Val::Int)),
    global("size", 1..=1, size),
    global("string", 1..=1, to_string),
    global("type", 1..=1, |call| Ok(Val::Type(call.value(0).type_name()))),
    global("uint", 1..=1, |call| to_integer(call).map(Val::Uint)),
    method("size", 0..=0, size),
];

fn size(call: &Call<'_>) -> Result<Val, Error> {
    Ok(Val::count(match call.value(0) {
        Val::String(_) => call.string(0)?.chars().count(),
        Val::Bytes(bytes) => bytes.len(),
        Val::List(list) => list.items().len(),
        Val::Map(map) => map.entries().len(),
        _ => return Err(call.wrong_type(0, "a string, bytes, a list or a map")),
    }))
}

fn to_bool(call: &Call<'_>) -> Result<Val, Error> {
    if let Val::Bool(flag) = call.value(0) {
        return Ok(Val::Bool(*flag));
    }
    call.parsed(0, "true or false", |text| match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(Val::Bool(true)),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(Val::Bool(false)),
        _ => None,
    })
}

fn to_bytes(call: &Call<'_>) -> Result<Val, Error> {
    match call.value(0) {
        bytes @ Val::Bytes(_) => Ok(bytes.clone()),
        _ => call.bytes_result(call.string(0)?.into()),
    }
}

fn to_double(call: &Call<'_>) -> Result<Val, Error> {
    match call.value(0) {
        Val::String(_) => call.parsed(0, "a number", |text| text.parse().ok()),
        _ => call.double(0),
    }
    .map(Val::Double)
}

fn to_integer<T: TryFrom<i128>>(call: &Call<'_>) -> Result<T, Error> {
    let wide = match call.value(0) {
        Val::String(_) => call.parsed(0, "a whole number", |text| text.parse().ok())?,
        Val::Timestamp(time) => super::time::unix_seconds(*time).into(),
        Val::Duration(span) => span.nanos.into(),
        Val::Double(double) if double.is_nan() => return Err(call.out_of_range()),
        other => other.as_number().ok_or_else(|| call.wrong_type(0, "a number, a string or a time"))?.1,
    };
    wide.try_into().map_err(|_| call.out_of_range())
}

fn to_string(call: &Call<'_>) -> Result<Val, Error> {
    match call.value(0) {
        text @ Val::String(_) => Ok(text.clone()),
        Val::Bytes(_) => call.text_result(str::from_utf8(call.bytes(0)?).map_err(|_| call.invalid(0, "UTF-8"))?),
        other => call.text_result(scalar_text(other).ok_or_else(|| call.wrong_type(0, "a scalar"))?),
    }
}

/// What `string()` gives for a value that is neither text nor a container.
pub(in crate::expr::cel) fn scalar_text(val: &Val) -> Option<String> {
    Some(match val {
        Val::Bool(flag) => flag.to_string(),
        Val::Int(int) => int.to_string(),
        Val::Uint(uint) => uint.to_string(),
        Val::Double(double) => double_text(*double),
        Val::Timestamp(time) => format!("{}Z", time.local),
        Val::Duration(span) => format!("{}s", span.nanos as f64 / 1e9),
        Val::Opaque(opaque) => match &**opaque {
            Opaque::Quantity(quantity) => quantity.to_string(),
            Opaque::Semver(version) => version.to_string(),
            Opaque::Url { uri, .. } => uri.to_string(),
            Opaque::Ip(address) => address.to_string(),
            Opaque::Cidr(network) => network.to_string(),
            Opaque::Image(image) => image.reference(),
            Opaque::Format(_) | Opaque::HttpClient { .. } | Opaque::Resource { .. } => return None,
        },
        _ => return None,
    })
}

/// As Go's `%g`, so that text which Kyverno rendered need not be rewritten.
fn double_text(double: f64) -> String {
    match double.abs() {
        f64::INFINITY => if double > 0.0 { "+Inf" } else { "-Inf" }.into(),
        size if size >= 1e6 || (size > 0.0 && size < 1e-4) => with_go_exponent(&format!("{double:e}")),
        _ => double.to_string(),
    }
}

/// Go gives an exponent a sign and at least two digits.
pub(super) fn with_go_exponent(scientific: &str) -> String {
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => scientific.to_owned(),
    }
}
