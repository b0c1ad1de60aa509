//! `offshoot doctor`: what stands in the way of a switch from Kyverno, and whether an install is sound.

mod install;
mod kyverno;
mod policies;
mod report;

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use self::{kyverno::Kyverno, report::Report};
use super::{
    connection::{Connection, DryRunFlags, block_on_or},
    installation::Installation,
};
use crate::cli::output::{self, Format};

/// 1 says that something has to be mended.
const EXIT_CANNOT_EXAMINE: u8 = 2;

#[derive(Args)]
pub struct Doctor {
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    dry_run: DryRunFlags,
}

impl Doctor {
    pub fn execute(self) -> ExitCode {
        block_on_or(EXIT_CANNOT_EXAMINE, self.run())
    }

    async fn run(self) -> Result<ExitCode> {
        let (mut session, mut report) = (self.connection.open().await?, Report::default());
        let kyverno = Kyverno::find(&session).await?;
        if let Some(kyverno) = kyverno.as_ref().filter(|_| !session.controller.exists()) {
            let beside = Installation::find(&session.client, Some(&kyverno.namespace)).await?;
            session.controller =
                if beside.exists() { beside } else { Installation::planned(&kyverno.namespace, kyverno.account()) };
        }
        if session.controller.exists() {
            install::examine(&session, &mut report).await?;
        } else {
            report.note(
                "install",
                format!("Offshoot is not installed; this is for namespace {}", session.controller.namespace),
            );
        }
        if let Some(kyverno) = &kyverno {
            kyverno.examine(&session, &mut report).await?;
        }
        kyverno::examine_bindings(&session, &mut report).await?;
        policies::examine(&session, &self.dry_run.start(&session, false).await?, &mut report).await?;
        match self.output {
            Some(format) => format.print(&serde_json::to_value(&report)?)?,
            None => output::print(&report.text()?)?,
        }
        Ok(u8::from(report.has_errors()).into())
    }
}
