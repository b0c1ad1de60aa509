//! The function library: JMESPath's built-ins and Kyverno's additions, one family to a file.

mod arithmetic;
mod collections;
mod encoding;
mod image;
mod ordering;
mod patterns;
mod strings;
mod time;
mod versions;
mod x509;

use std::borrow::Cow;
use std::fmt::Display;

pub(super) use encoding::{LENIENT_BASE64, yaml_options};
pub(super) use image::Image;
pub use image::describe_image;
pub(super) use ordering::apply_keys;
use serde_json::{Map, Value};

use crate::message::nearest;

use super::error::excerpt;
use super::value::{self, type_name};
use super::{Budget, Error, Scope};

const FAMILIES: [&[Function]; 10] = [
    arithmetic::FUNCTIONS,
    collections::FUNCTIONS,
    encoding::FUNCTIONS,
    image::FUNCTIONS,
    ordering::FUNCTIONS,
    patterns::FUNCTIONS,
    strings::FUNCTIONS,
    time::FUNCTIONS,
    versions::FUNCTIONS,
    x509::FUNCTIONS,
];

/// Covers a call's fixed work, and a result of fixed size such as a time or a digest.
const BYTES_PER_CALL: usize = 128;

type Body = fn(&Call<'_>) -> Result<Value, Error>;

#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub arguments: usize,
    /// Whether `arguments` is only a minimum.
    variadic: bool,
    body: Body,
}

impl Function {
    const fn new(name: &'static str, arguments: usize, body: Body) -> Self {
        Self { name, arguments, variadic: false, body }
    }

    const fn variadic(name: &'static str, body: Body) -> Self {
        Self { name, arguments: 1, variadic: true, body }
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        FAMILIES.into_iter().flatten()
    }

    pub fn resolve(name: &str, given: usize) -> Result<&'static Self, Error> {
        let reason = match Self::all().find(|function| function.name == name) {
            Some(function) if given == function.arguments || (function.variadic && given > function.arguments) => {
                return Ok(function);
            }
            Some(Self { arguments, variadic, .. }) => {
                let at_least = if *variadic { "at least " } else { "" };
                let plural = if *arguments == 1 { "" } else { "s" };
                format!("{name}() takes {at_least}{arguments} argument{plural}, not {given}")
            }
            None if name == "is_external_url" => "is_external_url() is not supported, because it needs DNS".into(),
            None => {
                let near = nearest(name, Self::all().map(|function| function.name));
                let hint = near.map(|near| format!(" (did you mean {near}?)")).unwrap_or_default();
                format!("unknown function {}(){hint}", excerpt(name))
            }
        };
        Err(Error::Syntax(reason))
    }

    pub fn call(&self, arguments: &[Cow<'_, Value>], scope: &dyn Scope) -> Result<Value, Error> {
        self.call_as(self.name, arguments, scope)
    }

    /// Calls it under the name that it has in another language, which is the one that errors give.
    pub fn call_as(&self, name: &'static str, arguments: &[Cow<'_, Value>], scope: &dyn Scope) -> Result<Value, Error> {
        let budget = scope.budget();
        budget.allocate(BYTES_PER_CALL)?;
        (self.body)(&Call { name, arguments, scope, budget })
    }
}

/// One call's arguments. Reading one charges for a pass over it, and errors name its position and type, not its value.
struct Call<'c> {
    name: &'static str,
    arguments: &'c [Cow<'c, Value>],
    scope: &'c dyn Scope,
    budget: &'c Budget,
}

impl<'c> Call<'c> {
    fn value(&self, position: usize) -> &'c Value {
        self.arguments.get(position).map_or(&Value::Null, AsRef::as_ref)
    }

    fn string(&self, position: usize) -> Result<&'c str, Error> {
        let text = self.value(position).as_str().ok_or_else(|| self.wrong_type(position, "a string"))?;
        // Most string functions work a character at a time.
        self.budget.spend(text.len() / 16)?;
        Ok(text)
    }

    fn string_or_number(&self, position: usize) -> Result<Cow<'c, str>, Error> {
        match self.value(position) {
            Value::String(_) => self.string(position).map(Cow::Borrowed),
            number @ Value::Number(_) => value::to_text(number, self.budget),
            _ => Err(self.wrong_type(position, "a string or a number")),
        }
    }

    fn number(&self, position: usize) -> Result<f64, Error> {
        self.value(position).as_f64().ok_or_else(|| self.wrong_type(position, "a number"))
    }

    fn array(&self, position: usize) -> Result<&'c [Value], Error> {
        let items = self.value(position).as_array().ok_or_else(|| self.wrong_type(position, "an array"))?;
        self.budget.spend(items.len())?;
        Ok(items)
    }

    fn object(&self, position: usize) -> Result<&'c Map<String, Value>, Error> {
        let map = self.value(position).as_object().ok_or_else(|| self.wrong_type(position, "an object"))?;
        self.budget.spend(map.len())?;
        Ok(map)
    }

    /// Reads a string argument that must be `wanted`, such as "a duration".
    fn parsed<T>(&self, position: usize, wanted: &str, parse: impl FnOnce(&'c str) -> Option<T>) -> Result<T, Error> {
        parse(self.string(position)?).ok_or_else(|| self.invalid(position, wanted))
    }

    fn text_result(&self, text: &str) -> Result<Value, Error> {
        self.budget.allocate(text.len())?;
        Ok(text.into())
    }

    fn number_result(&self, float: f64) -> Result<Value, Error> {
        value::number(float).ok_or_else(|| self.out_of_range())
    }

    fn wrong_type(&self, position: usize, wanted: &str) -> Error {
        let found = type_name(self.value(position));
        self.refuse(format_args!("argument {} must be {wanted}, not {found}", position + 1))
    }

    fn invalid(&self, position: usize, wanted: &str) -> Error {
        self.refuse(format_args!("argument {} is not {wanted}", position + 1))
    }

    fn out_of_range(&self) -> Error {
        self.refuse("the result is out of range")
    }

    fn refuse(&self, reason: impl Display) -> Error {
        Error::Type(format!("{}(): {reason}", self.name))
    }
}
