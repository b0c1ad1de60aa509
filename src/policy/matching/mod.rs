//! Which triggers a rule is for, and which parts of them it needs.
//!
//! Owns `match` and `exclude`, label selectors, causes, admission requests, exceptions and the install's filters.
//! Matching reads only the candidate that it is given: it makes no lookup and runs no expression.
//!
//! May call `access` and `document`.

pub mod admission;
pub mod cause;
pub mod exception;
mod filter;
pub mod images;
pub mod matcher;
mod mismatch;
pub mod projection;
pub mod selector;
pub mod settings;
pub mod webhook_filter;
pub mod witness;
