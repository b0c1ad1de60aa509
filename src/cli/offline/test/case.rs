//! The verdicts of a run.

use std::{fmt::Display, path::Path};

use serde::Serialize;

use super::manifest::Expectation;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Passed,
    Failed,
    /// Only Kyverno can check it.
    Skipped,
}

/// One expected result, for one resource.
#[derive(Clone, Serialize)]
pub struct Case {
    pub policy: String,
    pub rule: String,
    /// Such as `ConfigMap shop/settings`. Empty if the verdict is on the whole result.
    pub resource: String,
    pub verdict: Verdict,
    /// Why it failed or was skipped. It may have several lines.
    pub reason: String,
}

impl Case {
    pub fn of(result: &Expectation, resource: impl Display, verdict: Verdict, reason: impl Display) -> Self {
        let (policy, rule) = (result.policy.clone(), result.rule.clone());
        Self { policy, rule, resource: resource.to_string(), verdict, reason: reason.to_string() }
    }

    /// The failure of a test that could not be run.
    pub fn broken(reason: String) -> Self {
        let (policy, rule, resource) = Default::default();
        Self { policy, rule, resource, verdict: Verdict::Failed, reason }
    }

    pub fn title(&self) -> String {
        let Self { policy, rule, resource, .. } = self;
        let rule = if rule.is_empty() { String::new() } else { format!("/{rule}") };
        match (policy.is_empty(), resource.is_empty()) {
            (true, _) => "the test cannot be run".into(),
            (false, true) => format!("{policy}{rule}"),
            (false, false) => format!("{policy}{rule} on {resource}"),
        }
    }
}

/// One `Test`.
#[derive(Serialize)]
pub struct Suite {
    pub file: String,
    pub name: String,
    pub cases: Vec<Case>,
    pub warnings: Vec<String>,
}

impl Suite {
    pub fn broken(file: &Path, reason: String) -> Self {
        let (name, warnings) = Default::default();
        Self { file: file.display().to_string(), name, cases: vec![Case::broken(reason)], warnings }
    }

    /// A suite counts as skipped only if all of it is.
    pub fn verdict(&self) -> Verdict {
        let has = |verdict: &Verdict| self.cases.iter().any(|case| case.verdict == *verdict);
        [Verdict::Failed, Verdict::Passed].into_iter().find(has).unwrap_or(Verdict::Skipped)
    }
}

#[derive(Default, Serialize)]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
}

impl Tally {
    /// Counts the cases.
    pub fn of(suites: &[Suite]) -> Self {
        suites.iter().flat_map(|suite| &suite.cases).map(|case| case.verdict).collect()
    }
}

impl FromIterator<Verdict> for Tally {
    fn from_iter<I: IntoIterator<Item = Verdict>>(verdicts: I) -> Self {
        let mut tally = Self::default();
        for verdict in verdicts {
            match verdict {
                Verdict::Passed => tally.passed += 1,
                Verdict::Failed => tally.failed += 1,
                Verdict::Skipped => tally.skipped += 1,
            }
        }
        tally
    }
}
