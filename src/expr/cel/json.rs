//! Conversion between CEL's values and JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::library::scalar_text;
use super::val::{Val, not_found};
use crate::expr::budget::{ENTRY_BYTES, ITEM_BYTES, MAP_BYTES, footprint};
use crate::expr::{Budget, Error, value};

/// Moves the text instead of copying it.
pub(super) fn from_json(json: Value, budget: &Budget) -> Result<Val, Error> {
    // Converting recurses, so the depth is checked first.
    footprint(&json)?;
    convert(json, budget)
}

fn convert(json: Value, budget: &Budget) -> Result<Val, Error> {
    match json {
        Value::Null => Ok(Val::Null),
        Value::Bool(flag) => Ok(Val::Bool(flag)),
        Value::Number(number) => Ok(match (number.as_i64(), number.as_u64()) {
            (Some(int), _) => Val::Int(int),
            (_, Some(uint)) => Val::Uint(uint),
            _ => Val::Double(number.as_f64().unwrap_or_default()),
        }),
        Value::String(text) => Val::text(text, budget),
        Value::Array(items) => Val::try_list(items.into_iter().map(|item| convert(item, budget)), budget),
        Value::Object(map) => {
            let mut entries = Vec::with_capacity(map.len());
            for (key, item) in map {
                entries.push((Val::text(key, budget)?, convert(item, budget)?));
            }
            Val::map(entries, budget)
        }
    }
}

/// Charges as it goes, because a value that shares its parts can be far larger written out.
pub(super) fn to_json(val: &Val, budget: &Budget) -> Result<Value, Error> {
    budget.allocate(ITEM_BYTES + val.scalar_bytes())?;
    let unwritable = |what: &str| Error::Type(format!("{what} cannot be written as JSON"));
    Ok(match val {
        Val::Null | Val::Optional(None) => Value::Null,
        Val::Bool(flag) => (*flag).into(),
        Val::Int(int) => (*int).into(),
        Val::Uint(uint) => (*uint).into(),
        Val::Double(double) => value::number(*double).ok_or_else(|| unwritable("a number that is not finite"))?,
        Val::String(text) => text.as_str().into(),
        Val::Bytes(bytes) => STANDARD.encode(bytes.as_slice()).into(),
        Val::Optional(Some(content)) => to_json(content, budget)?,
        Val::List(list) => list.items().iter().map(|item| to_json(item, budget)).collect::<Result<_, _>>()?,
        Val::Map(map) => {
            budget.allocate(MAP_BYTES)?;
            let mut object = serde_json::Map::new();
            for (key, item) in map.entries() {
                let key = key.as_str().ok_or_else(|| unwritable("a map key that is not a string"))?;
                budget.allocate(ENTRY_BYTES + key.len())?;
                object.insert(key.to_owned(), to_json(item, budget)?);
            }
            object.into()
        }
        Val::Absent(_) => return Err(not_found()),
        Val::Timestamp(_) | Val::Duration(_) | Val::Type(_) | Val::Opaque(_) => {
            let text = scalar_text(val).ok_or_else(|| unwritable(&format!("a value of type {}", val.type_name())))?;
            budget.allocate(text.len())?;
            text.into()
        }
    })
}

/// The items of a List object, or else the object itself.
pub(super) fn expand_list(mut object: Value) -> Result<Vec<Value>, Error> {
    let is_list = object.get("kind").and_then(Value::as_str).is_some_and(|kind| kind.ends_with("List"));
    let objects = match object.get_mut("items") {
        Some(Value::Array(items)) if is_list => std::mem::take(items),
        _ => vec![object],
    };
    match objects.iter().find(|object| !object.is_object()) {
        Some(other) => Err(Error::Type(format!("a resource must be an object, not {}", value::type_name(other)))),
        None => Ok(objects),
    }
}
