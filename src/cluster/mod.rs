//! Talking to the API server: the one scoped and rate-limited client, discovery and watches.

pub mod backoff;
mod client;
pub mod discovery;
mod error;
mod limiter;
mod transport;
pub mod watch;

pub use client::{Client, Write};
pub use error::ApiError;
pub use transport::RateLimit;
