//! The tasks that drive the engine, and every write that the controller makes.
//!
//! | File | Job |
//! |---|---|
//! | `life.rs` | Starting, each term as standby and leader, and stopping |
//! | `shared.rs` | The one lock, and whom a change wakes |
//! | `workers.rs` | The task that hands downstreams and patches to workers |
//! | `reconcile.rs`, `patcher.rs` | One turn of a downstream; one job of a patch |
//! | `executor.rs` | Carries a decision out, by `writes.rs` or, in a dry run, by `dry_run.rs` |
//! | `bookkeeper.rs`, `bookkeeping_calls.rs` | The task that writes ledgers, statuses, records and Events, and its calls |
//! | `wave_calls.rs` | Its calls for roll-outs in waves |
//!
//! **Owns** the clients, and what a call in flight needs.
//!
//! **Guarantees** that the lock is never held across a call, and that every decision is made on a state that has caught
//! up with the watches.
//!
//! **Calls** `engine` and everything below it.

mod baseline;
mod bookkeeper;
mod bookkeeping_calls;
mod confirm;
mod discovery;
mod dry_run;
mod executor;
mod key;
mod life;
mod live_lookups;
mod live_reads;
mod patch_run;
mod patch_target;
mod patcher;
mod planned;
mod probe;
mod reconcile;
mod shared;
mod wave_calls;
mod workers;
mod writes;

pub use dry_run::DryRun;
pub use key::KeySecret;
pub use life::{connect, run, start_dry_run};
pub use live_lookups::{answer, permit};
pub use planned::{Action, PlannedWrite, try_planned};
pub use shared::Shared;
#[cfg(test)]
pub use {life::run_on, probe::Probe};
