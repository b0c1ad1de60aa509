//! `offshoot convert`.

mod comparison;
mod snapshot;
mod steps;
#[cfg(test)]
mod tests;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, anyhow, ensure};
use clap::{Args, ValueHint};
use serde_json::Value;

use self::comparison::{Comparison, Pair};
use super::{
    input::{Document, Files, is_stdin},
    live::Connection,
    offline::{Bundle, Crds, GivenPolicy, Kinds, Leniency, Placement, RequestFlags, Severity, is_exception},
    output::{self, Format},
    yaml,
};
use crate::{
    convert::{self, ConvertedRule, Converter},
    policy::{Exception, Problem},
};

#[derive(Args)]
pub struct Convert {
    #[command(flatten)]
    files: Files,
    /// Compare old and new on the triggers, sources, targets and lookups in this file or folder; may be repeated
    #[arg(short, long = "resource", value_name = "PATH", value_hint = ValueHint::AnyPath)]
    resources: Vec<PathBuf>,
    /// Compare old and new on the objects of a cluster, which is only read
    #[arg(long, conflicts_with = "resources")]
    live: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    request: RequestFlags,
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

/// A classic policy, and what has become of its rules.
struct Conversion<'b> {
    given: &'b GivenPolicy,
    rules: Vec<ConvertedRule>,
}

impl Convert {
    pub fn execute(self) -> Result<ExitCode> {
        let from_stdin = self.files.filenames.iter().chain(&self.resources).filter(|path| is_stdin(path));
        ensure!(from_stdin.count() < 2, "standard input can be read only once: give - once, with every object in it");
        let (documents, is_compared) = (self.files.read()?, self.live || !self.resources.is_empty());
        let resources = Files { filenames: self.resources, recursive: self.files.recursive }.read()?;
        let mut placement = Placement::default();
        placement.namespace = self.connection.namespace.clone().unwrap_or(placement.namespace);
        let mut bundle = Bundle::new(documents, resources, &placement);
        bundle.require_policy()?;
        if self.live {
            snapshot::add_to(&mut bundle, &self.connection)?;
        } else {
            bundle.print_guesses();
        }

        let (conversions, exceptions) = convert_all(&bundle)?;
        warn_of_invalid_bodies(&bundle, &conversions);
        let mut is_sound = report(&conversions);
        let rules = conversions.iter().flat_map(|conversion| &conversion.rules);
        let policies: Vec<&Value> = rules.flat_map(|rule| rule.policies.iter().flatten()).collect();
        if policies.is_empty() {
            ensure!(
                !is_sound,
                "no policy has a classic rule that generates or has targets, so there is nothing to convert"
            );
            return Ok(ExitCode::FAILURE);
        }
        print(self.output, policies.into_iter().chain(&exceptions).cloned().collect())?;

        if is_compared {
            let requests = (self.request.names_operation(), self.request.read()?);
            let comparison = Comparison::new(&bundle, &exceptions, requests);
            for Conversion { given, rules } in &conversions {
                for (name, policies) in rules.iter().filter_map(|rule| Some((&rule.name, rule.policies.as_ref().ok()?)))
                {
                    is_sound &= comparison.report(&Pair { given, rule: name, policies })?;
                }
            }
        } else {
            output::note("the new policies were not tried: compare them with the old ones by adding -r FILE or --live");
        }
        output::note(steps::hand_over(&conversions, !exceptions.is_empty()));
        Ok(if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn is_classic_exception(document: &Document) -> bool {
    let is_classic = document.object["apiVersion"].as_str().is_some_and(|version| version.starts_with("kyverno.io/"));
    is_classic && is_exception(&document.object)
}

/// The bundle's classic policies, and the exceptions for what they have become.
fn convert_all(bundle: &Bundle) -> Result<(Vec<Conversion<'_>>, Vec<Value>)> {
    let crds = Crds::default();
    // A misspelt field would be left out of the new document without a word.
    let first_slip = |object| crds.validate(object).into_iter().flatten().next();
    let mut exceptions = Vec::new();
    for document in bundle.objects.iter().filter(|document| is_classic_exception(document)) {
        let compiled = first_slip(&document.object).map_or_else(|| Exception::compile(&document.object), Err);
        let refusal = |problem| anyhow!("{}: PolicyException: {problem}", document.locate(&problem));
        exceptions.push((&document.object, compiled.map_err(refusal)?));
    }
    let (mut converter, mut conversions) = (Converter::new(&bundle.catalog, exceptions), Vec::new());
    for given in bundle.policies.iter().filter(|given| given.id.family.is_classic()) {
        let document = &given.document.object;
        let compiled = first_slip(document).map_or_else(|| given.compiled.as_ref().map_err(Problem::clone), Err);
        let rules = compiled.and_then(|policy| converter.policy(document, policy)).unwrap_or_else(|problem| {
            vec![ConvertedRule { name: String::new(), policies: Err(problem), warnings: Vec::new() }]
        });
        conversions.push(Conversion { given, rules });
    }
    Ok((conversions, converter.into_exceptions()))
}

/// A body that the API server would refuse is carried over faithfully, and so is refused in the new policy too.
fn warn_of_invalid_bodies(bundle: &Bundle, conversions: &[Conversion<'_>]) {
    let leniency = Leniency::default();
    let kinds = Kinds::new(bundle, &leniency);
    for Conversion { given, .. } in conversions {
        for rule in given.compiled.iter().flat_map(|policy| &policy.rules) {
            let errors =
                kinds.body_problems(given, rule).into_iter().filter(|(severity, _)| *severity == Severity::Error);
            for (_, problem) in errors {
                let located = given.describe(&given.in_rule(rule, problem));
                output::warning(format_args!("old and new both fail offshoot check: {located}"));
            }
        }
    }
}

/// Prints the refusals and the warnings. False if any rule is refused.
fn report(conversions: &[Conversion<'_>]) -> bool {
    for Conversion { given, rules } in conversions {
        for foreign in given.compiled.iter().flat_map(|policy| &policy.foreign) {
            let message = "only rules that generate or have targets are converted, so this one stays as it is";
            output::note(given.describe(&Problem { message: message.into(), ..foreign.clone() }));
        }
        for rule in rules {
            rule.warnings.iter().for_each(|warning| output::warning(given.describe(warning)));
            if let Err(refusal) = &rule.policies {
                output::error(format_args!("not converted: {}", given.describe(refusal)));
            }
        }
    }
    conversions.iter().flat_map(|conversion| &conversion.rules).all(|rule| rule.policies.is_ok())
}

fn print(format: Format, documents: Vec<Value>) -> Result<()> {
    if format == Format::Json {
        return format.print_objects(&documents);
    }
    let text = |document: &Value| {
        let reads_back =
            |text: &str| yaml::parse(text, 1).is_ok_and(|read| read.first().is_some_and(|(it, _)| it == document));
        convert::yaml(document, reads_back)
    };
    output::print(&documents.iter().map(text).collect::<Vec<_>>().join("---\n"))
}
