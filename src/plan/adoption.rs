//! Whether an object that Kyverno made is already what a rule wants, although it has no stamp to say what is ours.

use serde_json::Value;

use super::{
    desired::{Desired, released},
    observed::Observed,
    stamp::SigningKey,
};
use crate::{
    api::{
        object::{items, put},
        raw::Raw,
    },
    expr::Quantity,
};

/// How an object without a stamp compares, when it has the labels, annotations, owners and finalizers that the rule sets.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Likeness {
    Same,
    /// The difference may be only the server's defaults, or Kyverno's random values. This receipt would say so.
    Unproven(u64),
}

/// Null stands for any value.
fn is_within(part: &Value, whole: &Value) -> bool {
    match part {
        Value::Null => true,
        Value::Object(map) => map.iter().all(|(key, value)| is_within(value, &whole[key])),
        Value::Array(list) => list.iter().all(|value| items(whole).iter().any(|other| is_within(value, other))),
        _ => part == whole,
    }
}

fn with_amounts(value: Value) -> Value {
    match value {
        Value::Object(map) => map.into_iter().map(|(key, child)| (key, with_amounts(child))).collect(),
        Value::Array(list) => list.into_iter().map(with_amounts).collect(),
        Value::String(text) => Quantity::parse(&text).map_or(text.into(), |amount| amount.to_float().into()),
        other => other.as_f64().map_or(other, Value::from),
    }
}

fn texts_in_place_of<'a>(stand_in: &str, ours: &Value, theirs: &'a Value) -> Vec<&'a str> {
    let below = |(ours, theirs)| texts_in_place_of(stand_in, ours, theirs);
    match ours {
        Value::String(text) => {
            let between = |(before, after)| theirs.as_str()?.strip_prefix(before)?.strip_suffix(after);
            text.split_once(stand_in).and_then(between).into_iter().collect()
        }
        Value::Object(map) => map.iter().map(|(key, value)| (value, &theirs[key])).flat_map(below).collect(),
        _ => items(ours).iter().zip(items(theirs)).flat_map(below).collect(),
    }
}

impl Desired {
    /// What an object has wherever this one has a stand-in.
    pub fn texts_in_place_of<'a>(&self, stand_in: &str, object: &'a Value) -> Vec<&'a str> {
        texts_in_place_of(stand_in, &self.object, object)
    }

    /// Whether an object has every value that the rule sets, apart from random ones and times.
    pub fn is_within(&self, object: &Value) -> bool {
        is_within(&released(self.without_varying_values()), object)
    }

    /// Like [`Self::is_within`], for an object that the server has stored, which writes the quantity `2000m` as `2`.
    pub fn seems_stored_as(&self, object: &Value) -> bool {
        is_within(&with_amounts(released(self.without_varying_values())), &with_amounts(object.clone()))
    }

    pub fn likeness(&self, observed: &Observed, signing_key: &SigningKey) -> Option<Likeness> {
        let mut object = self.without_varying_values();
        // Metadata that is read by type cannot hold a null.
        for map in ["labels", "annotations"] {
            let entries =
                object["metadata"][map].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
            let entries = entries.map(|(key, value)| (key.clone(), value.clone())).collect();
            put(&mut object, &["metadata", map], entries);
        }
        put(&mut object, &["status"], Value::Null);
        let raw: Raw = serde_json::from_str(&object.to_string()).ok()?;
        let wanted = Observed::read(&raw, &self.key, signing_key);
        let likeness = if wanted.fingerprint.content == self.content_of(observed) && self.varying.is_empty() {
            Likeness::Same
        } else {
            Likeness::Unproven(signing_key.receipt(wanted.fingerprint.content, observed.fingerprint.content))
        };
        is_within(&wanted.theirs(), &observed.theirs()).then_some(likeness)
    }
}
