//! Turns the parser's tree into ours: names, selections, literals and operators.

use std::fmt::Display;
use std::sync::Arc;

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedEntryExpr, IdedExpr, ListExpr, LiteralValue, operators};

use super::operators::Operator;
use super::program::{MAX_DEPTH, too_deep};
use super::source::{self, Name};
use super::tree::{Item, Node, ROOTS, Selection, Step};
use super::val::{DURATION_TYPE, TIMESTAMP_TYPE, Val};
use super::{Dialect, Variables};
use crate::expr::Error;
use crate::expr::error::excerpt;
use crate::message::nearest;

const TYPES: [&str; 13] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "optional_type",
    "string",
    "type",
    "uint",
    DURATION_TYPE,
    TIMESTAMP_TYPE,
];
/// Names that have no value of their own, but that a misspelt one may have been meant as.
const LIBRARY_ROOTS: [&str; 4] = ["variables", "generator", "resource", "globalContext"];
const PATCH_FIELDS: [&str; 4] = ["op", "path", "from", "value"];

pub(super) struct Lowering<'l> {
    text: &'l str,
    pub variables: &'l Variables,
    pub dialect: Dialect,
    /// The names that enclosing macros bind, outermost first.
    pub locals: Vec<&'l str>,
    depth: usize,
}

impl Lowering<'_> {
    pub fn run(text: &str, variables: &Variables, dialect: Dialect) -> Result<Node, Error> {
        let parsed = source::parse(text)?;
        Lowering { text, variables, dialect, locals: Vec::new(), depth: 0 }.lower(&parsed)
    }
}

impl<'l> Lowering<'l> {
    pub fn error(&self, at: Name<'_>, cause: impl Display) -> Error {
        source::error_at(self.text, at.offset, cause)
    }

    pub fn lower(&mut self, parsed: &'l IdedExpr) -> Result<Node, Error> {
        if self.depth == MAX_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        let node = match &parsed.expr {
            Expr::Literal(value) => Ok(Node::Literal(literal(value))),
            Expr::Ident(name) => self.identifier(Name::of(name)),
            Expr::Select(select) => match self.type_named(parsed) {
                Some(name) => Ok(Node::Literal(Val::Type(name))),
                None => self.select(&select.operand, Name::of(&select.field), false),
            },
            Expr::List(list) => self.list(list),
            Expr::Map(map) => self.map(&map.entries),
            Expr::Struct(object) => self.object(&object.type_name, &object.entries),
            Expr::Call(call) => self.operator_or_call(call),
            Expr::Comprehension(_) | Expr::Unspecified => Err(self.malformed()),
        };
        self.depth -= 1;
        node
    }

    pub fn lower_all(&mut self, parsed: impl IntoIterator<Item = &'l IdedExpr>) -> Result<Vec<Node>, Error> {
        let mut nodes = Vec::new();
        for one in parsed {
            nodes.push(self.lower(one)?);
        }
        nodes.shrink_to_fit();
        Ok(nodes)
    }

    pub fn operands<const N: usize>(
        &mut self,
        parsed: impl IntoIterator<Item = &'l IdedExpr>,
    ) -> Result<Box<[Node; N]>, Error> {
        self.lower_all(parsed)?.try_into().map_err(|_| self.malformed())
    }

    fn malformed(&self) -> Error {
        source::error_at(self.text, 0, "syntax error")
    }

    fn identifier(&self, name: Name<'_>) -> Result<Node, Error> {
        let local = self.locals.iter().rposition(|local| *local == name.text).map(Node::Local);
        let root = || ROOTS.into_iter().position(|root| root == name.text).map(Node::Root);
        let type_name = || TYPES.into_iter().find(|known| *known == name.text).map(Val::Type).map(Node::Literal);
        local.or_else(root).or_else(type_name).ok_or_else(|| match name.text {
            "params" | "authorizer" => self.error(name, format_args!("Kyverno policies have no {}", name.text)),
            "variables" => self.error(name, "variables must be followed by a name, as in variables.x"),
            other => {
                let hint = match nearest(other, self.locals.iter().copied().chain(ROOTS).chain(LIBRARY_ROOTS)) {
                    _ if self.variables.positions.contains_key(other) => {
                        format!(": write variables.{}", excerpt(other))
                    }
                    Some(near) if near != other => format!(": did you mean {}?", excerpt(near)),
                    _ => String::new(),
                };
                self.error(name, format_args!("unknown identifier {}{hint}", excerpt(other)))
            }
        })
    }

