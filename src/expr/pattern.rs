//! Regular expressions in Go's dialect, compiled at a known cost.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use regex::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, Hir, HirKind};

use super::{Budget, Error};

const MAX_PATTERN_BYTES: usize = 8 << 10;
const MAX_PATTERN_DEPTH: u32 = 64;
/// The size of a pattern with its counted repetitions written out.
const MAX_PATTERN_WEIGHT: usize = 100_000;
const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_MATCH_CACHE_BYTES: usize = 128 << 10;
const MAX_CACHED_PATTERNS: usize = 16;
const STEPS_TO_COMPILE: usize = 2_000;

/// Spares each trigger from compiling a rule's patterns again. It never changes a result or a charge.
static SHARED: Mutex<PatternCache> = Mutex::new(PatternCache(BTreeMap::new()));

#[derive(Debug)]
pub(super) struct Pattern {
    pub regex: Regex,
    weight: usize,
}

impl Pattern {
    /// `None` if the text is not a regular expression.
    pub fn compile(text: &str, budget: &Budget) -> Result<Option<Arc<Self>>, Error> {
        if let Some(paid_for) = budget.patterns.borrow().get(text) {
            return Ok(Some(paid_for));
        }
        let cached = SHARED.lock().get(text);
        budget.spend(STEPS_TO_COMPILE + 20 * text.len())?;
        let Some(pattern) = cached.map_or_else(|| Self::build(text), |cached| Ok(Some(cached)))? else {
            return Ok(None);
        };
        budget.spend(50 * pattern.weight)?;
        SHARED.lock().insert(text, &pattern);
        budget.patterns.borrow_mut().insert(text, &pattern);
        Ok(Some(pattern))
    }

    fn build(text: &str) -> Result<Option<Arc<Self>>, Error> {
        let Some(hir) = parse(text)? else { return Ok(None) };
        let weight = weight(&hir, 1)?;
        let mut builder = RegexBuilder::new(&translate(text));
        match builder.size_limit(MAX_COMPILED_BYTES).dfa_size_limit(MAX_MATCH_CACHE_BYTES).build() {
            Ok(regex) => Ok(Some(Arc::new(Self { regex, weight }))),
            Err(regex::Error::CompiledTooBig(_)) => Err(too_large()),
            Err(_) => Ok(None),
        }
    }

    /// Charges one search, which at worst tries every part of the pattern at every byte.
    pub fn charge_search(&self, text: &str, budget: &Budget) -> Result<(), Error> {
        budget.spend(1 + text.len().saturating_mul(self.weight) / 16)
    }
}

#[derive(Debug, Default)]
pub(super) struct PatternCache(BTreeMap<String, Arc<Pattern>>);

impl PatternCache {
    fn get(&self, text: &str) -> Option<Arc<Pattern>> {
        self.0.get(text).cloned()
    }

    fn insert(&mut self, text: &str, pattern: &Arc<Pattern>) {
        if self.0.len() == MAX_CACHED_PATTERNS && !self.0.contains_key(text) {
            self.0.clear();
        }
        self.0.insert(text.to_owned(), Arc::clone(pattern));
    }
}

fn too_large() -> Error {
    Error::Limit("a regular expression is too large".into())
}

/// `None` if the text is not a regular expression.
pub(super) fn parse(text: &str) -> Result<Option<Hir>, Error> {
    if text.len() > MAX_PATTERN_BYTES {
        return Err(too_large());
    }
    Ok(regex_syntax::ParserBuilder::new().nest_limit(MAX_PATTERN_DEPTH).build().parse(&translate(text)).ok())
}

/// The size of a pattern with repetitions written out, an open-ended one `open_repeats` times beyond its minimum.
pub(super) fn weight(hir: &Hir, open_repeats: u32) -> Result<usize, Error> {
    let weight = match hir.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Class(Class::Unicode(class)) => class.ranges().len().div_ceil(4),
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => 1,
        HirKind::Capture(group) => 1 + weight(&group.sub, open_repeats)?,
        HirKind::Repetition(repetition) => {
            let count = repetition.max.unwrap_or(repetition.min.saturating_add(open_repeats));
            weight(&repetition.sub, open_repeats)?.saturating_mul(count as usize)
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(|part| weight(part, open_repeats)).sum::<Result<_, _>>()?
        }
    };
    if weight > MAX_PATTERN_WEIGHT { Err(too_large()) } else { Ok(weight.max(1)) }
}

/// Rewrites what the two dialects read differently: Go's `\d`, `\s`, `\w` and `\b` are ASCII, it has `\Q..\E`, a stray
/// `{` is a literal, and its classes have neither nesting nor set operations.
fn translate(go: &str) -> String {
    let mut rust = String::with_capacity(go.len());
    let mut chars = go.chars();
    let mut in_class = false;
    while let Some(char) = chars.next() {
        let rest = chars.as_str();
        // How much of `rest` goes through unchanged with this character.
        let mut verbatim = 0;
        match char {
            '\\' => match chars.next() {
                Some('Q') => {
                    let (quoted, after) = chars.as_str().split_once("\\E").unwrap_or((chars.as_str(), ""));
                    rust.push_str(&regex::escape(quoted));
                    chars = after.chars();
                }
                Some(letter @ ('p' | 'P' | 'x')) if chars.as_str().starts_with('{') => {
                    rust.extend([char, letter]);
                    verbatim = chars.as_str().find('}').map_or(0, |close| close + 1);
                }
                Some(letter) => match ascii_escape(letter) {
                    Some(replacement) => rust.push_str(replacement),
                    None => rust.extend([char, letter]),
                },
                None => rust.push(char),
            },
            '[' if !in_class => {
                rust.push(char);
                in_class = true;
                // A `]` that comes first is a member.
                verbatim = ["^]", "]"].into_iter().find(|start| rest.starts_with(start)).map_or(0, str::len);
            }
            '[' if rest.starts_with(':') && rest.contains(":]") => {
                rust.push(char);
                verbatim = rest.find(":]").map_or(0, |close| close + 2);
            }
            '[' | '&' | '~' if in_class => rust.extend(['\\', char]),
            '-' if in_class && rust.ends_with(['-', ']']) && !rust.ends_with("\\-") && !rust.ends_with("\\]") => {
                rust.push_str("\\-");
            }
            '{' if !in_class && !starts_with_count(rest) => rust.push_str("\\{"),
            _ => {
                rust.push(char);
                in_class &= char != ']';
            }
        }
        if let Some((copied, after)) = chars.as_str().split_at_checked(verbatim) {
            rust.push_str(copied);
            chars = after.chars();
        }
    }
    rust
}

fn ascii_escape(letter: char) -> Option<&'static str> {
    Some(match letter {
        'd' => "[0-9]",
        'D' => "[^0-9]",
        's' => r"[\t\n\f\r ]",
        'S' => r"[^\t\n\f\r ]",
        'w' => "[0-9A-Za-z_]",
        'W' => "[^0-9A-Za-z_]",
        'b' => r"(?-u:\b)",
        'B' => r"(?-u:\B)",
        '<' => "<",
        '>' => ">",
        _ => return None,
    })
}

/// Whether the text after a `{` is like `2}`, `2,}` or `2,5}`.
fn starts_with_count(text: &str) -> bool {
    let is_digit = |char: char| char.is_ascii_digit();
    let after_minimum = text.trim_start_matches(is_digit);
    let after_maximum = after_minimum.strip_prefix(',').map_or(after_minimum, |rest| rest.trim_start_matches(is_digit));
    text.starts_with(is_digit) && after_maximum.starts_with('}')
}
