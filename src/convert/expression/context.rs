//! Context entries, which become `spec.variables`.

use serde_json::Value;

use super::{lookups, query::query, request, templates};
use crate::{
    api::policy::{Any, ContextEntry, Variable},
    convert::{
        cel::Cel,
        term::{Term, WhenAbsent},
        translator::{Meaning, Outcome, Translator, as_classic},
        types::Type,
    },
};

/// What a name at the start of an expression stands for.
pub fn named(translator: &mut Translator<'_>, name: &str) -> Outcome<Term> {
    let found = translator.names.iter().enumerate().rfind(|(_, (known, _))| known == name);
    let (position, entry, field, is_in_loop) = match found {
        None => return request::given(translator, name),
        Some((_, (_, Meaning::Given(term)))) => return Ok(Term::clone(term)),
        Some((position, (_, Meaning::Entry { entry, field, is_in_loop }))) => {
            (position, *entry, field.clone(), *is_in_loop)
        }
    };
    let is_variable = translator.may_use_variables && !is_in_loop;
    let key = (field.clone(), is_variable);
    if let Some(term) = translator.translated_entries.get(&key) {
        return Ok(term.clone());
    }
    // An entry sees only the names before it.
    let later = translator.names.split_off(position);
    let term = translator.at(&field, |translator| {
        let term = templates::with_here(translator, None, |translator| value_of(translator, entry))?;
        if !is_variable && term.value.text().contains("random(") {
            return Err(translator.refusal(
                "in preconditions and in foreach a CEL policy has no variables, so each use would draw another random \
                 value: call random() where its result is written",
            ));
        }
        Ok(term)
    });
    translator.names.extend(later);
    let term = term?;
    let reference = match &term.absence {
        _ if !is_variable => term,
        Some(absence) => Term::of_optional(translator.variable(name, absence.optional.clone()), term.kind),
        None => Term { value: translator.variable(name, term.value), ..term },
    };
    translator.translated_entries.insert(key, reference.clone());
    Ok(reference)
}

fn value_of(translator: &mut Translator<'_>, entry: &ContextEntry) -> Outcome<Term> {
    if let Some(variable) = &entry.variable {
        return translator.under("variable", |translator| of_variable(translator, variable));
    }
    if let Some(name) = &entry.config_map {
        return translator.under("configMap", |translator| lookups::config_map(translator, name));
    }
    if let Some(call) = &entry.api_call {
        return translator.under("apiCall", |translator| {
            let reply = lookups::api_call(translator, call)?;
            let found = searched(translator, call.jmes_path.as_deref(), reply.clone().present())?;
            let Some(default) = default_of(translator, call.default.as_ref())? else {
                return Ok(loaded(translator, found));
            };
            // The default stands in for an object or a key that is absent, but not for null.
            let found = match found.outcome() {
                Some(WhenAbsent::Fails) => Term::new(found.or_value(&default.value), found.kind.or(&default.kind)),
                _ => translator.nullable(found),
            };
            let chosen = if found.kind.agrees_with(&default.kind) { found.value } else { found.value.dynamic() };
            Ok(Term::new(reply.is_present().choose(&chosen, &default.value), found.kind.or(&default.kind)))
        });
    }
    let reference = entry.global_reference.as_ref().map_or(&Value::Null, |reference| &reference.0);
    translator.under("globalReference", |translator| {
        let data = lookups::global_context(translator, reference["name"].as_str().unwrap_or_default())?;
        let found = searched(translator, reference["jmesPath"].as_str(), data)?;
        Ok(loaded(translator, found))
    })
}

/// An entry that fails to load fails the rule, whatever stands around its name. One that is null does not.
fn loaded(translator: &mut Translator<'_>, term: Term) -> Term {
    if term.outcome() == Some(WhenAbsent::IsNull) { term } else { translator.required(term) }
}

fn searched(translator: &mut Translator<'_>, path: Option<&str>, data: Term) -> Outcome<Term> {
    match path.filter(|path| !path.is_empty()) {
        Some(path) => translator.under("jmesPath", |translator| query(translator, path, Some(&data))),
        None => Ok(data),
    }
}

fn default_of(translator: &mut Translator<'_>, default: Option<&Any>) -> Outcome<Option<Term>> {
    let translate = |translator: &mut Translator<'_>, value| templates::document(translator, value).map(Term::present);
    default.map(|default| translator.under("default", |translator| translate(translator, &default.0))).transpose()
}

fn of_variable(translator: &mut Translator<'_>, variable: &Variable) -> Outcome<Term> {
    let found = match (&variable.value, variable.jmes_path.as_deref()) {
        (Some(value), path) => {
            let value = translator.under("value", |translator| templates::document(translator, &value.0))?;
            searched(translator, path, value)?
        }
        (None, path) => translator.under("jmesPath", |translator| query(translator, path.unwrap_or_default(), None))?,
    };
    // Without a default, null is an error here as it is in CEL.
    let Some(default) = default_of(translator, variable.default.as_ref())? else { return Ok(found.present()) };
    let written = serde_json::json!([variable.value, variable.jmes_path]).to_string();
    let nests = variable.jmes_path.as_deref().is_some_and(|path| path.contains("{{"));
    if nests
        || written.contains('(')
        || (variable.value.is_some() && found.absence.is_none() && found.literal.is_none())
    {
        translator
            .warn("its default also covered an expression that fails, and in the new policy covers only an absent key");
    }
    let found = as_classic(found);
    let is_empty = matches!(default.value.text(), "[]" | "{}");
    let kind = match found.kind.or(&default.kind) {
        _ if is_empty && found.kind.is_list() && default.kind.is_list() => found.kind.clone(),
        _ if is_empty && found.kind.is_map() && default.kind.is_map() => {
            Type::map(found.kind.any_field().unwrap_or(Type::Any))
        }
        common => common,
    };
    if found.kind == Type::AnyOrNull {
        let value = found.or_null();
        return Ok(Term::new(value.equals(&Cel::atom("null")).choose(&default.value, &value), Type::Any));
    }
    Ok(Term::new(found.or_value(&default.value), kind))
}
