//! Finds the `(( ))` placeholders in a template's text.

use cel::parser::pratt_parser::{Lexer, TokenKind};

use crate::expr::Error;

const OPEN: &str = "((";
const CLOSE: &str = "))";

pub(super) enum Segment<'t> {
    Text(&'t str),
    Expression(&'t str),
}

/// No text segment is empty.
pub(super) fn split(mut rest: &str) -> Result<Vec<Segment<'_>>, Error> {
    let mut segments = Vec::new();
    while let Some((before, after)) = rest.split_once(OPEN) {
        if let Some(before) = before.strip_suffix('\\') {
            segments.extend([Segment::Text(before), Segment::Text(OPEN)]);
            rest = after;
        } else {
            let unclosed = || Error::Syntax(r"(( has no closing )); write \(( for the text itself".into());
            let (expression, after) = until_close(after).ok_or_else(unclosed)?;
            segments.extend([Segment::Text(before), Segment::Expression(expression.trim())]);
            rest = after;
        }
    }
    segments.push(Segment::Text(rest));
    segments.retain(|segment| !matches!(segment, Segment::Text("")));
    Ok(segments)
}

/// Reads tokens, so that parentheses in any kind of string literal do not count.
fn until_close(text: &str) -> Option<(&str, &str)> {
    let mut lexer = Lexer::new(text);
    let mut depth = 0_usize;
    loop {
        let token = lexer.lex();
        match token.kind {
            TokenKind::TokEnd => return None,
            TokenKind::TokLeftParen => depth += 1,
            TokenKind::TokRightParen if depth > 0 => depth -= 1,
            TokenKind::TokRightParen => {
                let (expression, rest) = text.split_at_checked(token.start)?;
                return Some((expression, rest.strip_prefix(CLOSE)?));
            }
            _ => {}
        }
    }
}
