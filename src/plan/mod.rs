//! Wanted and observed objects in, actions out. No I/O.
//!
//! A [`Desired`] and an [`Observed`] object are compared by [`Fingerprint`], so that neither needs to be kept in memory.

mod adoption;
mod content;
mod decide;
mod desired;
mod ignored;
mod observed;
mod patched;
#[cfg(test)]
mod pins;
mod platform;
mod render;
mod stamp;
#[cfg(test)]
mod tests;

pub use adoption::Likeness;
pub use content::Fingerprint;
pub use decide::{Fate, Removal, is_replaceable, obstacle_to_replacing, removal};
pub use desired::{Carryover, Desired, Execution, Lineage, released};
pub use observed::{Observed, Owner, TriggerKind, labelled_rule};
pub use patched::{SCALE, read_target, update_for, written_digest};
pub use render::{Rendering, render};
pub use stamp::{RandomSeed, SigningKey, Stamp};

/// The field manager of creates and updates.
pub const MANAGER: &str = "offshoot";
pub const PATCH_MANAGER: &str = "offshoot-patch";
/// Kyverno's name, so that the fields it applied are ours to change.
pub const APPLY_MANAGER: &str = "kyverno-generate";
