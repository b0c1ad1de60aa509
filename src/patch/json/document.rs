//! The six operations, on a working copy of the target.

use serde_json::{Map, Value};

use super::{Strictness, operation::Pointer};
use crate::{
    message::draft,
    patch::{
        Error,
        labels::Nearness,
        meter::{ENTRY_BYTES, ITEM_BYTES, MAP_BYTES, Meter, footprint},
    },
};

/// How many nulls `add` puts in a list to reach an index.
const MAX_PADDING: usize = 1024;
const END: &str = "-";

pub(super) struct Document<'m> {
    pub root: Value,
    pub strictness: Strictness,
    pub meter: &'m Meter,
}

impl Document<'_> {
    pub fn add(&mut self, path: &Pointer<'_>, value: &Value) -> Result<(), Error> {
        if self.strictness == Strictness::Lenient {
            self.make_parents(path)?;
        }
        self.insert(path, self.meter.copy(value)?)
    }

    pub fn remove(&mut self, path: &Pointer<'_>) -> Result<(), Error> {
        match self.take(path)? {
            None if self.strictness == Strictness::Strict => Err(missing(path, "check for it first")),
            _ => Ok(()),
        }
    }

    pub fn replace(&mut self, path: &Pointer<'_>, value: &Value) -> Result<(), Error> {
        let value = self.fitted(path, self.meter.copy(value)?)?;
        *self.find(&path.segments).ok_or_else(|| missing(path, "use add to create it"))? = value;
        Ok(())
    }

    pub fn relocate(&mut self, from: &Pointer<'_>, path: &Pointer<'_>) -> Result<(), Error> {
        if path.segments.len() > from.segments.len() && path.segments.starts_with(&from.segments) {
            return Err(Error::new(draft![from, " cannot be moved into itself; use copy"]));
        }
        let value = self.take(from)?.ok_or_else(|| missing(from, "check for it first"))?;
        self.insert(path, value)
    }

    pub fn copy(&mut self, from: &Pointer<'_>, path: &Pointer<'_>) -> Result<(), Error> {
        let meter = self.meter;
        let value = meter.copy(self.find(&from.segments).ok_or_else(|| missing(from, "check for it first"))?)?;
        self.insert(path, value)
    }

    /// What is absent from a parent that exists equals null, as in Kubernetes.
    pub fn test(&mut self, path: &Pointer<'_>, expected: &Value) -> bool {
        let has_parent = path.segments.split_last().is_some_and(|(_, parents)| self.find(parents).is_some());
        self.find(&path.segments).map_or(has_parent && expected.is_null(), |found| equal(found, expected))
    }

    fn find(&mut self, segments: &[String]) -> Option<&mut Value> {
        let strictness = self.strictness;
        segments.iter().try_fold(&mut self.root, |parent, segment| match parent {
            Value::Array(items) => index(segment, items.len(), strictness).and_then(|index| items.get_mut(index)),
            other => other.get_mut(segment),
        })
    }

    fn take(&mut self, path: &Pointer<'_>) -> Result<Option<Value>, Error> {
        let (meter, strictness) = (self.meter, self.strictness);
        let (last, parents) =
            path.segments.split_last().ok_or_else(|| Error::new("the whole object cannot be removed; give a path"))?;
        match self.find(parents) {
            Some(Value::Object(map)) => Ok(map.remove(last)),
            Some(Value::Array(items)) => match index(last, items.len(), strictness) {
                Some(index) if index < items.len() => {
                    meter.scan(items.len() - index)?;
                    Ok(Some(items.remove(index)))
                }
                None if last.parse::<i64>().is_err() => Err(no_such_index(path)),
                _ => Ok(None),
            },
            _ => Ok(None),
        }
    }

    fn insert(&mut self, path: &Pointer<'_>, value: Value) -> Result<(), Error> {
        let (meter, strictness) = (self.meter, self.strictness);
        let value = self.fitted(path, value)?;
        let Some((last, parents)) = path.segments.split_last() else {
            self.root = value;
            return Ok(());
        };
        meter.allocate(ENTRY_BYTES + last.len())?;
        match self.find(parents) {
            Some(Value::Object(map)) => drop(map.insert(last.clone(), value)),
            Some(Value::Array(items)) => {
                // There is one more place to insert at than there are items, so -1 appends.
                let index = if last == END { Some(items.len()) } else { index(last, items.len() + 1, strictness) };
                let index = index.filter(|index| *index <= items.len()).ok_or_else(|| no_such_index(path))?;
                meter.scan(items.len() - index)?;
                items.insert(index, value);
            }
            _ => return Err(no_parent(path)),
        }
        Ok(())
    }

    /// The value as it is written at `path`, provided that it is not too deep there.
    fn fitted(&self, path: &Pointer<'_>, mut value: Value) -> Result<Value, Error> {
        self.meter.scan(footprint(&value, path.segments.len())?)?;
        if self.strictness == Strictness::Lenient {
            path.segments.iter().fold(Nearness::Elsewhere, |nearness, key| nearness.field(key)).quote(&mut value);
        }
        Ok(value)
    }

    fn make_parents(&mut self, path: &Pointer<'_>) -> Result<(), Error> {
        let meter = self.meter;
        let mut parent = &mut self.root;
        for (segment, next) in path.segments.iter().zip(path.segments.iter().skip(1)) {
            parent = match parent {
                Value::Object(map) => map.entry(segment).or_insert(Value::Null),
                Value::Array(items) => {
                    let index =
                        if segment == END { Some(items.len()) } else { index(segment, items.len(), self.strictness) };
                    let index = index.ok_or_else(|| no_such_index(path))?;
                    pad(items, index.saturating_add(1), meter)?;
                    items.get_mut(index).ok_or_else(|| no_such_index(path))?
                }
                _ => return Err(no_parent(path)),
            };
            if parent.is_null() {
                meter.allocate(MAP_BYTES + segment.len())?;
                *parent = container_for(next, meter)?;
            }
        }
        Ok(())
    }
}

