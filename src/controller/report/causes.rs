//! Tells which failures have the same cause, although each message names its own object.

use crate::api::object::Digest;

/// Words this short are left out everywhere, so that a namespace called `a` makes no difference.
const SHORT_WORD: usize = 2;

/// The same for messages that differ only in numbers and in the `names` of what they are about.
pub fn likeness(message: &str, names: &[&str]) -> u64 {
    let words = message.split(|c: char| !c.is_alphanumeric() && !"-._".contains(c));
    let is_particular = |word: &str| {
        word.len() <= SHORT_WORD
            || word.contains(|c: char| c.is_ascii_digit())
            || names.iter().any(|name| *name == word || name.split(':').any(|part| part == word))
    };
    Digest::of(&words.filter(|word| !is_particular(word)).collect::<Vec<_>>()).short()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_make_no_other_cause() {
        let of = |namespace: &str, reason: &str| {
            let message = format!("cannot create a Quota {namespace}/tier in \"{namespace}\": {reason}");
            likeness(&message, &[namespace, "tier"])
        };
        assert_eq!(of("a", "exceeded quota: used 3"), of("web-shop", "exceeded quota: used 12"));
        assert_ne!(of("a", "exceeded quota: used 3"), of("a", "webhook denied the request"));
    }
}
