//! `offshoot check`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::{
    bundle::{Bundle, GivenPolicy, Placement, is_exception, is_of_kyverno, offline_wording},
    kinds::is_built_in,
    schema::Crds,
};
use crate::{
    api::object::Object,
    cli::{
        input::{Document, Files, read_file},
        output::{self, Colour, Format},
    },
    policy::{self, Catalog, Exception, Problem},
};

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    placement: Placement,
    /// Print the findings as data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Severity {
    #[default]
    Error,
    Warning,
}

/// One for a file that cannot be read has only a file and a message.
#[derive(Default, Serialize)]
struct Finding {
    severity: Severity,
    file: String,
    line: Option<usize>,
    kind: String,
    name: String,
    rule: String,
    field: String,
    message: String,
}

impl Finding {
    fn new(severity: Severity, document: &Document, problem: Problem) -> Self {
        Self {
            severity,
            file: document.file.clone(),
            line: Some(document.line(&problem.rule, &problem.field)),
            kind: document.object["kind"].as_str().unwrap_or_default().into(),
            name: document.object.meta("name").into(),
            message: offline_wording(&Problem::at("", problem.message)),
            rule: problem.rule,
            field: problem.field,
        }
    }

    fn text(&self) -> String {
        let Self { file, kind, name, rule, field, message, .. } = self;
        let label = match self.severity {
            Severity::Error => Colour::Red.paint("error:"),
            Severity::Warning => Colour::Yellow.paint("warning:"),
        };
        let problem = Problem::at(field, message.clone()).in_rule(rule);
        match self.line {
            Some(line) => format!("{file}:{line}: {label} {kind} {name}: {problem}\n"),
            None => format!("{label} {message}\n"),
        }
    }
}

impl Check {
    pub fn execute(self) -> Result<ExitCode> {
        let (mut documents, mut findings) = (Vec::new(), Vec::new());
        for path in self.files.paths()? {
            match read_file(&path) {
                Ok(read) => documents.extend(read),
                Err(error) => {
                    let (file, message) = (path.display().to_string(), format!("{error:#}"));
                    findings.push(Finding { file, message, ..Finding::default() });
                }
            }
        }
        let (bundle, crds) = (Bundle::new(documents, Vec::new(), &self.placement), Crds::default());
        let policies = bundle.policies.iter().map(|given| (&given.document, Some(given)));
        let others =
            bundle.objects.iter().filter(|document| is_of_kyverno(&document.object)).map(|document| (document, None));
        let mut checked = 0;
        for (document, given) in policies.chain(others) {
            let Some(refused) = crds.validate(&document.object) else {
                let (severity, message) = if document.object["kind"].as_str().is_some_and(is_built_in) {
                    (Severity::Warning, "Offshoot does not run this kind, so it is not checked")
                } else {
                    (Severity::Error, "Kyverno has no such kind: check its spelling and case")
                };
                findings.push(Finding::new(severity, document, Problem::at("kind", message)));
                continue;
            };
            checked += 1;
            let found = match given {
                // The controller would never see it, and would mostly say the same again.
                _ if !refused.is_empty() => refused.into_iter().map(|problem| (Severity::Error, problem)).collect(),
                Some(given) => problems_of(given, &bundle.catalog),
                None if is_exception(&document.object) => {
                    Vec::from_iter(Exception::compile(&document.object).err().map(|problem| (Severity::Error, problem)))
                }
                None => Vec::new(),
            };
            findings.extend(found.into_iter().map(|(severity, problem)| Finding::new(severity, document, problem)));
        }
        ensure!(checked > 0 || !findings.is_empty(), "the files hold no policy or exception to check");

        findings.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        let errors = findings.iter().filter(|finding| finding.severity == Severity::Error).count();
        let warnings = findings.len() - errors;
        match self.output {
            Some(format) => {
                format.print(&json!({"checked": checked, "errors": errors, "warnings": warnings, "findings": findings}))
            }
            None => {
                let lines: String = findings.iter().map(Finding::text).collect();
                output::print(&format!("{lines}checked: {checked}, errors: {errors}, warnings: {warnings}\n"))
            }
        }?;
        Ok(if errors == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn problems_of(given: &GivenPolicy, catalog: &Catalog) -> Vec<(Severity, Problem)> {
    let policy = match &given.compiled {
        Ok(policy) => policy,
        Err(problem) => return vec![(Severity::Error, problem.clone())],
    };
    let notices = policy.notices.iter().chain(&policy.foreign).chain(given.at_admission.as_ref().err());
    let mut found: Vec<_> = notices.map(|problem| (Severity::Warning, problem.clone())).collect();
    for rule in &policy.rules {
        match policy::bind(rule, catalog, &given.scope) {
            Err(problem) => found.push((Severity::Error, given.in_rule(rule, problem))),
            Ok(binding) => {
                let admission = rule.admission.as_ref().map(|need| {
                    Problem::at(&need.field, "it needs admission requests: install the webhook, or run beside Kyverno")
                });
                let all = [binding.unknown_triggers, binding.unknown_targets, binding.notices].into_iter().flatten();
                found.extend(all.chain(admission).map(|problem| (Severity::Warning, given.in_rule(rule, problem))));
            }
        }
    }
    found
}
