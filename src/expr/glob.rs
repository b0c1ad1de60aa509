//! Patterns in which `*` is any run of characters and `?` is one.

use super::{Budget, Error};

const COMPARISONS_PER_STEP: usize = 8;

/// Whether the pattern matches the whole text. Takes at worst the product of their lengths.
pub fn glob_match(pattern: &str, text: &str) -> bool {
    pattern == "*" || glob_match_within(pattern, text, usize::MAX).0
}

/// [`glob_match`], for when data can make both sides long.
pub(super) fn glob_match_charged(pattern: &str, text: &str, budget: &Budget) -> Result<bool, Error> {
    let (matched, comparisons) = glob_match_within(pattern, text, (budget.steps_left() + 1) * COMPARISONS_PER_STEP);
    budget.spend(1 + comparisons / COMPARISONS_PER_STEP)?;
    Ok(matched)
}

/// Returns the verdict and the number of comparisons, giving up at `limit`.
pub fn glob_match_within(pattern: &str, text: &str, limit: usize) -> (bool, usize) {
    let (mut pattern, mut text) = (pattern.chars(), text.chars());
    // Only the latest `*` need ever take more text: whatever an earlier one could take, it can too.
    let mut after_star = None;
    for comparisons in 0..limit {
        let wanted = pattern.next();
        if wanted == Some('*') {
            if pattern.as_str().is_empty() {
                return (true, comparisons);
            }
            after_star = Some((pattern.clone(), text.clone()));
            continue;
        }
        match (wanted, text.next()) {
            (None, None) => return (true, comparisons),
            (Some(wanted), Some(found)) if wanted == '?' || wanted == found => {}
            (Some(_), None) => return (false, comparisons),
            (_, Some(_)) => {
                let Some((rest, resume)) = &mut after_star else { return (false, comparisons) };
                resume.next();
                pattern = rest.clone();
                text = resume.clone();
            }
        }
    }
    (false, limit)
}
