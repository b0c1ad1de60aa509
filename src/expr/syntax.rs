//! Puts the JMESPath parser's complaints, which speak of its own tokens, into words that say what to change.

use super::error::excerpt;

/// `offset` is where in `text` the parser stopped.
pub(super) fn explain(text: &str, offset: usize, reason: &str) -> String {
    let (before, rest) = text.split_at(text.floor_char_boundary(offset));
    let (complaint, found) = reason.split_once(" -- found ").unwrap_or((reason, ""));
    let place = excerpt(rest.trim());
    if text.trim().is_empty() {
        r"it is empty: write an expression, or \{{ to keep the braces as text".into()
    } else if text.trim_start().starts_with('.') {
        "it starts with a dot, as a Helm or Go template does: start from a variable, as in \
         request.object.metadata.name, or write \\{{ to keep the braces as text"
            .into()
    } else if let Some(key) = unquoted_key(before, rest) {
        let key = excerpt(&key);
        format!(r#"a key with / or - needs double quotes: write "{key}", or \"{key}\" inside YAML's double quotes"#)
    } else if found == "Eof" {
        "it ends too early: finish it, and close every bracket".into()
    } else if complaint.contains("nud token") {
        format!("a name or a value is missing before `{place}`")
    } else if complaint.contains("led token") || complaint.starts_with("Did not parse") {
        format!("`{place}` cannot follow what is before it: remove it, or join the two with an operator")
    } else if found.is_empty() {
        excerpt(complaint)
    } else {
        format!("{} at `{place}`", excerpt(complaint))
    }
}

/// The key in which the parser stopped, if it stopped at a character that only a quoted key may have.
fn unquoted_key(before: &str, rest: &str) -> Option<String> {
    let is_of_key = |c: char| c.is_ascii_alphanumeric() || "._/-".contains(c);
    if !rest.starts_with(['/', '-']) || !before.ends_with(|c: char| c.is_ascii_alphanumeric()) {
        return None;
    }
    let (path, end) = (before.rsplit(|c| !is_of_key(c)).next()?, rest.split(|c| !is_of_key(c)).next()?);
    // The keys of these maps are text that may have dots, so the key is all that follows.
    let in_map = [".labels.", ".annotations.", ".matchLabels.", ".data."].into_iter();
    let start = in_map.filter_map(|map| Some(path.split_once(map)?.1)).next().or_else(|| path.rsplit('.').next())?;
    Some(format!("{start}{end}"))
}
