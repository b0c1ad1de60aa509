//! The commands that need no cluster.

mod bundle;
mod check;
mod finding;
mod kinds;
mod misspelt;
mod outcome;
mod rbac;
mod render;
mod requests;
mod scenario;
mod schema;
mod script;
mod selectors;
mod simulation;
mod stand_ins;
mod store;
mod test;

pub use bundle::{is_of_kyverno, place};
pub use check::Check;
pub use misspelt::misspelt_header;
pub use rbac::Rbac;
pub use render::Render;
pub use schema::{Crds, built_in_problem};
pub use test::Test;
