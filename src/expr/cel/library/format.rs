//! `'%s'.format([x])`.

use super::conversions::{scalar_text, with_go_exponent};
use super::{Call, Function, method};
use crate::expr::Error;
use crate::expr::cel::val::Val;

pub(super) const FUNCTIONS: &[Function] = &[method("format", 1..=1, format)];

const DEFAULT_PRECISION: u8 = 6;

fn format(call: &Call<'_>) -> Result<Val, Error> {
    let mut rest = call.string(0)?;
    let mut values = call.list(1)?.iter();
    let mut text = String::new();
    while let Some((before, clause)) = rest.split_once('%') {
        call.budget.append(&mut text, before)?;
        let (precision, verb, after) = read_clause(clause).ok_or_else(|| call.invalid(0, "a valid format"))?;
        if verb == '%' {
            call.budget.append(&mut text, "%")?;
        } else {
            let val = values.next().ok_or_else(|| call.refuse("the format has more clauses than there are values"))?;
            write_clause(call, verb, precision.into(), val, &mut text)?;
        }
        rest = after;
    }
    call.budget.append(&mut text, rest)?;
    Ok(text.into())
}

fn read_clause(clause: &str) -> Option<(u8, char, &str)> {
    let (precision, rest) = match clause.strip_prefix('.') {
        Some(counted) => {
            let (digits, rest) = counted.split_at_checked(counted.find(|char: char| !char.is_ascii_digit())?)?;
            (digits.parse().ok()?, rest)
        }
        None => (DEFAULT_PRECISION, clause),
    };
    let mut chars = rest.chars();
    Some((precision, chars.next().filter(|verb| "%sdfeboxX".contains(*verb))?, chars.as_str()))
}

fn write_clause(call: &Call<'_>, verb: char, precision: usize, val: &Val, text: &mut String) -> Result<(), Error> {
    let hex = |bytes: &[u8]| {
        call.budget.spend(bytes.len())?;
        Ok::<String, Error>(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
    };
    let (double, integer) = val.as_number().unwrap_or_default();
    let (sign, size) = (if integer < 0 { "-" } else { "" }, integer.unsigned_abs());
    let written = match (verb, val) {
        ('s', _) => return write_value(call, val, false, text),
        ('d', Val::Int(_) | Val::Uint(_)) => integer.to_string(),
        ('f', Val::Int(_) | Val::Uint(_) | Val::Double(_)) => format!("{double:.precision$}"),
        ('e', Val::Int(_) | Val::Uint(_) | Val::Double(_)) => with_go_exponent(&format!("{double:.precision$e}")),
        ('b', Val::Bool(flag)) => u8::from(*flag).to_string(),
        ('b', Val::Int(_) | Val::Uint(_)) => format!("{sign}{size:b}"),
        ('o', Val::Int(_) | Val::Uint(_)) => format!("{sign}{size:o}"),
        ('x' | 'X', Val::Int(_) | Val::Uint(_)) => format!("{sign}{size:x}"),
        ('x' | 'X', Val::String(text)) => hex(text.as_bytes())?,
        ('x' | 'X', Val::Bytes(bytes)) => hex(bytes)?,
        _ => return Err(call.refuse(format_args!("a clause does not fit a value of type {}", val.type_name()))),
    };
    call.budget.append(text, &if verb == 'X' { written.to_ascii_uppercase() } else { written })
}

/// Inside a list or a map, text is quoted.
fn write_value(call: &Call<'_>, val: &Val, nested: bool, text: &mut String) -> Result<(), Error> {
    let append = |text: &mut String, more: &str| call.budget.append(text, more);
    match val {
        Val::Null => append(text, "null"),
        Val::Type(name) => append(text, name),
        Val::String(more) if nested => append(text, &format!("{more:?}")),
        Val::String(more) => append(text, more),
        Val::Bytes(bytes) if nested => append(text, &format!("b{:?}", String::from_utf8_lossy(bytes))),
        Val::Bytes(bytes) => append(text, &String::from_utf8_lossy(bytes)),
        Val::Double(double) if nested => append(text, &format!("{double:.6}")),
        Val::List(list) => {
            append(text, "[")?;
            for (index, item) in list.items().iter().enumerate() {
                append(text, if index == 0 { "" } else { ", " })?;
                write_value(call, item, true, text)?;
            }
            append(text, "]")
        }
        Val::Map(map) => {
            append(text, "{")?;
            for (index, (key, item)) in map.entries().iter().enumerate() {
                append(text, if index == 0 { "" } else { ", " })?;
                write_value(call, key, true, text)?;
                append(text, ":")?;
                write_value(call, item, true, text)?;
            }
            append(text, "}")
        }
        other => match scalar_text(other) {
            Some(more) => append(text, &more),
            None => Err(call.refuse(format_args!("%s does not fit a value of type {}", other.type_name()))),
        },
    }
}
