//! Policies compiled to one rule model: validation, matching and evaluation. No I/O.
//!
//! [`compile`] turns a policy into [`Rule`]s, [`bind`] resolves their kinds against a [`Catalog`], and
//! [`evaluate`] says which objects a rule wants for one trigger. For a rule that patches, [`find_targets`] finds the targets
//! and [`patch()`] says what each becomes.

mod admission;
mod aim;
mod answers;
mod api_call;
mod bind;
mod catalog;
mod cause;
mod cel;
mod clean_up;
mod compile;
mod context;
mod controls;
mod evaluate;
mod exception;
mod explain;
#[cfg(test)]
mod explain_tests;
mod extent;
mod filter;
#[cfg(test)]
mod fuzz;
mod generation;
mod global;
mod id;
mod images;
mod known;
mod lookup;
mod matcher;
mod mentions;
mod mismatch;
mod model;
mod mutation;
mod ordinary;
#[cfg(test)]
mod patch_tests;
mod patching;
#[cfg(test)]
mod pins;
mod projection;
mod rights;
mod scope;
mod selector;
mod settings;
mod target;
#[cfg(test)]
pub mod tests;
mod variables;

pub use admission::Admission;
pub use aim::TargetSelector;
pub use answers::{Answer, Answers, Question};
pub use bind::{Binding, bind};
pub use catalog::Catalog;
pub use cause::{Cause, Operations};
pub use clean_up::{CleanUp, clean_up_settings};
pub use compile::{compile, count_rules};
pub use controls::{MapShaping, compiled_annotations};
pub use evaluate::{Evaluation, Request, Wanted, evaluate};
pub use exception::Exception;
pub use explain::explain;
pub use extent::{Extent, extents};
pub use id::{Family, PolicyId, RuleId};
pub use lookup::{Call, Lookups, Read, Service, Unavailable};
pub use matcher::{Candidate, Matcher};
pub use mentions::{Mention, bound_roles, mentioned_kinds};
pub use model::{Policy, Problem, Rule};
pub use ordinary::{admit, compile_at_admission};
pub use patching::{Patched, Subject, TargetSearch, find_targets, patch};
pub use projection::Projection;
pub use rights::{Need, Purpose, Rights, rights};
pub use scope::{Access, Scope, is_namespace_name};
pub use settings::Settings;
pub use variables::{Entropy, Environment};
