//! `offshoot status`: what the controller has published, and with `--wait`, how a roll-out ends.

mod row;

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use clap::Args;
use tokio::time::{Instant, sleep};

use self::row::{Progress, Row};
use super::{
    connection::{Connection, DryRunFlags, Session, block_on, label_selector},
    leader, published,
};
use crate::{
    cli::output::{self, Format},
    cluster::ApiError,
    policy::PolicyId,
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A policy can be stalled for a moment by a CRD or a role that was applied with it.
const STALL_LASTS: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Status {
    /// NAME, or as this command prints it [default: every policy]
    #[arg(value_name = "POLICY")]
    policies: Vec<String>,
    /// Only the policies with these labels
    #[arg(short = 'l', long, value_parser = label_selector)]
    selector: Option<String>,
    /// Follow their roll-outs, and exit with 1 if one stalls or --timeout passes
    #[arg(long)]
    wait: bool,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
    /// Only the timeout counts here. The others are accepted, because scripts pass the same ones to every command.
    #[command(flatten)]
    dry_run: DryRunFlags,
}

impl Status {
    pub fn execute(self) -> Result<ExitCode> {
        block_on(async {
            let session = self.connection.open().await?;
            let (mut rows, denials) = self.rows(&session).await?;
            denials.iter().for_each(|denial| output::warning(format_args!("some policies are left out: {denial}")));
            leader::warn_if_absent(&session).await;
            let failure = if self.wait { self.follow(&session, &mut rows).await? } else { None };
            match self.output {
                Some(format) => format.print(&serde_json::to_value(&rows)?)?,
                None => output::print(&row::table(&rows)?)?,
            }
            failure.map_or(Ok(ExitCode::SUCCESS), |why| Err(anyhow::anyhow!(why)))
        })
    }

    async fn rows(&self, session: &Session) -> Result<(Vec<Row>, Vec<ApiError>)> {
        let (records, namespace) = (session.records_if_allowed().await?, self.connection.namespace.as_deref());
        let labels = self.selector.as_deref().unwrap_or_default();
        let (mut all, denials) = published::list(session, &records, namespace, labels).await?;
        let is_meant = |id: &PolicyId| self.policies.is_empty() || self.policies.iter().any(|name| names(name, id));
        // A deleted policy is shown for as long as its deletions wait. Its labels are gone with it.
        let gone = records.iter().filter(|record| {
            let id = &record.policy;
            record.is_brake()
                && labels.is_empty()
                && namespace.is_none_or(|namespace| *namespace == *id.namespace)
                && is_meant(id)
                && all.iter().all(|published| published.id != *id)
        });
        let gone: Vec<Row> = gone.map(Row::of_deleted).collect();
        all.retain(|published| is_meant(&published.id));
        let rows: Vec<Row> = all.into_iter().map(|published| Row::of(published, &records)).chain(gone).collect();
        for name in &self.policies {
            let exists = rows.iter().any(|row| names(name, &row.id));
            ensure!(exists, "policy {name} is not in the cluster: check its name and -n");
        }
        Ok((rows, denials))
    }

    /// Returns why the roll-outs have not succeeded, if they have not.
    async fn follow(&self, session: &Session, rows: &mut Vec<Row>) -> Result<Option<String>> {
        ensure!(!rows.is_empty(), "there is no policy to wait for: check -n and --selector");
        let (deadline, mut told, mut stalled_since) = (Instant::now() + self.dry_run.patience(), BTreeMap::new(), None);
        loop {
            let Some(worst) = rows.iter().max_by_key(|row| row.progress).filter(|row| row.progress != Progress::Done)
            else {
                return Ok(None);
            };
            for row in rows.iter().filter(|row| row.progress != Progress::Done) {
                let line = row.progress_line();
                if told.insert(row.policy.clone(), line.clone()).as_ref() != Some(&line) {
                    output::note(line);
                }
            }
            stalled_since = (worst.progress == Progress::Stuck).then(|| stalled_since.unwrap_or_else(Instant::now));
            if stalled_since.is_some_and(|since| since.elapsed() >= STALL_LASTS) {
                return Ok(Some(format!("the roll-out of {} has stalled", worst.policy)));
            } else if Instant::now() >= deadline {
                return Ok(Some(format!("{} was not rolled out within --timeout", worst.policy)));
            }
            sleep(LOOK_EVERY).await;
            (*rows, _) = self.rows(session).await?;
        }
    }
}

fn names(given: &str, id: &PolicyId) -> bool {
    let kind = &id.family.resource(id.is_namespaced()).kind;
    let (given_kind, rest) = given.split_once('/').unwrap_or((kind, given));
    given_kind.eq_ignore_ascii_case(kind) && (rest == &*id.name || rest == id.to_string())
}
