//! The verdicts as JUnit XML.

use std::slice;

use super::case::{Case, Suite, Tally, Verdict};

pub fn document(suites: &[Suite]) -> String {
    let mut xml = format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {}>\n", counts(suites));
    for suite in suites {
        // Many tests have one name, so it is the file that tells them apart.
        xml += &format!("  <testsuite name=\"{}\" {}>\n", attribute(&suite.file), counts(slice::from_ref(suite)));
        xml.extend(suite.cases.iter().map(|case| test_case(suite, case)));
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

fn counts(suites: &[Suite]) -> String {
    let Tally { passed, failed, skipped } = Tally::of(suites);
    format!("tests=\"{}\" failures=\"{failed}\" errors=\"0\" skipped=\"{skipped}\"", passed + failed + skipped)
}

fn test_case(suite: &Suite, case: &Case) -> String {
    let start = format!("    <testcase classname=\"{}\" name=\"{}\"", attribute(&suite.file), attribute(&case.title()));
    let message = attribute(case.reason.lines().next().unwrap_or_default());
    let inner = match case.verdict {
        Verdict::Passed => return format!("{start}/>\n"),
        Verdict::Failed => format!("<failure message=\"{message}\">{}</failure>", escape(&case.reason)),
        Verdict::Skipped => format!("<skipped message=\"{message}\"/>"),
    };
    format!("{start}>\n      {inner}\n    </testcase>\n")
}

fn attribute(text: &str) -> String {
    escape(text).replace('"', "&quot;").replace('\n', "&#10;")
}

fn escape(text: &str) -> String {
    // XML 1.0 has no way to write these, not even by number.
    let is_illegal = |c: char| (c < ' ' && !matches!(c, '\t' | '\n' | '\r')) || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace(is_illegal, "\u{fffd}").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
