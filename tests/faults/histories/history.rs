//! The steps that a history is made of.

use std::time::Duration;

use crate::support::proxy::{Fault, Scope};

pub const TENANTS: usize = 3;
/// A rule makes at most one ConfigMap for each of these in a tenant's namespace.
pub const ITEMS: [char; 2] = ['x', 'y'];

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Change(Change),
    Pause(Duration),
    Inject(Fault, Scope, usize),
    /// Starts the controller, killing the previous one if it still runs.
    Start,
    Kill,
    KillAfterWrite(usize),
    RestartApiServer,
    /// Ends the opening, in which objects were only created: waits until the model holds, and notes the UIDs.
    Baseline {
        /// Also waits for silence, after which no crash may repeat work that is done once.
        settled: bool,
    },
    /// Ends the turmoil: stops the faults, waits for silence, and makes every check.
    Judgement,
    AwaitModel,
}

/// What a user does.
#[derive(Clone, Copy, Debug)]
pub enum Change {
    CreatePolicy(usize, Spec),
    /// Gives the rule's `data` another value.
    EditPolicy(usize),
    DeletePolicy(usize),
    /// Creates or edits. Either way the trigger's note gets a new value.
    PutTrigger(TriggerId, Trigger),
    DeleteTrigger(TriggerId),
    /// Creates or edits, with a new value.
    PutSource(SourceId),
    DeleteSource(SourceId),
    EditDownstream(Slot),
    DeleteDownstream(Slot),
}

/// A policy with one rule.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub shape: Shape,
    pub trigger: TriggerKind,
    pub synchronize: bool,
    pub generate_existing: bool,
    pub orphan: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Data,
    Foreach,
    Clone,
    CloneList,
}

impl Shape {
    pub fn clones(self) -> bool {
        matches!(self, Self::Clone | Self::CloneList)
    }

    pub fn items(self) -> &'static [char] {
        match self {
            Self::Data | Self::Clone => &ITEMS[..1],
            Self::Foreach | Self::CloneList => &ITEMS,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TriggerKind {
    Namespace,
    ServiceAccount,
}

/// A tenant's namespace, or the one ServiceAccount in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TriggerId {
    pub tenant: usize,
    pub kind: TriggerKind,
}

#[derive(Clone, Copy, Debug)]
pub struct Trigger {
    pub opted_in: bool,
    /// What a `foreach` goes through, separated by commas.
    pub items: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceId {
    pub policy: usize,
    pub item: char,
}

/// The place of one downstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub policy: usize,
    pub tenant: usize,
    pub item: char,
}
