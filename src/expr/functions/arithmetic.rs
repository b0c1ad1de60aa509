//! Arithmetic on numbers, quantities and durations.

use serde_json::Value;

use super::{Call, Function};
use crate::expr::Error;
use crate::expr::duration::Duration;
use crate::expr::quantity::{NANOS_PER_UNIT, Quantity};
use crate::expr::value::{number, whole};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("abs", 1, |call| call.number_result(call.number(0)?.abs())),
    Function::new("add", 2, |call| binary(call, add)),
    Function::new("avg", 1, average),
    Function::new("ceil", 1, |call| call.number_result(call.number(0)?.ceil())),
    Function::new("divide", 2, |call| binary(call, divide)),
    Function::new("floor", 1, |call| call.number_result(call.number(0)?.floor())),
    Function::new("modulo", 2, |call| binary(call, modulo)),
    Function::new("multiply", 2, |call| binary(call, multiply)),
    Function::new("round", 2, round),
    Function::new("subtract", 2, |call| binary(call, subtract)),
    Function::new("sum", 1, sum),
];

#[derive(Clone, Copy)]
enum Operand {
    Number(f64),
    Quantity(Quantity),
    Duration(Duration),
}

enum Refusal {
    Kinds,
    ZeroDivisor,
    Fractional,
    OutOfRange,
}

type Operation = fn(Operand, Operand) -> Result<Operand, Refusal>;

impl Operand {
    /// A string is a quantity if it can be, so `30m` is not half an hour.
    fn read(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => {
                Quantity::parse(text).map(Self::Quantity).or_else(|| Duration::parse(text).map(Self::Duration))
            }
            other => other.as_f64().map(Self::Number),
        }
    }

    fn to_value(self) -> Option<Value> {
        match self {
            Self::Number(float) => number(float),
            Self::Quantity(quantity) => Some(quantity.to_string().into()),
            Self::Duration(duration) => Some(duration.to_string().into()),
        }
    }

    fn kind(self) -> &'static str {
        match self {
            Self::Number(_) => "a number",
            Self::Quantity(_) => "a quantity",
            Self::Duration(_) => "a duration",
        }
    }

    fn is_zero(self) -> bool {
        match self {
            Self::Number(float) => float == 0.0,
            Self::Quantity(quantity) => quantity.nanos == 0,
            Self::Duration(duration) => duration.nanos == 0,
        }
    }
}

fn operand(call: &Call<'_>, value: &Value) -> Result<Option<Operand>, Error> {
    call.budget.spend(value.as_str().map_or(0, str::len))?;
    Ok(Operand::read(value))
}

fn apply(call: &Call<'_>, operation: Operation, left: Operand, right: Operand) -> Result<Operand, Error> {
    operation(left, right).map_err(|refusal| match refusal {
        Refusal::Kinds => call.refuse(format_args!("cannot combine {} with {}", left.kind(), right.kind())),
        Refusal::ZeroDivisor => call.refuse("the divisor is zero"),
        Refusal::Fractional => call.refuse("the operands must be whole"),
        Refusal::OutOfRange => call.out_of_range(),
    })
}

fn binary(call: &Call<'_>, operation: Operation) -> Result<Value, Error> {
    let read = |position| {
        operand(call, call.value(position))?.ok_or_else(|| match call.value(position) {
            Value::String(_) => call.invalid(position, "a quantity or a duration"),
            _ => call.wrong_type(position, "a number, a quantity or a duration"),
        })
    };
    apply(call, operation, read(0)?, read(1)?)?.to_value().ok_or_else(|| call.out_of_range())
}

fn sum(call: &Call<'_>) -> Result<Value, Error> {
    let invalid = || call.invalid(0, "a non-empty array of numbers, quantities or durations");
    let mut operands = call.array(0)?.iter().map(|item| operand(call, item)?.ok_or_else(invalid));
    let first = operands.next().ok_or_else(invalid)??;
    let total = operands.try_fold(first, |total, next| apply(call, add, total, next?))?;
    total.to_value().ok_or_else(|| call.out_of_range())
}

fn quantity(result: Option<Quantity>) -> Result<Operand, Refusal> {
    result.map(Operand::Quantity).ok_or(Refusal::OutOfRange)
}

