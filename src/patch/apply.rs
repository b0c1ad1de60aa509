//! CEL's `ApplyConfiguration`: a structured merge that adds and overwrites, and never removes.

use serde_json::{Map, Value};

use super::{
    Error, Shape,
    error::kind_of,
    keys::{Key, KeyedList},
    meter::{Meter, check_depth},
    schema::Merging,
};
use crate::message::draft;

/// An atomic list or map can only be set as a whole, which drops what it held; `may_set_atomic` allows that.
pub fn apply_configuration(
    target: &Value,
    configuration: &Value,
    shape: Shape<'_>,
    may_set_atomic: bool,
) -> Result<Value, Error> {
    if !configuration.is_object() {
        return Err(Error::new(draft!["the configuration is ", kind_of(configuration), "; return an Object"]));
    }
    check_depth(target)?;
    check_depth(configuration)?;
    let applier = Applier { meter: Meter::default(), may_set_atomic };
    Ok(applier.apply(Some(target.clone()), configuration, shape)?.unwrap_or_default())
}

struct Applier {
    meter: Meter,
    may_set_atomic: bool,
}

impl Applier {
    fn apply(&self, old: Option<Value>, new: &Value, shape: Shape<'_>) -> Result<Option<Value>, Error> {
        self.meter.spend(1)?;
        let merged = match (old, new) {
            (old, Value::Null) => return Ok(old),
            (None | Some(Value::Null), Value::Object(new)) => self.map(Map::new(), new, shape),
            (Some(Value::Object(old)), Value::Object(new)) => self.map(old, new, shape),
            (None | Some(Value::Null), Value::Array(new)) => self.list(Vec::new(), new, shape),
            (Some(Value::Array(old)), Value::Array(new)) => self.list(old, new, shape),
            (Some(old @ (Value::Object(_) | Value::Array(_))), _) | (Some(old), Value::Object(_) | Value::Array(_)) => {
                Err(Error::mismatch(kind_of(new), &old))
            }
            _ => self.meter.copy(new),
        };
        merged.map(Some)
    }

    fn map(&self, mut map: Map<String, Value>, new: &Map<String, Value>, shape: Shape<'_>) -> Result<Value, Error> {
        if shape.is_atomic_map() {
            self.allow_atomic("map")?;
            map.clear();
        }
        for (key, value) in new {
            if !shape.allows_field(key) {
                return Err(Error::new("the kind has no such field; check its spelling and place").under_key(key));
            }
            self.meter.allocate(key.len())?;
            let merged = self.apply(map.remove(key), value, shape.field(key)).map_err(|error| error.under_key(key))?;
            map.extend(merged.map(|merged| (key.clone(), merged)));
        }
        Ok(Value::Object(map))
    }

    fn list(&self, old: Vec<Value>, new: &[Value], shape: Shape<'_>) -> Result<Value, Error> {
        if shape.is_atomic_list() {
            self.allow_atomic("list")?;
        }
        match shape.merging() {
            Merging::ByKey(keys) if !shape.is_atomic_list() => self.merge_items(old, new, &keys, shape.item()),
            Merging::Unite if !shape.is_atomic_list() => self.merge_items(old, new, &[], shape.item()),
            _ => {
                let item = |(index, item)| {
                    let checked = self.apply(None, item, shape.item()).map_err(|error| error.under_index(index))?;
                    Ok(checked.unwrap_or_default())
                };
                new.iter().enumerate().map(item).collect()
            }
        }
    }

    fn merge_items(&self, old: Vec<Value>, new: &[Value], keys: &[Key<'_>], shape: Shape<'_>) -> Result<Value, Error> {
        let mut slots = KeyedList::new(old, keys, &self.meter)?;
        let mut merge = |item| {
            let positions = slots.find_or_reserve(item)?;
            positions.into_iter().try_for_each(|position| slots.edit(position, |old| self.apply(old, item, shape)))
        };
        for (index, item) in new.iter().enumerate() {
            merge(item).map_err(|error: Error| error.under_index(index))?;
        }
        let (existing, added) = slots.finish();
        Ok(existing.into_iter().chain(added).collect())
    }

    fn allow_atomic(&self, what: &'static str) -> Result<(), Error> {
        if self.may_set_atomic {
            return Ok(());
        }
        Err(Error::new(draft![
            "this ",
            what,
            " is atomic, so setting it would drop what it holds; use a JSONPatch, or turn on useServerSideApply"
        ]))
    }
}
