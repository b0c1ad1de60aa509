//! JMESPath in CEL.

use serde_json::Value;

use super::{context, functions, request, templates};
use crate::{
    convert::{
        cel::Cel,
        term::{Absence, Term, WhenAbsent},
        translator::{Outcome, Translator, as_classic},
        types::Type,
    },
    expr::{
        ast::{Comparator, Items, KeyFunction, Node, Projection},
        written::{self, Expression},
    },
};

/// Translates an expression over `data`, or without that over the rule's variables.
pub fn query(translator: &mut Translator<'_>, text: &str, data: Option<&Term>) -> Outcome<Term> {
    let Expression { root, gaps } = Expression::parse(text).map_err(|error| translator.refusal(error.to_string()))?;
    let gaps = gaps.iter().map(|body| templates::placeholder(translator, body)).collect::<Outcome<_>>()?;
    Query { translator, gaps }.term(&root, data)
}

struct Query<'t, 'a> {
    translator: &'t mut Translator<'a>,
    /// The placeholders that are nested in the expression.
    gaps: Vec<Term>,
}

/// What `@` stands for. `None` is the rule's variables.
type Current<'c> = Option<&'c Term>;

impl Query<'_, '_> {
    fn refuse<T>(&self, message: &str) -> Outcome<T> {
        Err(self.translator.refusal(message))
    }

    fn always_null<T>(&self, needs: &str) -> Outcome<T> {
        self.refuse(&format!("a step of the expression needs {needs} and never gets one, so it gives null: correct it"))
    }

    fn term(&mut self, node: &Node, current: Current<'_>) -> Outcome<Term> {
        let term = match (node, current) {
            (Node::Current, Some(current)) => current.clone(),
            (Node::Current, None) => return self.refuse("it uses all variables as one value: start from a name"),
            (Node::Literal(value), _) => self.literal(value)?,
            (Node::Field { name, .. }, None) => context::named(self.translator, name)?,
            (Node::Field { name, .. }, Some(current)) => {
                let key = templates::unmarked(self.translator, name, &self.gaps)?;
                current.entry(&key).map_or_else(|| self.always_null("a map"), Ok)?
            }
            (Node::Index(index), _) => self.index(*index, current)?,
            (Node::Select(left, right), _) => match (&**left, &**right, current) {
                (Node::Field { name, .. }, Node::Field { name: field, .. }, None) if &**name == "request" => {
                    request::field(self.translator, field)?
                }
                // The parser nests a chain to the right where it has an index.
                (Node::Field { name, .. }, Node::Select(first, rest), None) if &**name == "request" => {
                    self.term(&Node::Select(Node::Select(left.clone(), first.clone()).into(), rest.clone()), None)?
                }
                _ => {
                    let left = self.term(left, current)?;
                    self.term(right, Some(&left))?
                }
            },
            (Node::Pipe(left, right), _) => {
                let left = self.term(left, current)?.lenient();
                self.term(right, Some(&left))?.lenient()
            }
            (Node::Project(projection), _) => self.project(projection, current)?,
            (Node::List(_) | Node::Map(_), _) => self.multi_select(node, current)?,
            (Node::Or(left, right), _) => self.or(left, right, current)?,
            (Node::And(left, right), _) => self.and(left, right, current)?,
            (Node::Not(_) | Node::Compare(..), _) => Term::new(self.test(node, current)?, Type::Bool),
            (Node::Call(function, arguments), _) => {
                let arguments =
                    arguments.iter().map(|argument| self.term(argument, current)).collect::<Outcome<_>>()?;
                functions::call(self.translator, function.name, arguments)?
            }
            (Node::CallWithKey { function: KeyFunction::Map, list, key }, _) => {
                let list = self.term(list, current)?;
                let Some(item) = list.kind.item() else { return self.always_null("a list") };
                let (variable, each) = self.for_item(item, |query, item| query.member(key, Some(item)))?;
                Term::new(list.value.each("map", &variable, &each.value), Type::list(each.kind))
            }
            (Node::CallWithKey { function, .. }, _) => {
                return self
                    .refuse(&format!("{}() is not carried over: write it with sortBy() in CEL", function.name()));
            }
        };
        self.translator.check_size(term)
    }

