//! One policy as `offshoot status` shows it.

use std::fmt::Write;

use anyhow::Result;
use serde::Serialize;

use crate::{
    api::health::{Cause, Counts, Health, READY, RECONCILING, STALLED, State},
    cli::live::{published::Published, records::Record},
    policy::PolicyId,
};

const NOTHING_PUBLISHED: &str = "no controller has published its health yet: if that lasts, check that one leads, that it \
                                 has the right to write it, and that you may list its UpdateRequests";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Done,
    UnderWay,
    /// It will get no further without a person.
    Stuck,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub policy: String,
    state: State,
    #[serde(flatten)]
    counts: Counts,
    causes: Vec<String>,
    /// The message of a roll-out that has not succeeded.
    rollout: Option<String>,
    #[serde(skip)]
    pub id: PolicyId,
    #[serde(skip)]
    pub progress: Progress,
}

impl Row {
    fn new(id: PolicyId, state: State, progress: Progress, causes: Vec<String>) -> Self {
        Self { policy: id.with_kind(), state, counts: Counts::default(), causes, rollout: None, id, progress }
    }

    pub fn of_deleted(brake: &Record) -> Self {
        let counts = Counts { pending: brake.leading_number().unwrap_or_default(), ..Counts::default() };
        Self { counts, ..Self::new(brake.policy.clone(), State::Braked, Progress::Stuck, vec![brake.message.clone()]) }
    }

    pub fn of(published: Published, records: &[Record]) -> Self {
        let is_current = published.is_current();
        let Published { id, generation, health, has_no_work } = published;
        if has_no_work {
            return Self::new(id, State::Ready, Progress::Done, Vec::new());
        } else if health.state == State::Unknown {
            return Self::new(id, State::Unknown, Progress::UnderWay, vec![NOTHING_PUBLISHED.into()]);
        } else if !is_current {
            let rollout = Some(format!("generation {generation}: the controller has not reported on it yet"));
            return Self {
                counts: health.counts,
                rollout,
                ..Self::new(id, State::Reconciling, Progress::UnderWay, Vec::new())
            };
        }
        let recorded = records.iter().find(|record| record.policy == id && record.is_running_for_a_source());
        let reconciling = health.condition(RECONCILING).map(|condition| &condition.message);
        let rollout = reconciling.or(recorded.map(|record| &record.message)).cloned();
        let progress = match health.state {
            _ if health.is(STALLED) => Progress::Stuck,
            State::Suspended if rollout.is_some() => Progress::Stuck,
            State::Ready | State::Suspended if rollout.is_none() => Progress::Done,
            _ => Progress::UnderWay,
        };
        Self { counts: health.counts, rollout, ..Self::new(id, health.state, progress, causes(&health)) }
    }

    pub fn progress_line(&self) -> String {
        let detail = self.causes.first().or(self.rollout.as_ref());
        format!("{} is {:?}{}", self.policy, self.state, detail.map(|text| format!(": {text}")).unwrap_or_default())
    }
}

/// The failures by their causes, and then whatever else the `Ready` condition has to say.
fn causes(health: &Health) -> Vec<String> {
    let describe = |Cause { count, trigger, message }: &Cause| {
        format!("{count} x {message} ({}for {trigger})", if *count > 1 { "such as " } else { "" })
    };
    let mut causes: Vec<String> = health.causes.iter().map(describe).collect();
    let others = health.counts.failing.saturating_sub(health.causes.iter().map(|cause| cause.count).sum());
    causes.extend((others > 0).then(|| format!("{others} x other causes: see `kubectl get updaterequests`")));
    causes.extend(health.remarks.iter().cloned());
    if causes.is_empty() && !health.is(READY) {
        causes.push(health.message(READY).into());
    }
    causes
}

pub fn table(rows: &[Row]) -> Result<String> {
    let width = rows.iter().map(|row| row.policy.len()).fold("POLICY".len(), usize::max);
    let mut text = format!("{:width$}  STATE        WANTED  IN SYNC  PENDING  FAILING\n", "POLICY");
    for Row { policy, state, counts, causes, rollout, .. } in rows {
        let (Counts { wanted, in_sync, pending, failing }, state) = (counts, format!("{state:?}"));
        writeln!(text, "{policy:width$}  {state:11}  {wanted:6}  {in_sync:7}  {pending:7}  {failing:7}")?;
        // What keeps a roll-out from ending is among the causes.
        rollout.iter().filter(|_| causes.is_empty()).chain(causes).try_for_each(|line| writeln!(text, "  {line}"))?;
    }
    Ok(text)
}
