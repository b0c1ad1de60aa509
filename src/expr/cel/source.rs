//! Runs the `cel` crate's parser within bounds, and keeps track of where each name stands in the text.
//!
//! The crate's tree has no positions. So each name is parsed with its offset attached, as in `size_12`. That also keeps
//! the parser from expanding macros, which are easier to lower as they were written.

use std::fmt::Display;

use cel::common::ast::IdedExpr;
use cel::parser::pratt_parser::{Lexer, TokenKind};
use cel::parser::{ParseErrors, PrattParser};

use crate::expr::Error;
use crate::expr::error::excerpt;

const MAX_TEXT_BYTES: usize = 256 << 10;
const MAX_TOKENS: usize = 20_000;
const MAX_BRACKET_DEPTH: usize = 48;
/// Of operators applied one to the result of another. The parser's tree is that deep, and is copied recursively.
const MAX_CHAIN: usize = 250;

#[derive(Clone, Copy)]
pub(super) struct Name<'t> {
    pub text: &'t str,
    pub offset: usize,
}

impl<'t> Name<'t> {
    pub fn of(with_offsets: &'t str) -> Self {
        let (text, offset) = with_offsets.rsplit_once('_').unwrap_or((with_offsets, ""));
        Self { text: text.trim_start_matches('.'), offset: offset.parse().unwrap_or_default() }
    }

    /// The parts of a name like `Object.spec`.
    pub fn parts(with_offsets: &'t str) -> impl Iterator<Item = Self> {
        with_offsets.trim_start_matches('.').split('.').map(Self::of)
    }
}

pub(super) fn error_at(text: &str, offset: usize, cause: impl Display) -> Error {
    Error::Syntax(format!("{}: {cause}", position(text, offset)))
}

fn position(text: &str, offset: usize) -> String {
    let before = text.get(..text.floor_char_boundary(offset)).unwrap_or_default();
    let column = before.chars().rev().take_while(|char| *char != '\n').count();
    format!("{}:{}", 1 + before.matches('\n').count(), 1 + column)
}

pub(super) fn parse(text: &str) -> Result<IdedExpr, Error> {
    run_parser(&append_offsets(text)?).map_err(|with_offsets| match run_parser(text) {
        // The appended offsets move the columns, and would show in the message.
        Err(errors) => syntax_error(text, &errors),
        Ok(_) => syntax_error(text, &with_offsets),
    })
}

fn run_parser(text: &str) -> Result<IdedExpr, ParseErrors> {
    PrattParser::new()
        .enable_optional_syntax(true)
        .enable_ident_escape_syntax(true)
        .enable_variadic_operator_asts(true)
        .error_recovery_limit(0)
        .parse(text)
}

fn syntax_error(text: &str, errors: &ParseErrors) -> Error {
    if let Some((offset, open, close)) = unclosed_bracket(text) {
        return error_at(text, offset, format_args!("syntax error: this {open} is never closed: add its {close}"));
    }
    // One without a position only says that the parser gave up.
    let Some(error) = errors.errors.iter().find(|error| error.pos.0 > 0) else {
        return error_at(text, 0, "syntax error");
    };
    let [line, byte] = [error.pos.0, error.pos.1].map(|count| count.unsigned_abs().saturating_sub(1));
    let line_start: usize = text.split_inclusive('\n').take(line).map(str::len).sum();
    let cause = excerpt(error.msg.trim_start_matches("Syntax error: "));
    error_at(text, line_start + byte, format_args!("syntax error: {cause}"))
}

