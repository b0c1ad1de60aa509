//! Messages that know which of their parts could be a Secret's data, or another tenant's.
//!
//! A [`Draft`] keeps our own words apart from the text that it quotes. Only a [`Secrecy`], which knows whether a Secret
//! was read on the way, turns it into a [`Message`], and failures, Events and statuses take nothing else.
//!
//! Nothing is searched for, because a rule can encode a value in any way. After a Secret has been read, quoted text is
//! shown only if it is made of words that are known from elsewhere, such as the policy. A `String` always counts as
//! quoted, so forgetting to mark one hides too much, never too little.

mod draft;
mod secrecy;
mod spelling;
#[cfg(test)]
mod tests;
mod vocabulary;

pub use draft::Draft;
pub(crate) use draft::draft;
pub use secrecy::{Message, Secrecy};
pub use spelling::nearest;
pub use vocabulary::{Vocabulary, Word};
