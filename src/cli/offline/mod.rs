//! The commands that need no cluster.

mod bundle;
mod check;
mod kinds;
mod rbac;
mod render;
mod requests;
mod schema;
mod selectors;
mod simulation;
mod store;

pub use check::Check;
pub use rbac::Rbac;
pub use render::Render;
