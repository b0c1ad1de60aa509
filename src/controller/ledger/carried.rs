//! Keyed digests of the random values that we carry over and cannot render, such as a password that Kyverno drew.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use serde::{Deserialize, Serialize};

use super::digests::uid_digest;
use crate::api::{identity::Uid, object::Digest};

/// About 215 KB of a ConfigMap's 1 MiB. Past it, whatever an object holds is carried over.
const MAX_VALUES: usize = 10_000;

/// By the digests of an object's UID and of a JSON pointer, of which the empty one stands for all else that the rule
/// renders. Stored as base64 of all three, as big-endian numbers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct CarriedValues(BTreeMap<(u64, u32), u32>);

impl CarriedValues {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn has_any_of(&self, object: &Uid) -> bool {
        let object = uid_digest(object);
        self.0.range((object, 0)..=(object, u32::MAX)).next().is_some()
    }

    /// Whether it has nothing of the object, and has room for it.
    pub fn awaits(&self, object: &Uid) -> bool {
        self.0.len() < MAX_VALUES && !self.has_any_of(object)
    }

    /// Whether a field holds the value that it was first seen with. A field that is new is recorded.
    pub fn is_as_first_seen(&mut self, object: &Uid, pointer: &str, value: u64) -> bool {
        let (field, value) = ((uid_digest(object), Digest::of(&pointer).short() as u32), value as u32);
        if self.0.len() < MAX_VALUES {
            self.0.entry(field).or_insert(value);
        }
        self.0.get(&field).is_none_or(|first| *first == value)
    }

    pub fn retain<'a>(&mut self, objects: impl Iterator<Item = &'a Uid>) {
        let objects: BTreeSet<u64> = objects.map(uid_digest).collect();
        self.0.retain(|(object, _), _| objects.contains(object));
    }
}

impl From<CarriedValues> for String {
    fn from(values: CarriedValues) -> Self {
        let pack =
            |((object, pointer), value)| u128::from(object) << 64 | u128::from(pointer) << 32 | u128::from(value);
        BASE64_STANDARD_NO_PAD.encode(values.0.into_iter().map(pack).flat_map(u128::to_be_bytes).collect::<Vec<_>>())
    }
}

impl TryFrom<String> for CarriedValues {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let unpack = |all: u128| (((all >> 64) as u64, (all >> 32) as u32), all as u32);
        Ok(Self(
            BASE64_STANDARD_NO_PAD
                .decode(text)?
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u128::from_be_bytes)
                .map(unpack)
                .collect(),
        ))
    }
}
