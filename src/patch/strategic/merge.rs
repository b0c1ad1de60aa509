//! Writes a patch whose conditions hold. Each step takes the old value, if any, and returns the new one, if any.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::tree::{Directive, Field, Form, MapPatch, Patch, Reach};
use crate::patch::error::kind_of;
use crate::patch::labels::Nearness;
use crate::patch::meter::{ENTRY_BYTES, MAP_BYTES, Meter};
use crate::patch::{Error, Shape};

/// Fields that take a number, or else a name or percentage.
const INT_OR_STRING: [&str; 5] = ["port", "targetPort", "maxSurge", "maxUnavailable", "minAvailable"];

/// The place in the object that is being written.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub shape: Shape<'a>,
    pub meter: &'a Meter,
    nearness: Nearness,
}

impl<'a> Site<'a> {
    pub fn root(shape: Shape<'a>, meter: &'a Meter) -> Self {
        Self { shape, meter, nearness: Nearness::Elsewhere }
    }

    pub fn item(self) -> Self {
        Self::root(self.shape.item(), self.meter)
    }

    fn field(self, key: &str) -> Self {
        Self { shape: self.shape.field(key), nearness: self.nearness.field(key), ..self }
    }

    /// Data that is written as it stands.
    pub fn literal(self, written: &Value) -> Result<Value, Error> {
        let mut copy = self.meter.copy(written)?;
        self.nearness.quote(&mut copy);
        Ok(copy)
    }

    pub fn merge(self, old: Option<Value>, patch: &Patch<'_>) -> Result<Option<Value>, Error> {
        match (&patch.form, old) {
            (Form::Map(map), old) => self.merge_map(old, map, &[]),
            (Form::List(items), old) => self.merge_list(old, items),
            (Form::Scalar, _) if patch.written.is_null() => Ok(None),
            (Form::Scalar, Some(old @ (Value::Object(_) | Value::Array(_)))) => {
                Err(Error::mismatch(kind_of(patch.written), &old))
            }
            (Form::Scalar, _) => self.literal(patch.written).map(Some),
        }
    }

    /// The `fixed` fields are neither written nor replaced away.
    pub fn merge_map(self, old: Option<Value>, patch: &MapPatch<'_>, fixed: &[&str]) -> Result<Option<Value>, Error> {
        self.meter.spend(1)?;
        let mut map = match old {
            _ if patch.directive == Directive::Delete => return Ok(None),
            Some(Value::Object(map)) => map,
            other => return self.create_map(other, patch),
        };
        if patch.directive == Directive::Replace {
            self.meter.spend(map.len())?;
            // An anchor speaks of what is there, so its field outlives the replacement.
            let is_anchored = |field: &&Field<'_>| field.only_if_absent || field.patch.reach() != Reach::Plain;
            let kept: HashSet<&str> = patch.fields.iter().filter(is_anchored).map(|field| field.key).collect();
            map.retain(|key, _| kept.contains(key.as_str()) || fixed.contains(&key.as_str()));
        }
        self.merge_fields(&mut map, patch, fixed)?;
        Ok(Some(Value::Object(map)))
    }

    /// Makes a map only if the patch has something to put in it, or asks for an empty one.
    fn create_map(self, old: Option<Value>, patch: &MapPatch<'_>) -> Result<Option<Value>, Error> {
        let mut map = Map::new();
        self.merge_fields(&mut map, patch, &[])?;
        // The API server drops empty labels and annotations, so writing them would be a change every time.
        if map.is_empty() && (!patch.is_literally_empty() || self.nearness == Nearness::Entries) {
            return Ok(old);
        }
        match old {
            None | Some(Value::Null) => self.meter.allocate(MAP_BYTES).map(|()| Some(Value::Object(map))),
            Some(other) => Err(Error::mismatch("a map", &other)),
        }
    }

    fn merge_fields(self, map: &mut Map<String, Value>, patch: &MapPatch<'_>, fixed: &[&str]) -> Result<(), Error> {
        for Field { key, only_if_absent, patch } in &patch.fields {
            self.meter.scan(key.len())?;
            let is_present = map.contains_key(*key);
            if (*only_if_absent && is_present) || fixed.contains(key) {
                continue;
            }
            let old = map.remove(*key);
            let stays_text = old.as_ref().is_some_and(|old| holds_only_text(key, old));
            if let Some(mut new) = self.field(key).merge(old, patch).map_err(|error| error.under_key(key))? {
                if stays_text && (new.is_number() || new.is_boolean()) {
                    new = Value::String(new.to_string());
                }
                self.meter.allocate(if is_present { 0 } else { ENTRY_BYTES + key.len() })?;
                map.insert((*key).to_owned(), new);
            }
        }
        Ok(())
    }
}

/// A string that is there shows the field's type, so `cpu: 1` over `"1"` is no change and ConfigMap data stays valid.
fn holds_only_text(key: &str, old: &Value) -> bool {
    old.as_str().is_some_and(|text| !INT_OR_STRING.contains(&key) || text.parse::<i64>().is_ok())
}
