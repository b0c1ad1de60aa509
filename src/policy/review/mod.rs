//! What a valid rule does that its author hardly meant.
//!
//! Owns the warnings of `offshoot check`, and the outlines of generated objects that it validates. Nothing here runs an
//! expression, or keeps a rule from running.
//!
//! May call every other folder of `policy`.

pub mod bodies;
pub mod filters;
pub mod patches;
pub mod placeholders;
