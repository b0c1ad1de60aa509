//! Patching existing objects: which changes to triggers are still owed a run of their rule.
//!
//! **Owns** the items of the rules that patch, the work that each is owed, its queue, and the record of our own patches.
//! Such an item makes no claim. Each change to its trigger becomes a *round*, which remembers the targets that are done.
//!
//! **Guarantees** that a change starts one round, that a policy's rules run for one trigger in order, and that a rule
//! is not triggered by its own patch.
//!
//! **Calls** `context` and the folders that it holds. The runtime's patcher carries out each [`Job`].

mod changes;
mod item;
pub mod jobs;
pub mod keeping;
mod mutator;
mod own_writes;
pub mod progress;
mod queue;
pub mod triggers;
pub mod waves;
mod work;

pub use changes::{end_item, note_namespace_labels};
pub use jobs::{Ending, Job};
pub use mutator::Mutator;
pub use own_writes::WriteResult;
pub use queue::PatchTurn;
pub use work::{Change, PatchWork, Round};
