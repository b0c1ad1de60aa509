//! Durations in Go's notation, such as `1h30m`.

use std::fmt;

const MICROSECOND: u64 = 1_000;
const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1_000_000_000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Duration {
    pub nanos: i64,
}

impl Duration {
    pub fn parse(text: &str) -> Option<Self> {
        let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
        if rest == "0" {
            return Some(Self { nanos: 0 });
        }
        let is_numeric = |char: char| char.is_ascii_digit() || char == '.';
        let mut total = 0_i128;
        loop {
            let (amount, tail) = rest.split_at_checked(rest.find(|char| !is_numeric(char))?)?;
            let (unit, tail) = tail.split_at_checked(tail.find(is_numeric).unwrap_or(tail.len()))?;
            total = total.checked_add(nanos_in(amount, unit)?)?;
            rest = tail;
            if rest.is_empty() {
                return Self::from_nanos(if text.starts_with('-') { -total } else { total });
            }
        }
    }

    pub fn from_nanos(nanos: i128) -> Option<Self> {
        nanos.try_into().ok().map(|nanos| Self { nanos })
    }

    /// Drops any fraction of a second.
    pub fn from_seconds(seconds: f64) -> Option<Self> {
        (seconds as i64).checked_mul(SECOND as i64).map(|nanos| Self { nanos })
    }
}

fn nanos_in(amount: &str, unit: &str) -> Option<i128> {
    let unit = match unit {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => MICROSECOND,
        "ms" => MILLISECOND,
        "s" => SECOND,
        "m" => MINUTE,
        "h" => HOUR,
        _ => return None,
    };
    let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
    if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
        return None;
    }
    let whole: u64 = if whole.is_empty() { 0 } else { whole.parse().ok()? };
    let part = fraction.bytes().rev().fold(0, |carry, digit| (carry + u64::from(digit - b'0') * unit) / 10);
    Some(i128::from(whole) * i128::from(unit) + i128::from(part))
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanos = self.nanos.unsigned_abs();
        if self.nanos < 0 {
            f.write_str("-")?;
        }
        if nanos >= HOUR {
            write!(f, "{}h", nanos / HOUR)?;
        }
        if nanos >= MINUTE {
            write!(f, "{}m", nanos % HOUR / MINUTE)?;
        }
        let (unit, symbol) = match nanos {
            1..MICROSECOND => (1, "ns"),
            MICROSECOND..MILLISECOND => (MICROSECOND, "\u{b5}s"),
            MILLISECOND..SECOND => (MILLISECOND, "ms"),
            _ => (SECOND, "s"),
        };
        let fraction = format!(".{:0width$}", nanos % unit, width = unit.ilog10() as usize);
        write!(f, "{}{}{symbol}", nanos % MINUTE / unit, fraction.trim_end_matches('0').trim_end_matches('.'))
    }
}
