//! Functions that take a glob or a regular expression.

use std::sync::Arc;

use rand::rngs::ChaCha20Rng;
use rand::{RngExt, SeedableRng};
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Repetition};
use serde_json::Value;

use super::{Call, Function};
use crate::expr::Error;
use crate::expr::glob::glob_match_charged;
use crate::expr::pattern::{self, Pattern};

/// How many repeats beyond its minimum `*`, `+` or `{n,}` may give in `random()`.
const MAX_OPEN_REPEATS: u32 = 64;
const REGULAR_EXPRESSION: &str = "a regular expression";

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("pattern_match", 2, pattern_match),
    Function::new("random", 1, random),
    Function::new("regex_match", 2, regex_match),
    Function::new("regex_replace_all", 3, |call| regex_replace(call, true)),
    Function::new("regex_replace_all_literal", 3, |call| regex_replace(call, false)),
];

fn pattern_match(call: &Call<'_>) -> Result<Value, Error> {
    glob_match_charged(call.string(0)?, &call.string_or_number(1)?, call.budget).map(Value::Bool)
}

fn compiled_pattern(call: &Call<'_>) -> Result<Arc<Pattern>, Error> {
    Pattern::compile(call.string(0)?, call.budget)?.ok_or_else(|| call.invalid(0, REGULAR_EXPRESSION))
}

fn regex_match(call: &Call<'_>) -> Result<Value, Error> {
    let (pattern, text) = (compiled_pattern(call)?, call.string_or_number(1)?);
    pattern.charge_search(&text, call.budget)?;
    Ok(pattern.regex.is_match(&text).into())
}

fn regex_replace(call: &Call<'_>, expand_groups: bool) -> Result<Value, Error> {
    let (pattern, text, replacement) = (compiled_pattern(call)?, call.string_or_number(1)?, call.string_or_number(2)?);
    pattern.charge_search(&text, call.budget)?;
    let groups = if expand_groups { replacement.matches('$').count() } else { 0 };
    let mut replaced = String::new();
    let mut done = 0;
    for captures in pattern.regex.captures_iter(&text) {
        let found = captures.get_match();
        // To settle on a match, the engine may have had to look at all the rest of the text.
        call.budget.spend(captures.len() + groups + (text.len() - done) / 256)?;
        call.budget.append(&mut replaced, text.get(done..found.start()).unwrap_or_default())?;
        call.budget.allocate(groups.saturating_mul(found.len()).saturating_add(replacement.len()))?;
        if groups > 0 {
            captures.expand(&replacement, &mut replaced);
        } else {
            replaced.push_str(&replacement);
        }
        done = found.end();
    }
    call.budget.append(&mut replaced, text.get(done..).unwrap_or_default())?;
    Ok(replaced.into())
}

fn random(call: &Call<'_>) -> Result<Value, Error> {
    let text = call.string(0)?;
    call.budget.spend(20 * text.len())?;
    let invalid = || call.invalid(0, "a regular expression that some text matches");
    let hir = pattern::parse(text)?.filter(|_| !text.is_empty()).ok_or_else(invalid)?;
    let longest = pattern::weight(&hir, MAX_OPEN_REPEATS)?;
    call.budget.spend(longest)?;
    call.budget.allocate(longest * char::MAX_LEN_UTF8)?;
    let generator = rand_regex::Regex::with_hir(for_generating(hir), MAX_OPEN_REPEATS).map_err(|_| invalid())?;
    let bytes: Vec<u8> = ChaCha20Rng::from_seed(call.scope.random_seed()).sample(&generator);
    String::from_utf8(bytes).map(Value::String).map_err(|_| invalid())
}

/// Drops anchors, and narrows open classes such as `.` and `[^/]` to visible ASCII.
fn for_generating(hir: Hir) -> Hir {
    match hir.into_kind() {
        HirKind::Empty | HirKind::Look(_) => Hir::empty(),
        HirKind::Literal(literal) => Hir::literal(literal.0),
        HirKind::Class(Class::Unicode(mut class))
            if class.ranges().last().is_some_and(|last| last.end() == char::MAX) =>
        {
            class.intersect(&ClassUnicode::new([ClassUnicodeRange::new('!', '~')]));
            Hir::class(Class::Unicode(class))
        }
        HirKind::Class(class) => Hir::class(class),
        HirKind::Capture(group) => for_generating(*group.sub),
        HirKind::Repetition(repetition) => {
            Hir::repetition(Repetition { sub: Box::new(for_generating(*repetition.sub)), ..repetition })
        }
        HirKind::Concat(parts) => Hir::concat(parts.into_iter().map(for_generating).collect()),
        HirKind::Alternation(choices) => Hir::alternation(choices.into_iter().map(for_generating).collect()),
    }
}
