//! `offshoot explain`.

use std::{fmt::Write, process::ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Serialize;

use super::{
    connection::{Connection, DryRunFlags, block_on},
    leader,
    records::Record,
};
use crate::{
    api::resource::{ObjectKey, is_path_segment},
    cli::output::{self, Format},
    cluster::discovery,
    controller::{Downstream, DownstreamState, Explanation, RuleOutcome},
    policy::RuleId,
};

#[derive(Args)]
pub struct Explain {
    /// A downstream, a trigger or a source, named as for kubectl: ns/shop, networkpolicy/default-deny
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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    object: String,
    exists: bool,
    /// What the controller would do with it now, if it is a downstream.
    decision: Option<String>,
    as_downstream: Vec<Origin>,
    as_trigger: Vec<RuleReport>,
    read_by: Vec<Reader>,
}

#[derive(Serialize)]
struct RuleName {
    policy: String,
    rule: String,
}

#[derive(Serialize)]
struct Origin {
    #[serde(flatten)]
    name: RuleName,
    trigger: String,
    #[serde(flatten)]
    downstream: DownstreamReport,
}

#[derive(Serialize)]
struct DownstreamReport {
    object: String,
    source: Option<String>,
    state: DownstreamState,
    meaning: &'static str,
    cause: Option<String>,
}

#[derive(Serialize)]
struct RuleReport {
    #[serde(flatten)]
    name: RuleName,
    skipped: Option<String>,
    generates: Vec<DownstreamReport>,
    unlisted: usize,
    patches: Vec<String>,
    errors: Vec<String>,
}

#[derive(Serialize)]
struct Reader {
    #[serde(flatten)]
    name: RuleName,
    triggers: usize,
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
            let inspection = self.dry_run.start(&session, false).await?;
            let explanation = inspection.explain(&key).await?;
            ensure!(
                explanation.exists || !explanation.origins.is_empty() || !explanation.readers.is_empty(),
                "{key} is not in the cluster, and no rule is about to make it: check its name and -n, or explain the \
                 trigger that should have made it"
            );
            for (policy, problem) in &explanation.invalid {
                output::warning(format_args!("policy {policy} is invalid, so none of its rules runs: {problem}"));
            }
            leader::warn_if_absent(&session).await;
            let report = Report::new(&key, explanation, &session.records().await?);
            match self.output {
                Some(format) => format.print(&serde_json::to_value(&report)?)?,
                None => output::print(&report.text()?)?,
            }
            Ok(ExitCode::SUCCESS)
        })
    }
}

impl From<&RuleId> for RuleName {
    fn from(id: &RuleId) -> Self {
        Self { policy: id.policy.with_kind(), rule: id.name.to_string() }
    }
}

/// What the controller has on record for one rule and trigger.
fn recorded_failure<'a>(records: &'a [Record], rule: &RuleId, trigger_uid: &str) -> Option<&'a str> {
    let is_its = |record: &&Record| {
        record.is_failure()
            && record.policy == rule.policy
            && record.trigger.uid == trigger_uid
            && record.rules.iter().any(|name| **name == *rule.name)
    };
    records.iter().find(is_its).map(|record| record.message.as_str())
}

impl DownstreamReport {
    fn new(downstream: Downstream, rule: &RuleId, trigger_uid: &str, records: &[Record]) -> Self {
        let Downstream { key, source, state, cause } = downstream;
        let is_owed = matches!(
            state,
            DownstreamState::Missing
                | DownstreamState::Differs
                | DownstreamState::ToDelete
                | DownstreamState::ToRelease
        );
        let refusal = recorded_failure(records, rule, trigger_uid).filter(|_| is_owed);
        let concerns_it = |record: &&Record| {
            record.policy == rule.policy
                && ((record.is_summary() && is_owed) || (record.is_brake() && state == DownstreamState::ToDelete))
        };
        let of_policy = records.iter().filter(concerns_it).map(|record| record.message.clone());
        let causes: Vec<_> = match refusal {
            Some(refusal) => vec![refusal.to_owned()],
            None => cause.into_iter().chain(of_policy).collect(),
        };
        let state = if refusal.is_some() { DownstreamState::Failing } else { state };
        Self {
            object: key.to_string(),
            source: source.map(|source| source.to_string()),
            state,
            meaning: state.meaning(),
            cause: (!causes.is_empty()).then(|| causes.join("; ")),
        }
    }
}

