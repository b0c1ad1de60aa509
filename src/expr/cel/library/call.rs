//! One call's arguments. Reading one charges for a pass over it, and errors name its position and type, not its value.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use serde_json::Value;

use super::{Function, Style};
use crate::expr::cel::Host;
use crate::expr::cel::json::{from_json, to_json};
use crate::expr::cel::val::{Opaque, SLOT_BYTES, Val};
use crate::expr::{Budget, Error, functions};

/// A method's receiver is at position 0.
pub(super) struct Call<'c> {
    pub function: &'c Function,
    pub arguments: &'c [Val],
    pub host: &'c dyn Host,
    pub budget: &'c Budget,
}

impl<'c> Call<'c> {
    pub fn value(&self, position: usize) -> &'c Val {
        self.arguments.get(position).unwrap_or(&Val::Null)
    }

    /// Reads an argument that may be left out.
    pub fn given<T>(
        &self,
        position: usize,
        read: impl FnOnce(&Self, usize) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        (position < self.arguments.len()).then(|| read(self, position)).transpose()
    }

    pub fn string(&self, position: usize) -> Result<&'c str, Error> {
        let text = self.value(position).as_str().ok_or_else(|| self.wrong_type(position, "a string"))?;
        // Most string functions work a character at a time.
        self.budget.spend(text.len() / 16)?;
        Ok(text)
    }

    pub fn bytes(&self, position: usize) -> Result<&'c [u8], Error> {
        let Val::Bytes(bytes) = self.value(position) else { return Err(self.wrong_type(position, "bytes")) };
        self.budget.spend(bytes.len() / 16)?;
        Ok(bytes)
    }

    pub fn int(&self, position: usize) -> Result<i64, Error> {
        if let Val::Int(int) = self.value(position) { Ok(*int) } else { Err(self.wrong_type(position, "an int")) }
    }

    /// An index or a count.
    pub fn natural(&self, position: usize) -> Result<usize, Error> {
        self.int(position)?.try_into().map_err(|_| self.invalid(position, "zero or more"))
    }

    /// A count of which any negative one means no limit.
    pub fn limit(&self, position: usize) -> Result<usize, Error> {
        Ok(self.given(position, Self::int)?.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX))
    }

    /// Any number, because JSON does not tell `2.0` from `2`.
    pub fn double(&self, position: usize) -> Result<f64, Error> {
        self.value(position).as_number().map(|(double, _)| double).ok_or_else(|| self.wrong_type(position, "a number"))
    }

    pub fn list(&self, position: usize) -> Result<&'c [Val], Error> {
        let Val::List(list) = self.value(position) else { return Err(self.wrong_type(position, "a list")) };
        self.budget.spend(list.items().len())?;
        Ok(list.items())
    }

    pub fn string_map(&self, position: usize) -> Result<BTreeMap<String, String>, Error> {
        let Val::Map(map) = self.value(position) else { return Err(self.wrong_type(position, "a map")) };
        let copy = |val: &Val| {
            self.budget.allocate(SLOT_BYTES + val.scalar_bytes())?;
            val.as_str().map(str::to_owned).ok_or_else(|| self.invalid(position, "a map of strings"))
        };
        map.entries().iter().map(|(key, item)| Ok((copy(key)?, copy(item)?))).collect()
    }

    pub fn json(&self, position: usize) -> Result<Value, Error> {
        to_json(self.value(position), self.budget)
    }

    pub fn opaque(&self, position: usize) -> Option<&'c Opaque> {
        if let Val::Opaque(opaque) = self.value(position) { Some(opaque) } else { None }
    }

    /// Reads a string argument that must be `wanted`, such as "a quantity".
    pub fn parsed<T>(
        &self,
        position: usize,
        wanted: &str,
        parse: impl FnOnce(&'c str) -> Option<T>,
    ) -> Result<T, Error> {
        parse(self.string(position)?).ok_or_else(|| self.invalid(position, wanted))
    }

    pub fn text_result(&self, text: impl Into<String>) -> Result<Val, Error> {
        Val::text(text, self.budget)
    }

    pub fn bytes_result(&self, bytes: Vec<u8>) -> Result<Val, Error> {
        self.budget.allocate(bytes.len())?;
        Ok(Val::Bytes(Arc::new(bytes)))
    }

    /// Such a value holds at most the text that it was read from.
    pub fn opaque_result(&self, opaque: Opaque) -> Result<Val, Error> {
        self.budget.allocate(self.arguments.iter().map(Val::scalar_bytes).sum())?;
        Ok(Val::Opaque(Arc::new(opaque)))
    }

    /// Hands one string to the JMESPath function that does the same.
    pub fn shared(&self, name: &str, argument: &str) -> Result<Val, Error> {
        let result = self.budget.temporarily(|| {
            self.budget.allocate(argument.len())?;
            functions::Function::resolve(name, 1)?.call_as(
                self.function.name,
                &[Cow::Owned(argument.into())],
                self.host,
            )
        });
        from_json(result?, self.budget)
    }

    pub fn wrong_type(&self, position: usize, wanted: &str) -> Error {
        match self.value(position).present() {
            Ok(found) => {
                self.refuse(format_args!("{} must be {wanted}, not {}", self.place(position), found.type_name()))
            }
            Err(not_found) => not_found,
        }
    }

    pub fn invalid(&self, position: usize, wanted: &str) -> Error {
        self.refuse(format_args!("{} is not {wanted}", self.place(position)))
    }

    pub fn out_of_range(&self) -> Error {
        self.refuse("the result is out of range")
    }

    pub fn refuse(&self, reason: impl Display) -> Error {
        Error::Type(format!("{}(): {reason}", self.function.name))
    }

    fn place(&self, position: usize) -> String {
        match (self.function.style, position) {
            (Style::Method, 0) => "the value that it is called on".into(),
            (Style::Method, _) => format!("argument {position}"),
            (Style::Global, _) => format!("argument {}", position + 1),
        }
    }
}
