//! Black-box tests: the real binary, with the shipped RBAC, on a real control plane. A module per behaviour.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod fixtures;
#[path = "../support/mod.rs"]
mod support;

mod accidents;
mod accounts;
mod brake;
mod cel_generating;
mod cel_limits;
mod cel_mutating;
mod chart;
mod clean_up;
mod clones;
mod conflicts;
mod contract;
mod controls;
mod convert;
mod deleted_namespaces;
mod doctor;
mod downtime;
mod drift;
mod exemptions;
mod explain;
mod handover;
mod harness;
mod health;
mod in_cluster;
mod installer;
mod invalid_policies;
mod kinds;
mod kubeconfigs;
mod kyverno_requests;
mod live_commands;
mod manifests;
mod monitoring;
mod operation;
mod outside_data;
mod patch_runs;
mod patches;
mod plan_gate;
mod policy_edits;
mod printed_manifests;
mod recipes;
mod refused_writes;
mod rights;
mod secrecy;
mod silence;
mod takeover;
mod templates;
mod tenants;
mod triggers;
mod tutorial;
mod update_requests;
mod waves;
mod webhook;
