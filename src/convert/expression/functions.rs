//! JMESPath's functions in CEL. One that has no exact counterpart is refused.

use regex::Regex;

use crate::convert::{
    cel::Cel,
    glob,
    term::Term,
    translator::{Outcome, Translator, as_classic},
    types::Type,
};

/// CEL visits a map's keys in any order, and a classic rule in sorted order.
fn keys_of(map: &Cel) -> Cel {
    map.method("map", [&Cel::atom("key"), &Cel::atom("key")]).method("sort", [])
}

pub fn values_of(map: &Cel) -> Cel {
    let key = Cel::atom("key");
    keys_of(map).each("map", &key, &map.index(&key))
}

pub fn call(translator: &mut Translator<'_>, name: &str, arguments: Vec<Term>) -> Outcome<Term> {
    if let Some(term) = of_times(translator, name, &arguments) {
        return Ok(term);
    }
    let arguments: Vec<Term> = arguments.into_iter().map(as_classic).collect();
    if let Some(term) = of_any_value(translator, name, &arguments) {
        return Ok(term);
    }
    // The others fail on null in both languages.
    let arguments: Vec<Term> = arguments.into_iter().map(Term::present).collect();
    let term = of_text(translator, name, &arguments).or_else(|| of_collections(translator, name, &arguments));
    term.or_else(|| of_numbers(translator, name, &arguments)).ok_or_else(|| {
        translator.refusal(format!(
            "{name}() has no exact counterpart in CEL with these arguments: put a constant in its place, convert the rule, \
             and write this part by hand"
        ))
    })
}

pub fn takes_null(name: &str) -> bool {
    matches!(name, "to_string" | "to_array" | "not_null")
}

/// The functions that take null as some argument.
fn of_any_value(translator: &mut Translator<'_>, name: &str, arguments: &[Term]) -> Option<Term> {
    Some(match (name, arguments) {
        ("to_string", [value]) => translator.as_text(value.clone().lenient()),
        ("to_array", [list]) if list.kind.is_list() => translator.required(list.clone().lenient()),
        ("to_array", [value]) if !value.kind.is_unknown() => {
            let item = translator.nullable(value.clone().lenient());
            translator.list(&[item])
        }
        ("not_null", [first, rest @ ..]) if arguments.iter().all(|term| term.kind != Type::AnyOrNull) => {
            let kind = Type::common(arguments.iter().map(|term| &term.kind));
            match rest {
                _ if first.absence.is_none() => first.clone(),
                [] => first.clone().lenient(),
                _ => match of_any_value(translator, name, rest)? {
                    Term { absence: None, value, .. } => Term::new(first.or_value(&value), kind),
                    other => Term::of_optional(first.optional().method("or", [&other.optional()]), kind),
                },
            }
        }
        ("contains", [list, wanted]) if list.kind.is_list() => {
            Term::new(wanted.or_null().relation("in", &list.value.dynamic()), Type::Bool)
        }
        _ => return None,
    })
}

