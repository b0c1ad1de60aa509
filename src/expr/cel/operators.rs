//! Arithmetic, comparison and membership.

use std::cmp::Ordering;
use std::sync::Arc;

use cel::common::ast::operators as parsed;

use super::library::timestamp;
use super::val::{Opaque, Val};
use crate::expr::duration::Duration;
use crate::expr::value::{all, any};
use crate::expr::{Budget, Error};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
}

const PARSED_NAMES: [(&str, Operator); 12] = [
    (parsed::ADD, Operator::Add),
    (parsed::SUBSTRACT, Operator::Subtract),
    (parsed::MULTIPLY, Operator::Multiply),
    (parsed::DIVIDE, Operator::Divide),
    (parsed::MODULO, Operator::Remainder),
    (parsed::EQUALS, Operator::Equal),
    (parsed::NOT_EQUALS, Operator::NotEqual),
    (parsed::LESS, Operator::Less),
    (parsed::LESS_EQUALS, Operator::LessOrEqual),
    (parsed::GREATER, Operator::Greater),
    (parsed::GREATER_EQUALS, Operator::GreaterOrEqual),
    (parsed::IN, Operator::In),
];

impl Operator {
    pub fn parsed_as(name: &str) -> Option<Self> {
        PARSED_NAMES.into_iter().find(|(known, _)| *known == name).map(|(_, operator)| operator)
    }

    pub fn apply(self, left: &Val, right: &Val, budget: &Budget) -> Result<Val, Error> {
        if let (Self::Add, Val::List(left), Val::List(right)) = (self, left, right) {
            return Val::list(left.items().iter().chain(right.items()).cloned(), budget);
        }
        budget.scan(left.present()?.scalar_bytes() + right.present()?.scalar_bytes())?;
        let ordered =
            |test: fn(Ordering) -> bool| left.order(right).map(test).ok_or_else(|| self.mismatch(left, right));
        let holds = match (self, right) {
            (Self::Equal, _) => equal(left, right, budget),
            (Self::NotEqual, _) => equal(left, right, budget).map(|same| !same),
            (Self::Less, _) => ordered(Ordering::is_lt),
            (Self::LessOrEqual, _) => ordered(Ordering::is_le),
            (Self::Greater, _) => ordered(Ordering::is_gt),
            (Self::GreaterOrEqual, _) => ordered(Ordering::is_ge),
            (Self::In, Val::List(list)) => contains(list.items(), left, budget),
            (Self::In, Val::Map(map)) => Ok(map.get(left).is_some()),
            (Self::In, _) => Err(self.mismatch(left, right)),
            _ => return self.compute(left, right, budget),
        };
        holds.map(Val::Bool)
    }

    fn compute(self, left: &Val, right: &Val, budget: &Budget) -> Result<Val, Error> {
        use Operator::{Add, Divide, Multiply, Remainder, Subtract};
        let result = match (self, left, right) {
            (Divide | Remainder, Val::Int(_), Val::Int(0)) | (Divide | Remainder, Val::Uint(_), Val::Uint(0)) => {
                return Err(Error::Type("division by zero".into()));
            }
            (_, Val::Int(left), Val::Int(right)) => self.on_integers(*left, *right).map(Val::Int),
            (_, Val::Uint(left), Val::Uint(right)) => self.on_integers(*left, *right).map(Val::Uint),
            (Add, Val::Double(left), Val::Double(right)) => Some(Val::Double(left + right)),
            (Subtract, Val::Double(left), Val::Double(right)) => Some(Val::Double(left - right)),
            (Multiply, Val::Double(left), Val::Double(right)) => Some(Val::Double(left * right)),
            (Divide, Val::Double(left), Val::Double(right)) => Some(Val::Double(left / right)),
            (Add, Val::String(left), Val::String(right)) => {
                budget.allocate(left.len() + right.len())?;
                Some([left.as_str(), right.as_str()].concat().into())
            }
            (Add, Val::Bytes(left), Val::Bytes(right)) => {
                budget.allocate(left.len() + right.len())?;
                Some(Val::Bytes(Arc::new([left.as_slice(), right.as_slice()].concat())))
            }
            (Add | Subtract, Val::Duration(left), Val::Duration(right)) => {
                self.on_integers(left.nanos, right.nanos).map(|nanos| Val::Duration(Duration { nanos }))
            }
            (Add | Subtract, Val::Timestamp(time), Val::Duration(span))
            | (Add, Val::Duration(span), Val::Timestamp(time)) => {
                self.on_integers(0, span.nanos).and_then(|nanos| timestamp(time.plus(Duration { nanos })?))
            }
            (Subtract, Val::Timestamp(left), Val::Timestamp(right)) => {
                Duration::from_nanos(left.instant() - right.instant()).map(Val::Duration)
            }
            _ => return Err(self.mismatch(left, right)),
        };
        result.ok_or_else(|| overflow(self.symbol()))
    }