    fn literal(&mut self, value: &Value) -> Outcome<Term> {
        match value {
            Value::String(text) => templates::unmarked(self.translator, text, &self.gaps),
            _ if written::is_marked(&value.to_string()) => {
                self.refuse("a JSON literal has a placeholder: build the value with [ ] or { } instead")
            }
            _ => Ok(self.translator.literal(value)),
        }
    }

    fn index(&mut self, index: i32, current: Current<'_>) -> Outcome<Term> {
        let list = self.term(&Node::Current, current)?;
        let position = match written::gap_of_index(index).and_then(|gap| self.gaps.get(gap)).cloned() {
            Some(gap) if gap.kind == Type::Int => self.translator.required(gap).value,
            Some(gap) => Cel::call("int", [&self.translator.required(gap).value]),
            None if index < 0 => list.or_empty_list().size().arithmetic("-", &Cel::number(index.unsigned_abs())),
            None => Cel::number(index),
        };
        list.item(&position).map_or_else(|| self.always_null("a list"), Ok)
    }

    /// Translates the body of a macro over items of a type. Gives the macro's variable too.
    fn for_item<T>(
        &mut self,
        kind: Type,
        body: impl FnOnce(&mut Query<'_, '_>, &Term) -> Outcome<T>,
    ) -> Outcome<(Cel, T)> {
        let gaps = self.gaps.clone();
        self.translator.in_loop("item", |translator, variable| {
            let result = body(&mut Query { translator, gaps }, &Term::new(variable.clone(), kind))?;
            Ok((variable.clone(), result))
        })
    }

    /// Before `[]`, `[?]` and `*`, a function whose argument is absent gives null instead of failing.
    fn source_of(&mut self, projection: &Projection, current: Current<'_>) -> Outcome<Term> {
        let forgives = projection.filter.is_some() || matches!(projection.items, Items::Flattened | Items::MapValues);
        match &projection.source {
            Node::Call(function, arguments) if forgives && !functions::takes_null(function.name) => {
                let has_inner_call = arguments.iter().any(|argument| matches!(argument, Node::Call(..)));
                if has_inner_call || !matches!(function.name, "split" | "keys" | "values" | "items") {
                    let name = function.name;
                    self.translator.warn(format!(
                        "the new policy fails if {name}() does, where the classic rule went on with null"
                    ));
                }
                let arguments: Vec<_> =
                    arguments.iter().map(|argument| self.term(argument, current)).collect::<Outcome<_>>()?;
                let are_present = Cel::all(arguments.iter().map(Term::is_present));
                Ok(functions::call(self.translator, function.name, arguments)?.only_if(are_present))
            }
            other => self.term(other, current),
        }
    }

    fn project(&mut self, projection: &Projection, current: Current<'_>) -> Outcome<Term> {
        let source = self.source_of(projection, current)?;
        let (item, is_flattened) = match (projection.items, source.kind.item()) {
            (Items::Slice { .. }, _) => {
                return self.refuse("a slice is not carried over: write it with slice() in CEL");
            }
            (Items::MapValues, _) => (source.kind.any_field(), false),
            (Items::Flattened, Some(inner @ (Type::List(_) | Type::Any | Type::AnyOrNull))) => (inner.item(), true),
            (_, item) => (item, false),
        };
        let Some(item) = item else { return self.always_null("a list or a map") };
        let (variable, (filter, each)) = self.for_item(item, |query, item| {
            let filter = projection.filter.as_ref().map(|filter| query.test(filter, Some(item))).transpose()?;
            let each = as_classic(query.term(&projection.each, Some(item))?);
            // A projection leaves out the results that are null.
            let is_not_null = (each.kind == Type::AnyOrNull).then(|| each.value.is_not_null());
            Ok((Cel::all(filter.into_iter().chain([each.is_present()]).chain(is_not_null)), each))
        })?;
        let is_of_map = matches!(projection.items, Items::MapValues);
        let projected = |source: &Cel| {
            let items = match (is_of_map, is_flattened) {
                (true, _) => functions::values_of(source),
                (_, true) => source.method("flatten", []),
                _ => source.clone(),
            };
            items.each("filter", &variable, &filter).each("map", &variable, &each.value)
        };
        let kind = Type::list(if each.kind == Type::AnyOrNull { Type::Any } else { each.kind.clone() });
        let term = Term::new(projected(&source.value), kind);
        let absence = source.absence.as_ref().map(|absence| {
            let all = Cel::atom(format!("{variable}s"));
            Absence {
                optional: absence.optional.each("optMap", &all, &projected(&all)),
                test: absence.test.clone(),
                or_empty: Some(projected(&source.or_value(&Cel::atom(if is_of_map { "{}" } else { "[]" })))),
                outcome: WhenAbsent::IsNull,
            }
        });
        Ok(Term { absence, ..term })
    }