fn of_text(translator: &mut Translator<'_>, name: &str, arguments: &[Term]) -> Option<Term> {
    let is_text = |term: &Term| term.kind.is_text() || term.kind.is_unknown();
    let function = |name, text: &Term, kind| Term::new(Cel::call(name, [&text.value]), kind);
    let method = |name, kind| match arguments {
        [text, rest @ ..] => Some(Term::new(text.value.method(name, rest.iter().map(|term| &term.value)), kind)),
        [] => None,
    };
    let common = Type::common(arguments.iter().map(|term| &term.kind).filter(|kind| !kind.is_number()));
    let text_kind = if common == Type::Name { Type::Name } else { Type::Text };
    let mut changes_case = || {
        if text_kind != Type::Name {
            translator.warn(format!("{name}() changes the case of every letter, and CEL only that of ASCII letters"));
        }
    };
    Some(match (name, arguments) {
        ("join", [separator, list]) => Term::new(list.value.method("join", [&separator.value]), Type::Text),
        (_, [first, ..]) if !is_text(first) => return None,
        ("starts_with", _) => method("startsWith", Type::Bool)?,
        ("ends_with", _) => method("endsWith", Type::Bool)?,
        ("contains", [text, part]) if text.kind.is_text() && part.kind.is_text() => method("contains", Type::Bool)?,
        ("contains", [unknown, wanted]) if unknown.kind.is_unknown() && wanted.kind.is_text() => {
            let is_string = Cel::call("type", [&unknown.value]).equals(&Cel::atom("string"));
            let as_text = unknown.value.method("contains", [&wanted.value]);
            Term::new(is_string.choose(&as_text, &wanted.value.relation("in", &unknown.value)), Type::Bool)
        }
        ("to_lower" | "to_upper", _) => {
            changes_case();
            method(if name == "to_lower" { "lowerAscii" } else { "upperAscii" }, text_kind)?
        }
        ("equal_fold", [left, right]) => {
            changes_case();
            Term::new(left.value.method("lowerAscii", []).equals(&right.value.method("lowerAscii", [])), Type::Bool)
        }
        ("split", _) => method("split", Type::list(text_kind))?,
        ("replace_all", _) => method("replace", text_kind)?,
        ("replace", [.., count]) if count.kind == Type::Int => method("replace", text_kind)?,
        ("trim_prefix", [text, prefix]) => {
            let length =
                prefix.as_str().map_or_else(|| prefix.value.size(), |known| Cel::number(known.chars().count()));
            let rest = text.value.method("substring", [&length]);
            Term::new(text.value.method("startsWith", [&prefix.value]).choose(&rest, &text.value), text_kind)
        }
        ("truncate", [text, length]) if length.literal.as_ref().is_some_and(serde_json::Value::is_u64) => {
            let start = text.value.method("substring", [&Cel::number(0), &length.value]);
            Term::new(text.value.size().relation(">", &length.value).choose(&start, &text.value), text_kind)
        }
        ("to_boolean", [text]) => {
            let known = Cel::braces("", [true, false].map(|flag| (Cel::string(&flag.to_string()), Cel::boolean(flag))));
            Term::new(known.index(&text.value.method("lowerAscii", [])), Type::Bool)
        }
        ("pattern_match", [pattern, text]) if text.kind.is_text() => {
            Term::new(glob::matches(&text.value, pattern.as_str()?), Type::Bool)
        }
        ("regex_match", [pattern, text]) => {
            Term::new(translator.as_text(text.clone()).value.method("matches", [&pattern.value]), Type::Bool)
        }
        ("regex_replace_all" | "regex_replace_all_literal", [pattern, text, replacement]) => {
            let replacement = replacement_of(replacement.as_str()?, name == "regex_replace_all")?;
            let text = translator.as_text(text.clone());
            Term::new(Cel::call("regex.replace", [&text.value, &pattern.value, &Cel::string(&replacement)]), Type::Text)
        }
        ("random", [pattern]) => Term { is_never_empty: true, ..function("random", pattern, Type::Text) },
        ("base64_encode", [text]) => {
            Term::new(Cel::call("base64.encode", [&Cel::call("bytes", [&text.value])]), Type::Name)
        }
        ("base64_decode", [text]) => {
            Term::new(Cel::call("string", [&Cel::call("base64.decode", [&text.value])]), Type::Text)
        }
        ("md5" | "sha1" | "sha256", [text]) => function(name, text, Type::Name),
        ("parse_json", [text]) => function("json.unmarshal", text, Type::Any),
        ("parse_yaml", [text]) => function("yaml.parse", text, Type::Any),
        _ => return None,
    })
}

/// CEL writes a group as `\1`. `None` for a group that it cannot name.
fn replacement_of(text: &str, expands_groups: bool) -> Option<String> {
    let escaped = text.replace('\\', "\\\\");
    if !expands_groups {
        return Some(escaped);
    }
    // Without braces, the name of a group runs on to the end of the word.
    let replacement = Regex::new(r"\$(?:\{([0-9])\}|([0-9])\b)").ok()?.replace_all(&escaped, r"\${1}${2}").into_owned();
    (!text.contains("$$") && !replacement.contains('$')).then_some(replacement)
}

