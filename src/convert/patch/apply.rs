//! A strategic merge patch as an ApplyConfiguration, where that has the same result.

use serde_json::Value;

use super::{operations::value_for, strategic::writes_nothing};
use crate::{
    convert::{
        cel::{Cel, is_identifier},
        expression::templates,
        term::Term,
        translator::{Outcome, Translator},
        types::Type,
    },
    patch::tree::{Directive, Field, Form, MapPatch},
};

/// Maps of text whose keys have owners of their own, so that one can be set without the others.
const GRANULAR_MAPS: [&str; 3] = ["labels", "annotations", "data"];
/// No built-in kind makes a struct of one of these names atomic.
const GRANULAR_STRUCTS: [&str; 5] = ["metadata", "spec", "template", "jobTemplate", "securityContext"];

/// `None` if it takes a JSONPatch.
pub fn configuration(translator: &mut Translator<'_>, patch: &MapPatch<'_>, target: &Term) -> Outcome<Option<Cel>> {
    if written_fields(patch).next().is_none() || !is_plain(patch, target) {
        return Ok(None);
    }
    object(translator, patch, target, "Object").map(Some)
}

fn written_fields<'m, 'p>(patch: &'m MapPatch<'p>) -> impl Iterator<Item = &'m Field<'p>> {
    patch.fields.iter().filter(|field| !writes_nothing(&field.patch))
}

fn is_plain(patch: &MapPatch<'_>, place: &Term) -> bool {
    let is_plain_field = |field: &Field<'_>| {
        let Some(inner) = place.field(field.key) else { return false };
        let has_name = matches!(place.kind, Type::Map(_)) || is_identifier(field.key);
        let is_scalar = inner.kind.is_text() || inner.kind.is_number() || inner.kind == Type::Bool;
        has_name
            && match &field.patch.form {
                Form::Scalar if matches!(inner.kind, Type::Map(_)) => {
                    let is_computed = field.patch.written.as_str().is_some_and(|text| text.starts_with("{{"));
                    is_computed && !field.only_if_absent && GRANULAR_MAPS.contains(&field.key)
                }
                Form::Scalar => is_scalar && *field.patch.written != Value::Null,
                Form::List(_) => false,
                Form::Map(map) => {
                    let names: &[&str] =
                        if matches!(inner.kind, Type::Map(_)) { &GRANULAR_MAPS } else { &GRANULAR_STRUCTS };
                    !field.only_if_absent
                        && !map.is_literally_empty()
                        && names.contains(&field.key)
                        && is_plain(map, &inner)
                }
            }
    };
    patch.directive == Directive::Merge && written_fields(patch).all(is_plain_field)
}

fn object(translator: &mut Translator<'_>, patch: &MapPatch<'_>, place: &Term, type_name: &str) -> Outcome<Cel> {
    let mut entries = Vec::new();
    for field in written_fields(patch) {
        entries.push(translator.under(field.key, |translator| {
            let key = templates::key(translator, field.key)?;
            let old = place.entry(&key).unwrap_or_else(Term::null);
            let value = match field.patch.as_map() {
                Some(map) => {
                    Term::new(object(translator, map, &old, &format!("{type_name}.{}", field.key))?, Type::Any)
                }
                None => value_for(translator, &old, field.patch.written)?,
            };
            let is_computed_map = field.patch.as_map().is_none() && matches!(old.kind, Type::Map(_));
            if is_computed_map && !matches!(&value.kind, Type::Map(inner) if inner.is_text()) {
                translator.warn(
                    "the new policy needs every value of this map to be text, where the classic rule took null to remove \
                     a key, and wrote a number in a label or an annotation as text",
                );
            }
            Outcome::Ok((
                key,
                if field.only_if_absent { Term::new(old.or_value(&value.value), value.kind) } else { value },
            ))
        })?);
    }
    if matches!(place.kind, Type::Map(_)) {
        return Ok(translator.map(entries).value);
    }
    Ok(Cel::braces(
        type_name,
        entries.into_iter().map(|(key, value)| (key.as_str().unwrap_or_default().to_owned(), value.value)),
    ))
}
