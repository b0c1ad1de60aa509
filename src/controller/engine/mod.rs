//! The whole state of one term, and the functions that keep its parts in line with each other.
//!
//! **Owns** [`Engine`], which holds one of every part below it.
//!
//! **Guarantees** that nothing is evaluated before the core watches have synced and the last leader's ledgers have been
//! read, and that a burst of changes to policies costs one pass: `updates.rs` only notes what is stale, and
//! `catch_up.rs` acts on it.
//!
//! **Calls** every folder below it. It makes no API call, and never waits.

pub mod catch_up;
pub mod core_watches;
pub mod gauges;
#[cfg(test)]
pub mod invariants;
mod rollouts;
mod state;
pub mod updates;
pub mod upkeep;
mod waves;

pub use state::Engine;
