use std::collections::BTreeSet;

use serde_json::Value;

use super::{Call, Function};
use crate::expr::Error;
use crate::expr::budget::ITEM_BYTES;
use crate::expr::value::{parse_number, to_text};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("compare", 2, |call| Ok((call.string(0)?.cmp(call.string(1)?) as i8).into())),
    Function::new("ends_with", 2, |call| Ok(call.string(0)?.ends_with(call.string(1)?).into())),
    Function::new("equal_fold", 2, equal_fold),
    Function::new("join", 2, join),
    Function::new("path_canonicalize", 1, path_canonicalize),
    Function::new("replace", 4, |call| replace(call, call.number(3)?)),
    Function::new("replace_all", 3, |call| replace(call, -1.0)),
    Function::new("split", 2, split),
    Function::new("starts_with", 2, |call| Ok(call.string(0)?.starts_with(call.string(1)?).into())),
    Function::new("to_boolean", 1, to_boolean),
    Function::new("to_lower", 1, |call| change_case(call, lower)),
    Function::new("to_number", 1, to_number),
    Function::new("to_string", 1, |call| call.text_result(&to_text(call.value(0), call.budget)?)),
    Function::new("to_upper", 1, |call| change_case(call, upper)),
    Function::new("trim", 2, trim),
    Function::new("trim_prefix", 2, trim_prefix),
    Function::new("truncate", 2, truncate),
];

/// Like Go, maps one character to one, so `ß` stays.
fn upper(char: char) -> char {
    let mut upper = char.to_uppercase();
    upper.next().filter(|_| upper.next().is_none()).unwrap_or(char)
}

fn lower(char: char) -> char {
    char.to_lowercase().next().unwrap_or(char)
}

fn change_case(call: &Call<'_>, change: fn(char) -> char) -> Result<Value, Error> {
    let text = call.string(0)?;
    call.budget.allocate(text.len())?;
    Ok(text.chars().map(change).collect::<String>().into())
}

fn equal_fold(call: &Call<'_>) -> Result<Value, Error> {
    let fold = |char| lower(upper(char));
    Ok(call.string(0)?.chars().map(fold).eq(call.string(1)?.chars().map(fold)).into())
}

fn join(call: &Call<'_>) -> Result<Value, Error> {
    let separator = call.string(0)?;
    let parts: Option<Vec<_>> = call.array(1)?.iter().map(Value::as_str).collect();
    let parts = parts.ok_or_else(|| call.invalid(1, "an array of strings"))?;
    call.budget.allocate(parts.iter().map(|part| part.len() + separator.len()).fold(0, usize::saturating_add))?;
    Ok(parts.join(separator).into())
}

fn path_canonicalize(call: &Call<'_>) -> Result<Value, Error> {
    let path = call.string(0)?;
    call.budget.allocate(path.matches('/').count() * size_of::<&str>())?;
    let rooted = path.starts_with('/');
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            ".." if rooted => {}
            part => parts.push(part),
        }
    }
    let prefix = match (rooted, parts.is_empty()) {
        (true, _) => "/",
        (false, true) if !path.is_empty() => ".",
        (false, _) => "",
    };
    call.text_result(&format!("{prefix}{}", parts.join("/")))
}

/// A negative `limit` means every occurrence.
fn replace(call: &Call<'_>, limit: f64) -> Result<Value, Error> {
    let (text, old, new) = (call.string(0)?, call.string(1)?, call.string(2)?);
    let limit = usize::try_from(limit as i64).unwrap_or(usize::MAX);
    let count = text.matches(old).take(limit).count();
    call.budget.spend(count)?;
    call.budget.allocate(count.saturating_mul(new.len()).saturating_add(text.len()))?;
    Ok(text.replacen(old, new, count).into())
}

fn split(call: &Call<'_>) -> Result<Value, Error> {
    let (text, separator) = (call.string(0)?, call.string(1)?);
    let parts = || text.split(separator).filter(|part| !(separator.is_empty() && part.is_empty()));
    let count = parts().count();
    call.budget.spend(count)?;
    call.budget.allocate(text.len() + count * ITEM_BYTES)?;
    Ok(parts().collect())
}

fn to_boolean(call: &Call<'_>) -> Result<Value, Error> {
    call.parsed(0, "true or false", |text| text.to_ascii_lowercase().parse().ok()).map(Value::Bool)
}

fn to_number(call: &Call<'_>) -> Result<Value, Error> {
    match call.value(0) {
        number @ Value::Number(_) => call.budget.copy(number),
        Value::String(_) => Ok(parse_number(call.string(0)?).into()),
        _ => Ok(Value::Null),
    }
}

fn trim(call: &Call<'_>) -> Result<Value, Error> {
    let text = call.string(0)?;
    // Collecting would first buffer every character, repeats included.
    let mut unwanted = BTreeSet::new();
    unwanted.extend(call.string(1)?.chars());
    call.text_result(text.trim_matches(|char| unwanted.contains(&char)))
}

fn trim_prefix(call: &Call<'_>) -> Result<Value, Error> {
    let text = call.string(0)?;
    call.text_result(text.strip_prefix(call.string(1)?).unwrap_or(text))
}

fn truncate(call: &Call<'_>) -> Result<Value, Error> {
    let text = call.string(0)?;
    let end = text.char_indices().nth(call.number(1)? as usize).map_or(text.len(), |(offset, _)| offset);
    call.text_result(text.get(..end).unwrap_or(text))
}
