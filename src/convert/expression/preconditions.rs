//! `preconditions`, as named conditions.

use serde_json::Value;

use super::{operators, templates};
use crate::{
    api::{object::items, policy::Any},
    convert::{
        cel::{Cel, is_identifier},
        term::{Term, WhenAbsent},
        translator::{Outcome, Translator},
        types::Type,
    },
};

/// The tests that must all hold: one for the whole of `any`, and one for each condition of `all`.
pub fn tests(translator: &mut Translator<'_>, field: &str, written: Option<&Any>) -> Outcome<Vec<Cel>> {
    translator.under(field, |translator| groups(translator, written, false))
}

/// Likewise for a target's own preconditions, under which a target that lacks a key is skipped.
pub fn tests_of_target(translator: &mut Translator<'_>, written: Option<&Any>) -> Outcome<Vec<Cel>> {
    translator.under("preconditions", |translator| groups(translator, written, true))
}

fn groups(translator: &mut Translator<'_>, written: Option<&Any>, skips_target: bool) -> Outcome<Vec<Cel>> {
    let written = written.map_or(&Value::Null, |written| &written.0);
    let conditions = |translator: &mut Translator<'_>, list: &Value| -> Outcome<Vec<Cel>> {
        let one = |(index, item)| {
            translator.under(&format!("[{index}]"), |translator| condition(translator, item, skips_target))
        };
        items(list).iter().enumerate().map(one).collect()
    };
    if written.is_array() {
        return conditions(translator, written);
    }
    let mut tests = Vec::new();
    if !written["any"].is_null() {
        if skips_target && items(&written["any"]).len() > 1 {
            translator.warn(
                "a target that lacked a key under any was skipped, and is now patched if a later condition holds",
            );
        }
        tests.push(Cel::any(translator.under("any", |translator| conditions(translator, &written["any"]))?));
    }
    tests.extend(translator.under("all", |translator| conditions(translator, &written["all"]))?);
    Ok(tests)
}

fn condition(translator: &mut Translator<'_>, written: &Value, skips_target: bool) -> Outcome<Cel> {
    let mut side = |name| translator.under(name, |translator| templates::document(translator, &written[name]));
    let (key, value) = (side("key")?, side("value")?);
    // Only a path can be tested for absence. What is computed from one fails without it.
    let is_path = |side: &Term| side.absence.is_some() || side.value.text().split('.').all(is_identifier);
    let is_skipped = |side: &Term| skips_target && side.value.text().starts_with("object.") && is_path(side);
    let reads_target =
        |name: &str, side: &Term| skips_target && written[name].to_string().contains("target.") && !is_skipped(side);
    if reads_target("key", &key) || reads_target("value", &value) {
        translator.warn(
            "a target that lacks a key which this reads was skipped, and now fails unless the key has a default with ||",
        );
    }
    let key = if is_skipped(&key) { key.lenient() } else { key };
    let operator = written["operator"].as_str().unwrap_or_default();
    // Nothing is in null, and nothing is outside it either.
    let is_null_false = operator.ends_with("In");
    let is_false_if_absent = match value.outcome() {
        Some(WhenAbsent::Fails) => is_skipped(&value),
        Some(WhenAbsent::IsNull) => is_null_false,
        Some(WhenAbsent::FailsOrIsNull) => is_skipped(&value) && is_null_false,
        None => false,
    };
    let (has_value, value) =
        if is_false_if_absent { (value.is_present(), value.present()) } else { (Cel::boolean(true), value) };
    // A key that is null is false under every operator.
    let (has_key, key) = match key.outcome() {
        Some(WhenAbsent::IsNull) => (key.is_present(), key.present()),
        _ => (Cel::boolean(true), translator.under("key", |translator| translator.required(key))),
    };
    let is_not_null = (key.kind == Type::AnyOrNull).then(|| key.value.is_not_null());
    let test = operators::test(translator, operator, &key, value)?;
    Ok(Cel::all([has_key, has_value].into_iter().chain(is_not_null).chain([test])))
}
