//! Bounds on the time and memory of one evaluation.

use std::{
    borrow::Cow,
    cell::{Cell, RefCell},
};

use serde_json::Value;

use super::{Error, pattern::PatternCache, value};

/// Enough to filter a list of 1,000 objects for each of 1,000 foreach elements.
pub const MAX_STEPS: usize = 20_000_000;
/// Results handed out so far, plus the working values of the expression being evaluated.
pub(super) const MAX_BYTES: usize = 64 << 20;
/// As deep as `serde_json` parses, so that whatever is produced can be read back.
pub(super) const MAX_VALUE_DEPTH: usize = 128;

/// What one list item costs in memory, its content aside.
pub(super) const ITEM_BYTES: usize = size_of::<Value>();
/// Even a map of one entry allocates a whole B-tree node.
pub(super) const MAP_BYTES: usize = 512;
pub(super) const ENTRY_BYTES: usize = size_of::<(String, Value)>();
pub const BYTES_PER_STEP: usize = 64;

/// The cost so far of evaluating one rule for one trigger. Work is charged before it is done.
#[derive(Debug, Default)]
pub struct Budget {
    steps: Cell<usize>,
    /// Results that callers hold. We cannot see them freed, so they count to the end.
    kept_bytes: Cell<usize>,
    working_bytes: Cell<usize>,
    /// Regular expressions that this evaluation has paid to compile.
    pub(super) patterns: RefCell<PatternCache>,
}

impl Budget {
    pub(super) fn spend(&self, steps: usize) -> Result<(), Error> {
        self.steps.set(self.steps.get().saturating_add(steps));
        if self.steps.get() > MAX_STEPS {
            return Err(Error::Limit(format!("the rule's expressions take more than {MAX_STEPS} steps")));
        }
        Ok(())
    }

    /// Charges the time, not the memory, of copying a value that replaces its original.
    pub fn charge_copy(&self, value: &Value) -> Result<(), Error> {
        self.scan(footprint(value)?)
    }

    /// A copy of a result that another evaluation has computed.
    pub fn copy_result(&self, result: &Value) -> Result<Value, Error> {
        self.keep_result(|| self.copy(result))
    }

    pub fn steps(&self) -> usize {
        // The charge that passed the limit was not carried out.
        self.steps.get().min(MAX_STEPS)
    }

    pub(super) fn steps_left(&self) -> usize {
        MAX_STEPS.saturating_sub(self.steps.get())
    }

    /// Charges one pass over text.
    pub(super) fn scan(&self, bytes: usize) -> Result<(), Error> {
        self.spend(1 + bytes / BYTES_PER_STEP)
    }

    /// Charges memory that is about to be filled.
    pub(super) fn allocate(&self, bytes: usize) -> Result<(), Error> {
        self.working_bytes.set(self.working_bytes.get().saturating_add(bytes));
        if self.working_bytes.get().saturating_add(self.kept_bytes.get()) > MAX_BYTES {
            return Err(Error::Limit(format!("the rule's expressions produce more than {} MiB", MAX_BYTES >> 20)));
        }
        self.scan(bytes)
    }

    /// Refunds a working value that is no longer needed.
    pub(super) fn free(&self, bytes: usize) {
        self.working_bytes.set(self.working_bytes.get().saturating_sub(bytes));
    }

    pub(super) fn append(&self, text: &mut String, more: &str) -> Result<(), Error> {
        self.allocate(more.len())?;
        text.push_str(more);
        Ok(())
    }

    pub(super) fn copy(&self, original: &Value) -> Result<Value, Error> {
        self.allocate(footprint(original)?)?;
        let mut copy = original.clone();
        value::make_integers(&mut copy);
        Ok(copy)
    }

    pub(super) fn make_owned(&self, value: Cow<'_, Value>) -> Result<Value, Error> {
        match value {
            Cow::Borrowed(original) => self.copy(original),
            Cow::Owned(value) => Ok(value),
        }
    }

    /// Runs work whose allocations are all freed when it ends, and refunds them.
    pub(super) fn temporarily<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = self.working_bytes.get();
        let result = work();
        self.working_bytes.set(before);
        result
    }

    /// Runs work of which only the result survives, in the caller's hands.
    pub(super) fn keep_result<E: From<Error>>(&self, work: impl FnOnce() -> Result<Value, E>) -> Result<Value, E> {
        let result = self.temporarily(work)?;
        self.keep(footprint(&result)?)?;
        Ok(result)
    }

    /// Runs work whose result is cached, so that no enclosing [`Self::temporarily`] refunds it.
    pub(super) fn lastingly<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = self.working_bytes.get();
        let result = work();
        let allocated = self.working_bytes.replace(before).saturating_sub(before);
        self.kept_bytes.set(self.kept_bytes.get().saturating_add(allocated));
        result
    }

    pub(super) fn keep(&self, bytes: usize) -> Result<(), Error> {
        self.kept_bytes.set(self.kept_bytes.get().saturating_add(bytes));
        self.allocate(0)
    }
}

/// Roughly the memory that a value takes. Fails on one that is nested too deeply.
pub fn footprint(value: &Value) -> Result<usize, Error> {
    fn measure(value: &Value, depth_left: usize) -> Option<usize> {
        let below = || depth_left.checked_sub(1);
        Some(match value {
            Value::String(text) => text.len(),
            Value::Array(items) => {
                let below = below()?;
                items.iter().try_fold(0, |sum, item| Some(sum + ITEM_BYTES + measure(item, below)?))?
            }
            Value::Object(map) => {
                let below = below()?;
                let node = if map.is_empty() { 0 } else { MAP_BYTES };
                map.iter()
                    .try_fold(node, |sum, (key, item)| Some(sum + ENTRY_BYTES + key.len() + measure(item, below)?))?
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => 0,
        })
    }
    measure(value, MAX_VALUE_DEPTH)
        .ok_or_else(|| Error::Limit(format!("a value is nested more than {MAX_VALUE_DEPTH} levels deep")))
}

/// An upper estimate of [`footprint`] for JSON that is not parsed yet.
pub fn parsed_footprint(json: &str) -> usize {
    let cost = |byte| match byte {
        b'{' => MAP_BYTES,
        b':' => ENTRY_BYTES,
        // A list starts with room for four items.
        b'[' => 4 * ITEM_BYTES,
        b',' => ITEM_BYTES,
        _ => 1,
    };
    json.bytes().map(cost).fold(0, usize::saturating_add)
}
