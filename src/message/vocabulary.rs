//! Sets of words that are known not to be a Secret's data.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::Value;

/// The hash of a run of letters and digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Word(u64);

impl Word {
    pub fn all_in(text: &str) -> impl Iterator<Item = Self> {
        let words = text.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty());
        words.map(|word| Self(BuildHasherDefault::<DefaultHasher>::default().hash_one(word)))
    }

    /// Adds the words of every key and string.
    pub fn collect_from(value: &Value, out: &mut Vec<Self>) {
        match value {
            Value::String(text) => out.extend(Self::all_in(text)),
            Value::Array(list) => list.iter().for_each(|item| Self::collect_from(item, out)),
            Value::Object(map) => {
                for (key, child) in map {
                    out.extend(Self::all_in(key));
                    Self::collect_from(child, out);
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}

#[derive(Debug, Default)]
pub struct Vocabulary(Box<[Word]>);

impl Vocabulary {
    pub fn of(document: &Value) -> Self {
        let mut words = Vec::new();
        Word::collect_from(document, &mut words);
        words.into()
    }

    pub(super) fn has(&self, word: Word) -> bool {
        self.0.binary_search(&word).is_ok()
    }
}

impl From<Vec<Word>> for Vocabulary {
    fn from(mut words: Vec<Word>) -> Self {
        words.sort_unstable();
        words.dedup();
        Self(words.into())
    }
}
