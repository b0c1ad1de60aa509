//! The variables that expressions see: `request`, context entries, elements and targets.
//!
//! Owns the state of one evaluation, with its budget and its entropy. An entry loads when it is first read, sees only
//! the entries before it, and reads only what the policy's scope allows.
//!
//! May call `matching`, `access` and `document`.

mod api_call;
pub mod entry;
pub mod global;
pub mod known;
mod url;
pub mod variables;
