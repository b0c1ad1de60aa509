//! Reading objects that are held as JSON, and digests of them.

use std::io::{BufWriter, Write};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::digest::{Context, SHA256};
use serde::Serialize;
use serde_json::{Map, Value};

/// Access to `metadata`, where anything absent reads as empty.
pub trait Object {
    fn meta(&self, field: &str) -> &str;
    /// The string entries of `metadata.labels` or `metadata.annotations`.
    fn entries(&self, map: &str) -> impl Iterator<Item = (&str, &str)> + Clone;
    fn annotation(&self, key: &str) -> Option<&str>;
}

impl Object for Value {
    fn meta(&self, field: &str) -> &str {
        self["metadata"][field].as_str().unwrap_or_default()
    }

    fn entries(&self, map: &str) -> impl Iterator<Item = (&str, &str)> + Clone {
        let entries = self["metadata"][map].as_object().into_iter().flatten();
        entries.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }
}

/// Stores `new` at a path of map keys, replacing whatever on the way is not a map.
pub fn put(target: &mut Value, path: &[&str], new: Value) {
    let Some((key, rest)) = path.split_first() else {
        *target = new;
        return;
    };
    if !target.is_object() {
        *target = Value::Object(Map::new());
    }
    if let Value::Object(map) = target {
        put(map.entry(*key).or_insert(Value::Null), rest, new);
    }
}

/// Lays `overlay` over `target`. Maps are merged, and anything else is replaced.
pub fn merge(target: &mut Value, overlay: &Value) {
    match (target, overlay) {
        (Value::Object(map), Value::Object(entries)) => {
            entries.iter().for_each(|(key, value)| merge(map.entry(key).or_insert(Value::Null), value))
        }
        (target, _) => target.clone_from(overlay),
    }
}

/// Removes and returns what is at a path of map keys.
pub fn take(target: &mut Value, path: &[&str]) -> Option<Value> {
    let (last, parents) = path.split_last()?;
    parents.iter().try_fold(target, |value, key| value.get_mut(*key))?.as_object_mut()?.remove(*last)
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// The first 128 bits of the SHA-256 of a value's JSON, whose maps are sorted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Digest(pub [u8; 16]);

impl Digest {
    pub fn of(value: &impl Serialize) -> Self {
        let mut context = Context::new(&SHA256);
        // The writer cannot fail, and every map that we hash has string keys.
        let _ = serde_json::to_writer(BufWriter::with_capacity(HASHED_AT_ONCE, Hasher(&mut context)), value);
        Self::truncated(context.finish().as_ref())
    }

    pub fn truncated(full: &[u8]) -> Self {
        Self(full.first_chunk().copied().unwrap_or_default())
    }

    /// Enough to tell things apart where nobody gains from a collision.
    pub fn short(self) -> u64 {
        u64::from_be_bytes(self.0.first_chunk().copied().unwrap_or_default())
    }

    pub fn text(self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.0)
    }

    /// For use in an object's name.
    pub fn hex(self) -> String {
        format!("{:032x}", u128::from_be_bytes(self.0))
    }
}

/// In bytes. JSON arrives a token at a time, and the hash is quickest over several blocks.
const HASHED_AT_ONCE: usize = 1024;

/// ring's SHA-256, because `sha2` has no vector code for processors that lack SHA instructions.
struct Hasher<'a>(&'a mut Context);

impl Write for Hasher<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Digests are stored on downstreams, so this value may never change.
    #[test]
    fn a_digest_is_stable_and_ignores_key_order() {
        let parse = |text| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(Digest::of(&parse(r#"{"b":2, "a":1}"#)).hex(), "43258cff783fe7036d8a43033f830adf");
    }

    #[test]
    fn a_digest_covers_all_of_the_json_wherever_the_buffer_ends() {
        use sha2::{Digest as _, Sha256};
        for length in (HASHED_AT_ONCE - 8..HASHED_AT_ONCE + 8).chain([0, 5 * HASHED_AT_ONCE]) {
            let value = serde_json::json!(["x".repeat(length), length]);
            assert_eq!(Digest::of(&value), Digest::truncated(&Sha256::digest(value.to_string())), "{length}");
        }
    }
}
