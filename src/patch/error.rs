use std::fmt;

use serde_json::Value;

use crate::message::{Draft, draft};

/// How much of a key or path a message repeats.
const EXCERPT_CHARS: usize = 160;

/// Why a patch is invalid or does not fit its target.
#[derive(Debug, Clone, PartialEq)]
pub struct Error {
    /// The place in the patch, like `spec.ports[0].name`; empty at its root.
    pub field: String,
    pub message: Draft,
}

impl Error {
    pub(super) fn new(message: impl Into<Draft>) -> Self {
        Self { field: String::new(), message: message.into() }
    }

    pub(super) fn mismatch(in_patch: &'static str, in_target: &Value) -> Self {
        let in_target = kind_of(in_target);
        Self::new(draft![
            "the patch has ",
            in_patch,
            " where the object has ",
            in_target,
            "; write ",
            in_target,
            " here"
        ])
    }

    /// Paths are built while unwinding, so that success pays nothing for them.
    pub(super) fn under_key(self, key: &str) -> Self {
        self.under(&excerpt(key))
    }

    pub(super) fn under_index(self, index: usize) -> Self {
        self.under(&format!("[{index}]"))
    }

    fn under(self, parent: &str) -> Self {
        let dot = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        Self { field: format!("{parent}{dot}{}", self.field), ..self }
    }
}

/// In a rendered patch, an expression may have made any key.
impl From<Error> for Draft {
    fn from(Error { field, message }: Error) -> Self {
        if field.is_empty() { message } else { draft![Self::path(field), ": ", message] }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Draft::from(self.clone()).in_full())
    }
}

impl std::error::Error for Error {}

pub(super) fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}

pub(super) fn excerpt(text: &str) -> String {
    let mut chars = text.chars();
    let start: String = chars.by_ref().take(EXCERPT_CHARS).collect();
    if chars.next().is_some() { start + "..." } else { start }
}
