//! UpdateRequests. They are the visible record of work and a way to ask for it, and never the queue.
//!
//! | File | Job |
//! |---|---|
//! | `incoming.rs` | Takes in the requests that Kyverno, a user or our webhook made, and clears them away |
//! | `start.rs`, `admission.rs` | Starts the work that one of those asks for |
//! | `publish.rs` | Writes our own *records*: health, roll-outs, failures and mass deletions |
//! | `allowance.rs` | Limits those beside Kyverno |
//! | `from_webhook.rs` | Turns an admission request into an UpdateRequest |
//!
//! **Owns** the cache of the UpdateRequests in our namespace.
//!
//! **Guarantees** that a request is a request to look and not an authority, and that our records are bounded.
//!
//! **Calls** `work`, `status` and what lies below them.

mod admission;
mod allowance;
mod cache;
pub mod from_webhook;
pub mod incoming;
pub mod publish;
mod request;
mod spec;
mod start;

pub use cache::{Share, UpdateRequests};
pub use request::LastRead;
#[cfg(test)]
pub use {
    admission::event_id,
    spec::{brake_record_name, record_name},
};
