//! The life of a rule, whether it generates or patches: starting it, giving it its triggers, and cleaning up after it.
//!
//! **Owns** nothing but the two halves of the work, [`Work::generator`] and [`Work::mutator`].
//!
//! **Guarantees** that an event reaches the half that its rule belongs to, that a rule starts only when its watches
//! have answered, and that a deleted rule leaves its ledger only when a live list shows nothing left to clean up.
//!
//! **Calls** `generate` and `mutate`, which know nothing of each other, and what lies below them.

pub mod checkpoints;
pub mod confirmation;
pub mod grants;
pub mod retirement;
pub mod revisions;
pub mod routing;
pub mod rules;
mod state;
pub mod survey;

pub use state::{ItemView, Work};
