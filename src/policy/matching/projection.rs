//! The parts of an object that rules read, so that nothing else is kept in memory.

use std::collections::BTreeMap;

use serde_json::Value;

use super::images;
use crate::{api::selection::Selection, expr::Reads};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Projection {
    Whole,
    Fields(BTreeMap<String, Projection>),
}

impl Default for Projection {
    fn default() -> Self {
        let mut identity = Self::Fields(BTreeMap::new());
        for field in ["name", "namespace"] {
            identity.add(&["metadata", field]);
        }
        identity
    }
}

impl Projection {
    /// What a selection's reader needs of each of its objects. The labels tell a rule's own downstreams.
    pub fn of_parts(selection: &Selection) -> Self {
        if selection.parts.is_empty() {
            return Self::Whole;
        }
        let mut projection = Self::default();
        projection.add(&["metadata", "labels"]);
        selection.parts.iter().for_each(|path| projection.add(path));
        projection
    }

    /// Like [`Self::apply`], without copying an object that is kept whole.
    pub fn keep(&self, object: Value) -> Value {
        if *self == Self::Whole { object } else { self.apply(&object) }
    }

    pub fn add(&mut self, path: &[impl AsRef<str>]) {
        match (self, path.split_first()) {
            (Self::Whole, _) => {}
            (part, None) => *part = Self::Whole,
            (Self::Fields(fields), Some((key, rest))) => {
                fields.entry(key.as_ref().to_owned()).or_insert(Self::Fields(BTreeMap::new())).add(rest);
            }
        }
    }

    /// Adds what expressions read of `request.object` and `request.oldObject`.
    pub fn add_reads(&mut self, reads: &Reads) {
        for path in &reads.paths {
            match path.as_slice() {
                [] => *self = Self::Whole,
                [root] if root == "request" => *self = Self::Whole,
                [root, ..] if root == "images" => images::add_reads(self),
                [root, object, rest @ ..] if root == "request" && (object == "object" || object == "oldObject") => {
                    self.add(rest);
                }
                _ => {}
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        match (self, other) {
            (Self::Whole, _) => {}
            (part, Self::Whole) => *part = Self::Whole,
            (Self::Fields(fields), Self::Fields(others)) => {
                for (key, other) in others {
                    fields.entry(key.clone()).and_modify(|part| part.merge(other)).or_insert_with(|| other.clone());
                }
            }
        }
    }

    /// Whether it keeps all that the other does.
    pub fn contains(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Whole, _) => true,
            (Self::Fields(_), Self::Whole) => false,
            (Self::Fields(fields), Self::Fields(others)) => {
                others.iter().all(|(key, other)| fields.get(key).is_some_and(|part| part.contains(other)))
            }
        }
    }

    pub fn includes(&self, field: &str) -> bool {
        match self {
            Self::Whole => true,
            Self::Fields(fields) => fields.contains_key(field),
        }
    }

    /// Whether the path is spelt out to its end, and does not just lie in a part that is kept whole.
    pub fn names(&self, path: &[&str]) -> bool {
        match (self, path.split_first()) {
            (_, None) => true,
            (Self::Whole, Some(_)) => false,
            (Self::Fields(fields), Some((key, rest))) => fields.get(*key).is_some_and(|part| part.names(rest)),
        }
    }

    pub fn apply(&self, value: &Value) -> Value {
        match (self, value) {
            (Self::Fields(fields), Value::Object(map)) => {
                fields.iter().filter_map(|(key, part)| Some((key.clone(), part.apply(map.get(key)?)))).collect()
            }
            _ => value.clone(),
        }
    }
}
