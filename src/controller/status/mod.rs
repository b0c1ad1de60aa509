//! What a policy's status says: whether the policy runs, and what is failing.
//!
//! **Owns** each policy's health, the spacing of status writes, and what Events have said where the status is Kyverno's
//! to write. `findings.rs` works out the obstacles and notices, and `assessment.rs` turns them into conditions.
//!
//! **Guarantees** that a status is written only when it differs, and that after a start the last leader's report stands
//! until its failures have had time to recur.
//!
//! **Calls** `work` and what lies below it, to read them. It changes nothing there but the queue of Events.

mod assessment;
mod condition;
mod counts;
mod findings;
mod healths;
mod slowing;
mod statuses;

pub use condition::describe_rollout;
pub use findings::{findings, obstacles};
pub use healths::Healths;
pub use statuses::{REPORT_EVERY, StatusWrite, Statuses, announce_failures};
