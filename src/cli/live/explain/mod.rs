//! `offshoot explain`.

mod events;
mod report;
mod tenant;
mod text;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;

use self::report::{Evidence, Report};
use super::{
    connection::{Connection, DryRunFlags, Session, block_on},
    leader,
};
use crate::{
    api::resource::{ObjectKey, is_path_segment},
    cli::output::{self, Format},
    cluster::discovery,
};

#[derive(Args)]
pub struct Explain {
    /// A downstream, a trigger, a source or a target, named as for kubectl: ns/shop, networkpolicy/default-deny
    #[arg(value_name = "KIND/NAME", value_parser = kind_and_name)]
    object: (String, String),
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    dry_run: DryRunFlags,
}

fn kind_and_name(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('/').filter(|(kind, name)| !kind.is_empty() && is_path_segment(name));
    parts
        .map(|(kind, name)| (kind.into(), name.into()))
        .ok_or("use KIND/NAME, such as configmap/settings, with -n for its namespace")
}

impl Explain {
    pub fn execute(self) -> Result<ExitCode> {
        block_on(async {
            let session = self.connection.open().await?;
            let (spelling, name) = &self.object;
            let kind =
                discovery::find(&session.client, spelling).await.context("cannot discover the cluster's kinds")?;
            let kind =
                kind.with_context(|| format!("the cluster has no kind {spelling:?}: see `kubectl api-resources`"))?;
            let key = ObjectKey::new(&kind, if kind.namespaced { session.namespace() } else { "" }, name.as_str());
            let report = if tenant::is_one(&session.client).await? {
                tenant::report(&session.client, &key).await?
            } else {
                self.by_dry_run(&session, &key).await?
            };
            match self.output {
                Some(format) => format.print(&serde_json::to_value(&report)?)?,
                None => output::print(&text::of(&report)?)?,
            }
            Ok(ExitCode::SUCCESS)
        })
    }

    async fn by_dry_run(&self, session: &Session, key: &ObjectKey) -> Result<Report> {
        let inspection = self.dry_run.start(session, false).await?;
        let explanation = inspection.explain(key).await?;
        ensure!(
            explanation.exists || !explanation.origins.is_empty() || !explanation.readers.is_empty(),
            "{key} is not in the cluster, and no rule wants it: check its name and -n, or explain the trigger that \
             should have made it"
        );
        for (policy, problem) in &explanation.invalid {
            output::warning(format_args!("policy {policy} is invalid, so none of its rules runs: {problem}"));
        }
        leader::warn_if_absent(session).await;
        let records = session.records_if_allowed().await?;
        // Those on cluster-wide policies have the server's words in full, and those for the tenant cover more failures.
        let mut events = Vec::new();
        for namespace in ["default", events::namespace_of(key)] {
            // A caller who may not read them is told of the policy's summary instead.
            events.extend(events::list(&session.client, namespace).await.unwrap_or_default());
        }
        Ok(Report::new(key, explanation, &Evidence { records, events }))
    }
}
