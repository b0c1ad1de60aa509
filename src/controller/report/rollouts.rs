//! The progress of a new or edited policy, or of a changed source, across a policy's downstreams.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use tokio::time::Instant;

use crate::policy::PolicyId;

/// A downstream or a patch holds one until it has had its turn. The roll-out counts those that are still held.
pub struct RolloutToken {
    _of: Arc<AtomicUsize>,
}

pub struct Rollout {
    cause: String,
    /// A policy's own change is recorded even if it concerns no object.
    is_always_recorded: bool,
    /// The number of tokens given out. Each of them holds a reference to this.
    tokens: Arc<AtomicUsize>,
    began: Instant,
    is_finished: bool,
}

impl Rollout {
    pub fn cause(&self) -> &str {
        &self.cause
    }

    pub fn began(&self) -> Instant {
        self.began
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub fn total(&self) -> usize {
        self.tokens.load(Ordering::Relaxed)
    }

    pub fn outstanding(&self) -> usize {
        Arc::strong_count(&self.tokens) - 1
    }

    pub fn is_worth_recording(&self) -> bool {
        self.is_always_recorded || self.total() > 0
    }
}

#[derive(Default)]
pub struct Rollouts(BTreeMap<PolicyId, Rollout>);

impl Rollouts {
    pub fn get(&self, policy: &PolicyId) -> Option<&Rollout> {
        self.0.get(policy)
    }

    pub fn policies(&self) -> impl Iterator<Item = &PolicyId> {
        self.0.keys()
    }

    /// A change during a roll-out joins it.
    pub fn begin(&mut self, policy: &PolicyId, cause: &str, is_always_recorded: bool) {
        let current = self.0.get_mut(policy);
        // One that has finished and is not written yet must not be lost to one that comes to nothing.
        let is_unwritten = current.as_ref().is_some_and(|rollout| rollout.is_worth_recording());
        if let Some(running) = current.filter(|rollout| !rollout.is_finished) {
            if is_always_recorded {
                running.cause = cause.into();
                running.is_always_recorded = true;
            }
            return;
        }
        let is_always_recorded = is_always_recorded || is_unwritten;
        let rollout = Rollout {
            cause: cause.into(),
            is_always_recorded,
            tokens: Arc::default(),
            began: Instant::now(),
            is_finished: false,
        };
        self.0.insert(policy.clone(), rollout);
    }

    /// `None` if no roll-out of the policy is under way.
    pub fn token(&mut self, policy: &PolicyId) -> Option<RolloutToken> {
        let rollout = self.0.get(policy).filter(|rollout| !rollout.is_finished)?;
        rollout.tokens.fetch_add(1, Ordering::Relaxed);
        Some(RolloutToken { _of: rollout.tokens.clone() })
    }

    /// Finishes the roll-outs that have no token out, and forgets those that there is nothing to write for.
    pub fn finish(&mut self, evaluated: &BTreeSet<PolicyId>, has_rules: impl Fn(&PolicyId) -> bool) {
        self.0.retain(|policy, rollout| {
            rollout.is_finished |= rollout.outstanding() == 0 && evaluated.contains(policy);
            has_rules(policy) && (!rollout.is_finished || rollout.is_worth_recording())
        });
    }

    /// For when the record of a finished roll-out has been written.
    pub fn forget_finished(&mut self, policy: &PolicyId) {
        if self.get(policy).is_some_and(Rollout::is_finished) {
            self.0.remove(policy);
        }
    }
}
