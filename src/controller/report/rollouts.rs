//! The progress of a new or edited policy, or of a changed source, across a policy's downstreams.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use tokio::time::Instant;

use super::text::shorten;
use crate::{api::update_request::GENERATION, policy::PolicyId};

const MAX_CAUSE_BYTES: usize = 400;

/// A downstream or a patch holds one until it has had its turn. The roll-out counts those that are still held.
pub struct RolloutToken {
    of: Arc<AtomicUsize>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RolloutPhase {
    Running,
    /// Everything has had a turn, but something fails, or waits for a person.
    Blocked,
    Succeeded,
}

pub struct Rollout {
    cause: String,
    /// A policy's own change is recorded even if it concerns no object.
    is_always_recorded: bool,
    /// The number of tokens given out. Each of them holds a reference to this.
    tokens: Arc<AtomicUsize>,
    began: Instant,
    phase: RolloutPhase,
}

impl Rollout {
    pub fn cause(&self) -> String {
        shorten(&self.cause, MAX_CAUSE_BYTES)
    }

    /// The cause that a message of a roll-out starts with.
    pub fn cause_in(message: &str) -> &str {
        message.split_once(": ").map_or(message, |(cause, _)| cause)
    }

    pub fn is_of_a_generation(&self) -> bool {
        self.cause.starts_with(GENERATION)
    }

    pub fn began(&self) -> Instant {
        self.began
    }

    pub fn phase(&self) -> RolloutPhase {
        self.phase
    }

    pub fn has_succeeded(&self) -> bool {
        self.phase == RolloutPhase::Succeeded
    }

    fn total(&self) -> usize {
        self.tokens.load(Ordering::Relaxed)
    }

    pub fn outstanding(&self) -> usize {
        Arc::strong_count(&self.tokens) - 1
    }

    pub fn is_worth_recording(&self) -> bool {
        self.is_always_recorded || self.total() > 0
    }

    pub fn progress(&self, only_patches: bool) -> String {
        let (total, what) = (self.total(), if only_patches { "triggers" } else { "objects" });
        format!("{}: {} of {total} {what} handled", self.cause(), total.saturating_sub(self.outstanding()))
    }
}

#[derive(Default)]
pub struct Rollouts(BTreeMap<PolicyId, Rollout>);

impl Rollouts {
    pub fn get(&self, policy: &PolicyId) -> Option<&Rollout> {
        self.0.get(policy)
    }

    pub fn unfinished(&self) -> impl Iterator<Item = (&PolicyId, &Rollout)> {
        self.0.iter().filter(|(_, rollout)| !rollout.has_succeeded())
    }

    pub fn begin_generation(&mut self, policy: &PolicyId, generation: i64) {
        self.begin(policy, &format!("{GENERATION}{generation}"), true);
    }

    /// A change during a roll-out joins it.
    pub fn begin(&mut self, policy: &PolicyId, cause: &str, is_always_recorded: bool) {
        let current = self.0.get_mut(policy);
        // One that is not written as a success yet must not be lost to one that comes to nothing.
        let is_unwritten = current.as_ref().is_some_and(|rollout| rollout.is_worth_recording());
        let cause = match current {
            Some(running) if running.phase == RolloutPhase::Running => {
                if is_always_recorded {
                    running.cause = cause.into();
                    running.is_always_recorded = true;
                }
                return;
            }
            Some(blocked) if !blocked.has_succeeded() && !is_always_recorded => blocked.cause.clone(),
            _ => cause.into(),
        };
        let rollout = Rollout {
            cause,
            is_always_recorded: is_always_recorded || is_unwritten,
            tokens: Arc::default(),
            began: Instant::now(),
            phase: RolloutPhase::Running,
        };
        self.0.insert(policy.clone(), rollout);
    }

    /// `None` if no roll-out of the policy is under way.
    pub fn token(&mut self, policy: &PolicyId) -> Option<RolloutToken> {
        let rollout = self.0.get(policy).filter(|rollout| !rollout.has_succeeded())?;
        rollout.tokens.fetch_add(1, Ordering::Relaxed);
        Some(RolloutToken { of: rollout.tokens.clone() })
    }

    pub fn has_issued(&self, policy: &PolicyId, token: &RolloutToken) -> bool {
        self.0.get(policy).is_some_and(|rollout| Arc::ptr_eq(&rollout.tokens, &token.of))
    }

    /// For a roll-out whose work has all had a turn. One that there is nothing to write for is forgotten.
    pub fn conclude(&mut self, policy: &PolicyId, phase: RolloutPhase) {
        match self.0.get_mut(policy) {
            Some(rollout) if rollout.is_worth_recording() => rollout.phase = phase,
            _ => drop(self.0.remove(policy)),
        }
    }

    pub fn retain(&mut self, has_rules: impl Fn(&PolicyId) -> bool) {
        self.0.retain(|policy, _| has_rules(policy));
    }

    /// For when the record of a roll-out that succeeded has been written.
    pub fn forget_finished(&mut self, policy: &PolicyId) {
        if self.get(policy).is_some_and(Rollout::has_succeeded) {
            self.0.remove(policy);
        }
    }
}
