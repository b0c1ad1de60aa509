//! The operators that ask whether a key's items are among a value's. Items are compared as text.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::expr::budget::{ITEM_BYTES, parsed_footprint};
use crate::expr::duration::Duration;
use crate::expr::glob::glob_match_charged;
use crate::expr::quantity::Quantity;
use crate::expr::value::{all, any, to_text};
use crate::expr::{Budget, Error};

/// `AnyIn`, `AllIn`, `AnyNotIn` or `AllNotIn`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Membership {
    /// Whether every item must pass, or one is enough.
    pub every: bool,
    /// Whether an item passes by being a member, or by not being one.
    pub inside: bool,
}

type Texts<'v> = Vec<Cow<'v, str>>;

enum Set<'v> {
    /// An item is a member if either matches the other as a glob.
    Globs(Texts<'v>),
    Exact(Texts<'v>),
    Range(&'v str, &'v str),
}

impl Membership {
    pub fn holds(self, key: &Value, value: &Value, budget: &Budget) -> Result<bool, Error> {
        let items = match key {
            Value::Object(_) => return Ok(false),
            Value::Array(items) => texts(items, budget)?,
            scalar => vec![to_text(scalar, budget)?],
        };
        let set = match value {
            Value::Array(members) => Set::Globs(texts(members, budget)?),
            Value::String(text) => {
                if let [lone] = items.as_slice()
                    && (lone == text || (!key.is_array() && glob_match_charged(text, lone, budget)?))
                {
                    return Ok(self.inside);
                }
                match Set::written_as(text, key.is_array(), budget)? {
                    Some(set) => set,
                    None => return Ok(false),
                }
            }
            Value::Number(_) | Value::Bool(_) if key.is_array() && !self.every => {
                Set::Globs(vec![to_text(value, budget)?])
            }
            _ => return Ok(false),
        };
        let passes = |item: &Cow<'_, str>| Ok(set.contains(item, budget)? == self.inside);
        if self.every { all(&items, passes) } else { any(&items, passes) }
    }
}

/// `In` holds for `Some(true)` and `NotIn` for `Some(false)`.
pub(super) fn is_subset(key: &Value, value: &Value, budget: &Budget) -> Result<Option<bool>, Error> {
    let items = match key {
        Value::Array(items) if items.iter().all(Value::is_string) => texts(items, budget)?,
        Value::Array(_) | Value::Object(_) => return Ok(None),
        scalar => vec![to_text(scalar, budget)?],
    };
    let set = match value {
        Value::Array(members) if !key.is_array() => Set::Globs(texts(members, budget)?),
        Value::Array(members) if members.iter().all(Value::is_string) => Set::Exact(texts(members, budget)?),
        Value::String(text) => {
            if let [lone] = items.as_slice()
                && (lone == text || (!key.is_array() && glob_match_charged(text, lone, budget)?))
            {
                return Ok(Some(true));
            }
            match json_strings(text, budget)? {
                Some(members) => Set::Exact(members),
                None => return Ok(None),
            }
        }
        _ => return Ok(None),
    };
    all(&items, |item| set.contains(item, budget)).map(Some)
}

impl<'v> Set<'v> {
    /// `None` for JSON that is not a list of strings.
    fn written_as(text: &'v str, for_list: bool, budget: &Budget) -> Result<Option<Self>, Error> {
        if let Some((low, high)) = range(text) {
            return Ok(Some(Self::Range(low, high)));
        }
        let members = match json_strings(text, budget)? {
            Some(members) => members,
            None if serde_json::from_str::<IgnoredAny>(text).is_ok() => return Ok(None),
            None => vec![text.into()],
        };
        Ok(Some(if for_list { Self::Globs(members) } else { Self::Exact(members) }))
    }

    fn contains(&self, item: &str, budget: &Budget) -> Result<bool, Error> {
        match self {
            Self::Globs(members) => any(members, |member| {
                Ok(glob_match_charged(member, item, budget)? || glob_match_charged(item, member, budget)?)
            }),
            Self::Exact(members) => any(members, |member| budget.scan(item.len()).map(|()| member == item)),
            Self::Range(low, high) => {
                budget.spend(item.len() + low.len() + high.len())?;
                Ok(is_at_most(low, item) && is_at_most(item, high))
            }
        }
    }
}

fn texts<'v>(items: &'v [Value], budget: &Budget) -> Result<Texts<'v>, Error> {
    budget.allocate(items.len() * ITEM_BYTES)?;
    items.iter().map(|item| to_text(item, budget)).collect()
}

fn json_strings(text: &str, budget: &Budget) -> Result<Option<Texts<'static>>, Error> {
    budget.allocate(parsed_footprint(text))?;
    Ok(serde_json::from_str(text).ok())
}

/// Splits `1-10` or `-5-1Gi`.
fn range(text: &str) -> Option<(&str, &str)> {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_bound = |bound: &str| {
        let number =
            bound.strip_prefix(['-', '+']).unwrap_or(bound).trim_end_matches(|c: char| c.is_ascii_alphabetic());
        number.splitn(2, '.').all(is_digits)
    };
    let (dash, _) = text.match_indices('-').find(|(offset, _)| *offset > 0)?;
    Some((text.get(..dash)?, text.get(dash + 1..)?)).filter(|(low, high)| is_bound(low) && is_bound(high))
}

fn is_at_most(left: &str, right: &str) -> bool {
    match Duration::parse(left).zip(Duration::parse(right)) {
        Some((left, right)) => left <= right,
        None => {
            Quantity::parse(left).zip(Quantity::parse(right)).is_some_and(|(left, right)| left.nanos <= right.nanos)
        }
    }
}
