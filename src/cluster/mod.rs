//! Talking to the API server: the one scoped and rate-limited client, discovery, watches and the Lease.

pub mod backoff;
mod client;
pub mod discovery;
mod error;
pub mod lease;
mod limiter;
mod transport;
pub mod watch;

pub use client::{Client, Write};
pub use error::ApiError;
pub use transport::RateLimit;

/// The format of Kubernetes' `MicroTime`, which insists on six decimals.
pub const MICRO_TIME: &str = "%Y-%m-%dT%H:%M:%S%.6fZ";

/// The Pod's name, by which operators can tell replicas apart.
pub fn instance_name() -> String {
    std::env::var("HOSTNAME").ok().filter(|name| (1..=100).contains(&name.len())).unwrap_or_else(|| "offshoot".into())
}
