//! What a rule needs of a cluster before any trigger is seen: kinds, watches and rights.
//!
//! Owns [`Binding`](bind::Binding) and [`Rights`](rights::Rights). Both come from what the rule spells out, and say so
//! where an expression chooses a kind. Nothing here runs an expression.
//!
//! May call every other folder of `policy`.

pub mod bind;
mod cel_bind;
mod cel_rights;
pub mod mentions;
pub mod rights;
