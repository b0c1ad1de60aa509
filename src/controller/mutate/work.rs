//! The changes to one item's trigger that its rule has not finished with.

use std::{collections::BTreeSet, sync::Arc};

use tokio::time::Instant;

use crate::{
    ambient::{self, HashMap},
    api::resource::{ObjectKey, Text},
    controller::{cache::Trigger, queue::Retry, report::RolloutToken},
    policy::{Entropy, Operations},
};

/// Past this many changed targets, one list of all of them costs less than reading each.
const MAX_NAMED_TARGETS: usize = 100;

/// One change to a trigger, or several that came too quickly to be run apart.
#[derive(Clone)]
pub struct Change {
    pub operations: Operations,
    /// The trigger before the first of them, for a rule that reads `request.oldObject`.
    pub old: Option<Arc<Trigger>>,
    /// How many of our own patches led to it.
    pub depth: u8,
    /// What is read for it must be no older than this.
    pub seen: Instant,
    /// For a rule that keeps its targets patched: the trigger is as it was, and only these have changed.
    pub only: Option<BTreeSet<ObjectKey>>,
}

impl Change {
    pub fn new(operations: Operations) -> Self {
        Self { operations, old: None, depth: 0, seen: Instant::now(), only: None }
    }

    fn join(earlier: Option<Self>, later: Option<Self>) -> Option<Self> {
        match (earlier, later) {
            (Some(earlier), Some(later)) => Some(Self {
                operations: earlier.operations | later.operations,
                old: earlier.old.or(later.old),
                depth: earlier.depth.min(later.depth),
                seen: later.seen,
                only: union(earlier.only, later.only),
            }),
            (earlier, later) => earlier.or(later),
        }
    }
}

fn union(one: Option<BTreeSet<ObjectKey>>, other: Option<BTreeSet<ObjectKey>>) -> Option<BTreeSet<ObjectKey>> {
    let mut all = one?;
    all.extend(other?);
    (all.len() <= MAX_NAMED_TARGETS).then_some(all)
}

/// A change that the rule applies to, on its way through the targets.
pub struct Round {
    change: Change,
    /// All targets get the same time and random values, on every try.
    entropy: Entropy,
    /// The digests of the targets that need no other try.
    done: BTreeSet<u64>,
    /// For each target whose reply was lost, the digest of what was sent.
    doubtful: HashMap<u64, u64>,
}

impl Round {
    pub fn new(change: Change, done: BTreeSet<u64>) -> Self {
        let entropy = Entropy { seed: ambient::random(), now: ambient::now() };
        Self { change, entropy, done, doubtful: HashMap::default() }
    }

    pub fn change(&self) -> &Change {
        &self.change
    }

    pub fn entropy(&self) -> Entropy {
        self.entropy
    }

    pub fn done(&self) -> &BTreeSet<u64> {
        &self.done
    }

    pub fn cover_all_targets(&mut self) {
        self.change.only = None;
    }

    pub fn note_done(&mut self, target: u64) {
        self.done.insert(target);
    }

    pub fn sent_without_reply(&self, target: u64) -> Option<u64> {
        self.doubtful.get(&target).copied()
    }

    pub fn note_lost_reply(&mut self, target: u64, sent: u64) {
        self.doubtful.insert(target, sent);
    }
}

#[derive(Default)]
pub struct PatchWork {
    /// Tells a job that its item was ended and made anew.
    identity: Arc<()>,
    waiting: Option<Change>,
    /// A job is finding out whether the rule applies to this.
    examined: Option<Change>,
    round: Option<Box<Round>>,
    pause: Pause,
    retry: Retry,
    /// The target under which its failure is reported.
    failing_target: Option<ObjectKey>,
    rollout: Option<RolloutToken>,
    /// Our own patch made the trigger stop matching, so the item ends with its work.
    is_leaving: bool,
    /// The namespaces in which its last job found a target whose wave had not come.
    held: BTreeSet<Text>,
}

