//! Lists, and lists as sets.

use std::cmp::Ordering;

use super::{Call, Function, global, method};
use crate::expr::cel::operators::{Operator, contains, equal};
use crate::expr::cel::val::{List, Val};
use crate::expr::value::{all, any};
use crate::expr::{Budget, Error};

pub(super) const FUNCTIONS: &[Function] = &[
    global("listObjToMap", 4..=4, zip_to_map),
    global("lists.range", 1..=1, |call| Val::list((0..call.int(0)?).map(Val::Int), call.budget)),
    global("sets.contains", 2..=2, |call| covers(call, 0, 1).map(Val::Bool)),
    global("sets.equivalent", 2..=2, |call| Ok((covers(call, 0, 1)? && covers(call, 1, 0)?).into())),
    global("sets.intersects", 2..=2, intersects),
    global("transform.listObjToMap", 4..=4, zip_to_map),
    method("distinct", 0..=0, distinct),
    method("first", 0..=0, |call| Val::optional(call.list(0)?.first().cloned())),
    method("flatten", 0..=1, flatten),
    method("isSorted", 0..=0, is_sorted),
    method("last", 0..=0, |call| Val::optional(call.list(0)?.last().cloned())),
    method("max", 0..=0, |call| extreme(call, call.list(0)?, Ordering::Greater)),
    method("min", 0..=0, |call| extreme(call, call.list(0)?, Ordering::Less)),
    method("slice", 2..=2, slice),
    method("sort", 0..=0, |call| sort_by_keys("sort", call.list(0)?, call.list(0)?, call.budget)),
    method("sum", 0..=0, sum),
];

fn covers(call: &Call<'_>, whole: usize, part: usize) -> Result<bool, Error> {
    let whole = call.list(whole)?;
    all(call.list(part)?, |item| contains(whole, item, call.budget))
}

fn intersects(call: &Call<'_>) -> Result<Val, Error> {
    let others = call.list(1)?;
    any(call.list(0)?, |item| contains(others, item, call.budget)).map(Val::Bool)
}

pub(super) fn position(call: &Call<'_>, last: bool) -> Result<Option<usize>, Error> {
    let mut items = call.list(0)?.iter().enumerate();
    while let Some((index, item)) = if last { items.next_back() } else { items.next() } {
        if equal(item, call.value(1), call.budget)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

fn distinct(call: &Call<'_>) -> Result<Val, Error> {
    let mut kept = List::default();
    for item in call.list(0)? {
        if !contains(kept.items(), item, call.budget)? {
            kept.push(item.clone(), call.budget)?;
        }
    }
    Ok(kept.into())
}

fn flatten(call: &Call<'_>) -> Result<Val, Error> {
    fn add(items: &[Val], depth: usize, flat: &mut List, budget: &Budget) -> Result<(), Error> {
        budget.spend(1)?;
        items.iter().try_for_each(|item| match item {
            Val::List(inner) if depth > 0 => add(inner.items(), depth - 1, flat, budget),
            _ => flat.push(item.clone(), budget),
        })
    }
    let mut flat = List::default();
    add(call.list(0)?, call.given(1, Call::natural)?.unwrap_or(1), &mut flat, call.budget)?;
    Ok(flat.into())
}

fn slice(call: &Call<'_>) -> Result<Val, Error> {
    let part = call.list(0)?.get(call.natural(1)?..call.natural(2)?);
    Val::list(part.ok_or_else(|| call.refuse("the bounds are not within the list"))?.iter().cloned(), call.budget)
}

fn sum(call: &Call<'_>) -> Result<Val, Error> {
    let Some((first, rest)) = call.list(0)?.split_first() else { return Ok(Val::Int(0)) };
    if first.as_number().is_none() && !matches!(first, Val::Duration(_)) {
        return Err(call.invalid(0, "a list of numbers or durations"));
    }
    rest.iter().try_fold(first.clone(), |sum, item| Operator::Add.apply(&sum, item, call.budget))
}

/// Makes sure that the values have a total order, and pays for comparing each that many times.
fn check_ordered(name: &str, values: &[Val], comparisons: usize, budget: &Budget) -> Result<(), Error> {
    for val in values {
        budget.spend(comparisons * (1 + val.scalar_bytes() / 64))?;
        if values.first().and_then(|first| first.order(val.present().ok()?)).is_none() {
            return Err(Error::Type(format!("{name}(): the values are not all of one type that has an order")));
        }
    }
    Ok(())
}

fn is_sorted(call: &Call<'_>) -> Result<Val, Error> {
    let items = call.list(0)?;
    check_ordered(call.function.name, items, 2, call.budget)?;
    Ok(items.is_sorted_by(|left, right| left.order(right) != Some(Ordering::Greater)).into())
}

pub(super) fn extreme(call: &Call<'_>, items: &[Val], wanted: Ordering) -> Result<Val, Error> {
    check_ordered(call.function.name, items, 2, call.budget)?;
    let best = items.iter().reduce(|best, item| if item.order(best) == Some(wanted) { item } else { best });
    best.cloned().ok_or_else(|| call.refuse("the list is empty"))
}

pub(in crate::expr::cel) fn sort_by_keys(
    name: &str,
    items: &[Val],
    keys: &[Val],
    budget: &Budget,
) -> Result<Val, Error> {
    check_ordered(name, keys, 1 + keys.len().checked_ilog2().unwrap_or(0) as usize, budget)?;
    let mut pairs: Vec<_> = keys.iter().zip(items).collect();
    pairs.sort_by(|(left, _), (right, _)| left.order(right).unwrap_or(Ordering::Equal));
    Val::try_list(pairs.into_iter().map(|(_, item)| item.present().cloned()), budget)
}

/// Keys come from one field of the first list's objects, and values from one of the second's.
fn zip_to_map(call: &Call<'_>) -> Result<Val, Error> {
    let (keys, values) = (call.list(0)?, call.list(1)?);
    if keys.len() != values.len() {
        return Err(call.refuse("the lists differ in length"));
    }
    let field = |item: &Val, list: usize| {
        call.string(list + 2)?;
        let found = if let Val::Map(map) = item { map.get(call.value(list + 2)) } else { None };
        found.cloned().ok_or_else(|| call.invalid(list, "a list of objects that all have the named field"))
    };
    let entries = keys.iter().zip(values).map(|(key, value)| Ok((field(key, 0)?, field(value, 1)?)));
    Val::map(entries.collect::<Result<_, Error>>()?, call.budget)
}
