//! What is wrong with a policy, and the field at which it is.

use std::fmt;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    expr::{self, FieldError, cel::Program},
    message::{Draft, Secrecy},
    patch,
};

/// Something that a policy's author should know, tied to the rule and field that it concerns.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub rule: String,
    pub field: String,
    pub message: Draft,
}

impl Problem {
    pub fn at(field: impl Into<String>, message: impl Into<Draft>) -> Self {
        Self { rule: String::new(), field: field.into(), message: message.into() }
    }

    /// Every problem of an evaluation passes through here before it leaves.
    pub fn cleared_by(self, secrecy: &Secrecy) -> Self {
        Self { message: secrecy.clear(self.message).into(), ..self }
    }

    /// For a patch as its policy spells it, whose keys are the policy's own.
    pub fn in_written_patch(error: patch::Error) -> Self {
        Self::at(error.field, error.message)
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
        Self::at("", error)
    }
}

impl From<Problem> for Draft {
    fn from(Problem { rule, field, message }: Problem) -> Self {
        let rule = if rule.is_empty() { rule } else { format!("rule {rule}: ") };
        let field = if field.is_empty() { field } else { field + ": " };
        Self::words(rule + &field).then(message)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Draft::from(self.clone()).in_full())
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
    serde_path_to_error::deserialize(&object[field]).map_err(|error| {
        Problem::at(error.path().to_string().trim_matches('.'), error.inner().to_string()).under(field)
    })
}
