//! `semver_compare()`. Its ranges are not Cargo's, so the `semver` crate only parses and orders the versions.

use std::cmp::Ordering;

use semver::Version;
use serde_json::Value;

use super::{Call, Function};
use crate::expr::Error;

pub(super) const FUNCTIONS: &[Function] = &[Function::new("semver_compare", 2, semver_compare)];

fn semver_compare(call: &Call<'_>) -> Result<Value, Error> {
    let (version, range) = (call.string(0)?, call.string(1)?);
    call.budget.spend(range.len())?;
    let version = Version::parse(version).unwrap_or(Version::new(0, 0, 0));
    // Every part is read even once the answer is known, so that a mistake in the range always shows.
    let satisfied = range.split("||").try_fold(false, |any, terms| Some(any | satisfies_all(&version, terms)?));
    satisfied.map(Value::Bool).ok_or_else(|| call.invalid(1, "a version range"))
}

fn satisfies_all(version: &Version, terms: &str) -> Option<bool> {
    let mut rest = terms.trim();
    let mut satisfied = true;
    loop {
        let (operator, after) = rest.split_at_checked(rest.find(|char: char| char.is_ascii_digit())?)?;
        let (bound, after) = after.split_once(' ').unwrap_or((after, ""));
        let order = compare(version, bound)?;
        satisfied &= match operator.trim() {
            "" | "=" | "==" => order.is_eq(),
            "!" | "!=" => order.is_ne(),
            ">" => order.is_gt(),
            ">=" => order.is_ge(),
            "<" => order.is_lt(),
            "<=" => order.is_le(),
            _ => return None,
        };
        rest = after;
        if rest.is_empty() {
            return Some(satisfied);
        }
    }
}

/// A bound such as `1.2.x` is equal to every version that it covers.
fn compare(version: &Version, bound: &str) -> Option<Ordering> {
    if let Ok(exact) = Version::parse(bound) {
        return Some(version.cmp_precedence(&exact));
    }
    let fixed = bound.strip_suffix(".x.x").or_else(|| bound.strip_suffix(".x"))?;
    let (first, next) = match fixed.split_once('.') {
        Some((major, minor)) => {
            let (major, minor) = (major.parse().ok()?, minor.parse().ok()?);
            (Version::new(major, minor, 0), Version::new(major, minor.checked_add(1)?, 0))
        }
        None => {
            let major = fixed.parse().ok()?;
            (Version::new(major, 0, 0), Version::new(major.checked_add(1)?, 0, 0))
        }
    };
    Some(if version.cmp_precedence(&next).is_ge() {
        Ordering::Greater
    } else {
        version.cmp_precedence(&first).min(Ordering::Equal)
    })
}
