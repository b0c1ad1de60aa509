//! Strings and documents with `{{ }}` placeholders.

use serde_json::Value;

use super::query::query;
use crate::{
    convert::{
        cel::Cel,
        glob::is_glob,
        term::Term,
        translator::{Outcome, Translator, as_classic},
        types::Type,
    },
    expr::{
        Piece, split_placeholders,
        written::{self, Fragment},
    },
};

/// What stands between one pair of braces.
pub fn placeholder(translator: &mut Translator<'_>, body: &str) -> Outcome<Term> {
    if body != "@" {
        return query(translator, body, None);
    }
    let refusal =
        || translator.refusal("{{ @ }} is not carried over in this place: write out the path that it stands for");
    translator.here.clone().ok_or_else(refusal)
}

/// The text and the placeholders of a string, in order.
pub fn parts(translator: &mut Translator<'_>, text: &str) -> Outcome<Vec<Term>> {
    let refusal =
        || translator.refusal("CEL has no $( ) references: write the text out, or make it a context variable");
    let text = written::without_references(text).ok_or_else(refusal)?;
    let part = |piece| match piece {
        Piece::Text(text) => Ok(Term::text(&text)),
        Piece::Placeholder(body) => placeholder(translator, body),
    };
    split_placeholders(&text).into_iter().map(part).collect()
}

pub fn joined(translator: &mut Translator<'_>, parts: Vec<Term>) -> Term {
    let mut parts: Vec<Term> = parts.into_iter().map(|part| translator.as_text(part)).collect();
    if let Some(literal) = parts.iter().map(Term::as_str).collect::<Option<String>>() {
        return Term::text(&literal);
    }
    if parts.len() == 1 {
        return parts.swap_remove(0);
    }
    let (kind, is_never_empty) =
        (Type::common(parts.iter().map(|part| &part.kind)), parts.iter().any(|part| part.is_never_empty));
    let value = Cel::concatenation(parts.into_iter().map(|part| part.value)).unwrap_or(Cel::string(""));
    Term { is_never_empty, ..Term::new(value, kind) }
}

/// A string that must come out as text, such as a name. Both languages fail where it is null, a list or a map.
pub fn text(translator: &mut Translator<'_>, written: &str) -> Outcome<Term> {
    let parts = parts(translator, written)?;
    Ok(match parts.as_slice() {
        [only] if only.kind.is_unknown() => Term::new(Cel::call("string", [&only.value]), Type::Text),
        [only] => translator.as_text(only.clone().present()),
        _ => joined(translator, parts),
    })
}

/// Like [`text`], for a field in which the policy may write wildcards.
pub fn glob_or_text(translator: &mut Translator<'_>, written: &str) -> Outcome<Term> {
    let pieces = split_placeholders(written);
    if pieces.len() > 1 && pieces.iter().any(|piece| matches!(piece, Piece::Text(text) if is_glob(text))) {
        return Err(translator
            .refusal("it mixes a wildcard with a placeholder: write * alone, and test the rest in preconditions"));
    }
    text(translator, written)
}

/// Text in which the numbers of placeholders are marked.
pub fn unmarked(translator: &mut Translator<'_>, text: &str, gaps: &[Term]) -> Outcome<Term> {
    let part = |fragment| match fragment {
        Fragment::Text(text) => Ok(Term::text(text)),
        Fragment::Gap(number) => {
            gaps.get(number).cloned().ok_or_else(|| translator.refusal("it has U+E000: remove it"))
        }
    };
    let parts = written::fragments(text).map(part).collect::<Outcome<Vec<_>>>()?;
    Ok(match parts.as_slice() {
        // The function that takes it would only parse it again.
        [time] if time.kind == Type::Time => time.clone(),
        _ => joined(translator, parts),
    })
}

/// A string's placeholders, and the string with their numbers marked, for a caller that must split it further.
pub fn marked(translator: &mut Translator<'_>, text: &str) -> Outcome<(String, Vec<Term>)> {
    written::check_unmarked(text).map_err(|error| translator.refusal(error.to_string()))?;
    let parts = parts(translator, text)?;
    let piece = |(number, part): (usize, &Term)| part.as_str().map_or_else(|| written::marked(number), str::to_owned);
    Ok((parts.iter().enumerate().map(piece).collect(), parts))
}

/// Runs `work` on the value under a key, with `{{ @ }}` following it.
pub fn under_key<'a, T>(translator: &mut Translator<'a>, key: &str, work: impl FnOnce(&mut Translator<'a>) -> T) -> T {
    let inner = translator.here.as_ref().filter(|_| !key.contains("{{")).and_then(|here| here.field(key));
    with_here(translator, inner, |translator| translator.under(key, work))
}

pub fn under_index<'a, T>(
    translator: &mut Translator<'a>,
    index: usize,
    work: impl FnOnce(&mut Translator<'a>) -> T,
) -> T {
    let inner = translator.here.as_ref().and_then(|here| here.item(&Cel::number(index)));
    with_here(translator, inner, |translator| translator.under(&format!("[{index}]"), work))
}

pub fn with_here<'a, T>(
    translator: &mut Translator<'a>,
    here: Option<Term>,
    work: impl FnOnce(&mut Translator<'a>) -> T,
) -> T {
    let outer = std::mem::replace(&mut translator.here, here);
    let result = work(translator);
    translator.here = outer;
    result
}

pub fn key(translator: &mut Translator<'_>, written: &str) -> Outcome<Term> {
    let parts = parts(translator, written)?;
    Ok(joined(translator, parts))
}

/// Any JSON. A string that is one placeholder has the type of its result.
pub fn document(translator: &mut Translator<'_>, value: &Value) -> Outcome<Term> {
    let member =
        |translator: &mut Translator<'_>, value| document(translator, value).map(|term| translator.nullable(term));
    Ok(match value {
        Value::String(text) => {
            let mut parts = parts(translator, text)?;
            if parts.len() == 1 { as_classic(parts.swap_remove(0)) } else { joined(translator, parts) }
        }
        Value::Array(items) => {
            let item = |(index, item)| under_index(translator, index, |translator| member(translator, item));
            let items = items.iter().enumerate().map(item).collect::<Outcome<Vec<_>>>()?;
            translator.list(&items)
        }
        Value::Object(map) => {
            let mut entries = Vec::new();
            for (written, value) in map {
                entries.push(under_key(translator, written, |translator| {
                    Outcome::Ok((key(translator, written)?, member(translator, value)?))
                })?);
            }
            translator.map(entries)
        }
        scalar => translator.literal(scalar),
    })
}
