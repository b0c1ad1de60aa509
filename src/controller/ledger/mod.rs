//! What is stored about each policy, so that it can be cleaned up after, and so that work done once is done once.
//!
//! **Owns** each policy's ledger in memory, how it stands to its ConfigMap, and the stored format.
//!
//! **Guarantees** that `Ledger::is_stored` is false until everything that a clean-up needs has been stored, and that
//! a ledger of a later release is never overwritten.
//!
//! **Calls** `policies` and `cache`, to read them, and `queue`.

mod alignment;
mod budget;
mod carried;
mod checkpoint;
mod digests;
mod eligibility;
mod format;
mod last_settings;
mod ledgers;
mod policy_ledger;
pub mod recall;
mod wave_progress;

pub use alignment::{Past, PolicyFacts};
pub use checkpoint::{TriggerProgress, Unfinished, advance, lacks_first_revisions};
pub use digests::{Digests, uid_digest};
pub use eligibility::Eligibility;
#[cfg(test)]
pub use format::key_of;
pub use format::{PatchProgress, RuleEntry, Started, adoption_digest, own_write_digest};
pub use ledgers::Ledgers;
pub use policy_ledger::{LedgerWrite, Loss, Saved};
pub use wave_progress::{Latest, Phase, RevisionId, WaveProgress};
