//! Validation by schema, without a cluster: of policies by our CRDs, and of what they generate by the kinds' own.

mod built_in;
mod objects;
mod policies;
#[cfg(test)]
mod table;
mod walk;

pub use objects::{Kinds, Leniency, built_in_problem};
pub use policies::Crds;
