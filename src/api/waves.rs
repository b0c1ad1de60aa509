//! How a roll-out in waves stands, as a policy's health tells it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A value of `offshoot.dev/promote`. Of its words, `full`, `revision=N` and `wave=N` have a meaning.
#[derive(Debug, Default, PartialEq)]
pub struct Promotion {
    /// It skips all the waves but the last.
    pub is_full: bool,
    /// With these it counts only for what its giver has seen.
    pub revision: Option<u64>,
    pub wave: Option<usize>,
}

impl Promotion {
    pub fn read(value: &str) -> Self {
        let after = |prefix| value.split_whitespace().find_map(|word| word.strip_prefix(prefix));
        Self {
            is_full: value.split_whitespace().any(|word| word == "full"),
            // Both count from 1, so a mistyped number matches nothing instead of everything.
            revision: after("revision=").map(|number| number.parse().unwrap_or(0)),
            wave: after("wave=").map(|number| number.parse().unwrap_or(0)),
        }
    }

    /// `unique` makes it differ from the value that is there.
    pub fn value(revision: u64, wave: usize, is_full: bool, unique: impl std::fmt::Display) -> String {
        let how_far = if is_full { "full".to_owned() } else { format!("wave={wave}") };
        format!("revision={revision} {how_far} {unique}")
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WavesStatus {
    /// The latest revision. Each edit of the policy, and each change to a source or lookup, makes one.
    #[schemars(with = "i64")]
    pub revision: u64,
    /// The last revision that reached every namespace. The others are kept at it.
    #[schemars(with = "Option<i64>")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_revision: Option<u64>,
    /// `Progressing`, `Paused`, `Halted`, `Undone`, `Aborted` or `Complete`.
    #[schemars(with = "String")]
    pub state: RevisionState,
    /// The wave that it has come to, counted from 1.
    #[schemars(with = "i64")]
    pub wave: usize,
    #[schemars(with = "i64")]
    pub waves: usize,
    pub message: String,
    /// The last revisions, oldest first.
    pub history: Vec<PastRevision>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum RevisionState {
    Progressing,
    /// A wave has succeeded, and its wait or its approval is outstanding.
    Paused,
    /// A wave has failed, and stays as it is.
    Halted,
    /// A wave has failed, and the previous revision has been put back.
    Undone,
    Aborted,
    Complete,
    /// The next revision came while it was under way.
    Superseded,
    #[default]
    #[serde(other)]
    Unknown,
}

impl RevisionState {
    /// Whether it will get no further without a person.
    pub fn is_stopped(self) -> bool {
        matches!(self, Self::Halted | Self::Undone | Self::Aborted)
    }
}

/// Ledgers store it too.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PastRevision {
    #[schemars(with = "i64")]
    pub revision: u64,
    pub began: String,
    pub cause: String,
    #[schemars(with = "String")]
    pub state: RevisionState,
}
