//! Functions that put numbers, or strings, in order.

use std::cmp::Ordering;

use serde_json::Value;

use super::{Call, Function};
use crate::expr::ast::KeyFunction;
use crate::expr::budget::ITEM_BYTES;
use crate::expr::value::compare_numbers;
use crate::expr::{Budget, Error};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("max", 1, |call| by_value(call, max)),
    Function::new("min", 1, |call| by_value(call, min)),
    Function::new("sort", 1, |call| by_value(call, sort)),
];

/// Takes pairs of a key and its item.
type Selection = fn(Vec<(&Value, &Value)>, &Budget) -> Result<Value, Error>;

/// Finishes a call that takes an `&expression`, given that expression's result for each item.
pub fn apply_keys(function: KeyFunction, items: &[Value], keys: Vec<Value>, budget: &Budget) -> Result<Value, Error> {
    let selection = match function {
        KeyFunction::Map => return Ok(Value::Array(keys)),
        KeyFunction::MaxBy => max,
        KeyFunction::MinBy => min,
        KeyFunction::SortBy => sort,
    };
    select(function.name(), selection, items, &keys, budget)
}

fn by_value(call: &Call<'_>, selection: Selection) -> Result<Value, Error> {
    let items = call.array(0)?;
    select(call.name, selection, items, items, call.budget)
}

fn select(name: &str, selection: Selection, items: &[Value], keys: &[Value], budget: &Budget) -> Result<Value, Error> {
    if !keys.iter().all(Value::is_number) && !keys.iter().all(Value::is_string) {
        return Err(Error::Type(format!("{name}(): the values to compare must be all numbers or all strings")));
    }
    let rounds = keys.len().max(2).ilog2() as usize;
    budget.spend(keys.len() * rounds)?;
    budget.scan(keys.iter().filter_map(Value::as_str).map(str::len).sum::<usize>() * rounds)?;
    budget.allocate(items.len() * ITEM_BYTES)?;
    selection(keys.iter().zip(items).collect(), budget)
}

fn compare(left: &Value, right: &Value) -> Ordering {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => compare_numbers(left, right),
        _ => left.as_str().cmp(&right.as_str()),
    }
}

/// Of equal keys the first wins, which `Iterator::max_by` would not give.
fn max(pairs: Vec<(&Value, &Value)>, budget: &Budget) -> Result<Value, Error> {
    pairs.into_iter().min_by(|a, b| compare(b.0, a.0)).map_or(Ok(Value::Null), |(_, item)| budget.copy(item))
}

fn min(pairs: Vec<(&Value, &Value)>, budget: &Budget) -> Result<Value, Error> {
    pairs.into_iter().min_by(|a, b| compare(a.0, b.0)).map_or(Ok(Value::Null), |(_, item)| budget.copy(item))
}

fn sort(mut pairs: Vec<(&Value, &Value)>, budget: &Budget) -> Result<Value, Error> {
    pairs.sort_by(|a, b| compare(a.0, b.0));
    pairs.into_iter().map(|(_, item)| budget.copy(item)).collect()
}
