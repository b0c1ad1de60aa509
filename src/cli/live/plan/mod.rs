//! `offshoot plan`: what a whole change would make the controller do, and whether that would work.

mod acceptance;
mod change;
mod diff;
mod findings;
mod groups;
mod markdown;
mod report;
mod rights;
mod roles;

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::Result;
use clap::{Args, ValueEnum};

use self::{
    change::{Change, ChangeFlags},
    findings::Findings,
    report::Report,
    rights::RightsCheck,
    roles::Revocations,
};
use super::connection::{Connection, DryRunFlags, Session, block_on_or};
use crate::{
    cli::output::{self, Format},
    controller::{Inspection, Outlook},
    policy::{Account, PolicyId},
};

/// As for `kubectl diff`, where 1 means that there are differences.
const EXIT_ERROR: u8 = 2;

#[derive(Args)]
pub struct Plan {
    #[command(flatten)]
    change: ChangeFlags,
    /// The controller's, whose rights are checked [default: as in its Deployment]
    #[arg(long, value_name = "NAME")]
    service_account: Option<String>,
    /// As given to the controller [default: as in its Deployment]
    #[arg(long, value_name = "COUNT")]
    mass_deletion_limit: Option<usize>,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<PlanFormat>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    dry_run: DryRunFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum PlanFormat {
    Json,
    Yaml,
    /// For a comment on a pull request
    Markdown,
}

impl Plan {
    pub fn execute(self) -> ExitCode {
        block_on_or(EXIT_ERROR, self.run())
    }

    async fn run(self) -> Result<ExitCode> {
        let documents = self.change.read()?;
        let session = self.connection.open().await?;
        let inspection = self.dry_run.start(&session, true).await?;
        let as_it_is = |id: PolicyId| (id.clone(), Outlook { writes: Vec::new(), ..inspection.outlook(&id) });
        let before = inspection.policies().into_iter().map(as_it_is).collect();

        let mut findings = Findings::default();
        let change = self.change.propose(documents, &session, &inspection, &mut findings).await?;
        self.dry_run.settle(&inspection).await?;
        let report = self.report(&session, &inspection, &change, before, findings).await;
        match self.output {
            Some(PlanFormat::Json) => Format::Json.print(&report.data())?,
            Some(PlanFormat::Yaml) => Format::Yaml.print(&report.data())?,
            Some(PlanFormat::Markdown) => output::print(&markdown::of(&report)?)?,
            None => report.print()?,
        }
        Ok(if report.findings.has_errors() { EXIT_ERROR } else { report.may_change_anything().into() }.into())
    }

    async fn report(
        &self,
        session: &Session,
        inspection: &Inspection,
        change: &Change,
        mut before: BTreeMap<PolicyId, Outlook>,
        mut findings: Findings,
    ) -> Report {
        let own = session.controller.account();
        let controller =
            self.service_account.as_deref().map_or(own.clone(), |name| Account { name: name.into(), ..own });
        let mut rights = RightsCheck::new(&session.client, controller, change);
        let mut brake = session.controller.brake();
        brake.limit = self.mass_deletion_limit.unwrap_or(brake.limit);
        let (revocations, mut groups) = (Revocations::of(&session.client, change, &mut findings).await, Vec::new());
        let mut waves = Vec::new();
        for id in inspection.policies_with_work() {
            let mut outlook = inspection.outlook(&id);
            outlook.writes.retain(|(_, write)| !write.was_due || change.names(&id));
            findings.compare(&id, change, &before.remove(&id).unwrap_or_default(), &outlook);
            findings.add_brake(&id, &outlook, brake);
            if outlook.account.is_none() {
                revocations.check(change, &id, &outlook.rights, &mut findings);
            }
            if change.alters(&id) || outlook.writes.iter().any(|(_, write)| !write.was_due) {
                rights.check(&id, &outlook, &mut findings).await;
            }
            if !outlook.writes.is_empty() && !outlook.waves.is_empty() {
                waves.push((id, outlook.waves));
            }
            for mut family in groups::of(outlook.writes) {
                acceptance::check(inspection, &mut family, &mut findings).await;
                groups.push(family);
            }
        }
        findings.add_limits(inspection, &groups);
        Report { families: groups, waves, findings }
    }
}
