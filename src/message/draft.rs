//! A message that is still in parts.

use std::borrow::Cow;

use crate::api::{
    raw::TooDeep,
    resource::{HIDDEN, ObjectKey, Resource, Text},
    selection::Selection,
};

/// It has no `Display`, so that it cannot reach a reader by accident.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Draft(pub(super) Vec<Part>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Part {
    /// Ours, or the policy's own.
    Words(Cow<'static, str>),
    Quoted(String),
    /// The name of a namespace, or of something in it.
    Name {
        text: Text,
        namespace: Text,
    },
    /// A field's path or a JSON pointer, whose keys are judged one by one.
    Path(String),
    /// Someone else's words, which may quote anything, and what we can say in their place.
    Foreign {
        words: String,
        summary: Draft,
    },
    /// It has passed the secrecy of the evaluation that it came from.
    Cleared(Draft),
}

/// Joins anything that converts to a [`Draft`]. Literals and numbers are our own words, and a `String` is quoted.
macro_rules! draft {
    ($($part:expr),+ $(,)?) => { $crate::message::Draft::default()$(.then($part))+ };
}
pub(crate) use draft;

impl Draft {
    /// For text that no evaluation can have produced, such as a part of the policy.
    pub fn words(text: impl ToString) -> Self {
        Self(vec![Part::Words(text.to_string().into())])
    }

    /// An object whose name anyone may read, though not its namespace.
    pub fn with_public_name(key: &ObjectKey) -> Self {
        Self::kind_and_namespace(key).then(Self::words(&key.name))
    }

    fn kind_and_namespace(key: &ObjectKey) -> Self {
        let place = match &*key.namespace {
            "" => Self::default(),
            _ if key.hidden.namespace => draft![HIDDEN, "/"],
            namespace => Self::name_in(namespace, namespace).then("/"),
        };
        draft![&*key.resource, " ", place]
    }

    pub fn name_in(namespace: &str, text: &str) -> Self {
        Self(vec![Part::Name { text: text.into(), namespace: namespace.into() }])
    }

    pub fn namespace(name: &str) -> Self {
        Self::name_in(name, name)
    }

    pub fn path(text: impl Into<String>) -> Self {
        Self(vec![Part::Path(text.into())])
    }

    pub fn foreign(words: impl Into<String>, summary: impl Into<Self>) -> Self {
        Self(vec![Part::Foreign { words: words.into(), summary: summary.into() }])
    }

    pub fn then(mut self, more: impl Into<Self>) -> Self {
        self.0.extend(more.into().0);
        self
    }

    /// With everything that it quotes. That is right only where no rule was evaluated.
    pub fn in_full(&self) -> String {
        let text = |part: &Part| match part {
            Part::Words(words) => words.to_string(),
            Part::Quoted(text) | Part::Path(text) | Part::Foreign { words: text, .. } => text.clone(),
            Part::Name { text, .. } => text.to_string(),
            Part::Cleared(draft) => draft.in_full(),
        };
        self.0.iter().map(text).collect()
    }
}

impl From<&'static str> for Draft {
    fn from(words: &'static str) -> Self {
        Self(vec![Part::Words(words.into())])
    }
}

impl From<usize> for Draft {
    fn from(count: usize) -> Self {
        Self::words(count)
    }
}

impl From<String> for Draft {
    fn from(text: String) -> Self {
        Self(vec![Part::Quoted(text)])
    }
}

impl From<TooDeep> for Draft {
    fn from(error: TooDeep) -> Self {
        Self::words(error)
    }
}

/// A kind is one that the cluster serves, whatever expression chose it.
impl From<&Resource> for Draft {
    fn from(resource: &Resource) -> Self {
        Self::words(&resource.kind)
    }
}

impl From<&ObjectKey> for Draft {
    fn from(key: &ObjectKey) -> Self {
        let name = if key.hidden.name { HIDDEN.into() } else { Self::name_in(&key.namespace, &key.name) };
        Self::kind_and_namespace(key).then(name)
    }
}

impl From<&Selection> for Draft {
    fn from(selection: &Selection) -> Self {
        let Selection { resource, namespace, name, labels, .. } = selection;
        let parts = [(" named ", name), (" in ", namespace), (" labelled ", labels)];
        let given = parts.into_iter().filter(|(_, text)| !text.is_empty());
        given.fold(Self::words(resource.qualified_plural()), |start, (lead, text)| {
            draft![start, lead, Self::name_in(namespace, text)]
        })
    }
}
