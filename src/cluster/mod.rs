//! Talking to the API server: the one scoped and rate-limited client, discovery, watches and the Lease.

pub mod advice;
mod api_server;
pub mod backoff;
mod client;
mod connection;
pub mod discovery;
mod error;
pub mod kyverno_lease;
pub mod lease;
mod limiter;
mod list_reader;
pub mod outbound;
pub mod overlay;
mod pool;
mod proxy;
mod refusal;
mod reply;
pub mod schemas;
mod shared_watch;
mod task;
mod term;
mod transport;
mod update;
pub mod watch;
#[cfg(test)]
mod watch_tests;

pub use api_server::ApiServer;
#[cfg(test)]
pub use client::PAGE_SIZE;
pub use client::{Client, Form, Page, Reviewed, Write};
pub use connection::{Connection, start_apart};
pub use error::ApiError;
pub use task::Task;
pub use term::Term;
pub use transport::RateLimit;

/// The format of Kubernetes' `MicroTime`, which insists on six decimals.
pub const MICRO_TIME: &str = "%Y-%m-%dT%H:%M:%S%.6fZ";

/// The cryptography for every TLS connection of our own.
#[allow(deprecated, reason = "ring is the provider that kube links in, and a second one would break it")]
pub fn tls_provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// The Pod's name, by which operators can tell replicas apart.
pub fn instance_name() -> String {
    std::env::var("HOSTNAME").ok().filter(|name| (1..=100).contains(&name.len())).unwrap_or_else(|| "offshoot".into())
}
