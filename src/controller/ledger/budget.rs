//! Makes a ledger fit its ConfigMap, whatever its parts add up to, because one that cannot be stored stops its policy.
//!
//! Only the stored copy loses anything, and first that whose loss does the least harm.

use std::borrow::Cow;

use super::{
    digests::{DIGEST_BYTES, Digests},
    format::{Content, PatchProgress, RuleEntry},
};

/// A ConfigMap holds 1 MiB.
pub const MAX_BYTES: usize = 1_000_000;

/// Leaves out one sort of thing, given how many bytes are too many.
type Cut = fn(&mut Content, usize);

/// Each with what then follows after a restart.
const CUTS: [(Cut, &str); 7] = [
    (
        |content, _| rules(content).for_each(|rule| rule.progress.revisions = None),
        "a label that was removed meanwhile can be missed",
    ),
    (|content, excess| trim([&mut content.receipts], excess), "some downstreams are written again"),
    (
        |content, excess| trim(rules(content).filter_map(|rule| rule.progress.unmatched.as_mut()), excess),
        "a trigger that came to match meanwhile can be missed",
    ),
    (|content, _| content.carried = Default::default(), "a random value of Kyverno's that is overwritten can stay so"),
    (|content, excess| trim([&mut content.executions], excess), "a deleted Job or Pod can run again"),
    (
        |content, _| rules(content).for_each(forget_operations_and_requesters),
        "it does not know who asked for each trigger, or how",
    ),
    (|content, _| rules(content).for_each(forget_unfinished_work), "its unfinished work can be lost or repeated"),
];

/// What to store, and the gravest consequence of what had to be left out.
pub fn fit(content: &Content, max_bytes: usize) -> (Cow<'_, Content>, Option<&'static str>) {
    let (mut stored, mut consequence) = (Cow::Borrowed(content), None);
    for (cut, what_follows) in CUTS {
        let excess = size(&stored).saturating_sub(max_bytes);
        if excess == 0 {
            break;
        }
        cut(stored.to_mut(), excess);
        consequence = Some(what_follows);
    }
    (stored, consequence)
}

fn size(content: &Content) -> usize {
    serde_json::to_vec(content).map_or(0, |json| json.len())
}

fn rules(content: &mut Content) -> impl Iterator<Item = &mut RuleEntry> {
    content.rules.values_mut().map(Box::as_mut)
}

fn trim<'a>(sets: impl IntoIterator<Item = &'a mut Digests>, excess: usize) {
    // A digest takes a little less than `DIGEST_BYTES`.
    let mut count = excess.div_ceil(DIGEST_BYTES - 1);
    for Digests(set) in sets {
        while count > 0 && set.pop_last().is_some() {
            count -= 1;
        }
    }
}

fn forget_operations_and_requesters(rule: &mut RuleEntry) {
    rule.passed_over.clear();
    rule.requesters.clear();
}

/// The latest checkpoint then stands for every kind, so that as little as possible is done twice.
fn forget_unfinished_work(rule: &mut RuleEntry) {
    let progress = &mut rule.progress;
    let checkpoints = std::mem::take(&mut progress.checkpoints).into_values();
    progress.start = checkpoints.max_by_key(|checkpoint| checkpoint.version).unwrap_or(progress.start);
    progress.owed.clear();
    progress.more_owed.0.clear();
    progress.patches = PatchProgress::default();
    rule.notice = None;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every list of every rule is long.
    fn crowded() -> Content {
        let digests = |count: u64| Digests((0..count).collect());
        let mut rule = RuleEntry { synchronize: true, orphan: Some(true), ..RuleEntry::default() };
        rule.passed_over = (0..50).map(|number| format!("{number:036}").as_str().into()).collect();
        rule.progress.owed = rule.passed_over.clone();
        rule.progress.unmatched = Some(digests(200));
        rule.progress.more_owed = digests(200);
        let rules = (0..20).map(|number| (format!("rule-{number}").into(), Box::new(rule.clone()))).collect();
        Content { rules, receipts: digests(4_000), executions: digests(2_000), ..Content::default() }
    }

    #[test]
    fn it_fits_any_budget_and_keeps_what_a_clean_up_needs() {
        let content = crowded();
        for max_bytes in (10_000..size(&content)).step_by(7_001) {
            let (stored, consequence) = fit(&content, max_bytes);
            assert!(size(&stored) <= max_bytes && consequence.is_some(), "with {max_bytes} bytes");
            assert_eq!(stored.rules.values().filter(|rule| rule.synchronize && rule.orphan == Some(true)).count(), 20);
        }
    }

    #[test]
    fn it_leaves_out_no_more_than_it_has_to() {
        let content = crowded();
        assert_eq!(fit(&content, size(&content)), (Cow::Borrowed(&content), None));

        let (stored, consequence) = fit(&content, size(&content) - 1_000);
        assert_eq!((stored.receipts.0.len(), consequence), (3_900, Some("some downstreams are written again")));
        assert_eq!((&stored.rules, &stored.executions), (&content.rules, &content.executions));
    }
}
