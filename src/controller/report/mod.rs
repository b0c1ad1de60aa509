//! What there is to tell: failures, the progress of roll-outs, and Events that wait to be sent.
//!
//! **Owns** those three. `status` and `update_requests` turn them into what users read.
//!
//! **Guarantees** that messages and Events are bounded, and that a failure which the first retries cure is not told.
//!
//! **Calls** `policies` and `cache`, to read them, and `queue`.

mod events;
mod failures;
mod redact;
mod rollouts;
mod text;

pub use events::{Event, Events};
pub use failures::{Failure, Failures, NewFailure};
pub use redact::{redact_patch, redact_write};
pub use rollouts::{Rollout, RolloutToken, Rollouts};
pub use text::{reference, shorten, summarise};

/// The parts, each of which keeps its own state private.
pub struct Reports {
    pub failures: Failures,
    pub rollouts: Rollouts,
    pub events: Events,
}
