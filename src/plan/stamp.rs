//! The annotation on every downstream that says what we made it from, signed so that nobody else can write one.

use std::hash::Hash;

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::{
    api::{
        object::Digest,
        resource::{Hidden, ObjectKey},
    },
    policy::RuleId,
};

const FORMAT: u32 = 1;

/// The install's secret key, and the cluster that it is running in.
#[derive(Clone)]
pub struct SigningKey {
    mac: Hmac<Sha256>,
    pub cluster: String,
    is_stand_in: bool,
}

impl SigningKey {
    pub fn new(key: &[u8], cluster_uid: &str) -> Result<Self, hmac::digest::InvalidLength> {
        Ok(Self {
            mac: Hmac::new_from_slice(key)?,
            cluster: short_hex(Digest::of(&cluster_uid).short()),
            is_stand_in: false,
        })
    }

    /// For a command that may not read the key. It takes every stamp at its word, and must never be written with.
    pub fn stand_in(cluster_uid: &str) -> Result<Self, hmac::digest::InvalidLength> {
        Ok(Self { is_stand_in: true, ..Self::new(&[], cluster_uid)? })
    }

    pub fn is_stand_in(&self) -> bool {
        self.is_stand_in
    }

    fn keyed(&self, purpose: &str, value: &impl Serialize) -> [u8; 32] {
        self.mac.clone().chain_update(purpose).chain_update(Digest::of(value).0).finalize().into_bytes().into()
    }

    /// Tells this key from another, and nothing about it.
    pub fn id(&self) -> String {
        short_hex(Digest::truncated(&self.keyed("id", &())).short())
    }

    pub(super) fn seed(&self, nonce: &str) -> [u8; 32] {
        self.keyed("seed", &nonce)
    }

    /// A fingerprint of content that tells a reader of metadata nothing about it.
    pub(super) fn fingerprint(&self, content: Digest) -> String {
        if self.is_stand_in { String::new() } else { Digest::truncated(&self.keyed("content", &content)).text() }
    }

    /// What a stamp says of the content that it was written with.
    pub(super) fn mark(&self, content: Digest) -> ContentMark {
        ContentMark(Digest::truncated(&self.keyed("mark", &content)).short())
    }

    /// Records that the server, given `sent`, stored `returned`: its defaults and its webhooks' changes.
    pub fn receipt_for_write(&self, sent: Digest, returned: Digest) -> u64 {
        self.receipt_for_mark(self.mark(sent), returned)
    }

    /// The same receipt, for a reader that has only the stamp.
    pub(super) fn receipt_for_mark(&self, sent: ContentMark, returned: Digest) -> u64 {
        Digest::truncated(&self.keyed("write", &(sent, returned))).short()
    }

    /// The receipt for an object whose stamp has no mark, or that has no stamp.
    pub fn receipt(&self, sent: Digest, returned: Digest) -> u64 {
        Digest::truncated(&self.keyed("receipt", &(sent, returned))).short()
    }

    /// Stands for a random value that someone else drew.
    pub(super) fn carried(&self, value: Digest) -> u64 {
        Digest::truncated(&self.keyed("carried", &value)).short()
    }

    /// A fingerprint of what an admission request would make of its object, which may be a Secret.
    pub fn effect(&self, change_digest: u64) -> String {
        Digest::truncated(&self.keyed("effect", &change_digest)).text()
    }

    /// Covers the object's identity, so that a copy made by someone else does not pass as ours.
    fn sign(&self, key: &ObjectKey, stamp: &str) -> String {
        Digest::truncated(&self.keyed("stamp", &(key.parts(), stamp))).text()
    }
}

fn short_hex(value: u64) -> String {
    format!("{value:016x}")
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A keyed digest of content. Copying a stamp onto other content does not make that ours.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ContentMark(pub(super) u64);

/// What `random()` and `time_now()` were rendered from. The nonce is useless without the key.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RandomSeed {
    pub nonce: String,
    pub time: i64,
    /// A fingerprint of what came out.
    pub result: String,
}

