//! Optional values. `or`, `orValue` and the mappings are lazy, and so are part of the evaluator.

use super::{Call, Function, global, method};
use crate::expr::Error;
use crate::expr::cel::val::Val;

pub(super) const FUNCTIONS: &[Function] = &[
    global("optional.none", 0..=0, |_| Val::optional(None)),
    global("optional.of", 1..=1, |call| Val::optional(Some(call.value(0).clone()))),
    global("optional.ofNonZeroValue", 1..=1, |call| Val::optional(Some(call.value(0)).filter(is_not_zero).cloned())),
    global("optional.unwrap", 1..=1, unwrap_all),
    method("hasValue", 0..=0, |call| Ok(content(call)?.is_some().into())),
    method("unwrapOpt", 0..=0, unwrap_all),
    method("value", 0..=0, |call| content(call)?.cloned().ok_or_else(|| call.refuse("the optional has no value"))),
];

fn content<'c>(call: &Call<'c>) -> Result<Option<&'c Val>, Error> {
    let Val::Optional(content) = call.value(0) else { return Err(call.wrong_type(0, "an optional")) };
    Ok(content.as_deref())
}

fn is_not_zero(val: &&Val) -> bool {
    match val {
        Val::Null => false,
        Val::Bool(flag) => *flag,
        Val::String(_) | Val::Bytes(_) => val.scalar_bytes() > 0,
        Val::List(list) => !list.items().is_empty(),
        Val::Map(map) => !map.entries().is_empty(),
        Val::Duration(span) => span.nanos != 0,
        Val::Timestamp(time) => time.instant() != 0,
        other => other.as_number().is_none_or(|(number, _)| number != 0.0),
    }
}

fn unwrap_all(call: &Call<'_>) -> Result<Val, Error> {
    let contents = call.list(0)?.iter().filter_map(|item| match item {
        Val::Optional(content) => content.as_deref().cloned().map(Ok),
        _ => Some(Err(call.invalid(0, "a list of optionals"))),
    });
    Val::try_list(contents, call.budget)
}
