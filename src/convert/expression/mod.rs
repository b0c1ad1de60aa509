//! Translates a classic rule's expressions: JMESPath, placeholders, context entries and preconditions.

mod context;
mod functions;
pub mod lookups;
mod operators;
pub mod preconditions;
mod query;
mod request;
pub mod templates;

pub use query::query;
pub use request::{namespace, trigger};
