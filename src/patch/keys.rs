//! What tells the elements of a list apart.

use std::collections::HashMap;

use serde_json::Value;

use super::{Error, meter::Meter};
use crate::message::Draft;

/// A field that identifies the elements of a list.
#[derive(Debug, Clone, Copy)]
pub struct Key<'s> {
    pub name: &'s str,
    /// What the API server fills in, as [`text_of`] spells it.
    pub default: Option<&'s str>,
}

impl Key<'_> {
    pub fn of(&self, element: &Value) -> Option<String> {
        element.get(self.name).and_then(text_of).or_else(|| self.default.map(str::to_owned))
    }
}

/// A scalar as text, so that the port `"80"` is the port `80`.
pub(super) fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// A list that is being edited. Elements keep their position until [`Self::finish`], even if others are removed.
pub(super) struct KeyedList<'a> {
    /// With none, an element is identified by its whole value.
    keys: &'a [Key<'a>],
    meter: &'a Meter,
    slots: Vec<Option<Value>>,
    existing: usize,
    /// An object may repeat a key, as `env` often does.
    positions: HashMap<Vec<String>, Vec<usize>>,
}

impl<'a> KeyedList<'a> {
    pub fn new(elements: Vec<Value>, keys: &'a [Key<'a>], meter: &'a Meter) -> Result<Self, Error> {
        let mut list = Self { keys, meter, slots: Vec::new(), existing: elements.len(), positions: HashMap::new() };
        for (position, element) in elements.into_iter().enumerate() {
            if let Ok(identity) = list.identity(&element)? {
                list.positions.entry(identity).or_default().push(position);
            }
            list.slots.push(Some(element));
        }
        Ok(list)
    }

    /// The inner error is the key that the element lacks.
    fn identity(&self, element: &Value) -> Result<Result<Vec<String>, &'a str>, Error> {
        let mut identity = if self.keys.is_empty() { vec![element.to_string()] } else { Vec::new() };
        let mut lacking = None;
        for key in self.keys {
            match key.of(element) {
                Some(text) => identity.push(text),
                None => lacking = lacking.or(Some(key.name)),
            }
        }
        self.meter.spend(self.keys.len())?;
        self.meter.scan(identity.iter().map(String::len).sum())?;
        Ok(lacking.map_or(Ok(identity), Err))
    }

    /// Where the elements that a patch's element names are, or a new empty slot if there is none.
    pub fn find_or_reserve(&mut self, element: &Value) -> Result<Vec<usize>, Error> {
        let identity = self.identity(element)?.map_err(|key| {
            Error::new(Draft::words(format!(
                "this list is merged by `{key}`, which the element lacks; give it a `{key}`"
            )))
        })?;
        let positions = self.positions.entry(identity).or_insert_with(|| {
            self.slots.push(None);
            vec![self.slots.len() - 1]
        });
        self.meter.spend(positions.len())?;
        Ok(positions.clone())
    }

    pub fn edit(
        &mut self,
        position: usize,
        change: impl FnOnce(Option<Value>) -> Result<Option<Value>, Error>,
    ) -> Result<(), Error> {
        if let Some(slot) = self.slots.get_mut(position) {
            *slot = change(slot.take())?;
        }
        Ok(())
    }

    /// What is left of the existing elements, and the new ones.
    pub fn finish(mut self) -> (Vec<Value>, Vec<Value>) {
        let added = self.slots.split_off(self.existing);
        (self.slots.into_iter().flatten().collect(), added.into_iter().flatten().collect())
    }
}