    fn member(&mut self, node: &Node, current: Current<'_>) -> Outcome<Term> {
        let term = self.term(node, current)?.lenient();
        Ok(self.translator.nullable(term))
    }

    /// `[a, b]` or `{k: a}`, which is null where `@` is.
    fn multi_select(&mut self, node: &Node, current: Current<'_>) -> Outcome<Term> {
        let present = current.cloned().map(Term::present);
        let built = match node {
            Node::Map(members) => {
                let mut entries = Vec::new();
                for (key, member) in members {
                    let key = templates::unmarked(self.translator, key, &self.gaps)?;
                    entries.push((key, self.member(member, present.as_ref())?));
                }
                self.translator.map(entries)
            }
            Node::List(members) => {
                let items = members.iter().map(|member| self.member(member, present.as_ref()));
                let items = items.collect::<Outcome<Vec<_>>>()?;
                self.translator.list(&items)
            }
            other => self.term(other, current)?,
        };
        let Some(outer) = current.and_then(|current| current.absence.as_ref()) else { return Ok(built) };
        let optional = outer.test.choose(&built.optional(), &Term::null().optional());
        let absence = Absence { test: outer.test.clone(), ..Absence::of(optional.clone(), outer.outcome) };
        Ok(Term { absence: Some(absence), ..Term::new(optional.method("value", []), built.kind) })
    }

    /// Whether the node's value counts as true.
    fn test(&mut self, node: &Node, current: Current<'_>) -> Outcome<Cel> {
        Ok(match node {
            Node::Not(operand) => self.test(operand, current)?.negated(),
            Node::And(left, right) => Cel::all([self.test(left, current)?, self.test(right, current)?]),
            Node::Or(_, right) if current.is_none() && right.is_bare_literal() => {
                let term = self.term(node, current)?;
                self.is_truthy(&term)
            }
            Node::Or(left, right) => Cel::any([self.test(left, current)?, self.test(right, current)?]),
            Node::Compare(comparator, left, right) => {
                let (left, right) = (self.term(left, current)?, self.term(right, current)?);
                self.compare(comparator, &as_classic(left), &as_classic(right))?
            }
            _ => {
                let term = self.term(node, current)?;
                self.is_truthy(&term)
            }
        })
    }

    fn compare(&mut self, comparator: &Comparator, left: &Term, right: &Term) -> Outcome<Cel> {
        let operator = match comparator {
            Comparator::Equal | Comparator::NotEqual => {
                let is_checked =
                    left.absence.is_none() && right.absence.is_none() && !left.kind.agrees_with(&right.kind);
                let equal = if is_checked { left.value.dynamic() } else { left.or_null() }.equals(&right.or_null());
                return Ok(if matches!(comparator, Comparator::Equal) { equal } else { equal.negated() });
            }
            Comparator::LessThan => "<",
            Comparator::LessThanEqual => "<=",
            Comparator::GreaterThan => ">",
            Comparator::GreaterThanEqual => ">=",
        };
        if [left, right].iter().any(|side| !side.kind.is_number() && !side.kind.is_unknown()) {
            return self.refuse("JMESPath orders only numbers, so this comparison never holds: use to_number()");
        }
        if [left, right].iter().any(|side| !side.kind.is_number() || side.absence.is_some()) {
            self.translator
                .warn("where a side of this comparison is not a number, it was null, and now is false or fails");
        }
        Ok(Cel::all([left.is_present(), right.is_present(), left.value.relation(operator, &right.value)]))
    }

