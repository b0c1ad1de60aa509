//! The compiled rule, which is one model for classic and CEL policies.
//!
//! Owns [`Rule`](model::Rule) and its three kinds of action. A rule never changes once it is compiled, and holds
//! nothing of a cluster, so it can be shared by every evaluation.
//!
//! May call `context`, `matching`, `access` and `document`.

pub mod cel;
pub mod model;
pub mod mutation;
pub mod waves;
