//! `offshoot render`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, anyhow, ensure};
use clap::{Args, ValueHint};

use super::{
    bundle::{Bundle, Placement, is_exception},
    finding::Severity,
    requests::RequestFlags,
    schema::{Crds, Kinds, Leniency},
    simulation::Simulation,
    store::Store,
};
use crate::{
    api::object::Object,
    cli::{
        input::{Files, is_stdin},
        output::{self, Format},
    },
    policy::{Exception, Problem, bind},
};

#[derive(Args)]
pub struct Render {
    #[command(flatten)]
    files: Files,
    /// A file or folder of triggers, sources, targets and objects to look up, or -; may be repeated
    #[arg(short, long = "resource", value_name = "PATH", value_hint = ValueHint::AnyPath)]
    resources: Vec<PathBuf>,
    #[command(flatten)]
    placement: Placement,
    #[command(flatten)]
    request: RequestFlags,
    #[command(flatten)]
    leniency: Leniency,
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

impl Render {
    pub fn execute(self) -> Result<ExitCode> {
        let from_stdin = self.files.filenames.iter().chain(&self.resources).filter(|path| is_stdin(path));
        ensure!(from_stdin.count() < 2, "standard input can be read only once: give - once, with every object in it");
        let resources = Files { filenames: self.resources, recursive: self.files.recursive };
        let bundle = Bundle::new(self.files.read()?, resources.read()?, &self.placement);
        bundle.require_policy()?;
        ensure!(!bundle.objects.is_empty(), "there is no object to try the policy on: give one with --resource");

        let mut exceptions = Vec::new();
        for document in bundle.objects.iter().filter(|document| is_exception(&document.object)) {
            let refusal = |problem| anyhow!("{}: PolicyException: {problem}", document.locate(&problem));
            exceptions.push(Exception::compile(&document.object).map_err(refusal)?.into());
        }
        let (mut at_admission, mut in_background) = (Vec::new(), Vec::new());
        let (crds, kinds, mut is_refused) = (Crds::default(), Kinds::new(&bundle, &self.leniency), false);
        for given in &bundle.policies {
            // A misspelt field is ignored below, which would otherwise pass for the policy's real effect.
            for problem in crds.validate(&given.document.object).into_iter().flatten() {
                output::error(given.describe(&problem));
                is_refused = true;
            }
            let refusal = |problem: &Problem| anyhow!(given.describe(problem));
            let (policy, ordinary) =
                (given.compiled.as_ref().map_err(refusal)?, given.at_admission.as_ref().map_err(refusal)?);
            let is_tried =
                |problem: &&Problem| ordinary.iter().any(|rule| rule.is_cel() || *rule.id.name == problem.rule);
            for problem in policy.notices.iter().chain(policy.foreign.iter().filter(|problem| !is_tried(problem))) {
                output::note(given.describe(problem));
            }
            for rule in &policy.rules {
                let binding = bind(rule, &bundle.catalog, &given.scope)
                    .map_err(|problem| refusal(&given.in_rule(rule, problem)))?;
                for problem in binding.unknown_triggers.into_iter().chain(binding.notices) {
                    output::warning(given.describe(&given.in_rule(rule, problem)));
                }
                for (severity, problem) in kinds.body_problems(given, rule) {
                    let say = if severity == Severity::Error { output::error } else { output::warning };
                    say(given.describe(&given.in_rule(rule, problem)));
                    is_refused |= severity == Severity::Error;
                }
                in_background.push((given, rule));
            }
            let names_pods = ordinary
                .iter()
                .any(|rule| rule.matcher.kinds().any(|(_, pattern)| pattern.kind == "Pod" || pattern.text == "pods"));
            let autogen = given.document.object.annotation("pod-policies.kyverno.io/autogen-controllers");
            if names_pods && autogen != Some("none") {
                let message = "autogen is not applied: Kyverno may extend a rule for Pods to Deployments and the like";
                output::note(given.describe(&Problem::at("", message)));
            }
            at_admission.extend(ordinary.iter().map(|rule| (given, rule)));
        }
        // Of two rules that want one object, a cluster policy's wins.
        in_background.sort_by_key(|(given, _)| given.id.is_namespaced());

        let store = Store::new(&bundle.objects, &bundle.catalog, &self.placement.namespace)?;
        let simulation = Simulation::new(store, bundle.catalog.clone(), exceptions, self.request.read()?)?;
        let (objects, failed) = simulation.run(&at_admission, &in_background);
        if objects.is_empty() && !failed {
            output::note("nothing would be generated or patched");
        }
        self.output.print_objects(&objects)?;
        Ok(if failed || is_refused { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}