/// What a timer is running for.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Pause {
    #[default]
    None,
    Backoff,
    /// The round is done but for named targets that do not exist. It ends with the timer, unless one appears.
    Targets,
    /// The round is done but for the targets of later waves. No timer runs for this.
    Wave,
}

impl PatchWork {
    pub(super) fn resumed(round: Round) -> Self {
        Self { round: Some(round.into()), ..Self::default() }
    }

    pub fn round(&self) -> Option<&Round> {
        self.round.as_deref()
    }

    pub fn round_mut(&mut self) -> Option<&mut Round> {
        self.round.as_deref_mut()
    }

    pub fn retry(&self) -> Retry {
        self.retry
    }

    pub fn pause(&self) -> Pause {
        self.pause
    }

    #[cfg(test)]
    pub fn is_backing_off(&self) -> bool {
        self.pause == Pause::Backoff
    }

    pub fn awaits_targets(&self) -> bool {
        self.pause == Pause::Targets
    }

    /// Whether it is queued or under way.
    pub fn has_a_turn(&self) -> bool {
        self.pause == Pause::None
    }

    pub fn held(&self) -> impl Iterator<Item = &Text> {
        self.held.iter()
    }

    pub(super) fn hold(&mut self, namespace: &Text) {
        self.held.insert(namespace.clone());
    }

    pub fn failing_target(&self) -> Option<&ObjectKey> {
        self.failing_target.as_ref()
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    pub(super) fn has_waiting_change(&self) -> bool {
        self.waiting.is_some()
    }

    /// What has happened that no round is under way for.
    pub(super) fn unexamined(&self) -> Operations {
        self.waiting.iter().chain(&self.examined).fold(Operations::NONE, |all, change| all | change.operations)
    }

    pub(super) fn identity(&self) -> &Arc<()> {
        &self.identity
    }

    pub(super) fn add_change(&mut self, change: Change, token: impl FnOnce() -> Option<RolloutToken>) {
        self.waiting = Change::join(self.waiting.take(), Some(change));
        if self.rollout.is_none() {
            self.rollout = token();
        }
    }

    /// Returns what a job has to examine.
    pub(super) fn begin_examining(&mut self) -> Option<Change> {
        self.examined = Change::join(self.examined.take(), self.waiting.take());
        // The new round takes the place of an unfinished one, so it has to cover that one's targets.
        if let Some((examined, round)) = self.examined.as_mut().zip(self.round.as_ref()) {
            examined.only = union(examined.only.take(), round.change.only.clone());
        }
        self.held.clear();
        self.examined.clone()
    }

    /// A change that the rule applies to brings a new round. Any other leaves an unfinished one to go on.
    pub fn end_examining(&mut self, round: Option<Round>) {
        self.examined = None;
        if let Some(round) = round {
            self.round = Some(round.into());
        }
    }

    /// The work that is left when the round is over, if a change has come meanwhile.
    pub(super) fn take_rest(&mut self) -> Option<Self> {
        let waiting = self.waiting.take()?;
        Some(Self {
            waiting: Some(waiting),
            rollout: self.rollout.take(),
            is_leaving: self.is_leaving,
            ..Self::default()
        })
    }

    pub(super) fn set_pause(&mut self, pause: Pause) {
        self.pause = pause;
    }

    /// Counts a failure, and returns the time of the next try.
    pub(super) fn fail(&mut self) -> Instant {
        self.retry.fail()
    }

    pub(super) fn reset_retries(&mut self) {
        self.retry = Retry::default();
    }

    pub(super) fn replace_failing_target(&mut self, target: Option<ObjectKey>) -> Option<ObjectKey> {
        std::mem::replace(&mut self.failing_target, target)
    }

    pub(super) fn leave_rollout(&mut self) {
        self.rollout = None;
    }

    pub(super) fn set_leaving(&mut self, is_leaving: bool) {
        self.is_leaving = is_leaving;
    }
}
