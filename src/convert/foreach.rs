//! What generate and mutate rules share of `foreach`: the list, its variables and its preconditions.

use serde_json::json;

use super::{
    cel::Cel,
    expression::{preconditions, query},
    term::{Term, WhenAbsent},
    translator::{Meaning, Outcome, Translator},
    types::Type,
};
use crate::api::policy::{Any, ContextEntry, ForEach};

pub struct Header<'a> {
    pub list: &'a str,
    pub context: Option<&'a [ContextEntry]>,
    pub preconditions: Option<&'a Any>,
    /// Whether anything inside reads `elementIndex`. The loop then runs over the indices.
    pub reads_index: bool,
}

/// The elements, the variable by which the body knows each, and whether one passes the preconditions.
pub struct Elements {
    pub list: Cel,
    pub variable: Cel,
    pub passes: Cel,
}

impl<'a> Header<'a> {
    pub fn of_generate(each: &'a ForEach) -> Self {
        Self {
            list: each.list.as_deref().unwrap_or_default(),
            context: each.context.as_deref(),
            preconditions: each.preconditions.as_ref(),
            reads_index: json!(each).to_string().contains("elementIndex"),
        }
    }

    pub fn translate<T>(
        &self,
        translator: &mut Translator<'a>,
        body: impl FnOnce(&mut Translator<'a>) -> Outcome<T>,
    ) -> Outcome<(Elements, T)> {
        let (all, kind) = translator.under("list", |translator| self.all_elements(translator))?;
        let all = if translator.is_in_loop() || all.is_path() { all } else { translator.variable("elements", all) };
        let depth = translator.names.iter().filter(|(name, _)| name == "element").count();
        let outer_names = translator.names.len();
        let result = translator.in_loop(if self.reads_index { "index" } else { "element" }, |translator, variable| {
            let element = if self.reads_index { all.index(variable) } else { variable.clone() };
            let is_not_null = (kind == Type::AnyOrNull).then(|| element.is_not_null());
            let element = Term::new(element, if kind == Type::AnyOrNull { Type::Any } else { kind });
            for (name, term) in [("element", element), ("elementIndex", Term::new(variable.clone(), Type::Int))] {
                translator.names.push((format!("{name}{depth}"), Meaning::Given(term.clone().into())));
                translator.names.push((name.into(), Meaning::Given(term.into())));
            }
            translator.declare(self.context);
            let passes = Cel::all(is_not_null.into_iter().chain(preconditions::tests(
                translator,
                "preconditions",
                self.preconditions,
            )?));
            let list = if self.reads_index { Cel::call("lists.range", [&all.size()]) } else { all.clone() };
            Ok((Elements { list, variable: variable.clone(), passes }, body(translator)?))
        });
        translator.names.truncate(outer_names);
        result
    }

    fn all_elements(&self, translator: &mut Translator<'a>) -> Outcome<(Cel, Type)> {
        let found = query(translator, self.list, None)?;
        let Some(kind) = found.kind.item() else {
            // Anything but a list is the only element.
            let only = translator.nullable(found);
            return Ok((Cel::list([&only.value]), only.kind));
        };
        if found.kind.is_unknown() {
            translator.warn(
                "the new policy needs this to be a list, where the classic rule took anything else as one element",
            );
        }
        let all = if found.outcome() == Some(WhenAbsent::IsNull) {
            found.or_empty_list()
        } else {
            translator.required(found).value
        };
        Ok((all, kind))
    }
}
