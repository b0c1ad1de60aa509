//! Label and annotation values are strings, whatever type a placeholder gave them.

use serde_json::Value;

/// How near a place in an object is to a label or annotation, in its own metadata or a template's.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Nearness {
    Elsewhere,
    Metadata,
    Entries,
    Entry,
}

impl Nearness {
    pub fn field(self, key: &str) -> Self {
        match (self, key) {
            (Self::Entries, _) => Self::Entry,
            (Self::Metadata, "labels" | "annotations") => Self::Entries,
            (_, "metadata") => Self::Metadata,
            _ => Self::Elsewhere,
        }
    }

    /// Rewrites the numbers and booleans that `value` would put in labels and annotations if it were written here.
    pub fn quote(self, value: &mut Value) {
        match value {
            Value::Bool(_) | Value::Number(_) if self == Self::Entry => *value = Value::String(value.to_string()),
            Value::Array(items) => items.iter_mut().for_each(|item| Self::Elsewhere.quote(item)),
            Value::Object(map) => map.iter_mut().for_each(|(key, item)| self.field(key).quote(item)),
            _ => {}
        }
    }
}
