//! Placeholders inside an expression. What they insert is escaped for where it lands, so that data can supply a
//! name or a value but never an operator.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::budget::parsed_footprint;
use super::placeholder::Piece;
use super::value::{to_text, type_name};
use super::{Budget, Error};

/// Takes the place of inserted text when an expression is checked ahead of evaluation.
pub(super) const STAND_IN: &str = "__placeholder__";
/// Bounds how much syntax one dotted path can add.
const MAX_NAME_BYTES: usize = 512;
const MAX_NAME_PARTS: usize = 16;
/// How far to look for the brackets of an index or slice.
const MAX_SLICE_CHARS: usize = 40;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Landing {
    /// In a raw string, a quoted identifier or a string of a JSON literal.
    Quoted,
    /// In a JSON literal, outside its strings.
    Json,
    /// In `[0]` or `[1:2]`.
    Index,
    /// Next to a dot or to other letters of a name.
    Name,
    /// On its own, as in `length({{ x }})`.
    Operand,
}

/// An expression's text, cut at its placeholders.
pub(super) struct Outline<'t> {
    /// The code before each placeholder, where the placeholder lands, and its body.
    pub gaps: Vec<(String, Landing, &'t str)>,
    pub tail: String,
}

impl<'t> Outline<'t> {
    pub fn of(pieces: &[Piece<'t>]) -> Self {
        let mut outline = Self { gaps: Vec::new(), tail: String::new() };
        let mut quoting = Quoting::None;
        for (position, piece) in pieces.iter().enumerate() {
            match piece {
                Piece::Text(text) => quoting = quoting.copy(text, &mut outline.tail),
                Piece::Placeholder(body) => {
                    let landing = match quoting {
                        Quoting::Raw | Quoting::Identifier | Quoting::JsonString => Landing::Quoted,
                        Quoting::Json => Landing::Json,
                        Quoting::None => unquoted_landing(pieces, position),
                    };
                    outline.gaps.push((std::mem::take(&mut outline.tail), landing, body));
                }
            }
        }
        outline
    }

    /// The expression with a stand-in for each placeholder. It has the structure that every evaluation will have.
    pub fn sample(&self) -> String {
        let stand_in = |landing| if matches!(landing, Landing::Json | Landing::Index) { "1" } else { STAND_IN };
        let gaps = self.gaps.iter().flat_map(|(code, landing, _)| [code.as_str(), stand_in(*landing)]);
        gaps.chain([self.tail.as_str()]).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    None,
    Raw,
    Identifier,
    Json,
    JsonString,
}

impl Quoting {
    /// Copies code and returns the quoting in force after it. Raw strings become JSON literals, because a raw string
    /// cannot hold every text: none ends in a single backslash.
    fn copy(mut self, text: &str, code: &mut String) -> Self {
        let mut chars = text.chars();
        while let Some(char) = chars.next() {
            match (self, char) {
                (Self::None, '\'') => {
                    code.push_str("`\"");
                    self = Self::Raw;
                }
                (Self::Raw, '\'') => {
                    code.push_str("\"`");
                    self = Self::None;
                }
                (Self::Raw, '\\') => match chars.next() {
                    Some('\'') => code.push('\''),
                    next => [char].into_iter().chain(next).for_each(|char| push_escaped(code, char)),
                },
                (Self::Raw, _) => push_escaped(code, char),
                (Self::Identifier | Self::Json | Self::JsonString, '\\') => {
                    code.extend([char].into_iter().chain(chars.next()))
                }
                _ => {
                    code.push(char);
                    self = match (self, char) {
                        (Self::None, '"') => Self::Identifier,
                        (Self::None, '`') | (Self::JsonString, '"') => Self::Json,
                        (Self::Json, '"') => Self::JsonString,
                        (Self::Identifier, '"') | (Self::Json | Self::JsonString, '`') => Self::None,
                        _ => self,
                    };
                }
            }
        }
        self
    }
}

fn push_escaped(code: &mut String, char: char) {
    if needs_escape(char) {
        code.push_str(&format!("\\u{:04x}", u32::from(char)));
    } else {
        code.push(char);
    }
}

fn needs_escape(char: char) -> bool {
    matches!(char, '"' | '\\' | '`' | '\0'..='\x1f')
}

fn is_name_char(char: char) -> bool {
    char.is_ascii_alphanumeric() || char == '_'
}

fn unquoted_landing(pieces: &[Piece<'_>], position: usize) -> Landing {
    // Another placeholder may be a digit of the same index or a part of the same name.
    fn text<'p>(piece: &'p Piece<'_>) -> &'p str {
        match piece {
            Piece::Text(text) => text,
            Piece::Placeholder(_) => "0",
        }
    }
    let before = pieces.iter().take(position).rev().flat_map(|piece| text(piece).chars().rev());
    let after = pieces.iter().skip(position + 1).flat_map(|piece| text(piece).chars());
    let mut before = before.filter(|char| !char.is_whitespace()).take(MAX_SLICE_CHARS);
    let mut after = after.filter(|char| !char.is_whitespace()).take(MAX_SLICE_CHARS);
    let in_name =
        [before.clone().next(), after.clone().next()].into_iter().flatten().any(|c| c == '.' || is_name_char(c));
    let ends_index = |char: &char| !matches!(char, '0'..='9' | ':' | '-');
    if before.find(ends_index) == Some('[') && after.find(ends_index) == Some(']') {
        Landing::Index
    } else if in_name {
        Landing::Name
    } else {
        Landing::Operand
    }
}

impl Landing {
    /// Appends a value to code. A value that does not fit here is an [`Error::Type`] that says what would.
    pub fn insert(self, value: &Value, code: &mut String, budget: &Budget) -> Result<(), Error> {
        let text = to_text(value, budget)?;
        let refuse = |wanted| Err(Error::Type(format!("gives {} that is not {wanted}", with_article(value))));
        match self {
            Self::Quoted => {
                // The parser holds up to three copies at once.
                budget.allocate(3 * (text.len() + 5 * text.matches(needs_escape).count()))?;
                text.chars().for_each(|char| push_escaped(code, char));
            }
            Self::Json => {
                budget.allocate(parsed_footprint(&text).saturating_mul(3))?;
                if serde_json::from_str::<IgnoredAny>(&text).is_err() {
                    return refuse("valid JSON");
                }
                code.push_str(&text.replace('`', "\\u0060"));
            }
            Self::Operand if !value.is_string() => {
                code.push('`');
                Self::Json.insert(value, code, budget)?;
                code.push('`');
            }
            Self::Index => match text.parse::<i32>() {
                Ok(index) => code.push_str(&index.to_string()),
                Err(_) => return refuse("an integer"),
            },
            Self::Name | Self::Operand => {
                let is_name = |part: &str| !part.is_empty() && part.chars().all(is_name_char);
                let fits = text.len() <= MAX_NAME_BYTES && text.split('.').count() <= MAX_NAME_PARTS;
                if !fits || !text.split('.').all(is_name) {
                    return refuse("a plain name or dotted path; put the placeholder in quotes");
                }
                code.push_str(&text);
            }
        }
        Ok(())
    }
}

fn with_article(value: &Value) -> String {
    let article = if value.is_array() || value.is_object() { "an" } else { "a" };
    format!("{article} {}", type_name(value))
}
