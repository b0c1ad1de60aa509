//! String functions. Positions count characters, not bytes.

use super::{Call, Function, global, lists, method};
use crate::{
    api::pointer,
    expr::{Error, cel::val::Val},
};

pub(super) const FUNCTIONS: &[Function] = &[
    global("jsonpatch.escapeKey", 1..=1, |call| call.text_result(pointer::escape(call.string(0)?))),
    global("parseServiceAccount", 1..=1, service_account),
    global("strings.quote", 1..=1, quote),
    global("user.parseServiceAccount", 1..=1, service_account),
    method("charAt", 1..=1, char_at),
    method("contains", 1..=1, |call| Ok(call.string(0)?.contains(call.string(1)?).into())),
    method("endsWith", 1..=1, |call| Ok(call.string(0)?.ends_with(call.string(1)?).into())),
    method("indexOf", 1..=2, |call| position(call, false)),
    method("join", 0..=1, join),
    method("lastIndexOf", 1..=2, |call| position(call, true)),
    method("lowerAscii", 0..=0, |call| call.text_result(call.string(0)?.to_ascii_lowercase())),
    method("replace", 2..=3, replace),
    method("reverse", 0..=0, reverse),
    method("split", 1..=2, split),
    method("startsWith", 1..=1, |call| Ok(call.string(0)?.starts_with(call.string(1)?).into())),
    method("substring", 1..=2, substring),
    method("trim", 0..=0, |call| call.text_result(call.string(0)?.trim())),
    method("upperAscii", 0..=0, |call| call.text_result(call.string(0)?.to_ascii_uppercase())),
];

/// The byte at which the character that an argument counts to starts, or the end of the text.
fn offset(call: &Call<'_>, position: usize) -> Result<usize, Error> {
    let text = call.string(0)?;
    let mut starts = text.char_indices().map(|(start, _)| start).chain([text.len()]);
    starts.nth(call.natural(position)?).ok_or_else(|| call.invalid(position, "a position in the string"))
}

fn char_at(call: &Call<'_>) -> Result<Val, Error> {
    let rest = call.string(0)?.get(offset(call, 1)?..).unwrap_or_default();
    call.text_result(rest.chars().take(1).collect::<String>())
}

fn substring(call: &Call<'_>) -> Result<Val, Error> {
    let text = call.string(0)?;
    let range = offset(call, 1)?..call.given(2, offset)?.unwrap_or(text.len());
    call.text_result(text.get(range).ok_or_else(|| call.refuse("the start is after the end"))?)
}

fn position(call: &Call<'_>, last: bool) -> Result<Val, Error> {
    let found = if matches!(call.value(0), Val::List(_)) && call.arguments.len() == 2 {
        lists::position(call, last)?
    } else {
        let (text, wanted, from) = (call.string(0)?, call.string(1)?, call.given(2, offset)?);
        let byte = if last {
            let end = from.map_or(text.len(), |from| text.floor_char_boundary(from + wanted.len()));
            text.get(..end).and_then(|head| head.rfind(wanted))
        } else {
            let from = from.unwrap_or(0);
            text.get(from..).and_then(|tail| tail.find(wanted)).map(|byte| from + byte)
        };
        byte.and_then(|byte| text.get(..byte)).map(|before| before.chars().count())
    };
    Ok(found.map_or(Val::Int(-1), Val::count))
}

fn join(call: &Call<'_>) -> Result<Val, Error> {
    let separator = call.given(1, Call::string)?.unwrap_or_default();
    let mut joined = String::new();
    for (index, item) in call.list(0)?.iter().enumerate() {
        call.budget.append(&mut joined, if index == 0 { "" } else { separator })?;
        call.budget.append(&mut joined, item.as_str().ok_or_else(|| call.invalid(0, "a list of strings"))?)?;
    }
    Ok(joined.into())
}

fn replace(call: &Call<'_>) -> Result<Val, Error> {
    let (text, old, new) = (call.string(0)?, call.string(1)?, call.string(2)?);
    let count = text.matches(old).take(call.limit(3)?).count();
    call.budget.spend(count)?;
    call.budget.allocate(count.saturating_mul(new.len()).saturating_add(text.len()))?;
    Ok(text.replacen(old, new, count).into())
}

fn reverse(call: &Call<'_>) -> Result<Val, Error> {
    match call.value(0) {
        Val::List(list) => Val::list(list.items().iter().rev().cloned(), call.budget),
        _ => call.text_result(call.string(0)?.chars().rev().collect::<String>()),
    }
}

fn split(call: &Call<'_>) -> Result<Val, Error> {
    let (text, separator, limit) = (call.string(0)?, call.string(1)?, call.limit(2)?);
    if !separator.is_empty() {
        return Val::try_list(text.splitn(limit, separator).map(|part| call.text_result(part)), call.budget);
    }
    let parts = text.char_indices().take(limit).enumerate().map(|(index, (start, char))| {
        let end = if index + 1 == limit { text.len() } else { start + char.len_utf8() };
        call.text_result(text.get(start..end).unwrap_or_default())
    });
    Val::try_list(parts, call.budget)
}

fn quote(call: &Call<'_>) -> Result<Val, Error> {
    const ESCAPED: &str = "\x07\x08\x0c\n\r\t\x0b\\\"";
    const LETTERS: &str = "abfnrtv\\\"";
    let text = call.string(0)?;
    call.budget.allocate(2 * text.len())?;
    let mut quoted = String::from('"');
    for char in text.chars() {
        match ESCAPED.find(char).and_then(|at| LETTERS.chars().nth(at)) {
            Some(letter) => quoted.extend(['\\', letter]),
            None => quoted.push(char),
        }
    }
    quoted.push('"');
    Ok(quoted.into())
}

/// Both parts are empty for any other kind of user.
fn service_account(call: &Call<'_>) -> Result<Val, Error> {
    let account = call.string(0)?.strip_prefix("system:serviceaccount:");
    let (namespace, name) = account.and_then(|account| account.split_once(':')).unwrap_or_default();
    Val::record([("Name", call.text_result(name)?), ("Namespace", call.text_result(namespace)?)], call.budget)
}
