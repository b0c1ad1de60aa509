//! The macros that bind names: comprehensions, `cel.bind` and the mappings of an optional.

use super::eval::{Evaluator, LogicalFold};
use super::library::sort_by_keys;
use super::tree::{Macro, MacroKind};
use super::val::{List, SLOT_BYTES, Val};
use crate::expr::Error;

/// One turn of a loop.
struct Turn {
    /// The index in a list, or the key in a map.
    key: Val,
    item: Val,
    /// What a loop with one variable binds: a list's item, or a map's key.
    alone: Val,
}

impl Evaluator<'_> {
    pub fn run_macro(&mut self, call: &Macro) -> Result<Val, Error> {
        let subject = self.pass(&call.subject)?;
        match call.kind {
            MacroKind::Bind => self.binding([subject], |inner| inner.pass(&call.body)),
            MacroKind::OptionalMap | MacroKind::OptionalFlatMap => self.map_optional(call, &subject),
            MacroKind::All | MacroKind::Exists => self.quantify(call, &subject),
            MacroKind::ExistsOne | MacroKind::Filter => self.filter(call, &subject),
            MacroKind::ToList | MacroKind::ToMap | MacroKind::ToEntries | MacroKind::SortBy => {
                self.transform(call, &subject)
            }
        }
    }

    fn binding<T>(&mut self, values: impl IntoIterator<Item = Val>, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.locals.len();
        self.locals.extend(values);
        let result = work(self);
        self.locals.truncate(outer);
        result
    }

    fn map_optional(&mut self, call: &Macro, subject: &Val) -> Result<Val, Error> {
        let Val::Optional(content) = subject else { return Err(refusal(call, "an optional", subject)) };
        let Some(content) = content.as_deref() else { return Ok(Val::Optional(None)) };
        self.budget.allocate(SLOT_BYTES)?;
        match self.binding([content.clone()], |inner| inner.value(&call.body))? {
            result if call.kind == MacroKind::OptionalMap => Val::optional(Some(result)),
            result @ Val::Optional(_) => Ok(result),
            other => Err(refusal(call, "its expression to give an optional", &other)),
        }
    }

    fn quantify(&mut self, call: &Macro, subject: &Val) -> Result<Val, Error> {
        let mut verdict = LogicalFold::new(call.kind == MacroKind::Exists);
        for turn in turns(call, subject)? {
            let outcome = self.binding(turn.bound(call), |inner| inner.condition(&call.body));
            if verdict.add(outcome, self.budget)? {
                break;
            }
        }
        verdict.result()
    }

    fn filter(&mut self, call: &Macro, subject: &Val) -> Result<Val, Error> {
        let mut kept = List::default();
        for turn in turns(call, subject)? {
            if self.binding(turn.bound(call), |inner| inner.condition(&call.body))? {
                kept.push(turn.alone, self.budget)?;
            }
        }
        Ok(if call.kind == MacroKind::ExistsOne { Val::Bool(kept.items().len() == 1) } else { kept.into() })
    }

    fn transform(&mut self, call: &Macro, subject: &Val) -> Result<Val, Error> {
        let mut results = List::default();
        let mut keys = Vec::new();
        for turn in turns(call, subject)? {
            let result = self.binding(turn.bound(call), |inner| match &call.filter {
                Some(filter) if !inner.condition(filter)? => Ok(None),
                _ => inner.pass(&call.body).map(Some),
            });
            if let Some(result) = result? {
                results.push(result, self.budget)?;
                keys.extend((call.kind == MacroKind::ToMap).then_some(turn.key));
            }
        }
        match (call.kind, subject) {
            (MacroKind::ToMap, _) => Val::map(keys.into_iter().zip(results.items().to_vec()).collect(), self.budget),
            (MacroKind::ToEntries, _) => self.merge(call, results.items()),
            (MacroKind::SortBy, Val::List(list)) => sort_by_keys(call.name, list.items(), results.items(), self.budget),
            (MacroKind::SortBy, other) => Err(refusal(call, "a list", other)),
            _ => Ok(results.into()),
        }
    }

    fn merge(&self, call: &Macro, maps: &[Val]) -> Result<Val, Error> {
        let mut entries = Vec::new();
        for map in maps {
            let Val::Map(map) = map else { return Err(refusal(call, "its expression to give a map", map)) };
            self.budget.allocate(map.entries().len() * SLOT_BYTES)?;
            entries.extend_from_slice(map.entries());
        }
        let count = entries.len();
        match Val::map(entries, self.budget)? {
            Val::Map(merged) if merged.entries().len() < count => {
                Err(Error::Type(format!("{}() gives the same key twice", call.name)))
            }
            merged => Ok(merged),
        }
    }
}

impl Turn {
    fn bound(&self, call: &Macro) -> impl Iterator<Item = Val> + use<> {
        let (first, second) = if call.binds_two { (&self.key, Some(&self.item)) } else { (&self.alone, None) };
        std::iter::once(first.clone()).chain(second.cloned())
    }
}

fn turns<'v>(call: &Macro, subject: &'v Val) -> Result<impl Iterator<Item = Turn> + use<'v>, Error> {
    let (items, entries): (&[Val], &[(Val, Val)]) = match subject {
        Val::List(list) => (list.items(), &[]),
        Val::Map(map) => (&[], map.entries()),
        other => return Err(refusal(call, "a list or a map", other)),
    };
    let of_item = |(index, item): (_, &Val)| Turn { key: Val::count(index), item: item.clone(), alone: item.clone() };
    let of_entry = |(key, item): &(Val, Val)| Turn { key: key.clone(), item: item.clone(), alone: key.clone() };
    Ok(items.iter().enumerate().map(of_item).chain(entries.iter().map(of_entry)))
}

fn refusal(call: &Macro, wanted: &str, found: &Val) -> Error {
    match found.present() {
        Ok(found) => Error::Type(format!("{}() needs {wanted}, not {}", call.name, found.type_name())),
        Err(not_found) => not_found,
    }
}
