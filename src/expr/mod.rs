//! Expression languages: JMESPath, `{{ }}` templates and preconditions for classic policies, and [`cel`].
//!
//! Everything is compiled once and evaluated without I/O. Three rules hold throughout: data is never evaluated, all
//! work is charged to a [`Budget`], and no message quotes an evaluated value, which may come from a Secret.

pub mod ast;
mod budget;
pub mod cel;
mod conditions;
mod duration;
mod error;
mod eval;
mod functions;
mod glob;
mod layout;
mod moment;
mod parse;
mod pattern;
mod placeholder;
mod quantity;
mod query;
mod reads;
mod reference;
mod scope;
mod splice;
mod syntax;
mod template;
#[cfg(test)]
mod tests;
mod value;
pub mod written;

pub use budget::{BYTES_PER_STEP, Budget, MAX_STEPS, footprint, parsed_footprint};
pub use conditions::{Conditions, Unmet};
pub use duration::Duration;
pub use error::{Error, FieldError};
pub use functions::describe_image;
pub use glob::{glob_match, glob_match_within};
pub use placeholder::{Piece, split as split_placeholders};
pub use quantity::Quantity;
pub use query::Query;
pub use reads::Reads;
pub use scope::Scope;
pub use template::{Insertion, Template};
