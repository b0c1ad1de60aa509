//! The conditions of a strategic merge patch, `( )` and `<( )`, as a test of the target.

use serde_json::Value;

use crate::{
    convert::{
        cel::Cel,
        expression::templates,
        glob,
        term::Term,
        translator::{Outcome, Translator},
        types::Type,
    },
    expr::{Duration, Quantity},
    patch::{
        syntax_of,
        tree::{Form, MapPatch, Patch, Reach},
    },
};

fn field_of(translator: &mut Translator<'_>, map: &Term, key: &str) -> Outcome<Term> {
    let key = templates::key(translator, key)?;
    map.entry(&key).ok_or_else(|| translator.refusal("the target has no map here: correct the patch"))
}

/// Whether the patch's conditions hold for `found`. Those that pick the elements of a list are left to that list.
pub fn test(translator: &mut Translator<'_>, patch: &MapPatch<'_>, found: &Term) -> Outcome<Cel> {
    let mut tests = Vec::new();
    for condition in &patch.conditions {
        tests.push(translator.under(condition.key, |translator| {
            let value = field_of(translator, found, condition.key)?;
            condition.pattern.map_or(Ok(value.is_present()), |pattern| fits(translator, pattern, &value))
        })?);
    }
    for field in patch.fields.iter().filter(|field| field.patch.reach() != Reach::Plain) {
        tests.push(translator.under(field.key, |translator| {
            let value = field_of(translator, found, field.key)?;
            let holds = match &field.patch.form {
                Form::Map(map) => test(translator, map, &value)?,
                Form::List(items) => test_list(translator, items, &value)?,
                Form::Scalar => Cel::boolean(true),
            };
            Outcome::Ok(if field.only_if_absent { Cel::any([value.is_present(), holds]) } else { holds })
        })?);
    }
    Ok(Cel::all(tests))
}

fn has_local_conditions(patch: &MapPatch<'_>) -> bool {
    patch.conditions.iter().any(|condition| !condition.is_global)
        || patch.fields.iter().filter_map(|field| field.patch.as_map()).any(has_local_conditions)
}

/// One element must pass each `<( )`. A list that is absent fails, and an empty one passes.
fn test_list(translator: &mut Translator<'_>, items: &[Patch<'_>], list: &Term) -> Outcome<Cel> {
    let mut tests = Vec::new();
    for item in items.iter().filter_map(Patch::as_map).filter(|item| item.reach == Reach::Global) {
        if has_local_conditions(item) {
            return Err(translator
                .refusal("an element has both ( ) and <( ): make them all <( ), or test the target in preconditions"));
        }
        let kind =
            list.kind.item().ok_or_else(|| translator.refusal("the target has no list here: correct the patch"))?;
        let passes = translator.in_loop("item", |translator, variable| {
            test(translator, item, &Term::new(variable.clone(), kind))
                .map(|holds| list.value.each("exists", variable, &holds))
        })?;
        tests.push(Cel::all([list.is_present(), Cel::any([list.value.size().equals(&Cel::number(0)), passes])]));
    }
    Ok(Cel::all(tests))
}

fn unsupported<T>(translator: &Translator<'_>) -> Outcome<T> {
    Err(translator.refusal(
        "of an anchor's patterns, only text, globs, quantities, !, |, & and maps of plain text are carried over: \
         test this in the target's preconditions",
    ))
}

fn fits(translator: &mut Translator<'_>, pattern: &Value, value: &Term) -> Outcome<Cel> {
    let text = match pattern {
        Value::Object(map) => {
            let mut tests = vec![value.is_present()];
            for (key, pattern) in map {
                let inner = field_of(translator, &value.clone().present(), key)?;
                tests.push(match pattern {
                    _ if syntax_of(key).is_some() => return unsupported(translator),
                    Value::String(text) if text == "*" => inner.is_present(),
                    Value::Bool(flag) => inner.or_null().equals(&Cel::boolean(*flag)),
                    // Here a key that is absent counts as zero, which some comparisons accept.
                    Value::String(text) if text.contains(['<', '>', '!', '0']) => return unsupported(translator),
                    _ => fits(translator, pattern, &inner)?,
                });
            }
            return Ok(Cel::all(tests));
        }
        _ if value.kind.is_list() || value.kind.is_map() => return unsupported(translator),
        Value::Null | Value::Array(_) => return unsupported(translator),
        Value::String(text) => templates::glob_or_text(translator, text)?,
        scalar => Term::text(&scalar.to_string()),
    };
    let Some(pattern) = text.as_str() else {
        if text.kind != Type::Name {
            translator.warn(
                "the classic rule reads this computed value as a pattern, and the new policy compares it exactly",
            );
        }
        let found =
            if value.kind.is_text() { value.or_null() } else { translator.as_text(value.clone().present()).value };
        let is_present = if value.kind.is_text() { Cel::boolean(true) } else { value.is_present() };
        return Ok(Cel::all([is_present, found.equals(&text.value)]));
    };
    let found = translator.as_text(value.clone().present()).value;
    let mut alternatives = Vec::new();
    for alternative in pattern.split('|') {
        let terms = alternative.split('&').map(|term| satisfies(&found, term.trim())).collect::<Option<Vec<_>>>();
        alternatives.push(Cel::all(terms.map_or_else(|| unsupported(translator), Ok)?));
    }
    Ok(Cel::all([value.is_present(), Cel::any(alternatives)]))
}

/// `None` for a range or a duration.
fn satisfies(text: &Cel, term: &str) -> Option<Cel> {
    let with_rest =
        |operator| Some((operator, term.strip_prefix(operator)?.trim())).filter(|(_, rest)| !rest.is_empty());
    let (operator, operand) = [">=", "<=", ">", "<", "!"].into_iter().find_map(with_rest).unwrap_or(("==", term));
    let is_quantity = Quantity::parse(operand).is_some();
    let may_be_range = operand.starts_with(|c: char| c.is_ascii_digit() || "+-".contains(c)) && operand.contains('-');
    let test = match operator {
        _ if is_quantity => {
            let amount = |text: &Cel| Cel::call("quantity", [text]);
            let order = amount(text).method("compareTo", [&amount(&Cel::string(operand))]);
            Cel::all([
                Cel::call("isQuantity", [text]),
                order.relation(if operator == "!" { "==" } else { operator }, &Cel::number(0)),
            ])
        }
        _ if may_be_range || Duration::parse(operand).is_some() => return None,
        "==" | "!" => glob::matches(text, operand),
        _ => return None,
    };
    Some(if operator == "!" { test.negated() } else { test })
}