/// The innermost bracket that is open where the text ends, or where one around it closes. The parser would only name
/// the place where it noticed.
fn unclosed_bracket(text: &str) -> Option<(usize, &'static str, &'static str)> {
    let (mut lexer, mut open) = (Lexer::new(text), Vec::new());
    loop {
        let token = lexer.lex();
        match token.kind {
            TokenKind::TokEnd => return open.pop(),
            TokenKind::TokError => return None,
            TokenKind::TokLeftParen => open.push((token.start, "(", ")")),
            TokenKind::TokLeftBracket => open.push((token.start, "[", "]")),
            TokenKind::TokLeftBrace => open.push((token.start, "{", "}")),
            TokenKind::TokRightParen | TokenKind::TokRightBracket | TokenKind::TokRightBrace => {
                let (innermost, written) = (open.pop()?, text.get(token.start..token.end)?);
                if innermost.2 != written {
                    // With fewer that open than close, the slip is a bracket too many, which the parser names.
                    let count = |brackets: [char; 3]| text.matches(brackets).count();
                    return (count(['(', '[', '{']) > count([')', ']', '}'])).then_some(innermost);
                }
            }
            _ => {}
        }
    }
}

fn append_offsets(text: &str) -> Result<String, Error> {
    let too_much = |offset, what: String| Error::Limit(format!("{}: the expression {what}", position(text, offset)));
    if text.len() > MAX_TEXT_BYTES {
        return Err(too_much(0, format!("is longer than {} KiB", MAX_TEXT_BYTES >> 10)));
    }
    let mut lexer = Lexer::new(text);
    let mut with_offsets = String::with_capacity(2 * text.len());
    let mut nesting = Nesting::default();
    let mut tokens = 0;
    loop {
        let token = lexer.lex();
        let written = text.get(token.start..token.end).unwrap_or_default();
        match token.kind {
            TokenKind::TokEnd => return Ok(with_offsets),
            TokenKind::TokError => {
                let cause = lexer.get_error().map_or("unexpected character", |error| &error.message);
                return Err(error_at(text, token.start, format_args!("syntax error: {cause}")));
            }
            TokenKind::TokWhitespace | TokenKind::TokComment => {
                with_offsets.push(' ');
                continue;
            }
            TokenKind::TokIdent | TokenKind::TokReservedWord => {
                let (name, quote) = written.strip_suffix('`').map_or((written, ""), |name| (name, "`"));
                with_offsets.extend([name, "_", &token.start.to_string(), quote]);
            }
            _ => with_offsets.push_str(written),
        }
        tokens += 1;
        if tokens > MAX_TOKENS {
            return Err(too_much(token.start, format!("has more than {MAX_TOKENS} tokens")));
        }
        if !nesting.admits(token.kind) {
            return Err(too_much(token.start, "is nested too deeply".into()));
        }
    }
}

/// An upper estimate, from tokens alone, of how deep the parser's tree gets.
#[derive(Default)]
struct Nesting {
    enclosing: Vec<Level>,
    current: Level,
}

/// What stands between one pair of brackets.
#[derive(Default)]
struct Level {
    /// Since the last comma.
    conditionals: usize,
    /// Since the last comma, `&&` or `||`, whose operands stand side by side.
    operators: usize,
    /// The depth of the deepest bracket among those operators.
    bracketed: usize,
    deepest: usize,
}

impl Nesting {
    fn admits(&mut self, token: TokenKind) -> bool {
        use TokenKind::*;
        let level = &mut self.current;
        match token {
            TokLeftParen | TokLeftBracket | TokLeftBrace => {
                level.operators += 1;
                self.enclosing.push(std::mem::take(level));
            }
            TokRightParen | TokRightBracket | TokRightBrace => {
                let inner = std::mem::replace(level, self.enclosing.pop().unwrap_or_default());
                level.bracketed = level.bracketed.max(inner.deepest);
            }
            TokComma => *level = Level { deepest: level.deepest, ..Level::default() },
            TokLogicalAnd | TokLogicalOr | TokColon => {
                level.operators = 0;
                level.bracketed = 0;
            }
            TokQuestion => level.conditionals += 1,
            TokIdent | TokReservedWord | TokNull | TokTrue | TokFalse => {}
            TokInt | TokUint | TokFloat | TokString | TokBytes => {}
            _ => level.operators += 1,
        }
        level.deepest = level.deepest.max(level.conditionals + level.operators + level.bracketed);
        level.deepest <= MAX_CHAIN && self.enclosing.len() <= MAX_BRACKET_DEPTH
    }
}
