//! What is kept while one rule is translated: the names in scope, the variables made so far, and the warnings.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    cel::{Cel, is_identifier},
    term::{Term, WhenAbsent},
    triggers::Triggers,
    types::Type,
};
use crate::{
    api::policy::ContextEntry,
    policy::{Catalog, Family, Problem},
};

/// `||` repeats its operand, so nesting it could otherwise take any amount of memory.
const MAX_EXPRESSION_BYTES: usize = 32 << 10;

pub type Outcome<T> = Result<T, Problem>;

/// What a name means to a classic expression.
#[derive(Clone)]
pub enum Meaning<'a> {
    Given(Box<Term>),
    /// It is translated when it is first read, since that is when it would load.
    Entry {
        entry: &'a ContextEntry,
        field: String,
        is_in_loop: bool,
    },
}

pub struct Translator<'a> {
    pub catalog: &'a Catalog,
    pub triggers: &'a Triggers,
    /// Of the policy that is being written.
    pub family: Family,
    /// Empty for a cluster-wide policy.
    pub namespace: &'a str,
    /// The innermost is last.
    pub names: Vec<(String, Meaning<'a>)>,
    /// What `{{ @ }}` stands for.
    pub here: Option<Term>,
    /// False where Kyverno does not let an expression read `variables`.
    pub may_use_variables: bool,
    pub variables: Vec<(String, Cel)>,
    /// The context entries that have been read, by field and by whether they became variables.
    pub translated_entries: BTreeMap<(String, bool), Term>,
    pub warnings: Vec<Problem>,
    /// The classic field that is being translated.
    field: String,
    /// How many macros lie around what is being translated.
    loops: usize,
}

impl<'a> Translator<'a> {
    pub fn new(catalog: &'a Catalog, triggers: &'a Triggers, family: Family, namespace: &'a str) -> Self {
        let (names, here, variables, translated_entries, warnings, field) = Default::default();
        let (may_use_variables, loops) = (true, 0);
        Self {
            catalog,
            triggers,
            family,
            namespace,
            names,
            here,
            may_use_variables,
            variables,
            translated_entries,
            warnings,
            field,
            loops,
        }
    }

    pub fn generates(&self) -> bool {
        self.family == Family::Generating
    }

    pub fn refusal(&self, message: impl Into<String>) -> Problem {
        Problem::at(&self.field, message.into())
    }

    /// Each difference is said once, at the first field that has it.
    pub fn warn(&mut self, message: impl Into<String>) {
        let warning = self.refusal(message);
        if self.warnings.iter().all(|earlier| earlier.message != warning.message) {
            self.warnings.push(warning);
        }
    }

