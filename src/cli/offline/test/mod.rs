//! `offshoot test`: runs Kyverno's test files with our engine.
//!
//! `manifest` reads a test, and `fixture` the files that it names, with `values` and `mocks`. `stage` runs a policy for
//! one resource, `observation` says what came of that, and `judge` holds it against a result, with `expected` and
//! `difference`. `suite` leads one test through these steps. Each verdict is a `case`, which `report` and `junit` print.

mod case;
mod difference;
mod expected;
mod fixture;
mod judge;
mod junit;
mod manifest;
mod mocks;
mod observation;
mod question;
mod reading;
mod report;
mod selector;
mod stage;
mod suite;
mod values;

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, ValueHint};

use self::{
    case::{Suite, Tally},
    selector::Selector,
};
use super::schema::Crds;
use crate::cli::{
    input::read_file,
    output::{self, Format},
};

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Text,
    Junit,
    Json,
    Yaml,
}

#[derive(Args)]
pub struct Test {
    /// A folder to search at any depth, or a test file
    #[arg(value_name = "PATH", default_value = ".", value_hint = ValueHint::AnyPath)]
    paths: Vec<PathBuf>,
    /// The name of the test files in a folder
    #[arg(short, long, value_name = "NAME", default_value = "kyverno-test.yaml")]
    file_name: String,
    /// Check only some results, such as policy=quota-*,rule=gold,resource=shop
    #[arg(short = 't', long = "test-case-selector", visible_alias = "selector", value_name = "SELECTOR")]
    selector: Option<Selector>,
    #[arg(short, long, visible_alias = "output", value_name = "FORMAT", default_value = "text")]
    output_format: Output,
    /// In text, list only the failures
    #[arg(long)]
    fail_only: bool,
    // These two ask `kyverno test` for what is always done here. They are accepted so that a pipeline can keep them.
    #[arg(long, hide = true)]
    require_tests: bool,
    #[arg(long, hide = true)]
    detailed_results: bool,
}

impl Test {
    pub fn execute(self) -> Result<ExitCode> {
        let (crds, selector) = (Crds::default(), self.selector.clone().unwrap_or_default());
        let mut suites = Vec::new();
        for file in self.files()? {
            // One broken test does not hide what the others have to say.
            match read_file(&file) {
                Ok(documents) if documents.is_empty() => {
                    suites.push(Suite::broken(&file, format!("{} is empty: write a Test in it", file.display())))
                }
                Ok(documents) => {
                    suites.extend(documents.iter().map(|document| suite::run(&file, document, &selector, &crds)))
                }
                Err(cause) => suites.push(Suite::broken(&file, format!("{cause:#}"))),
            }
        }
        suites.retain(|suite| !suite.cases.is_empty());
        ensure!(!suites.is_empty(), "the selector matches no result, so nothing was checked: correct it");

        suites.iter().flat_map(|suite| &suite.warnings).for_each(output::warning);
        match self.output_format {
            Output::Text => output::print(&report::text(&suites, self.fail_only))?,
            Output::Junit => output::print(&junit::document(&suites))?,
            Output::Json => Format::Json.print(&report::data(&suites))?,
            Output::Yaml => Format::Yaml.print(&report::data(&suites))?,
        }
        let Tally { passed, failed, .. } = Tally::of(&suites);
        ensure!(passed + failed > 0, "every result was skipped, so nothing was checked: run these with kyverno test");
        Ok(if failed > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for path in &self.paths {
            let (shown, before) = (path.display(), files.len());
            ensure!(!shown.to_string().contains("://"), "{shown} is a URL: clone the repository, and give its folder");
            if path.is_file() {
                files.push(path.clone());
            } else {
                self.search(path, &mut files).with_context(|| format!("cannot read {shown}"))?;
            }
            ensure!(files.len() > before, "{shown} holds no {}: -f gives the files another name", self.file_name);
        }
        Ok(files)
    }

    fn search(&self, folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
        let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            // A link to a folder is not followed, so there are no cycles.
            if entry.file_type()?.is_dir() {
                self.search(&entry.path(), files)?;
            } else if entry.file_name() == *self.file_name {
                files.push(entry.path());
            }
        }
        Ok(())
    }
}
