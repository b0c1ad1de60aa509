//! Bounds on the time, memory and depth of one patch.

use std::cell::Cell;

use serde_json::Value;

use super::Error;
use crate::message::draft;

/// As deep as `serde_json` parses.
pub(super) const MAX_DEPTH: usize = 128;
const MAX_STEPS: usize = 5_000_000;
const MAX_BYTES: usize = 32 << 20;
const BYTES_PER_STEP: usize = 64;

pub(super) const ITEM_BYTES: usize = size_of::<Value>();
pub(super) const ENTRY_BYTES: usize = size_of::<(String, Value)>();
/// Even a map of one entry allocates a whole B-tree node.
pub(super) const MAP_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct Meter {
    steps: Cell<usize>,
    bytes: Cell<usize>,
}

impl Meter {
    pub fn spend(&self, steps: usize) -> Result<(), Error> {
        self.steps.set(self.steps.get().saturating_add(steps));
        if self.steps.get() > MAX_STEPS {
            return Err(Error::new(draft!["the patch takes more than ", MAX_STEPS, " steps; split it or narrow it"]));
        }
        Ok(())
    }

    pub fn steps_left(&self) -> usize {
        MAX_STEPS.saturating_sub(self.steps.get())
    }

    /// Charges one pass over memory.
    pub fn scan(&self, bytes: usize) -> Result<(), Error> {
        self.spend(1 + bytes / BYTES_PER_STEP)
    }

    /// Charges memory that is about to be filled.
    pub fn allocate(&self, bytes: usize) -> Result<(), Error> {
        self.bytes.set(self.bytes.get().saturating_add(bytes));
        if self.bytes.get() > MAX_BYTES {
            return Err(Error::new(draft!["the patch writes more than ", MAX_BYTES >> 20, " MiB; make it smaller"]));
        }
        self.scan(bytes)
    }

    pub fn copy(&self, value: &Value) -> Result<Value, Error> {
        self.allocate(footprint(value, 0)?)?;
        Ok(value.clone())
    }
}

/// Whatever recurses over a value checks this first.
pub(super) fn check_depth(value: &Value) -> Result<(), Error> {
    footprint(value, 0).map(drop)
}

/// Roughly the memory that a value takes. Fails if it would be nested too deeply below `depth` other levels.
pub(super) fn footprint(value: &Value, depth: usize) -> Result<usize, Error> {
    let is_container = value.is_array() || value.is_object();
    if depth + usize::from(is_container) > MAX_DEPTH {
        return Err(Error::new(draft!["a value is nested more than ", MAX_DEPTH, " levels deep; flatten it"]));
    }
    match value {
        Value::String(text) => Ok(text.len()),
        Value::Array(items) => items.iter().map(|item| Ok(ITEM_BYTES + footprint(item, depth + 1)?)).sum(),
        Value::Object(map) => map
            .iter()
            .try_fold(MAP_BYTES, |sum, (key, item)| Ok(sum + ENTRY_BYTES + key.len() + footprint(item, depth + 1)?)),
        Value::Null | Value::Bool(_) | Value::Number(_) => Ok(0),
    }
}