/// A new list or map in which `segment` can be added.
fn container_for(segment: &str, meter: &Meter) -> Result<Value, Error> {
    let mut items = Vec::new();
    match segment.parse::<i64>() {
        Ok(index) => pad(&mut items, usize::try_from(index).unwrap_or_default(), meter)?,
        Err(_) if segment == END => {}
        Err(_) => return Ok(Value::Object(Map::new())),
    }
    Ok(Value::Array(items))
}

fn pad(items: &mut Vec<Value>, length: usize, meter: &Meter) -> Result<(), Error> {
    let padding = length.saturating_sub(items.len());
    if padding > MAX_PADDING {
        return Err(Error::new(draft![
            "an index is more than ",
            MAX_PADDING,
            " past the end of its list; append with -"
        ]));
    }
    meter.allocate(padding * ITEM_BYTES)?;
    items.resize(items.len() + padding, Value::Null);
    Ok(())
}

/// The index that a segment names, which may lie past the end.
fn index(segment: &str, length: usize, strictness: Strictness) -> Option<usize> {
    match segment.parse::<isize>().ok()? {
        index @ 0.. => usize::try_from(index).ok(),
        from_end => length.checked_add_signed(from_end).filter(|_| strictness == Strictness::Lenient),
    }
}

/// Deep equality in which `1` equals `1.0`.
fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) if left.is_f64() || right.is_f64() => {
            left.as_f64() == right.as_f64()
        }
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| equal(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(l, r)| l.0 == r.0 && equal(l.1, r.1))
        }
        _ => left == right,
    }
}

fn missing(path: &Pointer<'_>, remedy: &'static str) -> Error {
    Error::new(draft!["the object has nothing at ", path, "; ", remedy])
}

fn no_parent(path: &Pointer<'_>) -> Error {
    Error::new(draft!["the object has no map or list to hold ", path, "; add that first"])
}

fn no_such_index(path: &Pointer<'_>) -> Error {
    Error::new(draft![path, " names no position in its list; use an index within it, or add with - to append"])
}