fn of_collections(translator: &mut Translator<'_>, name: &str, arguments: &[Term]) -> Option<Term> {
    Some(match (name, arguments) {
        ("length", [sized]) if !sized.kind.is_number() && sized.kind != Type::Bool => {
            Term::new(sized.value.size(), Type::Int)
        }
        ("keys", [map]) => map.kind.any_field().map(|_| Term::new(keys_of(&map.value), Type::list(Type::Text)))?,
        ("values", [map]) => Term::new(values_of(&map.value), Type::list(map.kind.any_field()?)),
        ("items", [map, key_name, value_name]) if map.kind.is_map() => {
            translator.in_loop("key", |translator, key| {
                let value = Term::new(map.value.index(key), map.kind.any_field()?);
                let pair = translator
                    .map(vec![(key_name.clone(), Term::new(key.clone(), Type::Text)), (value_name.clone(), value)]);
                Some(Term::new(keys_of(&map.value).each("map", key, &pair.value), Type::list(pair.kind)))
            })?
        }
        ("lookup", [list, index]) if index.kind == Type::Int => list.item(&index.value)?,
        ("lookup", [map, key]) if key.kind.is_text() => map.entry(key)?.lenient(),
        ("reverse", [list]) if list.kind.is_list() => Term::new(list.value.method("reverse", []), list.kind.clone()),
        ("sort", [list]) => Term::new(list.value.method("sort", []), Type::list(list.kind.item()?)),
        _ => return None,
    })
}

/// It fails on a fraction, which `int` alone would cut off.
fn whole_number(value: &Cel) -> Cel {
    Cel::call("int", [&Cel::call("string", [value])])
}

fn of_numbers(translator: &mut Translator<'_>, name: &str, arguments: &[Term]) -> Option<Term> {
    let mut whole_numbers = |kinds: &[Type]| {
        if kinds.iter().any(Type::is_unknown) {
            translator.warn(format!(
                "{name}() also takes fractions, quantities and durations, and the new policy needs whole numbers here"
            ));
        }
        kinds.iter().all(|kind| *kind == Type::Int || kind.is_unknown()).then_some(())
    };
    Some(match (name, arguments) {
        ("add" | "subtract" | "multiply", [left, right]) => {
            whole_numbers(&[left.kind.clone(), right.kind.clone()])?;
            let operator =
                [("add", "+"), ("subtract", "-"), ("multiply", "*")].into_iter().find(|(of, _)| *of == name)?.1;
            let operand = |side: &Term| match side.kind {
                // Kyverno's CLI reads the numbers in an object as doubles, which do not mix with integers.
                Type::Int if side.literal.is_none() && !side.value.text().starts_with("size(") => {
                    Cel::call("int", [&side.value])
                }
                Type::Int => side.value.clone(),
                _ => whole_number(&side.value),
            };
            Term::new(operand(left).arithmetic(operator, &operand(right)), Type::Int)
        }
        ("sum", [list]) => {
            whole_numbers(&[list.kind.item()?])?;
            Term::new(list.value.method("sum", []), Type::Int)
        }
        ("to_number", [number]) if number.kind.is_number() => number.clone(),
        ("to_number", [text]) if text.kind.is_text() || text.kind.is_unknown() => {
            translator.warn(
                "to_number() takes fractions and gives null for other text, and the new policy needs a whole number",
            );
            Term::new(
                if text.kind.is_text() { Cel::call("int", [&text.value]) } else { whole_number(&text.value) },
                Type::Int,
            )
        }
        _ => return None,
    })
}

fn of_times(translator: &mut Translator<'_>, name: &str, arguments: &[Term]) -> Option<Term> {
    let duration = |text: &Cel| Cel::call("duration", [text]);
    let mut timestamp = |time: &Term| {
        if time.kind == Type::Time {
            return time.value.clone();
        }
        if !matches!(name, "time_before" | "time_after" | "time_utc") {
            translator.warn(format!("{name}() keeps the zone that a time is written in, and CEL gives it in UTC"));
        }
        Cel::call("timestamp", [&time.value])
    };
    let time = |value| Term::never_empty(value, Type::Time);
    Some(match (name, arguments) {
        // A classic rule's clock has no fractions of a second.
        ("time_now" | "time_now_utc", []) => {
            time(Cel::call("time.truncate", [&Cel::atom("time.now()"), &duration(&Cel::string("1s"))]))
        }
        ("time_utc", [at]) => time(timestamp(at)),
        ("time_add", [at, span]) => time(timestamp(at).arithmetic("+", &duration(&span.value))),
        ("time_truncate", [at, unit]) => time(Cel::call("time.truncate", [&timestamp(at), &duration(&unit.value)])),
        ("time_to_cron", [at]) => Term::never_empty(Cel::call("time.toCron", [&timestamp(at)]), Type::Text),
        ("time_before" | "time_after", [left, right]) => {
            let operator = if name == "time_before" { "<" } else { ">" };
            Term::new(timestamp(left).relation(operator, &timestamp(right)), Type::Bool)
        }
        _ => return None,
    })
}
