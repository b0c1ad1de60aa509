//! What a rule may reach in the cluster, and how it asks for it.
//!
//! Owns the catalog of kinds, a policy's scope, and the reads that a caller answers through
//! [`Lookups`](lookup::Lookups). [`Scope`](scope::Scope) is the one check that keeps a namespaced policy in its
//! namespace. Nothing here makes a call.
//!
//! May call `document`.

pub mod answers;
pub mod catalog;
pub mod exposure;
pub mod lookup;
pub mod place;
pub mod scope;
mod unknown;
