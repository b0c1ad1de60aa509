//! Works out one policy's health: its conditions, its counts and the causes of its failures.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    condition::{self, MAX_REMARKS},
    counts,
    findings::Findings,
};
use crate::{
    ambient,
    api::health::{Condition, Health, READY, RECONCILING, STALLED, State},
    cluster::advice,
    controller::{
        context::Context,
        generate,
        queue::Alarm,
        report::{RolloutPhase, shorten},
        work::Work,
    },
    policy::PolicyId,
};

/// Long enough for what is applied together to arrive: a source, a Role, a right.
const STALL_AFTER: Duration = Duration::from_secs(20);
const MAX_REMARK_BYTES: usize = 700;
const ITEMS_FAILING: &str = "ItemsFailing";

pub struct Assessment<'a> {
    pub work: &'a Work,
    pub cx: &'a Context,
    pub policy: &'a PolicyId,
    pub generation: i64,
    /// When this term first saw the generation.
    pub since: Instant,
    /// What was last said of the policy, by us or by the last leader.
    pub earlier: &'a Health,
}

impl Assessment<'_> {
    /// Counting is costly, so without `recounts` the earlier counts stand unless something else has changed.
    pub fn health(&self, findings: &Findings, recounts: bool, alarm: &mut Alarm) -> Health {
        let Self { work, cx, policy, generation, earlier, .. } = *self;
        let failures = &cx.reports.failures;
        let (failing, is_ready) = (failures.failing_items(policy).count(), findings.obstacles.is_empty());
        let mut remarks = findings.remarks();
        let message = condition::message(condition::describe_failing(failures, policy), &remarks);
        remarks.truncate(MAX_REMARKS);
        let remarks = advice::given_once(&remarks).iter().map(|remark| shorten(remark, MAX_REMARK_BYTES)).collect();
        let mut conditions =
            vec![self.condition(READY, is_ready, if is_ready { "Succeeded" } else { "Failed" }, message)];
        let (stall, progress) = (self.stall(findings, alarm), self.progress());
        let state = match () {
            () if !is_ready => State::NotReady,
            () if cx.policies.is_suspended(policy) => State::Suspended,
            () if cx.ledgers.get(policy).engaged_brake().is_some() => State::Braked,
            () if stall.is_some() => State::Stalled,
            () if failing > 0 => State::Failing,
            () if progress.is_some() => State::Reconciling,
            () => State::Ready,
        };
        // kstatus goes by whichever of the two comes first, so they are never there together.
        conditions.extend(match stall {
            Some((reason, message)) => Some(self.condition(STALLED, true, reason, message)),
            None => progress.map(|message| self.condition(RECONCILING, true, "Progressing", message)),
        });
        let is_as_before =
            (earlier.observed_generation, earlier.state, earlier.counts.failing) == (generation, state, failing);
        let mut counts = if is_as_before && !recounts { earlier.counts } else { counts::count(work, cx, policy) };
        counts.failing = failing;
        Health {
            observed_generation: generation,
            state,
            counts,
            causes: failures.causes(policy),
            remarks,
            rollout: cx.waves_status(policy),
            conditions,
        }
    }

    fn condition(&self, name: &str, holds: bool, reason: &str, message: String) -> Condition {
        let status = if holds { "True" } else { "False" };
        let same = self.earlier.condition(name).filter(|earlier| earlier.status == status);
        let since = same.map(|earlier| earlier.last_transition_time.clone()).filter(|time| !time.is_empty());
        Condition {
            name: name.into(),
            status: status.into(),
            reason: reason.into(),
            message,
            observed_generation: self.generation,
            last_transition_time: since.unwrap_or_else(|| format!("{:.0}", ambient::now())),
        }
    }

    /// `None` once the generation has been rolled out.
    fn progress(&self) -> Option<String> {
        let rollout = self.cx.reports.rollouts.get(self.policy)?;
        (self.cx.has_waves_to_go(self.policy) || (rollout.is_of_a_generation() && !rollout.has_succeeded()))
            .then(|| condition::describe_rollout(self.work, self.cx, self.policy, rollout))
    }

    /// The reason and the message.
    fn stall(&self, findings: &Findings, alarm: &mut Alarm) -> Option<(&'static str, String)> {
        let Self { work, cx, policy, .. } = *self;
        if let Some(obstacle) = findings.obstacles.first() {
            return Some(("NotReady", condition::message(None, &[obstacle.to_string()])));
        }
        if let Some(waves) = cx.waves_status(policy).filter(|waves| waves.state.is_stopped()) {
            return Some(("RolloutStopped", waves.message));
        }
        if self.has_failed_for_long(alarm) {
            return Some((ITEMS_FAILING, condition::describe_failing(&cx.reports.failures, policy)?));
        }
        let due = cx.ledgers.get(policy).engaged_brake()?.engaged.saturating_add_unsigned(STALL_AFTER.as_secs());
        if ambient::now().as_second() < due {
            alarm.set_at_second(due);
            return None;
        }
        Some(("DeletionsWaiting", generate::brake::message(&work.generator, cx, policy)?))
    }

    fn has_failed_for_long(&self, alarm: &mut Alarm) -> bool {
        let (reports, earlier) = (&self.cx.reports, self.earlier);
        // An edit may be about to cure what it has not reached yet. While the policy is suspended, it reaches nothing.
        let is_under_way = reports.rollouts.get(self.policy).is_some_and(|own| own.phase() == RolloutPhase::Running)
            && !self.cx.policies.is_suspended(self.policy);
        let failures = reports.failures.lasting(self.policy).map(|(_, failure)| failure);
        let current = failures.filter(|failure| !is_under_way || failure.last_seen >= self.since);
        let Some(began) = current.map(|failure| failure.first_seen).min() else { return false };
        // A restart must not make the policy look better.
        let was_stalled = earlier.observed_generation == self.generation
            && earlier.condition(STALLED).is_some_and(|stalled| stalled.reason == ITEMS_FAILING);
        was_stalled || alarm.has_come(began.max(self.since) + STALL_AFTER)
    }
}
