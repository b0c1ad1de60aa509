//! Functions that take a regular expression.

use std::sync::Arc;

use regex::Captures;

use super::{Call, Function, global, method};
use crate::expr::Error;
use crate::expr::cel::val::{List, Val};
use crate::expr::pattern::Pattern;

const DEFAULT_RANDOM: &str = "[0-9a-z]{8}";

pub(super) const FUNCTIONS: &[Function] = &[
    global("matches", 2..=2, matches),
    global("random", 0..=1, random),
    global("random.random", 0..=1, random),
    global("regex.extract", 2..=2, |call| Val::optional(extract(call, 1)?.items().first().cloned())),
    global("regex.extractAll", 2..=2, |call| extract(call, usize::MAX).map(Val::from)),
    global("regex.replace", 3..=4, replace),
    method("find", 1..=1, find),
    method("findAll", 1..=2, find_all),
    method("matches", 1..=1, matches),
];

fn random(call: &Call<'_>) -> Result<Val, Error> {
    call.shared("random", call.given(0, Call::string)?.unwrap_or(DEFAULT_RANDOM))
}

/// The text and the pattern, with one search paid for.
fn search<'c>(call: &Call<'c>) -> Result<(&'c str, Arc<Pattern>), Error> {
    let text = call.string(0)?;
    let pattern = Pattern::compile(call.string(1)?, call.budget)?;
    let pattern = pattern.ok_or_else(|| call.invalid(1, "a regular expression"))?;
    pattern.charge_search(text, call.budget)?;
    Ok((text, pattern))
}

fn each_match(
    call: &Call<'_>,
    (text, pattern): &(&str, Arc<Pattern>),
    limit: usize,
    mut visit: impl FnMut(&Captures<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    pattern.regex.captures_iter(text).take(limit).try_for_each(|captures| {
        // To settle on a match, the engine may have had to look at all the rest of the text.
        call.budget.spend(captures.len() + (text.len() - captures.get_match().start()) / 256)?;
        visit(&captures)
    })
}

fn matches(call: &Call<'_>) -> Result<Val, Error> {
    let (text, pattern) = search(call)?;
    Ok(pattern.regex.is_match(text).into())
}

fn find(call: &Call<'_>) -> Result<Val, Error> {
    let (text, pattern) = search(call)?;
    call.text_result(pattern.regex.find(text).map_or("", |found| found.as_str()))
}

fn find_all(call: &Call<'_>) -> Result<Val, Error> {
    let mut found = List::default();
    each_match(call, &search(call)?, call.limit(2)?, |captures| {
        found.push(call.text_result(captures.get_match().as_str())?, call.budget)
    })?;
    Ok(found.into())
}

/// Each match or, if the pattern has a group, what that captured unless it is empty.
fn extract(call: &Call<'_>, limit: usize) -> Result<List, Error> {
    let search = search(call)?;
    let group = search.1.regex.captures_len().saturating_sub(1);
    if group > 1 {
        return Err(call.invalid(1, "a regular expression with at most one group"));
    }
    let mut found = List::default();
    each_match(call, &search, limit, |captures| match captures.get(group) {
        Some(part) if group == 0 || !part.is_empty() => found.push(call.text_result(part.as_str())?, call.budget),
        _ => Ok(()),
    })?;
    Ok(found)
}

fn replace(call: &Call<'_>) -> Result<Val, Error> {
    let (search, replacement) = (search(call)?, call.string(2)?);
    let mut replaced = String::new();
    let mut done = 0;
    each_match(call, &search, call.limit(3)?, |captures| {
        let found = captures.get_match();
        call.budget.append(&mut replaced, search.0.get(done..found.start()).unwrap_or_default())?;
        done = found.end();
        expand(call, replacement, captures, &mut replaced)
    })?;
    call.budget.append(&mut replaced, search.0.get(done..).unwrap_or_default())?;
    Ok(replaced.into())
}

/// `\1` to `\9` stand for groups, `\0` for the match and `\\` for a backslash.
fn expand(call: &Call<'_>, mut replacement: &str, captures: &Captures<'_>, out: &mut String) -> Result<(), Error> {
    while let Some((before, escape)) = replacement.split_once('\\') {
        let (letter, after) = escape.split_at_checked(1).unwrap_or_default();
        let inserted = match letter.parse() {
            Ok(group) if group < captures.len() => captures.get(group).map_or("", |part| part.as_str()),
            _ if letter == "\\" => letter,
            _ => return Err(call.invalid(2, r"a replacement: \ must be followed by \ or the number of a group")),
        };
        call.budget.append(out, before)?;
        call.budget.append(out, inserted)?;
        replacement = after;
    }
    call.budget.append(out, replacement)
}
