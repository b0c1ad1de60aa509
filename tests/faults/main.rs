//! The real binary on a real control plane, behind a proxy that injects faults.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

#[allow(dead_code, unused_imports, reason = "these tests use only a part of the vocabulary")]
#[path = "../cluster/fixtures/mod.rs"]
mod fixtures;
#[path = "../support/mod.rs"]
mod support;

mod histories;
mod leadership;
mod patches;
mod recovery;