impl RuleReport {
    fn new(outcome: RuleOutcome, records: &[Record]) -> Self {
        let RuleOutcome { rule, trigger_uid, skipped, downstreams, unlisted, targets, mut problems } = outcome;
        if problems.is_empty() && downstreams.is_empty() {
            problems.extend(recorded_failure(records, &rule, &trigger_uid).map(str::to_owned));
        }
        let generates = downstreams
            .into_iter()
            .map(|downstream| DownstreamReport::new(downstream, &rule, &trigger_uid, records))
            .collect();
        Self { name: (&*rule).into(), skipped, generates, unlisted, patches: targets, errors: problems }
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.skipped.iter().map(|why| format!("skipped: {why}")));
        for DownstreamReport { object, source, state, meaning, cause } in &self.generates {
            let from = source.as_ref().map(|source| format!(" from {source}")).unwrap_or_default();
            lines.push(format!("generates {object}{from}: {state:?}"));
            let remark = cause.as_deref().or((*state != DownstreamState::InSync).then_some(meaning));
            lines.extend(remark.map(|remark| format!("  {remark}")));
        }
        lines.extend((self.unlisted > 0).then(|| format!("and {} more", self.unlisted)));
        lines.extend(self.patches.iter().map(|target| format!("patches {target}")));
        lines.extend(self.errors.iter().map(|error| format!("error: {error}")));
        if lines.is_empty() {
            lines.push("it applies, and produces nothing".into());
        }
        lines
    }
}

impl Report {
    fn new(key: &ObjectKey, explanation: Explanation, records: &[Record]) -> Self {
        let origins = explanation.origins.into_iter().map(|origin| Origin {
            name: (&*origin.rule).into(),
            trigger: origin.trigger.to_string(),
            downstream: DownstreamReport::new(origin.downstream, &origin.rule, &origin.trigger.uid, records),
        });
        let readers =
            explanation.readers.into_iter().map(|(rule, triggers)| Reader { name: (&*rule).into(), triggers });
        Self {
            object: key.to_string(),
            exists: explanation.exists,
            decision: explanation.decision.map(|decision| decision.to_string()),
            as_downstream: origins.collect(),
            as_trigger: explanation.rules.into_iter().map(|outcome| RuleReport::new(outcome, records)).collect(),
            read_by: readers.collect(),
        }
    }

    fn text(&self) -> Result<String> {
        let mut text = format!("{}{}\n", self.object, if self.exists { "" } else { " (not in the cluster)" });
        for (index, Origin { name, trigger, downstream }) in self.as_downstream.iter().enumerate() {
            writeln!(text, "\n{}", if index == 0 { "As a downstream:" } else { "Also wanted by:" })?;
            let state = format!("{:?}: {}", downstream.state, downstream.meaning);
            let fields = [
                ("Policy:", Some(&name.policy)),
                ("Rule:", Some(&name.rule)),
                ("Trigger:", Some(trigger)),
                ("Source:", downstream.source.as_ref()),
                ("State:", Some(&state)),
                ("Cause:", downstream.cause.as_ref()),
                ("Action:", self.decision.as_ref().filter(|_| index == 0)),
            ];
            for (label, value) in fields.into_iter().filter_map(|(label, value)| Some((label, value?))) {
                writeln!(text, "  {label:9}{value}")?;
            }
        }
        if !self.as_trigger.is_empty() {
            writeln!(text, "\nAs a trigger:")?;
        }
        for run in &self.as_trigger {
            writeln!(text, "  {}, rule {}", run.name.policy, run.name.rule)?;
            run.lines().iter().try_for_each(|line| writeln!(text, "    {line}"))?;
        }
        if !self.read_by.is_empty() {
            writeln!(text, "\nCloned or looked up by:")?;
        }
        for Reader { name, triggers } in &self.read_by {
            let noun = if *triggers == 1 { "trigger" } else { "triggers" };
            writeln!(text, "  {}, rule {}, for {triggers} {noun}", name.policy, name.rule)?;
        }
        if self.as_downstream.is_empty() && self.as_trigger.is_empty() && self.read_by.is_empty() {
            writeln!(text, "No rule made it, follows it, or has its kind as a trigger.")?;
        }
        Ok(text)
    }
}
