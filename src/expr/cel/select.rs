//! Field selection, indexing and `has()`.

use serde_json::Value;

use super::eval::Evaluator;
use super::tree::{Node, ROOTS, Selection, Step};
use super::val::Val;
use crate::expr::error::{excerpt, hint_for_absent};
use crate::expr::{Error, value};

impl Evaluator<'_> {
    pub fn select(&mut self, selection: &Selection) -> Result<Val, Error> {
        let steps = &selection.steps;
        self.budget.spend(steps.iter().map(|step| 1 + step.name().len() / 64).sum())?;
        if let Node::Root(root) = selection.operand {
            // Walks the JSON, so that only what is selected gets converted.
            return walk(self.activation.root(root)?, selection, |json| self.activation.convert(json));
        }
        walk(&self.value(&selection.operand)?, selection, |val| Ok(val.clone()))
    }

    pub fn index(&mut self, operand: &Node, key: &Node, optional: bool, written: &[String; 2]) -> Result<Val, Error> {
        let (operand, key) = (self.value(operand)?, self.value(key)?);
        self.budget.scan(key.scalar_bytes())?;
        let (container, optional) = match &operand {
            Val::Optional(None) => return Ok(operand),
            Val::Optional(Some(content)) => (&**content, true),
            _ => (&operand, optional),
        };
        let found = match container {
            Val::Map(map) => map.get(&key),
            Val::List(list) => {
                let whole = key.as_number().filter(|(float, _)| float.fract() == 0.0);
                let (_, index) = whole.ok_or_else(|| Error::Type("a list index must be a whole number".into()))?;
                usize::try_from(index).ok().and_then(|index| list.items().get(index))
            }
            _ if optional => None,
            other => return Err(Error::Type(format!("[ ] needs a list or a map, not {}", other.type_name()))),
        };
        if optional {
            Val::optional(found.cloned())
        } else {
            let [operand, key] = written;
            let (what, remedy) = match container {
                Val::Map(_) => ("no such key", "add that key to the map"),
                _ => ("a list index is out of range", "test the list's size"),
            };
            found.cloned().ok_or_else(|| {
                Error::UnknownKey(format!(
                    "{what}: {operand}[{key}]: {remedy}, or give a default with {operand}[?{key}].orValue(...)"
                ))
            })
        }
    }
}

/// What a selection can walk through.
trait Fields {
    /// The outer `None` is for a value that is not a map.
    fn field(&self, step: &Step) -> Option<Option<&Self>>;

    fn described(&self) -> &'static str;

    /// The content, if this is an optional.
    fn as_optional(&self) -> Option<Option<&Self>> {
        None
    }
}

impl Fields for Value {
    fn field(&self, step: &Step) -> Option<Option<&Self>> {
        self.as_object().map(|map| map.get(step.name()))
    }

    fn described(&self) -> &'static str {
        value::type_name(self)
    }
}

impl Fields for Val {
    fn field(&self, step: &Step) -> Option<Option<&Self>> {
        if let Self::Map(map) = self { Some(map.get(&step.key)) } else { None }
    }

    fn described(&self) -> &'static str {
        self.type_name()
    }

    fn as_optional(&self) -> Option<Option<&Self>> {
        if let Self::Optional(content) = self { Some(content.as_deref()) } else { None }
    }
}

fn walk<T: Fields>(
    start: &T,
    selection: &Selection,
    take: impl FnOnce(&T) -> Result<Val, Error>,
) -> Result<Val, Error> {
    let mut found = Some(start);
    // Once one step is optional, so are all that follow.
    let mut optional = false;
    for (position, step) in selection.steps.iter().enumerate() {
        if let Some(content) = found.and_then(T::as_optional) {
            found = content;
            optional = true;
        }
        let Some(current) = found else { break };
        optional |= step.optional || (selection.tests_presence && position + 1 == selection.steps.len());
        found = match current.field(step) {
            Some(None) if !optional => {
                let path = path(selection, position);
                return Err(Error::UnknownKey(format!("no such key: {path}{}", hint_for_absent(&path))));
            }
            None if !optional => {
                let (path, found) = (path(selection, position), current.described());
                return Err(Error::Type(format!("cannot select {path}: it needs a map, not {found}")));
            }
            field => field.flatten(),
        };
    }
    match found {
        _ if selection.tests_presence => Ok(Val::Bool(found.is_some())),
        Some(found) if !optional => take(found),
        _ => Val::optional(found.map(take).transpose()?),
    }
}

/// The policy's own words for the selection up to one of its steps.
fn path(selection: &Selection, last: usize) -> String {
    let root = if let Node::Root(index) = selection.operand { ROOTS.get(index).copied() } else { None };
    let names = root.into_iter().chain(selection.steps.iter().take(last + 1).map(Step::name));
    excerpt(&names.collect::<Vec<_>>().join("."))
}
