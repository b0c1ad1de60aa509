//! Evaluates CEL policies, with the same lookups, scope and limits as classic rules.

mod exception;
mod explain;
mod generate;
pub mod host;
mod judge;
mod mutate;
mod wave_check;
pub mod writable;

pub use exception::is_outside_webhooks;
pub use explain::unmet;
pub use generate::{extents, generate};
pub use judge::judge;
pub use mutate::{find_targets, patch};
pub use wave_check::passes_check;
