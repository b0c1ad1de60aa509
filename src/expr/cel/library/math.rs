//! The `math` library.

use std::cmp::Ordering;

use super::lists::extreme;
use super::{Call, Function, global};
use crate::expr::Error;
use crate::expr::cel::val::Val;

pub(super) const FUNCTIONS: &[Function] = &[
    global("math.abs", 1..=1, abs),
    global("math.bitAnd", 2..=2, |call| bitwise(call, |left, right| left & right)),
    global("math.bitNot", 1..=1, |call| Ok(like_first(call, !bits(call, 0)?))),
    global("math.bitOr", 2..=2, |call| bitwise(call, |left, right| left | right)),
    global("math.bitShiftLeft", 2..=2, |call| shift(call, u64::checked_shl)),
    global("math.bitShiftRight", 2..=2, |call| shift(call, u64::checked_shr)),
    global("math.bitXor", 2..=2, |call| bitwise(call, |left, right| left ^ right)),
    global("math.ceil", 1..=1, |call| Ok(Val::Double(call.double(0)?.ceil()))),
    global("math.floor", 1..=1, |call| Ok(Val::Double(call.double(0)?.floor()))),
    global("math.greatest", 1..=usize::MAX, |call| extreme(call, numbers(call)?, Ordering::Greater)),
    global("math.isFinite", 1..=1, |call| Ok(call.double(0)?.is_finite().into())),
    global("math.isInf", 1..=1, |call| Ok(call.double(0)?.is_infinite().into())),
    global("math.isNaN", 1..=1, |call| Ok(call.double(0)?.is_nan().into())),
    global("math.least", 1..=usize::MAX, |call| extreme(call, numbers(call)?, Ordering::Less)),
    global("math.round", 1..=2, round),
    global("math.sign", 1..=1, sign),
    global("math.sqrt", 1..=1, |call| Ok(Val::Double(call.double(0)?.sqrt()))),
    global("math.trunc", 1..=1, |call| Ok(Val::Double(call.double(0)?.trunc()))),
];

fn numbers<'c>(call: &Call<'c>) -> Result<&'c [Val], Error> {
    let numbers = if let [Val::List(_)] = call.arguments { call.list(0)? } else { call.arguments };
    let all_numbers = numbers.iter().all(|number| number.as_number().is_some());
    if all_numbers { Ok(numbers) } else { Err(call.refuse("it takes numbers, or one list of them")) }
}

fn abs(call: &Call<'_>) -> Result<Val, Error> {
    match call.value(0) {
        Val::Int(int) => int.checked_abs().map(Val::Int).ok_or_else(|| call.out_of_range()),
        Val::Uint(uint) => Ok(Val::Uint(*uint)),
        _ => Ok(Val::Double(call.double(0)?.abs())),
    }
}

fn sign(call: &Call<'_>) -> Result<Val, Error> {
    Ok(match call.value(0) {
        Val::Int(int) => Val::Int(int.signum()),
        Val::Uint(uint) => Val::Uint(1.min(*uint)),
        _ => Val::Double(call.double(0).map(|double| if double == 0.0 { 0.0 } else { double.signum() })?),
    })
}

fn round(call: &Call<'_>) -> Result<Val, Error> {
    let (double, places) = (call.double(0)?, call.given(1, Call::int)?.unwrap_or(0));
    let scale = 10_f64.powi(places.unsigned_abs().min(f64::MAX_10_EXP as u64) as i32);
    let rounded = if places < 0 { (double / scale).round() * scale } else { (double * scale).round() / scale };
    // It overflows only at more places than the number has.
    Ok(Val::Double(if rounded.is_finite() { rounded } else { double }))
}

fn bits(call: &Call<'_>, position: usize) -> Result<u64, Error> {
    match (call.value(0), call.value(position)) {
        (Val::Int(_), Val::Int(int)) => Ok(int.cast_unsigned()),
        (Val::Uint(_), Val::Uint(uint)) => Ok(*uint),
        _ => Err(call.refuse("it works on ints or on uints")),
    }
}

fn like_first(call: &Call<'_>, bits: u64) -> Val {
    if let Val::Int(_) = call.value(0) { Val::Int(bits.cast_signed()) } else { Val::Uint(bits) }
}

fn bitwise(call: &Call<'_>, combine: fn(u64, u64) -> u64) -> Result<Val, Error> {
    Ok(like_first(call, combine(bits(call, 0)?, bits(call, 1)?)))
}

fn shift(call: &Call<'_>, shifted: fn(u64, u32) -> Option<u64>) -> Result<Val, Error> {
    let by = call.natural(1)?.try_into().unwrap_or(u32::MAX);
    Ok(like_first(call, shifted(bits(call, 0)?, by).unwrap_or(0)))
}