    /// Runs `work` on a field of the rule.
    pub fn at<T>(&mut self, field: &str, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.field, field.into());
        let result = work(self);
        self.field = outer;
        result
    }

    /// Runs `work` on a part of the present field: a key, or an index in brackets.
    pub fn under<T>(&mut self, part: &str, work: impl FnOnce(&mut Self) -> T) -> T {
        self.at(&self.field_of(part), work)
    }

    pub fn field_of(&self, part: &str) -> String {
        let separator = if self.field.is_empty() || part.starts_with('[') { "" } else { "." };
        format!("{}{separator}{part}", self.field)
    }

    /// Runs `work` inside a macro, with a variable that hides no outer one.
    pub fn in_loop<T>(&mut self, name: &str, work: impl FnOnce(&mut Self, &Cel) -> T) -> T {
        self.loops += 1;
        let variable = Cel::atom(if self.loops > 1 { format!("{name}{}", self.loops) } else { name.into() });
        let result = work(self, &variable);
        self.loops -= 1;
        result
    }

    pub fn is_in_loop(&self) -> bool {
        self.loops > 0
    }

    /// Brings a `context` into scope.
    pub fn declare(&mut self, entries: Option<&'a [ContextEntry]>) {
        for (index, entry) in entries.unwrap_or_default().iter().enumerate() {
            let (field, is_in_loop) = (self.field_of(&format!("context[{index}]")), self.is_in_loop());
            self.names.push((entry.name.clone(), Meaning::Entry { entry, field, is_in_loop }));
        }
    }

    /// Adds an entry to `spec.variables`, under a name like the wanted one, and gives the expression that reads it.
    pub fn variable(&mut self, wanted: &str, expression: Cel) -> Cel {
        // Two calls of `random` draw two values.
        let is_same = |(_, known): &&(String, Cel)| *known == expression && !known.text().contains("random(");
        if let Some((name, _)) = self.variables.iter().find(is_same) {
            return Cel::atom(format!("variables.{name}"));
        }
        let stem = camel_case(wanted);
        let mut names = (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}{number}") });
        let name = names.find(|name| self.variables.iter().all(|(taken, _)| taken != name)).unwrap_or_default();
        self.variables.push((name.clone(), expression));
        Cel::atom(format!("variables.{name}"))
    }

    /// Likewise, named after the field that is being translated.
    pub fn variable_for_field(&mut self, expression: Cel) -> Cel {
        let name = self.field.rsplit('.').next().unwrap_or_default().to_owned();
        self.variable(&name, expression)
    }

    pub fn check_size(&self, term: Term) -> Outcome<Term> {
        if term.value.text().len().max(term.optional().text().len()) > MAX_EXPRESSION_BYTES {
            let limit = MAX_EXPRESSION_BYTES >> 10;
            return Err(
                self.refusal(format!("in CEL it would be longer than {limit} KiB: split it into context variables"))
            );
        }
        Ok(term)
    }

    /// For a place that needs a value. CEL fails there without one, where the classic rule may have gone on.
    pub fn required(&mut self, term: Term) -> Term {
        if matches!(term.outcome(), Some(WhenAbsent::IsNull | WhenAbsent::FailsOrIsNull)) {
            self.warn(
                "where this finds nothing, the classic rule goes on with null and the new policy fails: \
                 give it a default with || if that can happen",
            );
        }
        term.present()
    }

    /// For a place that takes null too.
    pub fn nullable(&mut self, term: Term) -> Term {
        match term.outcome() {
            Some(WhenAbsent::IsNull) => {
                Term { literal: term.literal.clone(), ..Term::new(term.or_null(), Type::AnyOrNull) }
            }
            _ => as_classic(self.required(term)),
        }
    }

    /// The items of a list or map literal. In a MutatingPolicy, Kyverno wants them to have one type.
    pub fn uniform(&self, items: &[Term]) -> Vec<Cel> {
        let first = items.first().map(|item| &item.kind);
        let is_like_first = |item: &Term| {
            item.literal.is_some() && !item.kind.is_unknown() && first.is_some_and(|kind| kind.agrees_with(&item.kind))
        };
        let is_uniform = self.generates() || items.len() < 2 || items.iter().all(is_like_first);
        items.iter().map(|item| if is_uniform { item.value.clone() } else { item.value.dynamic() }).collect()
    }

    pub fn list(&self, items: &[Term]) -> Term {
        let kind = Type::list(Type::common(items.iter().map(|item| &item.kind)));
        let literal = items.iter().map(|item| item.literal.clone()).collect::<Option<Value>>();
        Term { literal, is_never_empty: !items.is_empty(), ..Term::new(Cel::list(&self.uniform(items)), kind) }
    }

    pub fn map(&self, entries: Vec<(Term, Term)>) -> Term {
        let (keys, values): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
        let entries = || keys.iter().zip(&values);
        let fields: Option<_> =
            entries().map(|(key, value)| Some((key.as_str()?.into(), value.kind.clone()))).collect();
        let kind = fields.map_or_else(|| Type::map(Type::common(values.iter().map(|value| &value.kind))), Type::Record);
        let literal =
            entries().map(|(key, value)| Some((key.as_str()?, value.literal.clone()?))).collect::<Option<Value>>();
        let value = Cel::braces("", self.uniform(&keys).into_iter().zip(self.uniform(&values)));
        Term { literal, is_never_empty: !keys.is_empty(), ..Term::new(value, kind) }
    }

    /// A value that holds no placeholder.
    pub fn literal(&mut self, value: &Value) -> Term {
        let mut member = |value| {
            let term = self.literal(value);
            self.nullable(term)
        };
        let scalar =
            |cel, kind| Term { literal: Some(value.clone()), is_never_empty: *value != false, ..Term::new(cel, kind) };
        match value {
            Value::Null => Term::null(),
            Value::Bool(flag) => scalar(Cel::boolean(*flag), Type::Bool),
            Value::Number(number) => {
                scalar(Cel::number(number), if number.is_f64() { Type::Number } else { Type::Int })
            }
            Value::String(text) => Term::text(text),
            Value::Array(items) => {
                let items: Vec<_> = items.iter().map(member).collect();
                self.list(&items)
            }
            Value::Object(map) => {
                let entries = map.iter().map(|(key, value)| (Term::text(key), member(value))).collect();
                self.map(entries)
            }
        }
    }

    /// The value as it appears inside text.
    pub fn as_text(&mut self, term: Term) -> Term {
        let term = as_classic(self.required(term));
        let converted = |function, kind| Term::never_empty(Cel::call(function, [&term.value]), kind);
        match (&term.kind, &term.literal) {
            (Type::Name | Type::Text, _) => term,
            (_, Some(scalar @ (Value::Bool(_) | Value::Number(_)))) => Term::text(&scalar.to_string()),
            (Type::Bool | Type::Int | Type::Number, _) => converted("string", Type::Name),
            (Type::Any | Type::AnyOrNull, _) if !term.value.is_path() => {
                let is_string = Cel::call("type", [&term.value]).equals(&Cel::atom("string"));
                Term::new(is_string.choose(&term.value, &Cel::call("json.marshal", [&term.value])), Type::Text)
            }
            // A field that goes into text is nearly always a scalar, and is not worth that test.
            (Type::Any | Type::AnyOrNull, _) => {
                self.warn(
                    "this goes into text, and its type is not known. If it is a list or a map, the new policy fails: \
                     write json.marshal() in the place of string()",
                );
                Term::new(Cel::call("string", [&term.value]), Type::Text)
            }
            _ => converted("json.marshal", Type::Text),
        }
    }
}

/// A time as the text that a classic rule has for it. Anything else is as it was.
pub fn as_classic(term: Term) -> Term {
    if term.kind == Type::Time { Term::never_empty(Cel::call("string", [&term.value]), Type::Name) } else { term }
}

/// `team-name` and `example.com/team-name` become `teamName`.
fn camel_case(text: &str) -> String {
    let words = text.rsplit('/').next().unwrap_or(text).split(|c: char| !c.is_ascii_alphanumeric());
    let mut name = String::new();
    for word in words {
        let mut letters = word.chars();
        name.extend(letters.next().map(|first| if name.is_empty() { first } else { first.to_ascii_uppercase() }));
        name.extend(letters);
    }
    if is_identifier(&name) && name != "namespace" { name } else { camel_case(&format!("the {name}")) }
}
