//! How a ledger stores a large set in little room.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use serde::{Deserialize, Serialize};

use crate::api::{identity::Uid, object::Digest};

/// What one of [`Digests`] takes, rounded up.
pub(super) const DIGEST_BYTES: usize = 11;

/// A set of short digests, stored as base64 of big-endian numbers. A trigger is in one by its [`uid_digest`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digests(pub BTreeSet<u64>);

impl Digests {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_uid(&self, uid: &Uid) -> bool {
        !self.is_empty() && self.0.contains(&uid_digest(uid))
    }
}

impl From<Digests> for String {
    fn from(digests: Digests) -> Self {
        BASE64_STANDARD_NO_PAD.encode(digests.0.into_iter().flat_map(u64::to_be_bytes).collect::<Vec<_>>())
    }
}

impl TryFrom<String> for Digests {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(Self(BASE64_STANDARD_NO_PAD.decode(text)?.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect()))
    }
}

pub fn uid_digest(uid: &Uid) -> u64 {
    Digest::of(uid).short()
}
