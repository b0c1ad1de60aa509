//! Decides which parts of a draft a reader gets to see.

use std::{fmt, sync::Arc};

use serde_json::Value;

use super::{
    draft::{Draft, Part},
    vocabulary::{Vocabulary, Word},
};
use crate::api::resource::{HIDDEN, Hidden, ObjectKey};

/// What joins the words of names, selectors and URLs. Text with any other punctuation could be a password.
const JOINERS: &str = "-._/:=,*~ ";
const PATH_SEPARATORS: [char; 4] = ['.', '/', '[', ']'];
/// Fields that the server can complain of although no policy spells them, as in a clone.
const COMMON_FIELDS: [&str; 14] = [
    "annotations",
    "binaryData",
    "containers",
    "data",
    "finalizers",
    "immutable",
    "labels",
    "metadata",
    "name",
    "namespace",
    "roleRef",
    "spec",
    "template",
    "type",
];
const LONGEST_INDEX: usize = 3;

/// Whether a Secret was read on the way to a message, and if so, which words may be quoted all the same.
#[derive(Debug, Clone, Default)]
pub struct Secrecy(Option<Arc<[Arc<Vocabulary>; 2]>>);

impl Secrecy {
    /// For what no evaluation has had a part in.
    pub const NONE: Self = Self(None);

    /// For text that several rules share, any of which may have made it from a Secret.
    pub fn full() -> Self {
        Self::except(Arc::default(), Vocabulary::default())
    }

    pub fn except(of_policy: Arc<Vocabulary>, of_objects: Vocabulary) -> Self {
        Self(Some(Arc::new([of_policy, Arc::new(of_objects)])))
    }

    /// For what may be quoted of an object as it is stored, whatever a rule renders for it now.
    pub fn of_stored(key: &ObjectKey) -> Self {
        if !key.resource.is_secret() && key.hidden == Hidden::default() {
            return Self::NONE;
        }
        Self::except(Arc::default(), Vocabulary::of(&serde_json::json!(key.shown())))
    }

    pub fn is_needed(&self) -> bool {
        self.0.is_some()
    }

    /// All or nothing, because showing the known words of a password would give away a part of it.
    pub fn allows(&self, text: &str) -> bool {
        let Some(known) = &self.0 else { return true };
        text.chars().all(|character| character.is_alphanumeric() || JOINERS.contains(character))
            && (text.is_empty() || Word::all_in(text).next().is_some())
            && Word::all_in(text).all(|word| known.iter().any(|vocabulary| vocabulary.has(word)))
    }

    pub fn allows_value(&self, value: &Value) -> bool {
        match value {
            Value::String(text) => self.allows(text),
            Value::Array(list) => list.iter().all(|item| self.allows_value(item)),
            Value::Object(map) => map.iter().all(|(key, child)| self.allows(key) && self.allows_value(child)),
            Value::Null | Value::Bool(_) | Value::Number(_) => !self.is_needed(),
        }
    }

    pub fn hide_parts_of(&self, key: ObjectKey) -> ObjectKey {
        let hidden = Hidden {
            namespace: !self.allows(&key.namespace),
            name: !self.allows(&key.name),
            content: self.is_needed() && !key.resource.is_secret(),
        };
        ObjectKey { hidden, ..key }
    }

    pub fn clear(&self, draft: impl Into<Draft>) -> Message {
        let Draft(parts) = draft.into();
        if !self.is_needed() {
            return Message(Draft(parts));
        }
        let clear = |part| match part {
            Part::Quoted(text) if !self.allows(&text) => Part::Words(HIDDEN.into()),
            Part::Name { text, .. } if !self.allows(&text) => Part::Words(HIDDEN.into()),
            Part::Path(path) => Part::Path(known_start(&path, |key| self.allows(key))),
            Part::Foreign { summary, .. } => Part::Cleared(self.clear(summary).0),
            shown => shown,
        };
        Message(Draft(parts.into_iter().map(clear).collect()))
    }
}

/// The path up to its first unknown key. A key can hold separators, so what follows may be more of it.
fn known_start(path: &str, is_known: impl Fn(&str) -> bool) -> String {
    let mut start = String::new();
    for step in path.split_inclusive(PATH_SEPARATORS) {
        let key = step.trim_end_matches(PATH_SEPARATORS);
        let is_index = key.len() <= LONGEST_INDEX && key.bytes().all(|byte| byte.is_ascii_digit());
        if !(is_index || COMMON_FIELDS.contains(&key) || is_known(key)) {
            let closing = if start.ends_with('[') { "]" } else { "" };
            return start + HIDDEN + closing;
        }
        start.push_str(step);
    }
    start
}

/// Text that may go into a status, a record, an Event or the log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message(Draft);

impl Message {
    /// The message for those who can read one namespace. It names nothing outside that, and quotes no data.
    pub fn for_tenant(&self, namespace: &str) -> Self {
        Self(narrow(&self.0, namespace))
    }
}

fn narrow(draft: &Draft, tenant: &str) -> Draft {
    let narrow_part = |part: &Part| match part {
        Part::Words(_) => part.clone(),
        Part::Name { namespace, .. } if **namespace == *tenant => part.clone(),
        Part::Name { .. } | Part::Quoted(_) => Part::Words(HIDDEN.into()),
        Part::Path(path) => Part::Path(known_start(path, |_| false)),
        Part::Foreign { summary: inner, .. } | Part::Cleared(inner) => Part::Cleared(narrow(inner, tenant)),
    };
    Draft(draft.0.iter().map(narrow_part).collect())
}

impl From<&'static str> for Message {
    fn from(words: &'static str) -> Self {
        Self(words.into())
    }
}

impl From<Message> for Draft {
    fn from(message: Message) -> Self {
        Self(vec![Part::Cleared(message.0)])
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.in_full())
    }
}
