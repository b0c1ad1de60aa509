//! Patches: strategic merge with Kyverno's anchors, JSON patch, and CEL's apply configurations.
//!
//! Nothing here does I/O. A patch applies whole or not at all, its cost is bounded, and no message quotes a value,
//! which may come from a Secret. Keys and pointers may too, so messages keep them apart from our words.

mod apply;
mod error;
mod json;
mod keys;
mod labels;
mod meter;
mod schema;
mod strategic;
#[cfg(test)]
mod tests;

pub use apply::apply_configuration;
pub use error::Error;
pub use json::{JsonPatchTemplate, Strictness, json_patch, written_operations};
pub use keys::Key;
pub use schema::{Merging, Schemas, Shape};
pub use strategic::{check_strategic, has_lists, replaced_lists, strategic_merge, syntax_of, tree};
