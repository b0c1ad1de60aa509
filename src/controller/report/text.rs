//! The pieces of which messages are made.

use crate::{
    api::{resource::ObjectKey, update_request::Reference},
    message::{Draft, draft},
    policy::Problem,
};

/// The first problem, and how many follow.
pub fn summarise<'a>(mut problems: impl Iterator<Item = &'a Problem>) -> Option<Draft> {
    let first = Draft::from(problems.next()?.clone());
    Some(first.then(and_more(problems.count())))
}

pub fn and_more(count: usize) -> Draft {
    if count == 0 { Draft::default() } else { draft![" (and ", count, " more)"] }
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

/// For a trigger that its policy's account may not read, and whose name is therefore not the policy's to learn.
pub fn nameless_reference(key: &ObjectKey) -> Reference {
    Reference { name: String::new(), ..reference(key, "") }
}

pub fn reference(key: &ObjectKey, uid: &str) -> Reference {
    let (namespace, name) = key.shown();
    Reference {
        api_version: key.resource.api_version(),
        kind: key.resource.kind.clone(),
        namespace: namespace.into(),
        name: name.into(),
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
