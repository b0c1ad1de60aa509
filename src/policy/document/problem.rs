//! What is wrong with a policy, and the field at which it is.

use std::fmt;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    expr::{self, FieldError, cel::Program},
    patch,
};

/// Something that a policy's author should know, tied to the rule and field that it concerns.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub rule: String,
    pub field: String,
    pub message: String,
}

impl Problem {
    pub fn at(field: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { rule: String::new(), field: field.into(), message: message.to_string() }
    }

    pub fn under(mut self, parent: &str) -> Self {
        let separator = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        self.field = format!("{parent}{separator}{}", self.field);
        self
    }

    pub fn in_rule(self, rule: &str) -> Self {
        Self { rule: rule.into(), ..self }
    }
}

impl From<FieldError> for Problem {
    fn from(failure: FieldError) -> Self {
        Self::at(failure.field, failure.error)
    }
}

impl From<expr::Error> for Problem {
    fn from(error: expr::Error) -> Self {
        Self::at("", error)
    }
}

impl From<patch::Error> for Problem {
    fn from(error: patch::Error) -> Self {
        Self::at(error.field, error.message)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.rule.is_empty() {
            write!(f, "rule {}: ", self.rule)?;
        }
        if !self.field.is_empty() {
            write!(f, "{}: ", self.field)?;
        }
        f.write_str(&self.message)
    }
}

/// A CEL expression, and its field in the policy.
#[derive(Debug)]
pub struct Located {
    pub field: String,
    pub program: Program,
}

pub fn parse_spec<T: DeserializeOwned>(object: &Value) -> Result<T, Problem> {
    parse_field(object, "spec")
}

pub fn parse_field<T: DeserializeOwned>(object: &Value, field: &str) -> Result<T, Problem> {
    serde_path_to_error::deserialize(&object[field])
        .map_err(|error| Problem::at(error.path().to_string().trim_matches('.'), error.inner()).under(field))
}
