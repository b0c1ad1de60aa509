//! What every policy document has, in either language: its identity, its annotations and its problems.
//!
//! Owns the ids that stamps and ledgers store, and the settings that are read without compiling a rule.
//! Every [`Problem`](problem::Problem) names its field, and clean-up settings can be read from a policy that does not
//! compile.
//!
//! Calls no other folder of `policy`.

pub mod account;
pub mod brake;
pub mod clean_up;
pub mod controls;
pub mod id;
pub mod problem;
pub mod texts;
