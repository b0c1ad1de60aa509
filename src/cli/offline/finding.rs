//! One thing that `check` has found, and the ways to print it.

use serde::Serialize;

use super::bundle::offline_wording;
use crate::{
    api::object::Object,
    cli::{input::Document, output::Colour},
    policy::Problem,
};

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    #[default]
    Error,
    Warning,
}

/// One for a file that cannot be read has no kind, and its message says where.
#[derive(Default, PartialEq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub file: String,
    pub line: Option<usize>,
    kind: String,
    name: String,
    rule: String,
    field: String,
    message: String,
}

impl Finding {
    pub fn new(severity: Severity, document: &Document, problem: Problem) -> Self {
        // The policy's own metadata is outside every rule.
        let rule = if problem.field.starts_with("metadata.") { "" } else { &problem.rule };
        Self {
            severity,
            file: document.file.clone(),
            line: Some(document.line(rule, &problem.field)),
            kind: document.object["kind"].as_str().unwrap_or_default().into(),
            name: document.object.meta("name").into(),
            message: offline_wording(&Problem::at("", problem.message)),
            rule: problem.rule,
            field: problem.field,
        }
    }

    pub fn unreadable(file: String, message: String) -> Self {
        let line = message.strip_prefix(&file).and_then(|rest| rest.split(':').nth(1)?.parse().ok());
        Self { file, line, message, ..Self::default() }
    }

    fn statement(&self) -> String {
        let Self { kind, name, rule, field, message, .. } = self;
        if kind.is_empty() {
            return message.clone();
        }
        format!("{kind} {name}: {}", Problem::at(field, message.clone()).in_rule(rule))
    }

    pub fn text(&self) -> String {
        let label = match self.severity {
            Severity::Error => Colour::Red.paint("error:"),
            Severity::Warning => Colour::Yellow.paint("warning:"),
        };
        match self.line.filter(|_| !self.kind.is_empty()) {
            Some(line) => format!("{}:{line}: {label} {}\n", self.file, self.statement()),
            None => format!("{label} {}\n", self.statement()),
        }
    }

    /// A workflow command of GitHub Actions. It is one line, so nothing in a policy can start another command.
    pub fn annotation(&self) -> String {
        let escape = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
        let level = if self.severity == Severity::Error { "error" } else { "warning" };
        // GitHub matches the path with those of the repository as it stands.
        let file = escape(self.file.trim_start_matches("./")).replace(':', "%3A").replace(',', "%2C");
        let line = self.line.map(|line| format!(",line={line}")).unwrap_or_default();
        format!("::{level} file={file}{line}::{}\n", escape(&self.statement()))
    }
}
