//! Metrics, logs and health.

pub mod logs;
mod metrics;
pub mod server;

pub use metrics::Metrics;
