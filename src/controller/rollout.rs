//! The progress of a new or edited policy, or of a changed source, across a policy's downstreams.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use tokio::time::Instant;

use super::state::State;
use crate::policy::PolicyId;

/// Held by a downstream until it has had its turn. It counts the tickets given out.
pub type Ticket = Arc<AtomicUsize>;

pub struct Rollout {
    pub cause: String,
    /// A policy's own change is recorded even if it concerns no object.
    always_recorded: bool,
    tickets: Ticket,
    pub began: Instant,
    pub finished: bool,
}

impl Rollout {
    pub fn ticket(&self) -> Option<Ticket> {
        (!self.finished).then(|| {
            self.tickets.fetch_add(1, Ordering::Relaxed);
            self.tickets.clone()
        })
    }

    pub fn total(&self) -> usize {
        self.tickets.load(Ordering::Relaxed)
    }

    pub fn outstanding(&self) -> usize {
        Arc::strong_count(&self.tickets) - 1
    }

    pub fn is_worth_recording(&self) -> bool {
        self.always_recorded || self.total() > 0
    }
}

impl State {
    /// A change during a roll-out joins it.
    pub fn begin_rollout(&mut self, policy: &PolicyId, cause: &str, always_recorded: bool) {
        let Some(policy) = self.policies.get_mut(policy) else { return };
        match &mut policy.rollout {
            Some(rollout) if !rollout.finished && !always_recorded => {}
            Some(rollout) if !rollout.finished => (rollout.cause, rollout.always_recorded) = (cause.into(), true),
            slot => {
                // One that finished and is not written yet must not be lost to one that comes to nothing.
                let always_recorded = always_recorded || slot.as_ref().is_some_and(Rollout::is_worth_recording);
                *slot = Some(Rollout {
                    cause: cause.into(),
                    always_recorded,
                    tickets: Ticket::default(),
                    began: Instant::now(),
                    finished: false,
                });
            }
        }
    }
}
