//! What `offshoot doctor` has found.

use std::fmt::Write;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use crate::cli::output::{Colour, Format};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Note,
    Warning,
    Error,
}

#[derive(PartialEq, Serialize)]
struct Finding {
    level: Level,
    /// A part of the install, or a policy.
    subject: String,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Report {
    findings: Vec<Finding>,
    /// For Offshoot's chart, beside the Kyverno that was found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<Value>,
}

impl Report {
    pub fn note(&mut self, subject: &str, message: impl Into<String>) {
        self.add(Level::Note, subject, message.into(), None);
    }

    pub fn warn(&mut self, subject: &str, message: impl Into<String>, remedy: impl Into<String>) {
        self.add(Level::Warning, subject, message.into(), Some(remedy.into()));
    }

    pub fn fail(&mut self, subject: &str, message: impl Into<String>, remedy: impl Into<String>) {
        self.add(Level::Error, subject, message.into(), Some(remedy.into()));
    }

    fn add(&mut self, level: Level, subject: &str, message: String, remedy: Option<String>) {
        let finding = Finding { level, subject: subject.into(), message, remedy };
        let mut of_subject = self.findings.iter().rev().take_while(|earlier| earlier.subject == subject);
        if !of_subject.any(|earlier| *earlier == finding) {
            self.findings.push(finding);
        }
    }

    fn count(&self, level: Level) -> usize {
        self.findings.iter().filter(|finding| finding.level == level).count()
    }

    pub fn has_errors(&self) -> bool {
        self.count(Level::Error) > 0
    }

    pub fn text(&self) -> Result<String> {
        let mut text = String::new();
        for Finding { level, subject, message, remedy } in &self.findings {
            let level = match level {
                Level::Note => Colour::Cyan.paint("note   "),
                Level::Warning => Colour::Yellow.paint("warning"),
                Level::Error => Colour::Red.paint("error  "),
            };
            writeln!(text, "{level} {subject}: {message}")?;
            remedy.iter().try_for_each(|remedy| writeln!(text, "        remedy: {remedy}"))?;
        }
        if let Some(values) = &self.values {
            writeln!(text, "\nValues for Offshoot's chart:\n{}", Format::Yaml.text(values))?;
        }
        writeln!(text, "errors: {}, warnings: {}", self.count(Level::Error), self.count(Level::Warning))?;
        Ok(text)
    }
}
