//! The operators of preconditions. They read text as a duration, a quantity or a glob where they can; CEL never does.

use serde_json::Value;

use crate::{
    convert::{
        cel::Cel,
        glob,
        term::Term,
        translator::{Outcome, Translator},
        types::Type,
    },
    expr::{Duration, Quantity},
};

const ORDERS: [(&str, &str); 4] =
    [("GreaterThan", ">"), ("GreaterThanOrEquals", ">="), ("LessThan", "<"), ("LessThanOrEquals", "<=")];

pub fn test(translator: &mut Translator<'_>, operator: &str, key: &Term, value: Term) -> Outcome<Cel> {
    if matches!(operator, "Equals" | "Equal" | "NotEquals" | "NotEqual") {
        let value = translator.under("value", |translator| translator.nullable(value));
        let equal = equals(translator, key, &value)?;
        return Ok(if operator.starts_with("Not") { equal.negated() } else { equal });
    }
    let value = translator.under("value", |translator| translator.required(value));
    let plain = operator.trim_start_matches("Duration");
    match ORDERS.into_iter().find(|(name, _)| *name == plain) {
        Some((_, symbol)) if plain != operator => durations(translator, symbol, key, &value),
        Some((_, symbol)) => order(translator, symbol, key, &value),
        None => membership(translator, operator, key, &value),
    }
}

fn is_duration(text: &str) -> bool {
    text != "0" && Duration::parse(text).is_some()
}

/// Whether some quantity matches the glob. `Equals` is false for those, since it reads the key as a quantity first.
fn may_match_quantity(glob: &str) -> bool {
    glob.chars().all(|c| c.is_ascii_digit() || "*?+-.eEinumkKMGTP".contains(c))
}

/// The number that a text spells, as CEL writes it.
fn number_in(text: &str) -> Option<Cel> {
    serde_json::from_str::<serde_json::Number>(text).ok().map(Cel::number)
}

fn compared(function: &str, left: &Cel, symbol: &str, right: &Cel) -> Cel {
    Cel::call(function, [left]).method("compareTo", [&Cel::call(function, [right])]).relation(symbol, &Cel::number(0))
}

fn equals(translator: &mut Translator<'_>, key: &Term, value: &Term) -> Outcome<Cel> {
    let never = |translator: &Translator<'_>, remedy: &str| {
        Err(translator
            .refusal(format!("the key and the value are of different types, and so are never equal: {remedy}")))
    };
    let is_scalar = |kind: &Type| kind.is_number() || *kind == Type::Bool;
    let Some(text) = value.as_str() else {
        if key.kind.is_text() && is_scalar(&value.kind) {
            return never(translator, "quote the value, or pass it through to_string()");
        }
        if key.kind.is_number() && value.kind.is_text() {
            return Err(translator.refusal("it compares a number with text: pass the value through to_number()"));
        }
        if [key, value].iter().all(|side| side.kind.is_text() || side.kind.is_unknown())
            || (key.kind.is_number() && value.kind.is_unknown())
        {
            translator.warn(
                "the classic rule reads this value as a glob, a number or a quantity where it can, so that \"1Gi\" equals \
                 \"1024Mi\"; the new policy compares exactly",
            );
        }
        let left = if key.kind.agrees_with(&value.kind) { key.value.clone() } else { key.value.dynamic() };
        return Ok(left.equals(&value.value));
    };
    if key.kind.is_number() {
        let exact = |number: Cel| {
            Ok(if key.kind == Type::Int && !text.contains(['.', 'e', 'E']) {
                key.value.equals(&number)
            } else {
                key.value.dynamic().equals(&number)
            })
        };
        return number_in(text).map_or_else(|| never(translator, "write a number"), exact);
    }
    if !key.kind.is_text() && !key.kind.is_unknown() {
        return never(translator, "remove the value's quotes");
    }
    let is_text = if key.kind.is_text() {
        Cel::boolean(true)
    } else {
        Cel::call("type", [&key.value]).equals(&Cel::atom("string"))
    };
    let is_quantity = Cel::call("isQuantity", [&key.value]);
    Ok(match (Quantity::parse(text), is_duration(text)) {
        (None, true) => durations(translator, "==", key, value)?,
        (Some(_), is_also_duration) => {
            if is_also_duration {
                translator.warn(format!(
                    "the classic rule reads {text:?} as a duration or a quantity, the new policy as a quantity"
                ));
            }
            let as_number = number_in(text).filter(|_| key.kind.is_unknown()).map(|number| key.value.equals(&number));
            let as_quantity = Cel::all([is_text, is_quantity, compared("quantity", &key.value, "==", &value.value)]);
            Cel::any(as_number.into_iter().chain([as_quantity]))
        }
        (None, false) if glob::is_glob(text) => {
            let is_no_quantity = may_match_quantity(text).then(|| is_quantity.negated());
            Cel::all([is_text, glob::matches(&key.value, text)].into_iter().chain(is_no_quantity))
        }
        (None, false) => key.value.equals(&value.value),
    })
}

fn warn_of_other_keys(translator: &mut Translator<'_>, what: &str) {
    translator
        .warn(format!("where the key is not {what}, the classic rule tried other readings, and the new policy fails"));
}

