//! `offshoot status`.

use std::{cmp::Reverse, collections::BTreeMap, fmt::Write, process::ExitCode};

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::{
    connection::{Connection, DryRunFlags, block_on},
    leader,
    records::Record,
};
use crate::{
    cli::output::{self, Format},
    controller::Outlook,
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
    dry_run: DryRunFlags,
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
            let session = self.connection.open().await?;
            let inspection = self.dry_run.start(&session, false).await?;
            let (records, mut ids) = (session.records().await?, inspection.policies());
            // A deleted policy is shown for as long as its deletions wait.
            let gone = records.iter().filter(|record| record.is_brake() && !ids.contains(&record.policy));
            ids.extend(gone.map(|record| record.policy.clone()).collect::<Vec<_>>());
            ids.retain(|id| self.connection.namespace.as_deref().is_none_or(|namespace| *namespace == *id.namespace));
            let records_of = |id: &PolicyId| records.iter().filter(|record| record.policy == *id).collect::<Vec<_>>();
            let rows: Vec<_> = ids.iter().map(|id| row(id, inspection.outlook(id), &records_of(id))).collect();
            leader::warn_if_absent(&session).await;
            match self.output {
                Some(format) => format.print(&serde_json::to_value(&rows)?)?,
                None => output::print(&table(&rows)?)?,
            }
            Ok(ExitCode::SUCCESS)
        })
    }
}

fn row(id: &PolicyId, outlook: Outlook, records: &[&Record]) -> Row {
    let (is_ready, is_braked) = (outlook.obstacles.is_empty(), records.iter().any(|record| record.is_brake()));
    let mut causes = outlook.obstacles;
    causes.extend(
        records.iter().filter(|record| record.is_brake() || record.is_summary()).map(|record| record.message.clone()),
    );
    let mut failures: BTreeMap<String, String> = outlook.failures.into_iter().collect();
    for record in records.iter().filter(|record| record.is_failure()) {
        failures.entry(record.trigger.to_string()).or_insert_with(|| record.message.clone());
    }
    let mut counts = BTreeMap::<&String, usize>::new();
    failures.values().for_each(|cause| *counts.entry(cause).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    causes.extend(counts.iter().take(CAUSES_SHOWN).map(|(cause, count)| format!("{count} x {cause}")));
    Row {
        policy: id.with_kind(),
        state: match (is_ready, outlook.suspended, is_braked) {
            (false, ..) => "NotReady",
            (_, true, _) => "Suspended",
            (.., true) => "Braked",
            _ => "Ready",
        },
        wanted: outlook.wanted,
        in_sync: outlook.in_sync,
        pending: outlook.pending,
        failing: failures.len().max(records.iter().map(|record| record.failing_triggers()).sum()),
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
