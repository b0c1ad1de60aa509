//! The verdicts as text for a person, and as data.

use serde_json::{Value, json};

use super::case::{Suite, Tally, Verdict};
use crate::cli::output::Colour;

pub fn text(suites: &[Suite], fail_only: bool) -> String {
    let is_listed = |verdict| !fail_only || verdict == Verdict::Failed;
    let mut lines = Vec::new();
    for suite in suites.iter().filter(|suite| is_listed(suite.verdict())) {
        lines.push(printable(&suite.file));
        for case in suite.cases.iter().filter(|case| is_listed(case.verdict)) {
            let label = match case.verdict {
                Verdict::Passed => Colour::Green.paint("PASS"),
                Verdict::Failed => Colour::Red.paint("FAIL"),
                Verdict::Skipped => Colour::Yellow.paint("SKIP"),
            };
            lines.push(format!("  {label} {}", printable(&case.title())));
            lines.extend(case.reason.lines().map(|line| format!("       {}", printable(line))));
        }
        lines.push(String::new());
    }
    for (what, Tally { passed, failed, skipped }) in [("Results:", Tally::of(suites)), ("Tests:  ", of_tests(suites))] {
        lines.push(format!("{what} {passed} passed, {failed} failed, {skipped} skipped"));
    }
    lines.join("\n") + "\n"
}

pub fn data(suites: &[Suite]) -> Value {
    json!({"tests": suites, "summary": {"results": Tally::of(suites), "tests": of_tests(suites)}})
}

fn of_tests(suites: &[Suite]) -> Tally {
    suites.iter().map(Suite::verdict).collect()
}

/// A name from a file must not steer the terminal, or start a line of its own in a CI log.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
