//! The policies, compiled, and their rules, bound to the cluster's kinds.
//!
//! **Owns** each policy as its watch last showed it, and for each rule its binding, its exceptions and whether it runs.
//!
//! **Guarantees** that a policy that cannot be read never looks deleted: see [`Policies::may_have_rule`].
//!
//! **Calls** `cache`, to read it.

mod bound_rule;
mod edit;
mod live;
mod registry;

pub use bound_rule::BoundRule;
pub use edit::{Edit, NewRule, compare};
pub use live::LivePolicy;
pub use registry::Policies;
