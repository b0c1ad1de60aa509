//! Parses the text of a JSON patch with a token in the place of each placeholder.
//!
//! A token is an integer. Alone and unquoted it parses as a number, and anywhere else as part of a string, so the
//! parser itself tells which placeholders keep their type.

use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use crate::api::object::Digest;
use crate::expr::{Piece, split_placeholders};
use crate::patch::Error;
use crate::patch::meter::MAX_DEPTH;

const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_YAML_NODES: usize = 100_000;
/// A prefix has 12 digits, so that with these a token fits in 64 bits.
const INDEX_DIGITS: usize = 6;
const SMALLEST_PREFIX: u64 = 100_000_000_000;
/// Goes before a token that touches other text, with which it might otherwise form one long number.
const LETTER: char = 'z';

pub(super) enum Fragment<'s> {
    Text(&'s str),
    /// An index into [`Tokens::bodies`].
    Placeholder(usize),
}

pub(super) struct Tokens<'t> {
    prefix: String,
    /// What stood between the braces of each placeholder.
    pub bodies: Vec<&'t str>,
}

impl<'t> Tokens<'t> {
    pub fn parse(text: &'t str) -> Result<(Value, Self), Error> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(Error::new(format!("the patch is longer than {} MiB; split it", MAX_TEXT_BYTES >> 20)));
        }
        // A text does not hold its own digest by accident.
        let prefix = (SMALLEST_PREFIX + Digest::of(&text).short() % (8 * SMALLEST_PREFIX)).to_string();
        let mut tokens = Self { prefix, bodies: Vec::new() };
        let document = parse_document(&tokens.substitute(text))?;
        Ok((document, tokens))
    }

    fn substitute(&mut self, text: &'t str) -> String {
        let mut result = String::new();
        let mut pieces = split_placeholders(text).into_iter().peekable();
        while let Some(piece) = pieces.next() {
            match piece {
                Piece::Text(plain) => result.push_str(&plain.replace("\\$(", "$(")),
                Piece::Placeholder(body) => {
                    let opens = result.chars().next_back().is_none_or(|c| c.is_whitespace() || ":,[".contains(c));
                    let closes = pieces.peek().is_none_or(|next| {
                        matches!(next, Piece::Text(next) if next.starts_with(|c: char| c.is_whitespace() || ",]}".contains(c)))
                    });
                    result.extend((!opens || !closes).then_some(LETTER));
                    result.push_str(&format!("{}{:0INDEX_DIGITS$}", self.prefix, self.bodies.len()));
                    self.bodies.push(body);
                }
            }
        }
        result
    }

    /// The placeholder that a number stands for, if it is a token.
    pub fn whole(&self, value: &Value) -> Option<usize> {
        match self.fragments(&value.as_u64()?.to_string()).as_slice() {
            [Fragment::Placeholder(index)] => Some(*index),
            _ => None,
        }
    }

    pub fn fragments<'s>(&self, mut text: &'s str) -> Vec<Fragment<'s>> {
        let mut fragments = Vec::new();
        while let Some((before, after)) = text.split_once(&self.prefix)
            && let Some((digits, rest)) = after.split_at_checked(INDEX_DIGITS)
            && let Ok(index) = digits.parse()
        {
            let before = before.strip_suffix(LETTER).unwrap_or(before);
            fragments.extend((!before.is_empty()).then_some(Fragment::Text(before)));
            fragments.push(Fragment::Placeholder(index));
            text = rest;
        }
        fragments.extend((!text.is_empty()).then_some(Fragment::Text(text)));
        fragments
    }

    fn restore(&self, value: &Value) -> Value {
        let body = |index: usize| self.bodies.get(index).copied().unwrap_or_default();
        let text = |text: &str| -> String {
            let piece = |fragment| match fragment {
                Fragment::Text(text) => text.replace("{{", "\\{{").replace("$(", "\\$("),
                Fragment::Placeholder(index) => format!("{{{{ {} }}}}", body(index)),
            };
            match self.fragments(text).as_slice() {
                // Here quotes make a string, where elsewhere a lone placeholder keeps its type.
                [Fragment::Placeholder(index)] => format!("{{{{ to_string({}) }}}}", body(*index)),
                _ => self.fragments(text).into_iter().map(piece).collect(),
            }
        };
        match (self.whole(value), value) {
            (Some(index), _) => format!("{{{{ {} }}}}", body(index)).into(),
            (None, Value::String(written)) => text(written).into(),
            (None, Value::Array(items)) => items.iter().map(|item| self.restore(item)).collect(),
            (None, Value::Object(map)) => map.iter().map(|(key, value)| (text(key), self.restore(value))).collect(),
            (None, scalar) => scalar.clone(),
        }
    }
}

/// The operations as a document with `{{ }}` in its strings, as the rest of a rule is written.
pub fn written_operations(text: &str) -> Result<Value, Error> {
    let (document, tokens) = Tokens::parse(text)?;
    Ok(tokens.restore(&document))
}

fn parse_document(text: &str) -> Result<Value, Error> {
    // YAML reads most JSON, but not all of its escapes and white space.
    if let Ok(document) = serde_json::from_str(text) {
        return Ok(document);
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: MAX_YAML_NODES,
            max_total_scalar_bytes: 8 * MAX_TEXT_BYTES,
            max_recorded_anchor_events: MAX_YAML_NODES,
            max_recorded_anchor_bytes: 8 * MAX_TEXT_BYTES,
            max_depth: MAX_DEPTH / 2,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_YAML_NODES },
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        with_snippet: false,
    };
    // The parser's own message may quote the text.
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let line = error.location().map(|location| format!(" (line {})", location.line())).unwrap_or_default();
        Error::new(format!(
            "the patch is not valid YAML or JSON, or is too large{line}; check its indentation and quotes"
        ))
    })
}
