//! What there is to tell: failures, the progress of roll-outs, and Events that wait to be sent.
//!
//! **Owns** those three. `status` and `update_requests` turn them into what users read.
//!
//! **Guarantees** that messages and Events are bounded, that each is a [`Message`](crate::message::Message), and that a
//! failure which the first retries cure is not told.
//!
//! **Calls** `policies` and `cache`, to read them, and `queue`.

mod causes;
mod events;
mod failures;
mod rollouts;
mod tenant_events;
mod text;

pub use events::{Event, Events};
pub use failures::{Failure, Failures, NewFailure};
pub use rollouts::{Rollout, RolloutPhase, RolloutToken, Rollouts};
pub use tenant_events::TenantEvents;
pub use text::{and_more, nameless_reference, reference, shorten, summarise};

/// The parts, each of which keeps its own state private.
pub struct Reports {
    pub failures: Failures,
    pub rollouts: Rollouts,
    pub events: Events,
    pub tenant_events: TenantEvents,
}

impl Reports {
    pub fn has_events(&self) -> bool {
        !self.events.is_empty() || !self.tenant_events.is_empty()
    }

    /// Those for tenants come last, because there can be hundreds.
    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop().or_else(|| self.tenant_events.pop())
    }
}
