//! What a policy's status says: whether the policy runs, and what is failing.
//!
//! **Owns** the spacing of status writes, and what Events have said where the status is Kyverno's to write.
//! `findings.rs` works out the obstacles and notices, and `condition.rs` turns them into the `Ready` condition.
//!
//! **Guarantees** that a status is written only when it differs, and that after a start the last leader's report stands
//! until its failures have had time to recur.
//!
//! **Calls** `work` and what lies below it, to read them. It changes nothing there but the queue of Events.

mod condition;
mod findings;
mod slowing;
mod statuses;

pub use findings::{findings, obstacles, unreported_obstacle};
pub use statuses::{REPORT_EVERY, StatusWrite, Statuses, announce_failures};
