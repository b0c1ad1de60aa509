//! What a strategic merge patch writes, as JSON patch operations.

use std::cmp::Reverse;

use serde_json::Value;

use super::{
    anchors,
    operations::{Operations, Phase, Place, value_for},
};
use crate::{
    convert::{
        cel::Cel,
        expression::templates,
        term::Term,
        translator::{Outcome, Translator},
        types::Type,
    },
    patch::{
        Key, Merging,
        tree::{DIRECTIVE, Directive, Field, Form, MapPatch, Patch, Reach},
    },
};

/// Whether it holds only conditions.
pub fn writes_nothing(patch: &Patch<'_>) -> bool {
    match &patch.form {
        Form::Scalar => false,
        Form::Map(map) => {
            map.directive == Directive::Merge
                && !map.is_literally_empty()
                && map.fields.iter().all(|field| writes_nothing(&field.patch))
        }
        Form::List(items) => {
            !items.is_empty() && items.iter().all(|item| item.reach() == Reach::Global || writes_nothing(item))
        }
    }
}

/// Whether it puts anything into a place that is absent.
fn creates(patch: &Patch<'_>) -> bool {
    match &patch.form {
        Form::Scalar => !patch.written.is_null(),
        Form::Map(map) => map_creates(map),
        Form::List(items) => items.is_empty() || items.iter().any(|item| item.reach() == Reach::Plain && creates(item)),
    }
}

fn map_creates(map: &MapPatch<'_>) -> bool {
    map.directive != Directive::Delete
        && (map.is_literally_empty() || map.fields.iter().any(|field| creates(&field.patch)))
}

/// The `fixed` fields say which element of a list this is, and are not written.
pub fn write_map(
    translator: &mut Translator<'_>,
    patch: &MapPatch<'_>,
    place: &Place<'_>,
    fixed: &[&str],
) -> Outcome<Operations> {
    let mut operations = if map_creates(patch) { place.ensure("{}") } else { Operations::default() };
    for field in patch.fields.iter().filter(|field| !fixed.contains(&field.key) && !writes_nothing(&field.patch)) {
        operations.append(translator.under(field.key, |translator| write_field(translator, field, place))?);
    }
    Ok(operations)
}

fn write_field(translator: &mut Translator<'_>, field: &Field<'_>, parent: &Place<'_>) -> Outcome<Operations> {
    let key = templates::key(translator, field.key)?;
    let place = parent.field(translator, &key)?;
    let operations = match &field.patch.form {
        Form::Scalar if field.patch.written.is_null() => place.remove(),
        Form::Scalar => {
            let value = place.value(translator, field.patch.written)?;
            if value.kind.is_map() || value.kind.is_list() || place.term.kind.is_map() || place.term.kind.is_list() {
                return Err(translator.refusal(
                    "a computed map or list is merged, which a JSONPatch cannot do: write out its keys, or use foreach",
                ));
            }
            if value.kind.is_unknown() && place.term.kind.is_unknown() {
                translator.warn("if this value is a map or a list, the classic rule merged it, and the new policy replaces the field");
            }
            Operations::one(Phase::Edits, place.add(value.value))
        }
        Form::Map(map) => match map.directive {
            Directive::Merge => write_map(translator, map, &place, &[])?,
            Directive::Delete => place.remove(),
            Directive::Replace => {
                Operations::one(Phase::Edits, place.add(whole(translator, &field.patch, &place.term)?.value))
            }
        },
        Form::List(items) => write_list(translator, &field.patch, items, &place)?,
    };
    Ok(if field.only_if_absent { operations.only_if(&place.term.is_present().negated()) } else { operations })
}

/// The patch as a value of its own, for a place where there is nothing to merge with.
fn whole(translator: &mut Translator<'_>, patch: &Patch<'_>, old: &Term) -> Outcome<Term> {
    fn data(value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(data).collect(),
            Value::Object(map) => map
                .iter()
                .filter(|(key, value)| *key != DIRECTIVE && !value.is_null())
                .map(|(key, value)| (key.clone(), data(value)))
                .collect(),
            scalar => scalar.clone(),
        }
    }
    let directives = patch.written.to_string().matches("\"$patch\"").count();
    if patch.reach() != Reach::Plain || directives > usize::from(patch.written.get(DIRECTIVE).is_some()) {
        return Err(
            translator.refusal("an anchor or a $patch stands in what is written whole: move it to a rule of its own")
        );
    }
    value_for(translator, old, &data(patch.written))
}

