//! Generates, clones and synchronizes Kubernetes resources from Kyverno policies.
//!
//! The command line is the interface; `docs/architecture.md` explains the modules. Imports point down this list:
//! `cli`, `controller` and `webhook`, `cluster` and `telemetry`, `plan` and `convert`, `policy`, `patch`, `expr`,
//! `message`, `api`, `ambient`.

mod ambient;
mod api;
pub mod cli;
mod cluster;
mod controller;
mod convert;
mod expr;
mod message;
mod patch;
mod plan;
mod policy;
#[cfg(test)]
mod simulation;
mod telemetry;
mod webhook;
