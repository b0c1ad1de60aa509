//! Decides whether the `()` and `<()` anchors of a patch hold for a target.

use serde_json::Value;

use super::pattern;
use super::tree::{Form, MapPatch, Patch, Reach};
use crate::patch::Error;
use crate::patch::meter::Meter;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ConditionOutcome {
    Holds,
    /// Skips the nearest list element, or the whole patch if there is none.
    Fails,
    FailsGlobally,
}

pub(super) fn test(patch: &MapPatch<'_>, target: Option<&Value>, meter: &Meter) -> Result<ConditionOutcome, Error> {
    let field_of_target = |key: &str| meter.scan(key.len()).map(|()| target.and_then(|target| target.get(key)));
    for condition in &patch.conditions {
        let holds = match (field_of_target(condition.key)?, condition.pattern) {
            (Some(found), Some(pattern)) => pattern::holds(pattern, found, meter)?,
            (found, _) => found.is_some(),
        };
        if !holds {
            return Ok(if condition.is_global { ConditionOutcome::FailsGlobally } else { ConditionOutcome::Fails });
        }
    }
    for field in &patch.fields {
        let found = field_of_target(field.key)?;
        let verdict = match &field.patch.form {
            _ if field.only_if_absent && found.is_some() => ConditionOutcome::Holds,
            Form::Map(map) if map.reach != Reach::Plain => test(map, found, meter)?,
            Form::List(items) => test_list(items, found, meter)?,
            _ => ConditionOutcome::Holds,
        };
        if verdict != ConditionOutcome::Holds {
            return Ok(verdict);
        }
    }
    Ok(ConditionOutcome::Holds)
}

/// Only a global condition reaches beyond its list.
fn test_list(items: &[Patch<'_>], target: Option<&Value>, meter: &Meter) -> Result<ConditionOutcome, Error> {
    meter.spend(items.len())?;
    for item in items.iter().filter_map(Patch::as_map).filter(|item| item.reach == Reach::Global) {
        let is_refuted = match target.and_then(Value::as_array) {
            Some(elements) => is_refuted_by(elements, item, meter)?,
            None => test(item, None, meter)? == ConditionOutcome::FailsGlobally,
        };
        if is_refuted {
            return Ok(ConditionOutcome::FailsGlobally);
        }
    }
    Ok(ConditionOutcome::Holds)
}

/// An element that a `()` passes over counts neither way, so an empty list refutes nothing.
fn is_refuted_by(elements: &[Value], item: &MapPatch<'_>, meter: &Meter) -> Result<bool, Error> {
    let mut is_refuted = false;
    for element in elements {
        match test(item, Some(element), meter)? {
            ConditionOutcome::Holds => return Ok(false),
            ConditionOutcome::Fails => {}
            ConditionOutcome::FailsGlobally => is_refuted = true,
        }
    }
    Ok(is_refuted)
}