fn write_list(
    translator: &mut Translator<'_>,
    patch: &Patch<'_>,
    items: &[Patch<'_>],
    place: &Place<'_>,
) -> Outcome<Operations> {
    let merging = place.shape.merging();
    let of_reach = |reach| items.iter().enumerate().filter(move |(_, item)| item.reach() == reach);
    let data: Vec<_> = of_reach(Reach::Plain).collect();
    let templates: Vec<_> = of_reach(Reach::Local).filter(|(_, item)| !writes_nothing(item)).collect();
    let is_replaced = matches!(merging, Merging::Replace);
    if is_replaced && !place.shape.is_atomic_list() && (items.is_empty() || !data.is_empty()) {
        return Err(translator
            .refusal("how this list merges depends on its kind's schema: say what is meant with patchesJson6902"));
    }
    if is_replaced && of_reach(Reach::Local).next().is_none() {
        return Ok(Operations::one(Phase::Edits, place.add(whole(translator, patch, &place.term)?.value)));
    }
    let deletes = |item: &Patch<'_>| item.as_map().is_some_and(|map| map.directive != Directive::Merge);
    let must_be_alone = !templates.is_empty() || data.iter().any(|(_, item)| deletes(item));
    if (must_be_alone && templates.len() + data.len() > 1) || items.iter().any(|item| item.list_directive().is_some()) {
        return Err(translator.refusal(
            "an element with an anchor or a $patch is carried over only as the one that writes to its list: \
             give the others a rule of their own",
        ));
    }
    let kind =
        place.term.kind.item().ok_or_else(|| translator.refusal("the target has no list here: correct the patch"))?;
    let all = place.term.or_empty_list();
    let all = if translator.is_in_loop() || all.is_path() { all } else { translator.variable_for_field(all) };
    let keys = if let Merging::ByKey(keys) = merging { keys } else { Vec::new() };
    let list = List { place, all, kind, keys };

    let mut operations = if creates(patch) && !items.is_empty() { place.ensure("[]") } else { Operations::default() };
    // Each new element goes first, so the last is written first.
    for (index, item) in templates.into_iter().chain(data.into_iter().rev()) {
        operations.append(translator.under(&format!("[{index}]"), |translator| list.write(translator, item))?);
    }
    Ok(operations)
}

struct List<'l, 's> {
    place: &'l Place<'s>,
    /// Its elements, or none if it is absent.
    all: Cel,
    /// Of an element.
    kind: Type,
    keys: Vec<Key<'s>>,
}

impl List<'_, '_> {
    fn write(&self, translator: &mut Translator<'_>, item: &Patch<'_>) -> Outcome<Operations> {
        if item.written.to_string().replace(' ', "").contains("{{@}}") {
            translator.warn(
                "{{ @ }} read the element at this position in the target's list, and now reads the one that is patched",
            );
        }
        let is_template = item.reach() == Reach::Local;
        let mut operations = match item.as_map() {
            Some(map) if is_template || !self.keys.is_empty() => self.edit(translator, item, map)?,
            _ => Operations::default(),
        };
        if !is_template && creates(item) {
            let first =
                self.place.element(&Term::text("0"), Term::new(self.all.index(&Cel::number(0)), self.kind.clone()));
            let value = whole(translator, item, &first.term)?.value;
            let is_there = match item.as_map().filter(|_| !self.keys.is_empty()) {
                None => value.relation("in", &self.all),
                Some(map) => translator.in_loop("item", |translator, variable| {
                    let is_it = self.has_keys(translator, map, &Term::new(variable.clone(), self.kind.clone()), false);
                    is_it.map(|test| self.all.each("exists", variable, &test))
                })?,
            };
            operations.append(Operations::one(self.shifts(), first.add(value)).only_if(&is_there.negated()));
        }
        Ok(operations)
    }

    fn shifts(&self) -> Phase {
        Phase::Shifts(Reverse(self.place.depth))
    }

    /// Writes to each element that the item picks.
    fn edit(&self, translator: &mut Translator<'_>, item: &Patch<'_>, map: &MapPatch<'_>) -> Outcome<Operations> {
        let is_in_foreach = translator.names.iter().any(|(name, _)| name == "element");
        translator.in_loop("i", |translator, index| {
            let term = Term::new(self.all.index(index), self.kind.clone());
            let element = self.place.element(&Term::new(index.clone(), Type::Int), term);
            let is_template = item.reach() == Reach::Local;
            let picks = Cel::all([
                self.has_keys(translator, map, &element.term, is_template)?,
                anchors::test(translator, map, &element.term)?,
            ]);
            let picked = Cel::call("lists.range", [&self.all.size()]).each("filter", index, &picks);
            let fixed: Vec<&str> =
                if self.keys.is_empty() { vec!["name"] } else { self.keys.iter().map(|key| key.name).collect() };
            Ok(match map.directive {
                Directive::Delete if is_in_foreach => {
                    return Err(translator.refusal(
                        "deleting elements in a foreach shifts the others: pick them with one anchor instead",
                    ));
                }
                Directive::Delete => Operations::one(self.shifts(), element.operation("remove", None))
                    .for_each(&picked.method("reverse", []), index),
                Directive::Replace if is_template => {
                    return Err(translator
                        .refusal("$patch: replace beside an anchor is not carried over: name the element by its key"));
                }
                Directive::Replace => Operations::one(
                    Phase::Edits,
                    element.operation("replace", Some(("value", whole(translator, item, &element.term)?.value))),
                )
                .for_each(&picked, index),
                Directive::Merge => {
                    let edits = write_map(translator, map, &element, &fixed)?;
                    if is_in_foreach { edits } else { edits.in_phase(Phase::Edits) }.for_each(&picked, index)
                }
            })
        })
    }

    /// Whether an element has the keys that the item gives. An item with anchors picks by any key but `name`.
    fn has_keys(
        &self,
        translator: &mut Translator<'_>,
        item: &MapPatch<'_>,
        element: &Term,
        is_template: bool,
    ) -> Outcome<Cel> {
        let mut tests = Vec::new();
        for key in self.keys.iter().filter(|key| !is_template || key.name != "name") {
            let found = element.field(key.name).unwrap_or_else(Term::null);
            let given = item.fields.iter().find(|field| field.key == key.name && !field.only_if_absent);
            let wanted = match (given, key.default) {
                (Some(given), _) => {
                    translator.under(key.name, |translator| value_for(translator, &found, given.patch.written))?
                }
                (None, _) if is_template => continue,
                (None, Some(default)) => Term::text(default),
                (None, None) => {
                    return Err(translator.refusal(format!("the element lacks its key, {}: add it", key.name)));
                }
            };
            if found.kind.is_number() && wanted.kind.is_text() {
                return Err(
                    translator.refusal(format!("{} is a number, and is given as text: remove the quotes", key.name))
                );
            }
            tests.push(found.or_value(&key.default.map_or(Cel::atom("null"), Cel::string)).equals(&wanted.value));
        }
        Ok(Cel::all(tests))
    }
}
