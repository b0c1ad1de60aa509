//! Resolves calls: macros, and the functions of the library with their numbers of arguments.

use std::ops::RangeInclusive;

use cel::common::ast::{CallExpr, Expr, IdedExpr};

use super::{
    library::{self, Function, Style},
    lower::{Lowering, dotted_name},
    source::Name,
    tree::{Macro, MacroKind, Node},
};
use crate::{
    expr::{Error, error::excerpt},
    message::nearest,
};

/// The name, the meaning, how many names it binds, and how many expressions follow them.
type MacroForm = (&'static str, MacroKind, usize, RangeInclusive<usize>);

const MACROS: &[MacroForm] = &[
    ("all", MacroKind::All, 1, 1..=1),
    ("all", MacroKind::All, 2, 1..=1),
    ("exists", MacroKind::Exists, 1, 1..=1),
    ("exists", MacroKind::Exists, 2, 1..=1),
    ("exists_one", MacroKind::ExistsOne, 1, 1..=1),
    ("exists_one", MacroKind::ExistsOne, 2, 1..=1),
    ("existsOne", MacroKind::ExistsOne, 1, 1..=1),
    ("existsOne", MacroKind::ExistsOne, 2, 1..=1),
    ("filter", MacroKind::Filter, 1, 1..=1),
    ("map", MacroKind::ToList, 1, 1..=2),
    ("optFlatMap", MacroKind::OptionalFlatMap, 1, 1..=1),
    ("optMap", MacroKind::OptionalMap, 1, 1..=1),
    ("sortBy", MacroKind::SortBy, 1, 1..=1),
    ("transformList", MacroKind::ToList, 2, 1..=2),
    ("transformMap", MacroKind::ToMap, 2, 1..=2),
    ("transformMapEntry", MacroKind::ToEntries, 2, 1..=2),
];
const BIND: MacroForm = ("cel.bind", MacroKind::Bind, 1, 1..=1);

impl<'l> Lowering<'l> {
    pub fn call(&mut self, call: &'l CallExpr) -> Result<Node, Error> {
        let name = Name::of(&call.func_name);
        let Some(target) = call.target.as_deref() else { return self.global(name, &call.args) };
        if let Some((first, library)) = dotted_name(target).filter(|(_, library)| library::exists(library)) {
            let text = &format!("{library}.{}", name.text);
            // A loop variable may be called `image` or `ip`, and has methods then.
            if !self.locals.contains(&first.text) || Function::find(text, Style::Global, self.dialect).is_some() {
                return self.global(Name { text, offset: first.offset }, &call.args);
            }
        }
        self.method(name, target, &call.args)
    }

    fn global(&mut self, name: Name<'_>, arguments: &'l [IdedExpr]) -> Result<Node, Error> {
        match (name.text, arguments) {
            ("dyn", [argument]) => self.lower(argument),
            ("has", [argument]) => self.has(name, argument),
            ("dyn" | "has", _) => Err(self.wrong_count(name, &(1..=1), arguments.len())),
            ("cel.bind", [bound, subject, body]) => {
                self.expand(name, &BIND, subject, std::slice::from_ref(bound), std::slice::from_ref(body))
            }
            ("cel.bind", _) => Err(self.wrong_count(name, &(3..=3), arguments.len())),
            _ => {
                let function = self.function(name, Style::Global)?;
                let arguments = self.lower_all(arguments)?;
                self.checked_call(name, function, arguments)
            }
        }
    }

    fn method(&mut self, name: Name<'_>, target: &'l IdedExpr, arguments: &'l [IdedExpr]) -> Result<Node, Error> {
        if let Some(form) = self.macro_form(name, arguments.len())? {
            let (bound, expressions) = arguments.split_at_checked(form.2).unwrap_or_default();
            return self.expand(name, form, target, bound, expressions);
        }
        let all = std::iter::once(target).chain(arguments);
        match (name.text, arguments.len()) {
            ("or" | "orValue", 1) => {
                self.operands(all).map(|operands| Node::Fallback { unwraps: name.text == "orValue", operands })
            }
            ("or" | "orValue", given) => Err(self.wrong_count(name, &(1..=1), given)),
            _ => {
                let arguments = self.lower_all(all)?;
                self.checked_call(name, self.function(name, Style::Method)?, arguments)
            }
        }
    }

    fn has(&mut self, name: Name<'_>, argument: &'l IdedExpr) -> Result<Node, Error> {
        match (&argument.expr, self.lower(argument)?) {
            (Expr::Select(_), Node::Variable(_)) => Ok(Node::Literal(true.into())),
            (_, Node::Select(mut selection)) if !selection.tests_presence => {
                selection.tests_presence = true;
                Ok(Node::Select(selection))
            }
            _ => Err(self.error(name, "has() takes a field selection, as in has(object.spec)")),
        }
    }

    pub fn wrapped_in_optional(&self, node: Node, at: Name<'_>) -> Result<Node, Error> {
        Ok(Node::Call(self.function(Name { text: "optional.of", ..at }, Style::Global)?, vec![node]))
    }

    fn macro_form(&self, name: Name<'_>, given: usize) -> Result<Option<&'static MacroForm>, Error> {
        let forms = || MACROS.iter().filter(|form| form.0 == name.text);
        let counts = |(_, _, bound, expressions): &MacroForm| bound + expressions.start()..=bound + expressions.end();
        let (Some(first), Some(last)) = (forms().next(), forms().next_back()) else { return Ok(None) };
        let fitting = forms().find(|form| counts(form).contains(&given));
        fitting.map(Some).ok_or_else(|| self.wrong_count(name, &(*counts(first).start()..=*counts(last).end()), given))
    }

    fn expand(
        &mut self,
        name: Name<'_>,
        form: &MacroForm,
        subject: &'l IdedExpr,
        bound: &'l [IdedExpr],
        expressions: &'l [IdedExpr],
    ) -> Result<Node, Error> {
        let subject = self.lower(subject)?;
        let outer = self.locals.len();
        for argument in bound {
            let Expr::Ident(local) = &argument.expr else {
                return Err(self.error(name, format_args!("{}() must first name its variable", form.0)));
            };
            self.locals.push(Name::of(local).text);
        }
        let mut expressions = self.lower_all(expressions)?;
        self.locals.truncate(outer);
        let body = expressions.pop().ok_or_else(|| self.error(name, "an expression is missing"))?;
        let (filter, binds_two) = (expressions.pop(), bound.len() == 2);
        Ok(Node::Macro(Box::new(Macro { name: form.0, kind: form.1, subject, binds_two, filter, body })))
    }

    fn function(&self, name: Name<'_>, style: Style) -> Result<&'static Function, Error> {
        Function::find(name.text, style, self.dialect).ok_or_else(|| {
            let shown = excerpt(name.text);
            let other_style = if style == Style::Global { Style::Method } else { Style::Global };
            let cause = match name.text {
                "image.GetMetadata" | "image.getMetadata" => {
                    format!("{shown}() is refused: registry lookups are not supported")
                }
                "generator.Apply" | "generator.apply" => "generator exists only in generating policies".into(),
                _ if Function::find(name.text, other_style, self.dialect).is_none() => {
                    let alike = Function::all().filter(|function| function.style == style);
                    let near =
                        nearest(name.text, alike.map(|function| function.name)).filter(|near| *near != name.text);
                    let hint = near.map(|near| format!(": did you mean {near}()?")).unwrap_or_default();
                    format!("unknown function {shown}(){hint}")
                }
                _ if style == Style::Global => format!("{shown}() is a method: write x.{shown}()"),
                _ => format!("{shown}() is not a method: write {shown}(x)"),
            };
            self.error(name, cause)
        })
    }

    fn checked_call(&self, name: Name<'_>, function: &'static Function, arguments: Vec<Node>) -> Result<Node, Error> {
        if self.dialect.namespaced && library::passes_namespace(function, &arguments, self.variables) {
            let remedy = "takes no namespace in a namespaced policy: remove that argument, the policy's own is used";
            return Err(self.error(name, format_args!("{}() {remedy}", name.text)));
        }
        let wanted = library::argument_counts(function, &arguments, self.variables);
        let given = arguments.len() - usize::from(function.style == Style::Method);
        if wanted.contains(&given) {
            Ok(Node::Call(library::as_written(function, &arguments, self.variables), arguments))
        } else {
            Err(self.wrong_count(name, &wanted, given))
        }
    }

    fn wrong_count(&self, name: Name<'_>, wanted: &RangeInclusive<usize>, given: usize) -> Error {
        let wanted = match (*wanted.start(), *wanted.end()) {
            (1, 1) => "1 argument".into(),
            (least, usize::MAX) => format!("{least} or more arguments"),
            (least, most) if least == most => format!("{least} arguments"),
            (least, most) => format!("{least} to {most} arguments"),
        };
        self.error(name, format_args!("{}() takes {wanted}, not {given}", name.text))
    }
}