    fn type_named(&self, parsed: &IdedExpr) -> Option<&'static str> {
        let (_, name) = dotted_name(parsed)?;
        TYPES.into_iter().find(|known| *known == name)
    }

    pub fn names_variables(&self, parsed: &IdedExpr) -> bool {
        matches!(&parsed.expr, Expr::Ident(name) if Name::of(name).text == "variables")
            && !self.locals.contains(&"variables")
    }

    pub fn variable(&self, name: Name<'_>) -> Result<Node, Error> {
        let shown = excerpt(name.text);
        match self.variables.positions.get(name.text) {
            Some(&index) if index < self.variables.entries.len() => Ok(Node::Variable(index)),
            Some(_) => Err(self.error(name, format_args!("variables.{shown} is used before it is defined"))),
            None => {
                let remedy = match nearest(name.text, self.variables.positions.keys().map(String::as_str)) {
                    Some(near) => format!("did you mean variables.{near}?"),
                    None => "add it to spec.variables".into(),
                };
                Err(self.error(name, format_args!("unknown variable variables.{shown}: {remedy}")))
            }
        }
    }

    pub fn select(&mut self, operand: &'l IdedExpr, key: Name<'_>, optional: bool) -> Result<Node, Error> {
        if self.names_variables(operand) {
            let variable = self.variable(key)?;
            return if optional { self.wrapped_in_optional(variable, key) } else { Ok(variable) };
        }
        let step = Step { key: key.text.to_owned().into(), optional };
        Ok(match self.lower(operand)? {
            Node::Select(mut selection) if !selection.tests_presence => {
                selection.steps.push(step);
                Node::Select(selection)
            }
            operand => Node::Select(Box::new(Selection { operand, steps: vec![step], tests_presence: false })),
        })
    }

    fn index(&mut self, operand: &'l IdedExpr, key: &'l IdedExpr, optional: bool) -> Result<Node, Error> {
        if let Some(text) = string_literal(key) {
            let offset = dotted_name(operand).map_or(0, |(first, _)| first.offset);
            return self.select(operand, Name { text, offset }, optional);
        }
        let written = [operand, key].map(|part| dotted_name(part).map_or("...".into(), |(_, name)| excerpt(&name)));
        let (operand, key) = (Box::new(self.lower(operand)?), Box::new(self.lower(key)?));
        Ok(Node::Index { operand, key, optional, written: Box::new(written) })
    }

    fn list(&mut self, list: &'l ListExpr) -> Result<Node, Error> {
        let is_optional = |index| list.optional_indices.binary_search(&index).is_ok();
        let nodes = self.lower_all(&list.elements)?.into_iter().enumerate();
        Ok(Node::List(nodes.map(|(index, node)| Item { node, optional: is_optional(index) }).collect()))
    }

    fn map(&mut self, entries: &'l [IdedEntryExpr]) -> Result<Node, Error> {
        let mut lowered = Vec::with_capacity(entries.len());
        for entry in entries {
            let (key, value, optional) = match &entry.expr {
                EntryExpr::MapEntry(entry) => (self.lower(&entry.key)?, &entry.value, entry.optional),
                EntryExpr::StructField(field) => {
                    (Node::Literal(Name::of(&field.field).text.to_owned().into()), &field.value, field.optional)
                }
            };
            lowered.push((key, Item { node: self.lower(value)?, optional }));
        }
        Ok(Node::Map(lowered))
    }

    fn object(&mut self, type_name: &'l str, entries: &'l [IdedEntryExpr]) -> Result<Node, Error> {
        self.check_object(type_name, entries)?;
        self.map(entries)
    }

    fn check_object(&self, type_name: &str, entries: &[IdedEntryExpr]) -> Result<(), Error> {
        let parts: Vec<_> = Name::parts(type_name).collect();
        match parts.as_slice() {
            [Name { text: "Object", .. }, ..] => Ok(()),
            [Name { text: "JSONPatch", .. }] => entries.iter().try_for_each(|entry| match &entry.expr {
                EntryExpr::StructField(field) if !PATCH_FIELDS.contains(&Name::of(&field.field).text) => {
                    Err(self.error(Name::of(&field.field), "JSONPatch has only the fields op, path, from and value"))
                }
                _ => Ok(()),
            }),
            [first, ..] => {
                let name = excerpt(&parts.iter().map(|part| part.text).collect::<Vec<_>>().join("."));
                Err(self.error(*first, format_args!("unknown type {name}: use Object, Object.<field> or JSONPatch")))
            }
            [] => Err(self.malformed()),
        }
    }

    fn operator_or_call(&mut self, call: &'l CallExpr) -> Result<Node, Error> {
        match (call.func_name.as_str(), call.args.as_slice()) {
            (operators::INDEX, [operand, key]) => self.index(operand, key, false),
            (operators::OPT_INDEX, [operand, key]) => self.index(operand, key, true),
            (operators::OPT_SELECT, [operand, key]) => {
                self.select(operand, Name::of(string_literal(key).unwrap_or_default()), true)
            }
            (operators::LOGICAL_NOT, [operand]) => self.lower(operand).map(Box::new).map(Node::Not),
            (operators::NEGATE, [operand]) => self.lower(operand).map(Box::new).map(Node::Negate),
            (operators::CONDITIONAL, parts) => self.operands(parts).map(Node::Conditional),
            (name @ (operators::LOGICAL_AND | operators::LOGICAL_OR), terms) => {
                self.lower_all(terms).map(|terms| Node::Logic { decisive: name == operators::LOGICAL_OR, terms })
            }
            (name, operands) => match Operator::parsed_as(name) {
                Some(operator) => self.operands(operands).map(|operands| Node::Binary(operator, operands)),
                None => self.call(call),
            },
        }
    }
}

/// The first part and the whole text of a name like `a.b.c`.
pub(super) fn dotted_name(parsed: &IdedExpr) -> Option<(Name<'_>, String)> {
    match &parsed.expr {
        Expr::Ident(name) => Some((Name::of(name), Name::of(name).text.to_owned())),
        Expr::Select(select) => {
            let (first, mut text) = dotted_name(&select.operand)?;
            text.extend([".", Name::of(&select.field).text]);
            Some((first, text))
        }
        _ => None,
    }
}

fn string_literal(parsed: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &parsed.expr { Some(text.inner()) } else { None }
}

fn literal(value: &LiteralValue) -> Val {
    match value {
        LiteralValue::Null => Val::Null,
        LiteralValue::Boolean(flag) => Val::Bool(*flag.inner()),
        LiteralValue::Int(int) => Val::Int(*int.inner()),
        LiteralValue::UInt(uint) => Val::Uint(*uint.inner()),
        LiteralValue::Double(double) => Val::Double(*double.inner()),
        LiteralValue::String(text) => text.inner().to_owned().into(),
        LiteralValue::Bytes(bytes) => Val::Bytes(Arc::new(bytes.inner().to_vec())),
    }
}
