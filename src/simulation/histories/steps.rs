//! What a history is made of, and the text in which it is printed and replayed.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::policies::{PolicyName, PolicySpec};
use crate::simulation::network::{CallFault, WatchFault};

pub const TEAMS: [&str; 4] = ["team-a", "team-b", "team-c", "team-d"];

/// An object's resource, namespace and name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Address(pub String, pub String, pub String);

/// A step whose object is missing does nothing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// Creates the policy, or replaces its spec.
    Apply(PolicyName, PolicySpec),
    Suspend(PolicyName, bool),
    /// Makes or deletes an exception for a team.
    Except(PolicyName, String, bool),
    /// Approves every mass deletion that waits.
    Approve,

    /// Creates a trigger with these labels, or adds them to it. A new namespace gets its journal.
    Touch(Address, Vec<String>),
    /// Removes one label, and changes nothing else.
    Unlabel(Address, String),
    WriteStatus(Address),
    /// Creates or replaces a source or a team's settings, with `value` and `enabled`.
    Put(Address, u8, bool),
    Delete(Address),
    /// A tenant gives a trigger a finalizer, and deletes it. `Delete` then ends it.
    Hold(Address),
    /// A team's ServiceAccounts lose rights, or get them all back.
    Revoke(String, Option<Loss>),
    /// A user makes an object of their own under a downstream's name. A Secret gets another type.
    Plant(Address),
    /// A user edits the nth downstream that exists.
    Tamper(usize, Tampering),
    /// Installs the Widget CRD of a group, or has it serve these versions.
    DefineWidgets(String, Vec<String>),
    /// Makes a namespace refuse ConfigMaps and Secrets, or accept them again.
    Obstruct(String, Obstacle),
    /// Deletes a namespace, and brings it back from a backup, in an order that the number chooses.
    RestoreNamespace(String, u64),

    StartReplica,
    StopLeader,
    CrashLeader,
    CutOffLeader,
    /// The fault strikes after so many more calls.
    FailCall(CallFault, usize),
    /// The fault strikes the watches of the resources whose names start like this.
    FailWatches(String, WatchFault),
    /// The API server is away for so many seconds.
    RestartServer(u64),
    DeleteLedgers,
    CorruptLedgers,
    /// Settles, and takes a snapshot of etcd.
    Snapshot,
    /// Restores the last snapshot. With `true`, its revision is raised past every version that was in use.
    RestoreEtcd(bool),

    /// In milliseconds.
    Wait(u64),
    /// Ends the faults, waits for the controller to settle, and judges the cluster.
    Settle,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Tampering {
    Delete,
    EditData,
    StripLabels,
    /// A tenant puts an object with its own data in the downstream's place, with so much of our marks on it.
    Replace(Marks),
    /// A tenant sets its own data, `immutable` and a finalizer.
    Freeze,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Marks {
    None,
    Labels,
    LabelsAndStamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Loss {
    Reading,
    Everything,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Obstacle {
    None,
    /// Only creates are refused.
    Quota,
    Admission,
}

#[derive(Debug, Clone, PartialEq)]
pub struct History {
    /// Draws the delays, and all that the controller leaves to chance.
    pub seed: u64,
    pub steps: Vec<Step>,
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "seed {}", self.seed)?;
        self.steps.iter().try_for_each(|step| writeln!(f, "{}", serde_json::to_string(step).unwrap()))
    }
}

impl FromStr for History {
    type Err = anyhow::Error;

    /// Lines that start with `#` are comments.
    fn from_str(text: &str) -> anyhow::Result<Self> {
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let seed = lines.next().and_then(|line| line.strip_prefix("seed "));
        let seed = seed.ok_or_else(|| anyhow::anyhow!("a history starts with a line such as `seed 7`"))?.parse()?;
        Ok(Self { seed, steps: lines.map(serde_json::from_str).collect::<Result<_, _>>()? })
    }
}
