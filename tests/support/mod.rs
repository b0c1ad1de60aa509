//! Runs Offshoot on a real, throw-away control plane and watches it from outside.
//!
//! [`Cluster`] ties the parts together. Starting things returns errors, which the demo shows to its user; a request
//! that is refused or a wait that runs out panics, which fails a test.
#![allow(dead_code, unused_imports, reason = "each crate that includes this module uses only a part of it")]

pub mod api;
pub mod audit;
pub mod cluster;
pub mod controller;
pub mod kinds;
pub mod plane;
pub mod process;
pub mod prometheus;
pub mod proxy;
pub mod service;
pub mod tools;
pub mod tunnel;
pub mod wait;

pub use cluster::Cluster;
pub use kinds::*;
pub use wait::{eventually, eventually_within};

/// Where `deploy/base` puts the controller.
pub const OWN_NAMESPACE: &str = "offshoot";
/// The user that `deploy/base` gives rights to.
pub const CONTROLLER_USER: &str = "system:serviceaccount:offshoot:offshoot";
/// The label that adds a ClusterRole to those rights.
pub const AGGREGATION_LABEL: &str = "rbac.kyverno.io/aggregate-to-background-controller";

/// The absolute path of a file in this repository.
pub fn project_path(relative: &str) -> String {
    format!("{}/{relative}", env!("CARGO_MANIFEST_DIR"))
}

/// ureq is built without a TLS provider. Only the first call installs one.
#[allow(deprecated, reason = "ring is the provider that kube links in, and a second one would break it")]
fn install_tls_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}
