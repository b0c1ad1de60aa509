//! `offshoot check`.

mod review;
mod sources;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use serde_json::json;

use self::review::Review;
use super::{
    bundle::{Bundle, Placement, is_exception, is_of_kyverno},
    finding::{Finding, Severity},
    kinds::is_built_in,
    schema::{Crds, Leniency},
};
use crate::{
    api::object::Object,
    cli::{
        input::{Document, Files, read_file},
        output::{self, Format},
        run::namespace_or_all,
    },
    policy::{Exception, Problem},
};

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    placement: Placement,
    /// The namespace whose PolicyExceptions count, or '*' for all, as given to the controller
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace_or_all)]
    exception_namespace: Option<String>,
    #[command(flatten)]
    leniency: Leniency,
    /// Exit with 1 after a warning too
    #[arg(long)]
    strict: bool,
    /// Print the findings as data, or as annotations of a GitHub workflow
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Style>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Style {
    Json,
    Yaml,
    Github,
}

impl Check {
    pub fn execute(self) -> Result<ExitCode> {
        let (mut documents, mut findings) = (Vec::new(), Vec::new());
        for path in self.files.paths()? {
            match read_file(&path) {
                Ok(read) => documents.extend(read),
                Err(error) => findings.push(Finding::unreadable(path.display().to_string(), format!("{error:#}"))),
            }
        }
        let bundle = Bundle::new(documents, Vec::new(), &self.placement);
        bundle.print_guesses();
        let checked = self.examine(&bundle, &mut findings);
        ensure!(checked > 0 || !findings.is_empty(), "the files hold no policy or exception to check");

        findings.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        findings.dedup();
        let errors = findings.iter().filter(|finding| finding.severity == Severity::Error).count();
        let warnings = findings.len() - errors;
        let as_data = || json!({"checked": checked, "errors": errors, "warnings": warnings, "findings": findings});
        let as_lines = |line: fn(&Finding) -> String| {
            let lines: String = findings.iter().map(line).collect();
            output::print(&format!("{lines}checked: {checked}, errors: {errors}, warnings: {warnings}\n"))
        };
        match self.output {
            Some(Style::Json) => Format::Json.print(&as_data()),
            Some(Style::Yaml) => Format::Yaml.print(&as_data()),
            Some(Style::Github) => as_lines(Finding::annotation),
            None => as_lines(Finding::text),
        }?;
        Ok(if errors > 0 || (self.strict && warnings > 0) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    /// Returns how many documents it had a schema for.
    fn examine(&self, bundle: &Bundle, findings: &mut Vec<Finding>) -> usize {
        for (document, problem) in &bundle.misspelt {
            findings.push(Finding::new(Severity::Error, document, problem.clone()));
        }
        let (crds, review) = (Crds::default(), Review::new(bundle, &self.leniency));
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
                Some(given) => review.policy(given),
                None if is_exception(&document.object) => Vec::from_iter(self.exception_problem(document)),
                None => Vec::new(),
            };
            findings.extend(found.into_iter().map(|(severity, problem)| Finding::new(severity, document, problem)));
        }
        checked
    }

    fn exception_problem(&self, document: &Document) -> Option<(Severity, Problem)> {
        if let Err(problem) = Exception::compile(&document.object) {
            return Some((Severity::Error, problem));
        }
        let namespace = match document.object.meta("namespace") {
            "" => &self.placement.namespace,
            written => written,
        };
        let message = match self.exception_namespace.as_deref() {
            Some(honoured) if honoured == "*" || honoured == namespace => return None,
            Some(honoured) => format!("it is ignored, since only exceptions in {honoured} count: move it there"),
            None => format!(
                "no exception counts by default: run the controller with --exception-namespace {namespace}, and pass \
                 that flag to check too"
            ),
        };
        Some((Severity::Warning, Problem::at("metadata.namespace", message)))
    }
}
