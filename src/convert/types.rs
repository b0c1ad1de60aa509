//! What is known of a value before there is a trigger. It decides how a classic expression is written in CEL.

use serde_json::Value;

use crate::api::{built_in, resource::Resource};

#[derive(Debug, Clone, PartialEq)]
pub enum Type {
    Bool,
    Int,
    /// It may have a fraction.
    Number,
    /// Text that Kubernetes keeps free of wildcards and of anything but ASCII, such as a name or a label's value.
    Name,
    Text,
    /// Text in a classic rule, and a timestamp in CEL.
    Time,
    List(Box<Type>),
    Map(Box<Type>),
    /// A map that has all of these keys.
    Record(Vec<(String, Type)>),
    /// A type of the built-in kinds, by its schema.
    Struct(&'static Value),
    /// A stored object, with its schema if it is of a built-in kind.
    Object {
        schema: Option<&'static Value>,
        is_namespaced: bool,
    },
    Metadata {
        is_namespaced: bool,
    },
    Any,
    /// An item of a list that an expression built, which is null where a key was absent.
    AnyOrNull,
}

/// Whether a key can be relied on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Presence {
    Optional,
    Always,
    NeverEmpty,
}

impl Type {
    pub fn list(item: Self) -> Self {
        Self::List(item.into())
    }

    pub fn map(value: Self) -> Self {
        Self::Map(value.into())
    }

    pub fn record<const N: usize>(fields: [(&str, Self); N]) -> Self {
        Self::Record(fields.into_iter().map(|(key, field)| (key.into(), field)).collect())
    }

    pub fn of_kind(resource: &Resource) -> Self {
        let schema = built_in::of_kind(&resource.api_version(), &resource.kind);
        Self::Object { schema, is_namespaced: resource.namespaced }
    }

    fn of_schema(schema: &'static Value) -> Self {
        let schema = built_in::resolve(schema);
        match schema["type"].as_str() {
            Some("boolean") => Self::Bool,
            Some("integer") => Self::Int,
            Some("number") => Self::Number,
            Some("string") => Self::Text,
            Some("array") => Self::list(Self::of_schema(&schema["items"])),
            Some("object") if schema["properties"].is_object() => Self::Struct(schema),
            Some("object") => Self::map(Self::of_schema(&schema["additionalProperties"])),
            // The API server stores a quantity as text, however it was sent.
            _ if schema["format"] == "quantity" => Self::Text,
            _ => Self::Any,
        }
    }

    /// `None` if a value of this type has no keys.
    pub fn field(&self, key: &str) -> Option<(Self, Presence)> {
        Some(match (self, key) {
            (Self::Object { is_namespaced, .. }, "metadata") => {
                (Self::Metadata { is_namespaced: *is_namespaced }, Presence::NeverEmpty)
            }
            (Self::Object { .. }, "apiVersion" | "kind")
            | (Self::Metadata { .. }, "name" | "uid" | "resourceVersion" | "creationTimestamp")
            | (Self::Metadata { is_namespaced: true }, "namespace") => (Self::Name, Presence::NeverEmpty),
            (Self::Metadata { .. }, "namespace") => (Self::Name, Presence::Optional),
            (Self::Metadata { .. }, "labels") => (Self::map(Self::Name), Presence::Optional),
            (Self::Metadata { .. }, _) => return Self::of_schema(built_in::metadata()).field(key),
            (Self::Object { schema: Some(schema), .. } | Self::Struct(schema), _) => {
                (Self::of_schema(&schema["properties"][key]), Presence::Optional)
            }
            (Self::Map(value), _) => (Self::clone(value), Presence::Optional),
            (Self::Record(fields), _) => match fields.iter().find(|(name, _)| name == key) {
                Some((_, field)) if *field != Self::AnyOrNull => (field.clone(), Presence::Always),
                _ => (Self::Any, Presence::Optional),
            },
            (Self::Object { .. } | Self::Any | Self::AnyOrNull, _) => (Self::Any, Presence::Optional),
            _ => return None,
        })
    }

    /// What a key that is computed selects. `None` if a value of this type has no keys.
    pub fn any_field(&self) -> Option<Self> {
        match self {
            Self::Map(value) => Some(Self::clone(value)),
            Self::Record(fields) => Some(Self::common(fields.iter().map(|(_, field)| field))),
            _ => (self.is_map() || self.is_unknown()).then_some(Self::Any),
        }
    }

    /// `None` if a value of this type is not a list.
    pub fn item(&self) -> Option<Self> {
        match self {
            Self::List(item) => Some(Self::clone(item)),
            _ => self.is_unknown().then_some(Self::Any),
        }
    }

    /// The type that covers all of these.
    pub fn common<'t>(types: impl IntoIterator<Item = &'t Self>) -> Self {
        types.into_iter().cloned().reduce(|one, other| one.or(&other)).unwrap_or(Self::Any)
    }

    pub fn or(&self, other: &Self) -> Self {
        match (self, other) {
            _ if self == other => self.clone(),
            _ if self.is_text() && other.is_text() => Self::Text,
            _ if self.is_number() && other.is_number() => Self::Number,
            (Self::AnyOrNull, _) | (_, Self::AnyOrNull) => Self::AnyOrNull,
            (Self::List(one), Self::List(other)) => Self::list(one.or(other)),
            _ => match (self.is_map() && other.is_map(), self.any_field(), other.any_field()) {
                (true, Some(one), Some(other)) => Self::map(one.or(&other)),
                _ => Self::Any,
            },
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Name | Self::Text)
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Int | Self::Number)
    }

    pub fn is_list(&self) -> bool {
        matches!(self, Self::List(_))
    }

    pub fn is_map(&self) -> bool {
        matches!(self, Self::Map(_) | Self::Record(_) | Self::Struct(_) | Self::Object { .. } | Self::Metadata { .. })
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Any | Self::AnyOrNull)
    }

    /// Whether Kyverno's type checker takes values of the two types as operands of one `==` or `? :`.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.is_unknown()
            || other.is_unknown()
            || (self.is_text() && other.is_text())
            || (self == other && matches!(self, Self::Bool | Self::Int))
    }
}
