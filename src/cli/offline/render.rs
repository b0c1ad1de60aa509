//! `offshoot render`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use clap::{Args, ValueHint};

use super::{
    bundle::{Bundle, Placement},
    outcome::{Level, Run, strip_bookkeeping},
    requests::RequestFlags,
    scenario::{Refusal, Scenario},
    schema::Leniency,
};
use crate::cli::{
    input::{Files, is_stdin},
    output::{self, Format},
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
    /// Leave out the labels that record an object's policy and trigger, so that the output can be a test's expected file
    #[arg(long)]
    no_bookkeeping: bool,
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

impl Render {
    pub fn execute(self) -> Result<ExitCode> {
        let from_stdin = self.files.filenames.iter().chain(&self.resources).filter(|path| is_stdin(path));
        ensure!(from_stdin.count() < 2, "standard input can be read only once: give - once, with every object in it");
        let resources = Files { filenames: self.resources, recursive: self.files.recursive };
        let bundle = Bundle::new(self.files.read()?, resources.read()?, &self.placement);
        bundle.print_guesses();
        bundle.require_policy()?;
        ensure!(!bundle.objects.is_empty(), "there is no object to try the policy on: give one with --resource");

        let scenario = Scenario { requests: self.request.read()?, leniency: self.leniency, ..Scenario::default() };
        let Run { outcomes, mut objects, remarks } = scenario.run(&bundle).map_err(|Refusal { cause, remarks }| {
            remarks.print();
            cause
        })?;
        remarks.print();
        if objects.is_empty() && outcomes.iter().all(|outcome| outcome.errors.is_empty()) {
            output::note("nothing would be generated or patched");
        }
        if self.no_bookkeeping {
            objects.iter_mut().for_each(strip_bookkeeping);
        }
        self.output.print_objects(&objects)?;
        Ok(if remarks.at(Level::Error).next().is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}
