//! JMESPath as a policy has it written, for translating it instead of evaluating it.

use serde_json::Value;

use super::{
    Error,
    ast::Node,
    parse::parse,
    placeholder::{self, Piece},
    reference,
    splice::{Landing, Outline},
};

/// Stands on both sides of a placeholder's number. It is a private-use character, which no policy has a use for.
const MARK: char = '\u{e000}';
/// A placeholder that is an index becomes this number plus its own.
const FIRST_INDEX: i32 = i32::MAX - 100_000;

/// The syntax tree of an expression, and the placeholders that are nested in it.
pub struct Expression<'t> {
    /// A placeholder in quotes is [`marked`] there. One in brackets is an index that [`gap_of_index`] knows.
    pub root: Node,
    /// What stands between the braces of each.
    pub gaps: Vec<&'t str>,
}

/// A part of a text with [`marked`] placeholders.
pub enum Fragment<'t> {
    Text(&'t str),
    Gap(usize),
}

impl<'t> Expression<'t> {
    pub fn parse(text: &'t str) -> Result<Self, Error> {
        check_unmarked(text)?;
        let pieces = placeholder::split(text);
        if let [Piece::Text(code)] = pieces.as_slice() {
            return Ok(Self { root: parse(code)?.root, gaps: Vec::new() });
        }
        let (outline, mut code, mut gaps) = (Outline::of(&pieces), String::new(), Vec::new());
        for (number, (code_before, landing, body)) in (0..).zip(outline.gaps) {
            code += &code_before;
            code += &match landing {
                Landing::Quoted => marked(gaps.len()),
                Landing::Index => FIRST_INDEX.saturating_add(number).to_string(),
                Landing::Json | Landing::Name | Landing::Operand => {
                    let message = "a placeholder outside quotes builds the expression itself, which CEL cannot do: \
                                   put it in quotes, or use the variable without braces";
                    return Err(Error::Syntax(message.into()));
                }
            };
            gaps.push(body);
        }
        Ok(Self { root: parse(&(code + &outline.tail))?.root, gaps })
    }
}

/// Text that stands for the placeholder with this number.
pub fn marked(gap: usize) -> String {
    format!("{MARK}{gap}{MARK}")
}

pub fn is_marked(text: &str) -> bool {
    text.contains(MARK)
}

pub fn check_unmarked(text: &str) -> Result<(), Error> {
    if is_marked(text) { Err(Error::Syntax("it has the character U+E000: remove it".into())) } else { Ok(()) }
}

pub fn fragments(text: &str) -> impl Iterator<Item = Fragment<'_>> {
    let parts = text.split(MARK).enumerate().filter(|(_, part)| !part.is_empty());
    parts.map(|(position, part)| match part.parse() {
        Ok(gap) if position % 2 == 1 => Fragment::Gap(gap),
        _ => Fragment::Text(part),
    })
}

pub fn gap_of_index(index: i32) -> Option<usize> {
    usize::try_from(index.checked_sub(FIRST_INDEX)?).ok()
}

/// The text with each `\$(` unescaped. `None` if it has a `$( )` that refers to another string of the rule.
pub fn without_references(text: &str) -> Option<String> {
    reference::resolve(text, &Value::Null, &[], &|_| Ok(())).ok().map(String::from)
}
