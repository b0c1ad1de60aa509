//! Patterns for one value: globs, comparisons and ranges, joined by `|` and `&`.

use std::cmp::Ordering;

use serde_json::Value;

use crate::expr::{Duration, Quantity, glob_match_within};
use crate::patch::Error;
use crate::patch::keys::text_of;
use crate::patch::meter::Meter;

const COMPARISONS_PER_STEP: usize = 8;
/// Reading both sides as durations and quantities costs about this much.
const STEPS_PER_TERM: usize = 4;

pub(super) fn matches(pattern: &Value, value: &Value, meter: &Meter) -> Result<bool, Error> {
    meter.scan(value.as_str().map_or(0, str::len))?;
    Ok(match (pattern, value) {
        (Value::String(pattern), _) => value == pattern || matches_text(pattern, value, meter)?,
        (Value::Number(wanted), Value::Number(found)) if wanted.is_f64() || found.is_f64() => {
            wanted.as_f64() == found.as_f64()
        }
        (Value::Number(wanted), Value::String(found)) => wanted.as_f64() == found.parse().ok(),
        (Value::Null, _) => value.is_null() || value == false || value == "" || value.as_f64() == Some(0.0),
        _ => pattern == value,
    })
}

fn matches_text(pattern: &str, value: &Value, meter: &Meter) -> Result<bool, Error> {
    meter.scan(pattern.len())?;
    let text = text_of(value);
    // An absent value counts as zero, but no glob matches it.
    let subject = Subject { amount: if value.is_null() { Some("0") } else { text.as_deref() }, text: text.as_deref() };
    'alternatives: for alternative in pattern.split('|') {
        for term in alternative.split('&') {
            meter.spend(STEPS_PER_TERM + (term.len() + subject.text.map_or(0, str::len)) / COMPARISONS_PER_STEP)?;
            if !subject.satisfies(term.trim(), meter)? {
                continue 'alternatives;
            }
        }
        return Ok(true);
    }
    Ok(false)
}

struct Subject<'v> {
    amount: Option<&'v str>,
    text: Option<&'v str>,
}

impl Subject<'_> {
    fn satisfies(&self, term: &str, meter: &Meter) -> Result<bool, Error> {
        let is = |bound: &str, test: fn(Ordering) -> bool| self.compare(bound.trim()).is_some_and(test);
        Ok(if let Some(bound) = term.strip_prefix(">=") {
            is(bound, Ordering::is_ge)
        } else if let Some(bound) = term.strip_prefix("<=") {
            is(bound, Ordering::is_le)
        } else if let Some(bound) = term.strip_prefix('>').filter(|bound| !bound.is_empty()) {
            is(bound, Ordering::is_gt)
        } else if let Some(bound) = term.strip_prefix('<').filter(|bound| !bound.is_empty()) {
            is(bound, Ordering::is_lt)
        } else if let Some(unwanted) = term.strip_prefix('!').filter(|unwanted| !unwanted.is_empty()) {
            self.equals(unwanted.trim(), meter)? == Some(false)
        } else if let Some((low, high)) = range(term, "!-") {
            is(low, Ordering::is_lt) || is(high, Ordering::is_gt)
        } else if let Some((low, high)) = range(term, "-") {
            is(low, Ordering::is_ge) && is(high, Ordering::is_le)
        } else {
            self.equals(term, meter)? == Some(true)
        })
    }

    fn compare(&self, bound: &str) -> Option<Ordering> {
        let amount = self.amount?;
        let as_durations = || Some(Duration::parse(amount)?.cmp(&Duration::parse(bound)?));
        as_durations().or_else(|| Some(Quantity::parse(amount)?.nanos.cmp(&Quantity::parse(bound)?.nanos)))
    }

    /// `None` if the two cannot be compared, which satisfies neither a term nor its negation.
    fn equals(&self, wanted: &str, meter: &Meter) -> Result<Option<bool>, Error> {
        if let Some(ordering) = self.compare(wanted) {
            return Ok(Some(ordering.is_eq()));
        }
        let Some(text) = self.text else { return Ok(None) };
        let (matched, comparisons) = glob_match_within(wanted, text, (meter.steps_left() + 1) * COMPARISONS_PER_STEP);
        meter.spend(comparisons / COMPARISONS_PER_STEP)?;
        Ok(Some(matched))
    }
}

fn range<'t>(term: &'t str, separator: &str) -> Option<(&'t str, &'t str)> {
    // The lower bound may have a sign of its own.
    let (position, _) = term.match_indices(separator).find(|(position, _)| *position > 0)?;
    let (low, high) = (term.get(..position)?, term.get(position + separator.len()..)?);
    (is_bound(low) && is_bound(high)).then_some((low, high))
}

/// A decimal number with an optional sign and unit.
fn is_bound(text: &str) -> bool {
    let number = text.strip_prefix(['-', '+']).unwrap_or(text).trim_end_matches(|c: char| c.is_ascii_alphabetic());
    number.splitn(2, '.').all(|digits| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
}
