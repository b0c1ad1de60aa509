//! Everything that the controller knows in one term.

use std::collections::BTreeSet;

use tokio::time::Instant;

use crate::{
    controller::{
        cache::Watcher,
        context::Context,
        status::{Healths, Statuses},
        update_requests::UpdateRequests,
        work::Work,
    },
    policy::PolicyId,
};

/// The parts, each of which keeps its own state private.
pub struct Engine {
    pub cx: Context,
    pub work: Work,
    pub requests: UpdateRequests,
    pub healths: Healths,
    pub statuses: Statuses,
    pub(super) startup: Startup,
    /// The core watches that were denied at the start have had a second try.
    pub(super) has_retried_denied: bool,
    pub(super) began: Instant,
    /// Some watch that any policy may use can be trusted more or less than before, so any wait may be over.
    pub(super) has_new_trust: bool,
    /// The policies whose rules or watches have changed, so that a rule may be able to start.
    pub(super) may_start: BTreeSet<PolicyId>,
    /// Something has happened that a user or a worker is waiting to see written.
    pub(super) is_bookkeeping_urgent: bool,
}

/// It never goes back, so that a new policy's first list does not take the Pod out of its Service.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Startup {
    Listing,
    /// The core watches have synced.
    Synced,
    /// The watches of every rule have answered too.
    Ready,
}

impl Engine {
    pub fn new(cx: Context, watcher: Watcher) -> Self {
        Self {
            cx,
            work: Work::new(watcher),
            requests: UpdateRequests::default(),
            healths: Healths::default(),
            statuses: Statuses::default(),
            startup: Startup::Listing,
            has_retried_denied: false,
            began: Instant::now(),
            has_new_trust: false,
            may_start: BTreeSet::new(),
            is_bookkeeping_urgent: false,
        }
    }

    /// For a watch that does not say which rules are waiting for it.
    pub(super) fn note_new_trust(&mut self) {
        let waiting = self.cx.policies.rules().filter(|bound| !bound.is_running());
        self.may_start.extend(waiting.map(|bound| bound.id().policy.clone()));
        self.has_new_trust = true;
    }

    /// What `/readyz` says.
    pub fn is_ready(&self) -> bool {
        self.startup == Startup::Ready
    }

    /// Whether everything that can be decided has been.
    pub fn is_settled(&self) -> bool {
        !self.cx.policies.has_stale()
            && !self.has_new_trust
            && self.may_start.is_empty()
            && self.work.is_settled(&self.cx)
    }

    pub fn has_failing_watch(&self) -> bool {
        let triggers = self.cx.cache.triggers.iter().map(|(_, triggers)| triggers.watch());
        triggers.chain(self.work.generator.watches().iter()).any(|watch| watch.is_failing())
    }

    /// Whether discovery may have news. A watch can fail because its version is no longer served.
    pub fn awaits_a_kind(&self) -> bool {
        self.cx.policies.rules().any(|bound| bound.lacks_a_kind())
            || self.has_failing_watch()
            || self.cx.cache.lacks_a_kind_of_policy_or_exception()
    }

    pub fn take_urgency(&mut self) -> bool {
        std::mem::take(&mut self.is_bookkeeping_urgent)
    }
}
