//! Policies compiled to one rule model: validation, matching and evaluation. No I/O.
//!
//! [`compile`] turns a policy into [`Rule`]s, [`bind`] resolves their kinds against a [`Catalog`], and
//! [`evaluate`] says which objects a rule wants for one trigger.

mod bind;
mod catalog;
mod compile;
mod context;
mod evaluate;
mod exception;
#[cfg(test)]
mod fuzz;
mod lookup;
mod matcher;
mod model;
mod projection;
mod scope;
mod selector;
mod settings;
mod target;
#[cfg(test)]
pub mod tests;
mod variables;

pub use bind::{Binding, bind};
pub use catalog::Catalog;
pub use compile::{compile, count_rules};
pub use evaluate::{Evaluation, Request, Wanted, evaluate};
pub use exception::Exception;
pub use lookup::{Lookups, Read, Unavailable};
pub use matcher::{Candidate, Matcher, Operations};
pub use model::{Policy, PolicyId, Problem, Rule, RuleId};
pub use projection::Projection;
pub use scope::{Access, Scope, is_namespace_name};
pub use settings::Settings;
pub use variables::{Entropy, Environment};
