//! Runs the real controller against an API server in memory, on a virtual clock, with all chance drawn from one seed.
//!
//! [`histories`] are random, and judged by a model. [`scenarios`] are written by hand. `docs/simulation.md` has the
//! commands.

pub mod chance;
mod cluster;
mod histories;
mod kubectl;
mod kyverno;
mod network;
mod plane;
mod scenarios;
mod server;

/// The same as the binary's. With glibc's, a quarter of a history's time goes to allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
