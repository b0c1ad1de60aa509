use std::fmt;

use crate::message::Draft;

/// How much of a policy's own text a message repeats.
const EXCERPT_CHARS: usize = 160;

/// Why an expression could not be compiled or evaluated. Messages quote the policy, never the data.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    /// A map lacks a key that the expression selects, or the scope lacks a variable.
    #[error("{0}")]
    UnknownKey(String),
    /// The policy's text is not valid.
    #[error("{0}")]
    Syntax(String),
    /// A value has the wrong type or form for where it is used.
    #[error("{0}")]
    Type(String),
    /// A bound on size or cost was reached. No expression can catch it.
    #[error("{0}")]
    Limit(String),
    /// The scope could not supply a variable. No expression can catch it. Only this one can quote data.
    #[error("{}", .0.in_full())]
    Scope(Draft),
}

impl From<Error> for Draft {
    fn from(error: Error) -> Self {
        match error {
            Error::Scope(draft) => draft,
            Error::UnknownKey(words) | Error::Syntax(words) | Error::Type(words) | Error::Limit(words) => {
                Self::words(words)
            }
        }
    }
}

/// An error and the place in a document where it arose.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub struct FieldError {
    /// Like `spec.ports[0].name`; empty at the root of the document.
    pub field: String,
    pub error: Error,
}

impl FieldError {
    /// Places the error below a map key. Paths are built while unwinding, so that success pays nothing for them.
    pub(super) fn under_key(self, key: &str) -> Self {
        self.under(&excerpt(key))
    }

    pub(super) fn under_index(self, index: usize) -> Self {
        self.under(&format!("[{index}]"))
    }

    fn under(self, parent: &str) -> Self {
        let dot = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        Self { field: format!("{parent}{dot}{}", self.field), error: self.error }
    }
}

impl From<Error> for FieldError {
    fn from(error: Error) -> Self {
        Self { field: String::new(), error }
    }
}

impl From<FieldError> for Draft {
    fn from(FieldError { field, error }: FieldError) -> Self {
        if field.is_empty() { error.into() } else { Self::words(field).then(": ").then(error) }
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.field.is_empty() { self.error.fmt(f) } else { write!(f, "{}: {}", self.field, self.error) }
    }
}

/// Shortens policy text for a message, which ends up in a status or an Event.
pub(super) fn excerpt(text: &str) -> String {
    let mut chars = text.chars();
    let mut start: String = chars.by_ref().take(EXCERPT_CHARS).collect();
    if chars.next().is_some() {
        start.push_str("...");
    }
    start
}

/// What to add where a path, as the policy spells it, leads to a key that is absent.
pub(super) fn hint_for_absent(path: &str) -> &'static str {
    if path.ends_with("bject.metadata.namespace") {
        ": a Namespace or another cluster-scoped object has none, so use its metadata.name"
    } else {
        ""
    }
}