    fn is_truthy(&mut self, term: &Term) -> Cel {
        match &term.kind {
            _ if term.is_never_empty || term.kind.is_number() || term.kind == Type::Time => term.is_present(),
            _ if term.literal.is_some() => Cel::boolean(false),
            Type::Bool => term.or_value(&Cel::boolean(false)),
            Type::Name | Type::Text => term.or_value(&Cel::string("")).relation("!=", &Cel::string("")),
            Type::Any | Type::AnyOrNull => {
                let empty = self.translator.literal(&serde_json::json!([null, false, "", [], {}]));
                term.or_null().relation("in", &empty.value).negated()
            }
            other => term
                .or_value(&Cel::atom(if other.is_list() { "[]" } else { "{}" }))
                .size()
                .relation(">", &Cel::number(0)),
        }
    }

    fn or(&mut self, left: &Node, right: &Node, current: Current<'_>) -> Outcome<Term> {
        // `test && a || b` is JMESPath's way to write a choice.
        let (condition, first) = match left {
            Node::And(condition, first) => (self.test(condition, current)?, &**first),
            _ => (Cel::boolean(true), left),
        };
        let first = as_classic(self.term(first, current)?);
        let is_null = current.is_none() && right.is_bare_literal();
        let default = if is_null { Term::null() } else { as_classic(self.term(right, current)?) };

        let empty = match &first.kind {
            Type::Bool => "false",
            Type::Name | Type::Text => "''",
            Type::List(_) => "[]",
            other if other.is_map() => "{}",
            _ => "",
        };
        let is_empty_default = default.value.text() == empty;
        let replaces_only_absence = first.is_never_empty || first.kind.is_number() || is_empty_default;
        if condition.is(true) && replaces_only_absence && first.absence.is_none() {
            return Ok(first);
        }
        let kind = match first.kind.or(&default.kind) {
            _ if is_empty_default && default.kind.is_list() => first.kind.clone(),
            _ if is_empty_default && default.kind.is_map() => Type::map(first.kind.any_field().unwrap_or(Type::Any)),
            _ if default.literal == Some(Value::Null) => first.kind.clone(),
            common => common,
        };
        if condition.is(true) && replaces_only_absence && default.absence.is_none() {
            return Ok(Term::new(first.or_value(&default.value), kind));
        }
        let test = Cel::all([condition, self.is_truthy(&first)]);
        let chosen = if first.kind.agrees_with(&default.kind) { first.value } else { first.value.dynamic() };
        let term =
            Term { is_never_empty: default.is_never_empty, ..Term::new(test.choose(&chosen, &default.value), kind) };
        let absence = default.absence.map(|absence| Absence {
            test: Cel::any([test.clone(), absence.test]),
            ..Absence::of(test.choose(&Cel::call("optional.of", [&chosen]), &absence.optional), WhenAbsent::IsNull)
        });
        Ok(Term { absence, ..term })
    }

    fn and(&mut self, left: &Node, right: &Node, current: Current<'_>) -> Outcome<Term> {
        let (left, right) = (self.member(left, current)?, self.term(right, current)?);
        let right = self.translator.nullable(right);
        if left.kind == Type::Bool && right.kind == Type::Bool {
            return Ok(Term::new(Cel::all([left.value, right.value]), Type::Bool));
        }
        Ok(Term::new(self.is_truthy(&left).choose(&right.value.dynamic(), &left.value), left.kind.or(&right.kind)))
    }
}