fn duration(nanos: Option<i64>) -> Result<Operand, Refusal> {
    nanos.map(|nanos| Operand::Duration(Duration { nanos })).ok_or(Refusal::OutOfRange)
}

fn add(left: Operand, right: Operand) -> Result<Operand, Refusal> {
    match (left, right) {
        (Operand::Number(left), Operand::Number(right)) => Ok(Operand::Number(left + right)),
        (Operand::Quantity(left), Operand::Quantity(right)) => quantity(left.plus(right)),
        (Operand::Duration(left), Operand::Duration(right)) => duration(left.nanos.checked_add(right.nanos)),
        _ => Err(Refusal::Kinds),
    }
}

fn subtract(left: Operand, right: Operand) -> Result<Operand, Refusal> {
    match (left, right) {
        (Operand::Number(left), Operand::Number(right)) => Ok(Operand::Number(left - right)),
        (Operand::Quantity(left), Operand::Quantity(right)) => quantity(left.minus(right)),
        (Operand::Duration(left), Operand::Duration(right)) => duration(left.nanos.checked_sub(right.nanos)),
        _ => Err(Refusal::Kinds),
    }
}

fn multiply(left: Operand, right: Operand) -> Result<Operand, Refusal> {
    match (left, right) {
        (Operand::Number(left), Operand::Number(right)) => Ok(Operand::Number(left * right)),
        (Operand::Quantity(amount), Operand::Number(factor)) | (Operand::Number(factor), Operand::Quantity(amount)) => {
            quantity(Quantity::from_number(factor).and_then(|factor| amount.times(factor)))
        }
        (Operand::Duration(span), Operand::Number(factor)) | (Operand::Number(factor), Operand::Duration(span)) => {
            duration(whole((span.nanos as f64 * factor).trunc()))
        }
        _ => Err(Refusal::Kinds),
    }
}

fn divide(left: Operand, right: Operand) -> Result<Operand, Refusal> {
    match (left, right) {
        _ if right.is_zero() => Err(Refusal::ZeroDivisor),
        (Operand::Number(left), Operand::Number(right)) => Ok(Operand::Number(left / right)),
        (Operand::Quantity(left), Operand::Quantity(right)) => Ok(Operand::Number(left.to_float() / right.to_float())),
        (Operand::Duration(left), Operand::Duration(right)) => {
            Ok(Operand::Number(left.nanos as f64 / right.nanos as f64))
        }
        (Operand::Quantity(amount), Operand::Number(divisor)) => {
            quantity(Quantity::from_number(divisor).and_then(|divisor| amount.divided_by(divisor)))
        }
        (Operand::Duration(span), Operand::Number(divisor)) => duration(whole((span.nanos as f64 / divisor).trunc())),
        _ => Err(Refusal::Kinds),
    }
}

fn modulo(left: Operand, right: Operand) -> Result<Operand, Refusal> {
    match (left, right) {
        _ if right.is_zero() => Err(Refusal::ZeroDivisor),
        (Operand::Number(left), Operand::Number(right)) => match whole(left).and(whole(right)) {
            Some(_) => Ok(Operand::Number(left % right)),
            None => Err(Refusal::Fractional),
        },
        (Operand::Quantity(left), Operand::Quantity(right)) => {
            if left.nanos % NANOS_PER_UNIT != 0 || right.nanos % NANOS_PER_UNIT != 0 {
                return Err(Refusal::Fractional);
            }
            quantity(left.remainder(right))
        }
        (Operand::Duration(left), Operand::Duration(right)) => duration(left.nanos.checked_rem(right.nanos)),
        _ => Err(Refusal::Kinds),
    }
}

fn average(call: &Call<'_>) -> Result<Value, Error> {
    let items = call.array(0)?;
    let total: Option<f64> = items.iter().map(Value::as_f64).sum();
    let total = total.ok_or_else(|| call.invalid(0, "an array of numbers"))?;
    if items.is_empty() { Ok(Value::Null) } else { call.number_result(total / items.len() as f64) }
}

fn round(call: &Call<'_>) -> Result<Value, Error> {
    let (float, places) = (call.number(0)?, call.number(1)?);
    if whole(places).is_none_or(|places| places < 0) {
        return Err(call.invalid(1, "a non-negative integer"));
    }
    let shift = 10_f64.powf(places);
    call.number_result((float * shift).round() / shift)
}