    fn on_integers<T: Into<i128> + TryFrom<i128>>(self, left: T, right: T) -> Option<T> {
        let operation = match self {
            Self::Add => i128::checked_add,
            Self::Subtract => i128::checked_sub,
            Self::Multiply => i128::checked_mul,
            Self::Divide => i128::checked_div,
            _ => i128::checked_rem,
        };
        operation(left.into(), right.into())?.try_into().ok()
    }

    fn symbol(self) -> &'static str {
        PARSED_NAMES.into_iter().find(|(_, known)| *known == self).map_or("", |(name, _)| name.trim_matches(['_', '@']))
    }

    fn mismatch(self, left: &Val, right: &Val) -> Error {
        Error::Type(format!("no such overload: {} {} {}", left.type_name(), self.symbol(), right.type_name()))
    }
}

fn overflow(symbol: &str) -> Error {
    Error::Type(format!("the result of {symbol} is out of range"))
}

pub(super) fn negate(operand: &Val) -> Result<Val, Error> {
    let negated = match operand {
        Val::Int(int) => int.checked_neg().map(Val::Int),
        Val::Double(double) => Some(Val::Double(-double)),
        Val::Duration(span) => span.nanos.checked_neg().map(|nanos| Val::Duration(Duration { nanos })),
        other => return Err(Error::Type(format!("no such overload: -{}", other.type_name()))),
    };
    negated.ok_or_else(|| overflow("-"))
}

pub(super) fn contains(items: &[Val], wanted: &Val, budget: &Budget) -> Result<bool, Error> {
    any(items, |item| equal(item, wanted, budget))
}

/// Numbers compare across types; values of any other two types differ.
pub(super) fn equal(left: &Val, right: &Val, budget: &Budget) -> Result<bool, Error> {
    budget.scan(left.scalar_bytes().min(right.scalar_bytes()))?;
    match (left, right) {
        (Val::Null, Val::Null) | (Val::Optional(None), Val::Optional(None)) => Ok(true),
        (Val::Optional(Some(left)), Val::Optional(Some(right))) => equal(left, right, budget),
        (Val::List(left), Val::List(right)) if left.items().len() == right.items().len() => {
            all(left.items().iter().zip(right.items()), |(left, right)| equal(left, right, budget))
        }
        (Val::Map(left), Val::Map(right)) if left.entries().len() == right.entries().len() => {
            all(left.entries().iter().zip(right.entries()), |(left, right)| {
                Ok(equal(&left.0, &right.0, budget)? && equal(&left.1, &right.1, budget)?)
            })
        }
        (Val::Type(left), Val::Type(right)) => Ok(left == right),
        (Val::Opaque(left), Val::Opaque(right)) => Ok(equal_opaque(left, right)),
        _ => Ok(left.order(right).is_some_and(Ordering::is_eq)),
    }
}

fn equal_opaque(left: &Opaque, right: &Opaque) -> bool {
    match (left, right) {
        (Opaque::Quantity(left), Opaque::Quantity(right)) => left.nanos == right.nanos,
        (Opaque::Semver(left), Opaque::Semver(right)) => left.cmp_precedence(right).is_eq(),
        (Opaque::Url { uri: left, .. }, Opaque::Url { uri: right, .. }) => left == right,
        (Opaque::Ip(left), Opaque::Ip(right)) => left == right,
        (Opaque::Cidr(left), Opaque::Cidr(right)) => left == right,
        (Opaque::Image(left), Opaque::Image(right)) => left == right,
        (Opaque::Format(left), Opaque::Format(right)) => left == right,
        _ => std::ptr::eq(left, right),
    }
}
