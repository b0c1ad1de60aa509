//! Metrics, logs and health.

pub mod heartbeat;
pub mod kyverno;
pub mod listen;
pub mod logs;
mod metrics;
pub mod policies;
pub mod server;

pub use metrics::Metrics;
