//! Whether an object that Kyverno made is already what a rule wants, although it has no stamp to say what is ours.

use serde_json::Value;

use super::{desired::Desired, observed::Observed, stamp::SigningKey};
use crate::api::{
    object::{items, put},
    raw::Raw,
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

impl Desired {
    pub fn likeness(&self, observed: &Observed, signing_key: &SigningKey) -> Option<Likeness> {
        let mut object = self.object.clone();
        for pointer in &self.varying {
            object.pointer_mut(pointer).map(Value::take);
        }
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