impl RandomSeed {
    pub fn new(nonce: u64, time: i64) -> Self {
        Self { nonce: short_hex(nonce), time, result: String::new() }
    }

    /// A seed that changes every random value, and every field of a printed time.
    pub fn other(&self) -> Self {
        const OTHER_TIME: i64 = 400 * 86_400 + 3_661;
        Self { nonce: "probe".into(), time: self.time.saturating_add(OTHER_TIME), result: String::new() }
    }
}

/// The metadata keys and platform fields that the rule sets. The others belong to someone else.
#[derive(Debug, Clone, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Owned {
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub fields: Vec<String>,
    /// Except for what is at these JSON pointers.
    #[serde(skip_serializing_if = "is_default")]
    pub except: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stamp {
    pub cluster: String,
    pub rule: RuleId,
    /// The trigger's name, which Kyverno's labels leave out.
    pub trigger: String,
    pub origin: String,
    #[serde(skip_serializing_if = "is_default")]
    pub cloned: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub applied: bool,
    /// How many downstreams lie between this one and an object that someone else made.
    #[serde(skip_serializing_if = "is_default")]
    pub depth: u8,
    #[serde(skip_serializing_if = "is_default")]
    pub owned: Owned,
    /// A digest of the owner references and finalizers that the rule sets.
    #[serde(rename = "ties", skip_serializing_if = "is_default")]
    pub owners_and_finalizers: String,
    #[serde(rename = "roll", skip_serializing_if = "is_default")]
    pub seed: Option<RandomSeed>,
    /// Someone else made the object, so it is released instead of deleted.
    #[serde(skip_serializing_if = "is_default")]
    pub taken: bool,
    /// Its random values predate our key, so they are carried over instead of rendered.
    #[serde(skip_serializing_if = "is_default")]
    pub pinned: bool,
    /// The first release wrote none.
    #[serde(skip_serializing_if = "is_default")]
    pub sent: Option<ContentMark>,
    /// The rendering that knew this is gone after a restart or an edit, and the object is still there to be quoted.
    #[serde(skip_serializing_if = "is_default")]
    pub hidden: Hidden,
}

impl Stamp {
    pub(super) fn origin_text(origin: u64) -> String {
        short_hex(origin)
    }

    pub fn origin(&self) -> u64 {
        u64::from_str_radix(&self.origin, 16).unwrap_or_default()
    }

    /// All that the rule decides. The rest depends on the object that was there.
    pub(super) fn intent(&self) -> impl Hash {
        let Self {
            cluster,
            rule,
            trigger,
            origin,
            cloned,
            applied,
            depth,
            owned,
            owners_and_finalizers,
            seed,
            taken: _,
            pinned: _,
            sent: _,
            hidden: _,
        } = self;
        (cluster, rule, trigger, origin, cloned, applied, depth, owned, owners_and_finalizers, seed)
    }

    /// The annotation's text: format, signature and JSON.
    pub(super) fn write(&self, key: &ObjectKey, signing_key: &SigningKey) -> String {
        let json = serde_json::to_string(self).unwrap_or_default();
        format!("v{FORMAT} {} {json}", signing_key.sign(key, &json))
    }

    /// Reads an annotation, and says whether its signature is ours.
    pub fn read(text: &str, key: &ObjectKey, signing_key: &SigningKey) -> Option<(Self, bool)> {
        let (signature, json) = text.strip_prefix(&format!("v{FORMAT} "))?.split_once(' ')?;
        let mut stamp: Self = serde_json::from_str(json).ok()?;
        if signing_key.is_stand_in {
            stamp.seed.iter_mut().for_each(|seed| seed.result.clear());
            return Some((stamp, true));
        }
        // Comparing digests keeps the time taken from telling how much of a forged signature is right.
        let is_signed = Digest::of(&signature) == Digest::of(&signing_key.sign(key, json));
        Some((stamp, is_signed))
    }
}
