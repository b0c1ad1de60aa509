//! Every decision about a downstream, as pure functions from facts to a value. No I/O.
//!
//! | File | Decides |
//! |---|---|
//! | `decision.rs` | The next step for one downstream: write, wait, confirm, delete, release or conflict |
//! | `removal.rs` | Whether an object that nothing claims is deleted, released or kept, and why |
//! | `ownership.rs` | Which claim wins an object, and what it may overwrite |
//! | `brake.rs` | When the brake on mass deletion engages and lets go |
//! | `history.rs` | Whether an object was created or changed after some moment |
//!
//! A [`Desired`] and an [`Observed`] object are compared by [`Fingerprint`], so that neither needs to be kept in memory.

mod adoption;
mod brake;
mod check;
mod claim;
mod content;
mod decision;
mod desired;
mod history;
mod ignored;
mod inputs;
mod observed;
mod ownership;
mod patched;
#[cfg(test)]
mod pins;
mod platform;
mod removal;
mod render;
mod stamp;
#[cfg(test)]
mod tests;

pub use adoption::Likeness;
pub use brake::{Brake, BrakeAnswer, BrakeDecision, BrakeOptions};
pub use check::Check;
pub use claim::{Claim, ClaimEnd, ClaimMode, ItemId};
pub use content::Fingerprint;
pub use decision::{
    Attempt, BrakeState, Claimed, Comparison, Decision, Demand, DownstreamWatch, Presence, SlotFacts, Unclaimed, Wait,
    decide,
};
pub use desired::{Carryover, Desired, Execution, Lineage, released};
pub use history::{Handover, History, Moment};
pub use inputs::Inputs;
pub use observed::{Observed, Owner, TriggerKind, labelled_rule};
pub use ownership::{
    FormerStamp, Occupant, Rank, carryover, compare, conflict_message, has_credible_labels, loss, may_pass,
    other_language, winner,
};
pub use patched::{SCALE, last_patched, read_target, update_for, written_digest};
pub use platform::as_stored;
pub use removal::{ObjectFacts, RemovalFacts, RuleFacts, Verdict, is_replaceable, judge, obstacle_to_replacing};
pub use render::{Rendering, render};
pub use stamp::{RandomSeed, SigningKey, Stamp};

/// The field manager of creates and updates.
pub const MANAGER: &str = "offshoot";
pub const PATCH_MANAGER: &str = "offshoot-patch";
/// Kyverno's name, so that the fields it applied are ours to change.
pub const APPLY_MANAGER: &str = "kyverno-generate";
