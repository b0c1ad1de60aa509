//! Kubernetes quantities, such as `500m` and `2Gi`.

use std::fmt;

const NANO_DIGITS: i32 = 9;
pub(super) const NANOS_PER_UNIT: i128 = 1_000_000_000;
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// From 10^-9 up, in steps of 10^3.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

#[derive(Debug, Clone, Copy)]
pub struct Quantity {
    /// Kubernetes keeps nothing finer.
    pub nanos: i128,
    notation: Notation,
    /// Decimal places as written: 3 for `500m`, -3 for `2k`. Division rounds to them.
    places: i32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Notation {
    Binary,
    Decimal,
    Exponent,
}

impl Quantity {
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let number_length = unsigned.find(|char: char| !char.is_ascii_digit() && char != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at_checked(number_length)?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let (notation, factor, exponent) = parse_suffix(suffix)?;
        let places = i32::try_from(fraction.len()).ok()?.checked_sub(exponent)?;
        let nanos = shift_rounding_up(digits.checked_mul(factor)?, NANO_DIGITS.checked_sub(places)?)?;
        let nanos = if text.starts_with('-') { -nanos } else { nanos };
        Some(Self { nanos, notation, places: places.min(NANO_DIGITS) })
    }

    pub fn from_number(number: f64) -> Option<Self> {
        Self::parse(&number.to_string())
    }

    pub fn to_float(self) -> f64 {
        self.nanos as f64 / NANOS_PER_UNIT as f64
    }

    pub fn plus(self, other: Self) -> Option<Self> {
        Some(self.combined(other, self.nanos.checked_add(other.nanos)?))
    }

    pub fn minus(self, other: Self) -> Option<Self> {
        Some(self.combined(other, self.nanos.checked_sub(other.nanos)?))
    }

    pub fn remainder(self, other: Self) -> Option<Self> {
        Some(Self { nanos: self.nanos.checked_rem(other.nanos)?, ..self })
    }

    pub fn times(self, factor: Self) -> Option<Self> {
        // Taken apart so that a whole factor cannot overflow on the way.
        let whole = self.nanos.checked_mul(factor.nanos / NANOS_PER_UNIT)?;
        let part = self.nanos.checked_mul(factor.nanos % NANOS_PER_UNIT)? / NANOS_PER_UNIT;
        Some(Self { nanos: whole.checked_add(part)?, ..self })
    }

    /// Rounds toward zero, to the places of the more precise operand.
    pub fn divided_by(self, divisor: Self) -> Option<Self> {
        let exact = self.nanos.checked_mul(NANOS_PER_UNIT)?.checked_div(divisor.nanos)?;
        let step = shift_rounding_up(1, NANO_DIGITS.checked_sub(self.places.max(divisor.places))?)?;
        Some(Self { nanos: exact - exact.checked_rem(step)?, ..self })
    }

    /// Zero has no notation of its own.
    fn combined(self, other: Self, nanos: i128) -> Self {
        Self { nanos, ..if self.nanos == 0 { other } else { self } }
    }
}

/// The notation, the power of two and the exponent of ten that a suffix stands for.
fn parse_suffix(suffix: &str) -> Option<(Notation, i128, i32)> {
    if let Some((_, exponent)) =
        DECIMAL_SUFFIXES.into_iter().zip((-NANO_DIGITS..).step_by(3)).find(|(s, _)| *s == suffix)
    {
        return Some((Notation::Decimal, 1, exponent));
    }
    if let Some(power) = BINARY_SUFFIXES.into_iter().position(|known| known == suffix) {
        return Some((Notation::Binary, 1 << (10 * power), 0));
    }
    Some((Notation::Exponent, 1, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
}

/// Multiplies a non-negative number by a power of ten.
fn shift_rounding_up(digits: i128, exponent: i32) -> Option<i128> {
    let power = 10_i128.checked_pow(exponent.unsigned_abs());
    match power {
        _ if digits == 0 => Some(0),
        _ if exponent >= 0 => digits.checked_mul(power?),
        Some(power) => Some((digits - 1) / power + 1),
        None => Some(1),
    }
}

/// The canonical form: a whole number with the largest suffix that keeps it so.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return f.write_str("0");
        }
        let units = self.nanos / NANOS_PER_UNIT;
        let binary = self.notation == Notation::Binary && self.nanos % NANOS_PER_UNIT == 0 && units.abs() >= 1024;
        let (mut amount, base, suffixes): (_, _, &[&str]) =
            if binary { (units, 1024, &BINARY_SUFFIXES) } else { (self.nanos, 1000, &DECIMAL_SUFFIXES) };
        let mut power = 0;
        while amount % base == 0 && (power + 1 < suffixes.len() || self.notation == Notation::Exponent) {
            amount /= base;
            power += 1;
        }
        match 3 * power as i32 - NANO_DIGITS {
            exponent if self.notation == Notation::Exponent && exponent != 0 => write!(f, "{amount}e{exponent}"),
            _ => write!(f, "{amount}{}", suffixes.get(power).unwrap_or(&"")),
        }
    }
}
