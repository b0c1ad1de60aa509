//! The pieces of which messages are made.

use crate::{
    api::{resource::ObjectKey, update_request::Reference},
    policy::Problem,
};

/// The first problem, and how many follow.
pub fn summarise<'a>(mut problems: impl Iterator<Item = &'a Problem>) -> Option<String> {
    let first = problems.next()?;
    Some(match problems.count() {
        0 => first.to_string(),
        more => format!("{first} (and {more} more)"),
    })
}

/// Cuts out the middle, since the end of a message holds its remedy.
pub fn shorten(text: &str, most_bytes: usize) -> String {
    if text.len() <= most_bytes {
        return text.into();
    }
    let part = most_bytes.saturating_sub(5) / 2;
    let head = text.get(..text.floor_char_boundary(part)).unwrap_or_default();
    let tail = text.get(text.ceil_char_boundary(text.len() - part)..).unwrap_or_default();
    format!("{head} ... {tail}")
}

pub fn reference(key: &ObjectKey, uid: &str) -> Reference {
    Reference {
        api_version: key.resource.api_version(),
        kind: key.resource.kind.clone(),
        namespace: key.namespace.to_string(),
        name: key.name.to_string(),
        uid: uid.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_both_ends_and_whole_characters() {
        assert_eq!(shorten("short", 15), "short");
        assert_eq!(shorten(&format!("cause{}fixed", "é".repeat(50)), 17), "cause ... fixed");
    }
}
