//! A plan as a comment on a pull request. Whatever came from a file or the cluster stands in a code block.

use std::fmt::Write;

use anyhow::Result;

use super::{
    findings::Severity,
    report::{self, FAMILIES_SHOWN, FINDINGS_SHOWN, Report},
};

/// GitHub takes 65,536 characters in a comment, and there are five blocks at most.
const MAX_BYTES_OF_WRITES: usize = 30_000;
const MAX_BYTES_OF_WAVES: usize = 3_000;
const MAX_BYTES_OF_FINDINGS: usize = 10_000;

pub fn of(report: &Report) -> Result<String> {
    let verdict = match (report.findings.has_errors(), report.findings.is_incomplete) {
        (true, _) => "this change would fail",
        (false, true) => "a part of this change could not be planned",
        (false, false) => "no failure is foreseen",
    };
    let mut text = format!("### Offshoot plan: {verdict}\n\n**{}**\n", report.summary());
    let headings =
        [(Severity::Error, "Errors"), (Severity::Warning, "Warnings"), (Severity::NotChecked, "Not checked")];
    for (severity, heading) in headings {
        let findings: Vec<_> = report.findings.all.iter().filter(|finding| finding.severity == severity).collect();
        let lines = findings.iter().take(FINDINGS_SHOWN).map(|finding| finding.text());
        if !findings.is_empty() {
            let lines = lines.chain(report::rest(findings.len(), FINDINGS_SHOWN, "findings"));
            write!(text, "\n#### {heading}\n\n{}", code_block("text", lines, MAX_BYTES_OF_FINDINGS))?;
        }
    }
    if !report.waves.is_empty() {
        write!(text, "\n#### Waves\n\n{}", code_block("text", report.wave_lines(), MAX_BYTES_OF_WAVES))?;
    }
    if !report.families.is_empty() {
        let lines = report.families.iter().take(FAMILIES_SHOWN).flat_map(report::lines);
        let lines = lines.chain(report::rest(report.families.len(), FAMILIES_SHOWN, "sorts of write"));
        let writes = code_block("diff", lines, MAX_BYTES_OF_WRITES);
        write!(text, "\n<details><summary>Writes</summary>\n\n{writes}\n</details>\n")?;
    }
    Ok(text)
}

/// Its fence is longer than any run of backticks inside it, so no text can end it.
fn code_block(language: &str, lines: impl Iterator<Item = String>, most_bytes: usize) -> String {
    let mut body = String::new();
    for line in lines {
        if body.len() + line.len() > most_bytes {
            body += "and more, which -o json lists\n";
            break;
        }
        body += &line;
        body.push('\n');
    }
    let longest_run = body.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}{language}\n{body}{fence}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_leaves_its_block_and_a_long_one_is_cut() {
        let lines = ["a\n````\n@everyone".to_owned(), "b".repeat(99)];
        let expected = "`````text\na\n````\n@everyone\nand more, which -o json lists\n`````\n";
        assert_eq!(code_block("text", lines.into_iter(), 50), expected);
    }
}
