//! What counts as an object's content, and the digests by which objects are compared.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

use serde_json::{Map, Value};

use super::{APPLY_MANAGER, ignored, stamp::Stamp};
use crate::api::{
    labels,
    object::{Digest, items},
    pointer,
};

/// The ownership digest is never stored, so a quick hash will do, under a key that nobody who edits labels can know.
static OWNERSHIP_HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Fingerprint {
    /// The body, with the labels and annotations that the rule sets.
    pub content: Digest,
    /// The labels and the stamp that say where it came from.
    pub ownership: u64,
}

impl Fingerprint {
    /// `body` holds content only; `entries` gives the labels or the annotations, in order.
    pub(super) fn of<'a, I>(body: &Value, entries: impl Fn(&'static str) -> I, stamp: &Stamp) -> Self
    where
        I: Iterator<Item = (&'a str, &'a str)>,
    {
        let pick = |map, owned: &[String]| -> BTreeMap<&str, &str> {
            entries(map).filter(|(key, _)| owned.iter().any(|owned_key| owned_key == key)).collect()
        };
        let owned_labels = pick("labels", &stamp.owned.labels);
        let owned_annotations = pick("annotations", &stamp.owned.annotations);
        // A trigger is the same trigger at every API version, so a new version of its kind rewrites nothing.
        let ownership = entries("labels").filter(|(key, _)| labels::is_ownership(key));
        let ownership: Vec<_> =
            ownership.map(|(key, value)| (key, if key == labels::TRIGGER_VERSION { "" } else { value })).collect();
        let mut body = Cow::Borrowed(body);
        stamp.owned.except.iter().for_each(|pointer| ignored::remove(body.to_mut(), pointer));
        Self {
            content: Digest::of(&(body, owned_labels, owned_annotations)),
            ownership: OWNERSHIP_HASHER.hash_one((ownership, stamp.intent())),
        }
    }

    /// Both parts in a number, for remembering which fingerprint an object last had.
    pub fn short(self) -> u64 {
        self.content.short() ^ self.ownership
    }
}

/// Leaves only content in an object, and returns an object that holds its metadata and status.
pub(super) fn split_envelope(object: &mut Value) -> Value {
    let Some(map) = object.as_object_mut() else { return Value::Null };
    ["apiVersion", "kind", "metadata", "status"].into_iter().filter_map(|key| map.remove_entry(key)).collect()
}

/// A null field and an absent one mean the same to the server.
pub(super) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, field| !field.is_null());
            map.values_mut().for_each(drop_nulls);
        }
        Value::Array(list) => list.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// The part of a body that our server-side apply owns. A field that another writer changes leaves it.
pub(super) fn applied_part(body: &Value, managed_fields: &Value) -> Value {
    let ours =
        items(managed_fields).iter().find(|entry| entry["manager"] == APPLY_MANAGER && entry["operation"] == "Apply");
    match ours.and_then(|entry| entry["fieldsV1"].as_object()) {
        Some(fields) if !fields.is_empty() => project(body, fields),
        _ => Value::Object(Map::new()),
    }
}

fn project(value: &Value, fields: &Map<String, Value>) -> Value {
    let within = |child: &Value, fields: &Value| fields.as_object().map(|fields| project(child, fields));
    match value {
        _ if fields.is_empty() => value.clone(),
        Value::Object(map) => {
            let owned =
                |(key, child): (&String, &Value)| Some((key.clone(), within(child, fields.get(&format!("f:{key}"))?)?));
            map.iter().filter_map(owned).collect()
        }
        Value::Array(list) => {
            let parse = |text: &str| serde_json::from_str::<Value>(text).ok();
            let members: Vec<(bool, Value, &Value)> = (fields.iter())
                .filter_map(|(id, child)| Some((id.starts_with("k:"), parse(id.get(2..)?)?, child)))
                .collect();
            let owned = |item: &Value| {
                let has_key = |key: &Value| key.as_object().is_some_and(|key| key.iter().all(|(k, v)| item[k] == *v));
                let (_, _, child) =
                    members.iter().find(|(keyed, id, _)| if *keyed { has_key(id) } else { id == item })?;
                within(item, child)
            };
            list.iter().filter_map(owned).collect()
        }
        _ => value.clone(),
    }
}

/// JSON pointers to the leaves in which two renderings of one template differ.
pub(super) fn differences(a: &Value, b: &Value, pointer: &str, out: &mut Vec<String>) {
    match (a, b) {
        (Value::Object(map), Value::Object(_)) => map.iter().for_each(|(key, child)| {
            differences(child, &b[key], &format!("{pointer}/{}", pointer::escape(key)), out);
        }),
        (Value::Array(list), Value::Array(_)) => list.iter().enumerate().for_each(|(index, child)| {
            differences(child, &b[index], &format!("{pointer}/{index}"), out);
        }),
        _ if a != b => out.push(pointer.to_owned()),
        _ => {}
    }
}
