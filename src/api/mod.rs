//! Resource types: Kyverno's kinds as we read them, and the identity of any object.

pub mod built_in;
pub mod cel_policy;
#[cfg(test)]
mod crd;
pub mod exception;
pub mod global_context;
pub mod health;
pub mod identity;
pub mod kyverno;
pub mod labels;
pub mod object;
pub mod pointer;
pub mod policy;
pub mod raw;
pub mod resource;
pub mod selection;
pub mod update_request;
pub mod waves;
