use serde_json::{Map, Value};

use super::{Call, Function};
use crate::expr::Error;
use crate::expr::budget::{ENTRY_BYTES, ITEM_BYTES, MAP_BYTES};
use crate::expr::value::{all, any, equal, to_text, type_name, whole};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("contains", 2, contains),
    Function::new("items", 3, items),
    Function::new("keys", 1, |call| list(call, call.object(0)?.keys().map(|key| call.text_result(key)))),
    Function::new("label_match", 2, label_match),
    Function::new("length", 1, length),
    Function::new("lookup", 2, lookup),
    Function::variadic("merge", merge),
    Function::variadic("not_null", not_null),
    Function::new("object_from_lists", 2, object_from_lists),
    Function::new("reverse", 1, reverse),
    Function::new("to_array", 1, to_array),
    Function::new("type", 1, |call| Ok(type_name(call.value(0)).into())),
    Function::new("values", 1, |call| list(call, call.object(0)?.values().map(|value| call.budget.copy(value)))),
];

fn list(call: &Call<'_>, items: impl ExactSizeIterator<Item = Result<Value, Error>>) -> Result<Value, Error> {
    call.budget.allocate(items.len() * ITEM_BYTES)?;
    items.collect()
}

fn insert(call: &Call<'_>, map: &mut Map<String, Value>, key: &str, value: &Value) -> Result<(), Error> {
    call.budget.allocate(ENTRY_BYTES + key.len() + if map.is_empty() { MAP_BYTES } else { 0 })?;
    map.insert(key.to_owned(), call.budget.copy(value)?);
    Ok(())
}

fn contains(call: &Call<'_>) -> Result<Value, Error> {
    let found = match (call.value(0), call.value(1)) {
        (Value::String(_), Value::String(_)) => call.string(0)?.contains(call.string(1)?),
        (Value::String(_), _) => false,
        (Value::Array(items), wanted) => any(items, |item| equal(item, wanted, call.budget))?,
        _ => return Err(call.wrong_type(0, "a string or an array")),
    };
    Ok(found.into())
}

fn items(call: &Call<'_>) -> Result<Value, Error> {
    let (key_name, value_name) = (call.string(1)?, call.string(2)?);
    let pair = |key: Value, value| {
        let mut pair = Map::new();
        insert(call, &mut pair, key_name, &key)?;
        insert(call, &mut pair, value_name, value)?;
        Ok(Value::Object(pair))
    };
    match call.value(0) {
        Value::Object(map) => list(call, map.iter().map(|(key, value)| pair(key.as_str().into(), value))),
        Value::Array(items) => list(call, items.iter().enumerate().map(|(index, value)| pair(index.into(), value))),
        _ => Err(call.wrong_type(0, "an object or an array")),
    }
}

fn label_match(call: &Call<'_>) -> Result<Value, Error> {
    let (selector, labels) = (call.object(0)?, call.object(1)?);
    let is_present = |(key, wanted): (&String, _)| {
        call.budget.scan(key.len())?;
        labels.get(key).map_or(Ok(false), |found| equal(wanted, found, call.budget))
    };
    all(selector, is_present).map(Value::Bool)
}

fn length(call: &Call<'_>) -> Result<Value, Error> {
    match call.value(0) {
        Value::String(_) => Ok(call.string(0)?.chars().count().into()),
        Value::Array(items) => Ok(items.len().into()),
        Value::Object(map) => Ok(map.len().into()),
        _ => Err(call.wrong_type(0, "a string, an array or an object")),
    }
}

fn lookup(call: &Call<'_>) -> Result<Value, Error> {
    let found = match call.value(0) {
        Value::Object(map) => map.get(call.string(1)?),
        Value::Array(items) => {
            let index = whole(call.number(1)?).ok_or_else(|| call.invalid(1, "an integer"))?;
            usize::try_from(index).ok().and_then(|index| items.get(index))
        }
        _ => return Err(call.wrong_type(0, "an object or an array")),
    };
    call.budget.copy(found.unwrap_or(&Value::Null))
}

fn merge(call: &Call<'_>) -> Result<Value, Error> {
    let mut merged = Map::new();
    for position in 0..call.arguments.len() {
        call.object(position)?.iter().try_for_each(|(key, value)| insert(call, &mut merged, key, value))?;
    }
    Ok(merged.into())
}

fn not_null(call: &Call<'_>) -> Result<Value, Error> {
    call.arguments.iter().find(|argument| !argument.is_null()).map_or(Ok(Value::Null), |found| call.budget.copy(found))
}

fn object_from_lists(call: &Call<'_>) -> Result<Value, Error> {
    let (keys, values) = (call.array(0)?, call.array(1)?);
    let mut map = Map::new();
    for (index, key) in keys.iter().enumerate() {
        if !(key.is_string() || key.is_number() || key.is_boolean()) {
            return Err(call.invalid(0, "an array of strings, numbers or booleans"));
        }
        insert(call, &mut map, &to_text(key, call.budget)?, values.get(index).unwrap_or(&Value::Null))?;
    }
    Ok(map.into())
}

fn reverse(call: &Call<'_>) -> Result<Value, Error> {
    match call.value(0) {
        Value::String(text) => {
            call.budget.allocate(text.len())?;
            Ok(call.string(0)?.chars().rev().collect::<String>().into())
        }
        Value::Array(items) => list(call, items.iter().rev().map(|item| call.budget.copy(item))),
        _ => Err(call.wrong_type(0, "a string or an array")),
    }
}

fn to_array(call: &Call<'_>) -> Result<Value, Error> {
    let value = call.budget.copy(call.value(0))?;
    Ok(if value.is_array() { value } else { Value::Array(vec![value]) })
}
