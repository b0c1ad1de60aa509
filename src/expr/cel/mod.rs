//! The expression language of CEL policies.
//!
//! The `cel` crate only parses. Its tree is lowered to ours, with every name resolved, and evaluated here so that all
//! work is charged to the budget and a lookup that has no answer yet cannot be swallowed by `||`.

mod activation;
mod comprehension;
mod destination;
mod eval;
mod host;
mod json;
mod library;
mod lower;
mod lower_call;
mod operators;
mod placeholder;
mod program;
mod select;
mod sketch;
mod source;
mod template;
#[cfg(test)]
mod tests;
mod tree;
mod uses;
mod val;

pub use activation::Activation;
pub use destination::Destination;
pub use host::{Host, HttpCall, Lookup};
pub use program::{Dialect, Program, Variables};
pub use template::YamlTemplate;
pub use uses::Uses;
