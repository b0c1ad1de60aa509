use std::cmp::Ordering;

use serde_json::Value;

use super::compare;
use super::membership::{self, Membership};
use crate::expr::error::excerpt;
use crate::expr::{Budget, Error};

#[derive(Debug, Clone, Copy)]
pub(super) enum Operator {
    Equals,
    NotEquals,
    Order(fn(Ordering) -> bool),
    DurationOrder(fn(Ordering) -> bool),
    Membership(Membership),
    /// Deprecated, with rules of its own, as is `NotIn`.
    In,
    NotIn,
}

const OPERATORS: [(&str, Operator); 18] = [
    ("Equals", Operator::Equals),
    ("Equal", Operator::Equals),
    ("NotEquals", Operator::NotEquals),
    ("NotEqual", Operator::NotEquals),
    ("AnyIn", Operator::Membership(Membership { every: false, inside: true })),
    ("AllIn", Operator::Membership(Membership { every: true, inside: true })),
    ("AnyNotIn", Operator::Membership(Membership { every: false, inside: false })),
    ("AllNotIn", Operator::Membership(Membership { every: true, inside: false })),
    ("In", Operator::In),
    ("NotIn", Operator::NotIn),
    ("GreaterThan", Operator::Order(Ordering::is_gt)),
    ("GreaterThanOrEquals", Operator::Order(Ordering::is_ge)),
    ("LessThan", Operator::Order(Ordering::is_lt)),
    ("LessThanOrEquals", Operator::Order(Ordering::is_le)),
    ("DurationGreaterThan", Operator::DurationOrder(Ordering::is_gt)),
    ("DurationGreaterThanOrEquals", Operator::DurationOrder(Ordering::is_ge)),
    ("DurationLessThan", Operator::DurationOrder(Ordering::is_lt)),
    ("DurationLessThanOrEquals", Operator::DurationOrder(Ordering::is_le)),
];

impl Operator {
    pub fn named(name: &str) -> Result<Self, Error> {
        OPERATORS.into_iter().find(|(known, _)| *known == name).map(|(_, operator)| operator).ok_or_else(|| {
            let known = OPERATORS.map(|(known, _)| known).join(", ");
            Error::Syntax(format!("unknown operator \"{}\"; use one of {known}", excerpt(name)))
        })
    }

    /// Operands of the wrong type are never an error; only a spent budget is.
    pub fn holds(self, key: &Value, value: &Value, budget: &Budget) -> Result<bool, Error> {
        budget.spend(1 + [key, value].into_iter().filter_map(Value::as_str).map(str::len).sum::<usize>() / 16)?;
        match self {
            _ if key.is_null() => Ok(false),
            Self::Equals => compare::equals(key, value, budget),
            Self::NotEquals => compare::equals(key, value, budget).map(|equal| !equal),
            Self::Order(accepts) => Ok(compare::order(key, value).is_some_and(accepts)),
            Self::DurationOrder(accepts) => Ok(compare::duration_order(key, value).is_some_and(accepts)),
            Self::Membership(membership) => membership.holds(key, value, budget),
            Self::In => Ok(membership::is_subset(key, value, budget)? == Some(true)),
            Self::NotIn => Ok(membership::is_subset(key, value, budget)? == Some(false)),
        }
    }
}
