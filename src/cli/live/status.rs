//! `offshoot status`.

use std::{cmp::Reverse, collections::BTreeMap, fmt::Write, process::ExitCode};

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::connection::{Connection, Rehearsal, block_on};
use crate::{
    api::{labels, raw::Raw, resource::well_known, update_request::Reference},
    cli::output::{self, Format},
    controller::{Action, Outlook},
    policy::PolicyId,
};

const CAUSES_SHOWN: usize = 3;

#[derive(Args)]
pub struct Status {
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    rehearsal: Rehearsal,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    policy: String,
    state: &'static str,
    wanted: usize,
    in_sync: usize,
    pending: usize,
    failing: usize,
    causes: Vec<String>,
}

impl Status {
    pub fn execute(self) -> Result<ExitCode> {
        block_on(async {
            let inspection = self.rehearsal.start(self.connection.config().await?, &self.connection, false).await?;
            let records = self.connection.records(inspection.client()).await?;
            let mut ids = inspection.policies();
            ids.retain(|id| self.connection.namespace.as_deref().is_none_or(|own| *own == *id.namespace));
            // A deleted policy is shown for as long as its deletions wait.
            let is_braked = |raw: &Raw| raw.label(labels::RECORD) == Some(labels::BRAKE_RECORD);
            let gone = records.iter().filter(|(id, raw)| is_braked(raw) && !ids.contains(id));
            let gone: Vec<_> = gone.map(|(id, _)| id.clone()).filter(|_| self.connection.namespace.is_none()).collect();
            let own = |id: &PolicyId| records.iter().filter(|(of, _)| of == id).map(|(_, raw)| raw).collect::<Vec<_>>();
            let rows: Vec<_> = ids.iter().chain(&gone).map(|id| row(id, inspection.outlook(id), &own(id))).collect();
            match self.output {
                Some(format) => format.print(&serde_json::to_value(&rows)?)?,
                None => output::print(&table(&rows)?)?,
            }
            Ok(ExitCode::SUCCESS)
        })
    }
}

/// A write that the server refuses fails only for the real controller, so its records fill that in.
fn row(id: &PolicyId, outlook: Outlook, records: &[&Raw]) -> Row {
    let is_ready = outlook.obstacles.is_empty();
    let (mut causes, mut is_braked) = (outlook.obstacles, false);
    let mut failures: BTreeMap<String, String> = outlook.failures.into_iter().collect();
    for raw in records {
        let Ok(record) = raw.parse(&well_known::UPDATE_REQUEST) else { continue };
        let message = record["status"]["message"].as_str().unwrap_or_default().to_owned();
        let trigger = ["/spec/ruleContext/0/trigger", "/spec/resource"].into_iter().find_map(|at| record.pointer(at));
        let trigger = trigger.and_then(|own| serde_json::from_value::<Reference>(own.clone()).ok()).unwrap_or_default();
        is_braked |= raw.label(labels::RECORD) == Some(labels::BRAKE_RECORD);
        match raw.label(labels::RECORD) {
            Some("failure") => drop(failures.entry(trigger.to_string()).or_insert(message)),
            Some("summary" | labels::BRAKE_RECORD) => causes.push(message),
            _ => {}
        }
    }
    let mut counts = BTreeMap::<&String, usize>::new();
    failures.values().for_each(|cause| *counts.entry(cause).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    causes.extend(counts.iter().take(CAUSES_SHOWN).map(|(cause, count)| format!("{count} x {cause}")));
    let wrong = outlook.writes.iter().filter(|(_, own)| matches!(own.action, Action::Create | Action::Update)).count();
    Row {
        policy: format!("{}/{id}", id.key().resource.kind.to_lowercase()),
        state: match (is_ready, outlook.suspended, is_braked) {
            (false, ..) => "NotReady",
            (_, true, _) => "Suspended",
            (.., true) => "Braked",
            _ => "Ready",
        },
        wanted: outlook.wanted,
        in_sync: outlook.wanted.saturating_sub(wrong),
        pending: outlook.writes.len(),
        failing: failures.len(),
        causes,
    }
}

fn table(rows: &[Row]) -> Result<String> {
    let width = rows.iter().map(|row| row.policy.len()).fold("POLICY".len(), usize::max);
    let mut text = format!("{:width$}  STATE      WANTED  IN SYNC  PENDING  FAILING\n", "POLICY");
    for Row { policy, state, wanted, in_sync, pending, failing, causes } in rows {
        writeln!(text, "{policy:width$}  {state:9}  {wanted:6}  {in_sync:7}  {pending:7}  {failing:7}")?;
        causes.iter().try_for_each(|cause| writeln!(text, "  {cause}"))?;
    }
    Ok(text)
}
