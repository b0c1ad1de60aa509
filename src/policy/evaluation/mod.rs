//! Runs a rule for one trigger: what it generates, what it patches, or why it does not apply.
//!
//! Owns the results, and no state between two evaluations. The same rule, trigger, answers and entropy give the same
//! result, and every object that it wants lies within the policy's scope.
//!
//! May call `compile`, `rule` and the folders below them.

pub mod cel;
pub mod evaluate;
pub mod explain;
pub mod extent;
mod inserted;
pub mod ordinary;
pub mod patching;
pub mod target;
pub mod target_selector;
