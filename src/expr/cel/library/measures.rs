//! Kubernetes quantities and semantic versions, which share their comparisons.

use std::cmp::Ordering;

use semver::Version;

use super::{Call, Function, global, method};
use crate::expr::Error;
use crate::expr::cel::val::{Opaque, Val};
use crate::expr::quantity::{NANOS_PER_UNIT, Quantity};

/// Comparing two versions is charged as one step.
const MAX_VERSION_BYTES: usize = 256;

pub(super) const FUNCTIONS: &[Function] = &[
    global("isQuantity", 1..=1, |call| Ok(Quantity::parse(call.string(0)?).is_some().into())),
    global("isSemver", 1..=2, |call| Ok(parse_version(call)?.is_some().into())),
    global("quantity", 1..=1, |call| {
        call.opaque_result(Opaque::Quantity(call.parsed(0, "a quantity", Quantity::parse)?))
    }),
    global("semver", 1..=2, to_version),
    global("sign", 1..=1, sign),
    method("add", 1..=1, |call| combine(call, Quantity::plus)),
    method("asApproximateFloat", 0..=0, |call| Ok(Val::Double(quantity(call, 0)?.to_float()))),
    method("asInteger", 0..=0, |call| whole(call)?.map(Val::Int).ok_or_else(|| call.invalid(0, "a whole number"))),
    method("compareTo", 1..=1, |call| Ok(Val::Int(compare(call)? as i64))),
    method("isGreaterThan", 1..=1, |call| Ok(compare(call)?.is_gt().into())),
    method("isInteger", 0..=0, |call| Ok(whole(call)?.is_some().into())),
    method("isLessThan", 1..=1, |call| Ok(compare(call)?.is_lt().into())),
    method("major", 0..=0, |call| version_part(call, |version| version.major)),
    method("minor", 0..=0, |call| version_part(call, |version| version.minor)),
    method("patch", 0..=0, |call| version_part(call, |version| version.patch)),
    method("sign", 0..=0, sign),
    method("sub", 1..=1, |call| combine(call, Quantity::minus)),
];

fn quantity(call: &Call<'_>, position: usize) -> Result<Quantity, Error> {
    let Some(Opaque::Quantity(quantity)) = call.opaque(position) else {
        return Err(call.wrong_type(position, "a quantity"));
    };
    Ok(*quantity)
}

fn sign(call: &Call<'_>) -> Result<Val, Error> {
    Ok(Val::Int(quantity(call, 0)?.nanos.signum() as i64))
}

fn whole(call: &Call<'_>) -> Result<Option<i64>, Error> {
    let nanos = quantity(call, 0)?.nanos;
    Ok(i64::try_from(nanos / NANOS_PER_UNIT).ok().filter(|_| nanos % NANOS_PER_UNIT == 0))
}

fn combine(call: &Call<'_>, operation: fn(Quantity, Quantity) -> Option<Quantity>) -> Result<Val, Error> {
    let left = quantity(call, 0)?;
    let right =
        if let Val::Int(int) = call.value(1) { Quantity::parse(&int.to_string()) } else { Some(quantity(call, 1)?) };
    let result = right.and_then(|right| operation(left, right)).ok_or_else(|| call.out_of_range())?;
    call.opaque_result(Opaque::Quantity(result))
}

fn compare(call: &Call<'_>) -> Result<Ordering, Error> {
    match (call.opaque(0), call.opaque(1)) {
        (Some(Opaque::Quantity(left)), Some(Opaque::Quantity(right))) => Ok(left.nanos.cmp(&right.nanos)),
        (Some(Opaque::Semver(left)), Some(Opaque::Semver(right))) => Ok(left.cmp_precedence(right)),
        _ => Err(call.refuse("it compares two quantities or two versions")),
    }
}

fn parse_version(call: &Call<'_>) -> Result<Option<Version>, Error> {
    let text = Some(call.string(0)?).filter(|text| text.len() <= MAX_VERSION_BYTES);
    match call.arguments.get(1) {
        None | Some(Val::Bool(false)) => Ok(text.and_then(|text| Version::parse(text).ok())),
        Some(Val::Bool(true)) => Ok(text.and_then(parse_loose_version)),
        Some(_) => Err(call.wrong_type(1, "a bool")),
    }
}

/// Allows a leading `v`, leading zeros, and a missing minor or patch number.
fn parse_loose_version(text: &str) -> Option<Version> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (numbers, suffix) = text.split_at_checked(text.find(['-', '+']).unwrap_or(text.len()))?;
    let mut numbers = numbers.splitn(3, '.').map(|number| number.parse::<u64>().ok());
    let mut next = || numbers.next().unwrap_or(suffix.is_empty().then_some(0));
    Version::parse(&format!("{}.{}.{}{suffix}", next()?, next()?, next()?)).ok()
}

fn to_version(call: &Call<'_>) -> Result<Val, Error> {
    call.opaque_result(Opaque::Semver(parse_version(call)?.ok_or_else(|| call.invalid(0, "a semantic version"))?))
}

fn version_part(call: &Call<'_>, part: fn(&Version) -> u64) -> Result<Val, Error> {
    let Some(Opaque::Semver(version)) = call.opaque(0) else { return Err(call.wrong_type(0, "a version")) };
    part(version).try_into().map(Val::Int).map_err(|_| call.out_of_range())
}
