//! Validation by schema, without a cluster: of policies by our CRDs, and of what they generate by the kinds' own.

mod objects;
mod policies;
mod walk;

pub use objects::{Kinds, Leniency, built_in_problem};
pub use policies::Crds;
