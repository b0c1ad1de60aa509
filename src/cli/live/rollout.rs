//! `offshoot rollout`: follows and steers a roll-out in waves, by what the controller has published of it.

use std::{fmt::Write, process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{ArgAction, Subcommand};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{
    connection::{Session, block_on},
    leader,
    published::Published,
    steer::{Steer, annotate},
};
use crate::{
    api::{
        health::{Health, READY, RECONCILING, STALLED},
        labels,
        resource::ObjectKey,
        waves::{PastRevision, Promotion, RevisionState, WavesStatus},
    },
    cli::output::{self, Format},
    policy::PolicyId,
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Long enough for another replica to take the lead.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);

#[derive(Subcommand)]
pub enum Rollout {
    /// Follow a roll-out to its end, and exit with 1 if it is halted, aborted or stalled
    Status {
        #[command(flatten)]
        policy: Steer,
        /// With false, say how it stands and exit
        #[arg(short, long, default_value_t = true, action = ArgAction::Set, value_name = "BOOL")]
        watch: bool,
        /// Stop following, and exit with 1, after this long [default: never]
        #[arg(long, value_name = "SECONDS")]
        timeout: Option<u32>,
    },
    /// Go on to the next wave, or start again after an abort
    Promote {
        #[command(flatten)]
        policy: Steer,
        /// Go on to every namespace at once
        #[arg(long)]
        full: bool,
    },
    /// Put the previous revision back, and hold it until the policy changes. Patches cannot be put back
    Abort(Steer),
    /// List a policy's last revisions
    History {
        #[command(flatten)]
        policy: Steer,
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
}

impl Rollout {
    pub fn execute(self) -> Result<ExitCode> {
        block_on(async {
            let (Self::Status { policy, .. }
            | Self::Promote { policy, .. }
            | Self::Abort(policy)
            | Self::History { policy, .. }) = &self;
            let (session, key) = policy.find().await?;
            leader::warn_if_absent(&session).await;
            let policy = StagedPolicy { session, key };
            match self {
                Self::Status { watch, timeout, .. } => policy.follow(watch, timeout).await?,
                Self::Promote { full, .. } => policy.promote(full).await?,
                Self::Abort(_) => policy.abort().await?,
                Self::History { output, .. } => print_history(&policy.status().await?.history, output)?,
            }
            Ok(ExitCode::SUCCESS)
        })
    }
}

struct StagedPolicy {
    session: Session,
    key: ObjectKey,
}

impl StagedPolicy {
    /// `None` until the controller has reported on the policy's present generation.
    async fn health(&self) -> Result<Option<Health>> {
        let Self { session, key } = self;
        let raw = session.client.get(key).await?.with_context(|| format!("{key} is gone"))?;
        let remedy = "`offshoot status --wait` follows its roll-out";
        ensure!(raw.annotation(labels::WAVES).is_some(), "{key} has no annotation {}: {remedy}", labels::WAVES);
        let published = Published::of(PolicyId::of(key).family, &raw, &session.records_if_allowed().await?);
        Ok(published.is_current().then_some(published.health))
    }

    async fn status(&self) -> Result<WavesStatus> {
        let status = self.health().await?.and_then(|health| health.rollout);
        status.with_context(|| {
            format!("the controller has not reported on the waves of {}: see `offshoot status`", self.key)
        })
    }

    async fn follow(&self, watch: bool, timeout: Option<u32>) -> Result<()> {
        let deadline = timeout.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
        let mut told = String::new();
        loop {
            let health = self.health().await?.unwrap_or_default();
            if health.is(STALLED) {
                bail!("{}", health.message(STALLED));
            }
            let status = health.rollout.as_ref();
            let line = status.map_or("the controller has not reported on this revision yet", |status| &status.message);
            if told != line {
                output::print(&format!("{line}\n"))?;
                line.clone_into(&mut told);
            }
            let is_complete = status.is_some_and(|status| status.state == RevisionState::Complete);
            if !watch || (is_complete && health.is(READY) && !health.is(RECONCILING)) {
                return Ok(());
            }
            ensure!(
                deadline.is_none_or(|deadline| Instant::now() < deadline),
                "it was not rolled out within --timeout"
            );
            sleep(LOOK_EVERY).await;
        }
    }

    async fn promote(&self, is_full: bool) -> Result<()> {
        let before = self.status().await?;
        let WavesStatus { revision, state, wave, waves, message, .. } = &before;
        ensure!(*state != RevisionState::Complete, "there is nothing to promote: {message}");
        ensure!(*state != RevisionState::Progressing || (is_full && wave < waves), "it is not waiting: {message}");
        let order = Promotion::value(*revision, *wave, is_full, Timestamp::now());
        annotate(&self.session.client, &self.key, labels::PROMOTE, Some(order)).await?;
        let has_gone_on = |now: &WavesStatus| (now.revision, now.wave, now.state) != (*revision, *wave, *state);
        output::print(&format!("{}\n", self.await_answer(has_gone_on).await?.message))
    }

    async fn abort(&self) -> Result<()> {
        let too_late = |message| anyhow!("there is nothing to abort: {message}; revert the change instead");
        let before = self.status().await?;
        ensure!(before.state != RevisionState::Complete, too_late(before.message));
        annotate(&self.session.client, &self.key, labels::ABORT, Some(Timestamp::now().to_string())).await?;
        let after =
            self.await_answer(|now| matches!(now.state, RevisionState::Aborted | RevisionState::Complete)).await?;
        ensure!(after.state == RevisionState::Aborted, too_late(after.message));
        output::print(&format!("{}\n", after.message))
    }

    /// Waits until the controller has acted on an order, so that the next command sees its effect.
    async fn await_answer(&self, is_answer: impl Fn(&WavesStatus) -> bool) -> Result<WavesStatus> {
        let deadline = Instant::now() + ANSWER_WITHIN;
        loop {
            sleep(LOOK_EVERY).await;
            if let Some(status) = self.health().await?.and_then(|health| health.rollout).filter(&is_answer) {
                return Ok(status);
            }
            ensure!(
                Instant::now() < deadline,
                "the policy has the order, and no controller has acted on it: see `offshoot status`"
            );
        }
    }
}

fn print_history(history: &[PastRevision], format: Option<Format>) -> Result<()> {
    if let Some(format) = format {
        return format.print(&serde_json::to_value(history)?);
    }
    let mut text = String::from("REVISION  STATE        BEGAN                 CAUSE\n");
    for PastRevision { revision, began, cause, state } in history {
        writeln!(text, "{revision:<8}  {:11}  {began:20}  {cause}", format!("{state:?}"))?;
    }
    output::print(&text)
}