fn durations(translator: &mut Translator<'_>, symbol: &str, key: &Term, value: &Term) -> Outcome<Cel> {
    let duration = |side: &Term| match side.kind {
        Type::Int => {
            Some(Cel::call("duration", [&Cel::call("string", [&side.value]).arithmetic("+", &Cel::string("s"))]))
        }
        Type::Name | Type::Text | Type::Any => Some(Cel::call("duration", [&side.value])),
        _ => None,
    };
    let refusal = || translator.refusal("a side is not a duration: write one such as 90s");
    let (left, right) = duration(key).zip(duration(value)).ok_or_else(refusal)?;
    warn_of_other_keys(translator, "a duration");
    Ok(left.relation(symbol, &right))
}

fn order(translator: &mut Translator<'_>, symbol: &str, key: &Term, value: &Term) -> Outcome<Cel> {
    let number = if value.kind.is_number() { Some(value.value.clone()) } else { value.as_str().and_then(number_in) };
    let may_be_text = key.kind.is_text() || key.kind.is_unknown();
    match (number, value.as_str()) {
        (Some(number), _) if key.kind.is_number() => Ok(key.value.relation(symbol, &number)),
        (Some(number), _) if may_be_text => {
            warn_of_other_keys(translator, "a number");
            Ok(Cel::call("double", [&key.value]).relation(symbol, &number))
        }
        (_, Some(text)) if may_be_text && Quantity::parse(text).is_some() => {
            warn_of_other_keys(translator, "a quantity");
            Ok(compared("quantity", &key.value, symbol, &value.value))
        }
        (_, Some(text)) if may_be_text && is_duration(text) => durations(translator, symbol, key, value),
        (_, Some(text)) if may_be_text && semver::Version::parse(text).is_ok() => {
            warn_of_other_keys(translator, "a semantic version");
            Ok(compared("semver", &key.value, symbol, &value.value))
        }
        _ => Err(translator.refusal(
            "it does not show whether numbers, quantities, durations or versions are compared: \
             write the value out, or pass both sides through to_number()",
        )),
    }
}

/// The members of a value that the policy spells out, as text.
fn members(value: &Value) -> Option<Vec<String>> {
    let text = |member: &Value| member.as_str().map_or_else(|| member.to_string(), str::to_owned);
    match value {
        Value::Array(members) => Some(members.iter().map(text).collect()),
        // Anything that starts like a number or like JSON may be a range or a list.
        Value::String(only) if only.starts_with(|c: char| c.is_alphabetic() || c == '*') => {
            serde_json::from_str::<Value>(only).is_err().then(|| vec![only.clone()])
        }
        _ => None,
    }
}

fn membership(translator: &mut Translator<'_>, operator: &str, key: &Term, value: &Term) -> Outcome<Cel> {
    let is_deprecated = matches!(operator, "In" | "NotIn");
    let listed = value.literal.as_ref().filter(|value| value.is_array() || operator != "NotIn").and_then(members);
    let parsed = (value.literal.is_none() && value.kind == Type::Text).then(|| {
        translator.warn(
            "the new policy needs this text to be a JSON list of strings, where the classic rule also took a glob or a range",
        );
        Term::new(Cel::call("json.unmarshal", [&value.value]).dynamic(), Type::list(Type::Text))
    });
    let value = parsed.as_ref().unwrap_or(value);
    let is_list = value.literal.is_none() && value.kind.item().is_some();
    if (listed.is_none() && !is_list) || key.kind.is_map() || (is_deprecated && key.kind.item().is_some()) {
        return Err(translator.refusal(
            "only AnyIn, AllIn, AnyNotIn and AllNotIn with a list as the value are carried over: write a list, \
             or use the ordering operators for a range",
        ));
    }
    let wants_members = !operator.contains("Not");
    let passes = |translator: &mut Translator<'_>, item: Term| {
        let item = translator.as_text(item);
        if item.kind != Type::Name {
            translator
                .warn("the classic rule also reads a * or ? in the key as a wildcard, and the new policy does not");
        }
        let is_member = match (&listed, value.kind.item()) {
            (Some(members), _) => glob::matches_any(&item.value, members.iter().map(String::as_str)),
            (None, kind) => translator.in_loop("member", |translator, variable| {
                let member = translator.as_text(Term::new(variable.clone(), kind.unwrap_or(Type::Any)));
                if member.kind != Type::Name {
                    translator
                        .warn("the classic rule reads each item of this value as a glob, and the new policy exactly");
                }
                item.value.relation("in", &value.value.each("map", variable, &member.value))
            }),
        };
        if wants_members { is_member } else { is_member.negated() }
    };
    let Some(kind) = key.kind.item() else { return Ok(passes(translator, key.clone())) };
    let items = match &key.kind {
        Type::List(_) => key.value.clone(),
        _ => Cel::call("type", [&key.value]).equals(&Cel::atom("list")).choose(&key.value, &Cel::list([&key.value])),
    };
    Ok(translator.in_loop("item", |translator, variable| {
        let test = passes(translator, Term::new(variable.clone(), kind));
        items.each(if operator.starts_with("All") { "all" } else { "exists" }, variable, &test)
    }))
}
