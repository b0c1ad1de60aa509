//! Holds what a rule did to one object against a result's status and expected files.

use serde_json::Value;

use super::{
    case::Verdict,
    expected::Expected,
    manifest::{Expectation, Status},
    observation::Observation,
};
use crate::api::{object::Digest, resource::ObjectKey};

/// One result, with its expected files.
pub struct Question<'q> {
    pub field: String,
    pub result: &'q Expectation,
    pub generated: Expected,
    pub patched: Expected,
}

impl Question<'_> {
    /// `None` for an object that the result says nothing about.
    pub fn verdict(&self, seen: &Observation, is_named: bool, met: &mut Vec<Digest>) -> Option<(Verdict, String)> {
        let (wanted, mut faults) = (self.result.result, Vec::new());
        let is_listed = !self.patched.named(seen.subject()).is_empty();
        if seen.needs_autogen {
            met.extend(self.patched.named(seen.subject()).iter().map(|object| object.id));
            return Some((Verdict::Skipped, "Offshoot does not extend a rule for Pods to their controllers".into()));
        }
        let expects_mismatch = wanted == Status::Fail && seen.status == Status::Pass && seen.target.is_none();
        if expects_mismatch && !self.patched.files.is_empty() && !is_listed && !self.result.fail_on_missing_resources {
            // Older versions of Kyverno took `fail` to mean that the objects differ. It now passes over such a result.
            return Some((Verdict::Skipped, format!("it is not in {}, so nothing is compared", self.patched.files)));
        }
        // One target's error is enough for a result that expects an error of their trigger.
        if seen.is_beside_an_error && !is_named && wanted.accepts(Status::Error) {
            return None;
        }
        let is_passed_over = match (&seen.target, seen.status) {
            (Some(_), Status::Skip) => wanted == Status::Pass,
            (Some(_), _) | (None, Status::Error) => false,
            (None, Status::Pass) if self.result.fail_on_missing_resources => false,
            (None, _) => !self.patched.files.is_empty() && wanted == Status::Pass,
        };
        if is_passed_over && !is_listed && !is_named {
            return None;
        }
        let passes_unchanged =
            wanted == Status::Pass && seen.may_pass_unchanged && (is_listed || seen.target.is_none());
        if !wanted.accepts(seen.status) && !passes_unchanged {
            faults.push(format!("expected {wanted}, and got {}: {}", seen.status, seen.account()));
        }
        for (key, object) in seen.generated.iter().filter(|_| !self.generated.files.is_empty()) {
            faults.extend(compare(&self.generated, key, &[object], met));
        }
        if !self.patched.files.is_empty() && !seen.versions.is_empty() && (is_listed || seen.status == Status::Pass) {
            faults.extend(compare(&self.patched, seen.subject(), &Vec::from_iter(&seen.versions), met));
        }
        if seen.status == Status::Pass
            && !self.generated.files.is_empty()
            && seen.generated.is_empty()
            && seen.versions.is_empty()
        {
            faults.push(format!("nothing is generated, so nothing is compared with {}", self.generated.files));
        }
        Some((if faults.is_empty() { Verdict::Passed } else { Verdict::Failed }, faults.join("\n")))
    }
}

/// What is wrong, unless one of the versions of an object is as one of the files has it.
fn compare(expected: &Expected, key: &ObjectKey, versions: &[&Value], met: &mut Vec<Digest>) -> Option<String> {
    let named = expected.named(key);
    let each = named.iter().flat_map(|object| versions.iter().map(move |actual| (object, object.differences(actual))));
    let (equal, different): (Vec<_>, Vec<_>) = each.partition(|(_, lines)| lines.is_empty());
    if !equal.is_empty() {
        met.extend(equal.iter().map(|(object, _)| object.id));
        return None;
    }
    met.extend(named.iter().map(|object| object.id));
    match different.iter().min_by_key(|(_, lines)| lines.len()) {
        Some((object, lines)) => {
            Some(format!("{key} differs from {} (- expected, + actual)\n  {}", object.origin(), lines.join("\n  ")))
        }
        None => {
            let others: Vec<_> = expected.objects.iter().take(5).map(|object| object.key.to_string()).collect();
            let more = if expected.objects.len() > others.len() { " and more" } else { "" };
            Some(format!("{key} is not in {}, which has {}{more}", expected.files, others.join(", ")))
        }
    }
}
