//! The commands that need no cluster.

mod bundle;
mod check;
mod fields;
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

pub use bundle::{Bundle, GivenPolicy, Placement, is_exception, is_of_kyverno, place};
pub use check::Check;
pub use fields::differing_fields;
pub use finding::Severity;
pub use misspelt::misspelt_header;
pub use outcome::{Run, strip_bookkeeping};
pub use rbac::Rbac;
pub use render::Render;
pub use requests::{Happening, RequestFlags, Requests};
pub use scenario::Scenario;
pub use schema::{Crds, Kinds, Leniency, built_in_problem};
pub use test::Test;
