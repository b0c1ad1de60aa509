//! Finds the name that a misspelt one was meant to be.

/// No name that we suggest is longer, and comparing costs the product of two lengths.
const MAX_BYTES: usize = 100;

/// The closest of the known names, if it is a slip or two away. Case does not count.
pub fn nearest<'k>(word: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    if word.len() > MAX_BYTES {
        return None;
    }
    // Two slips turn most short words into others.
    let (word, most) = (word.to_lowercase(), if word.len() <= 5 { 1 } else { 2 });
    let close = known.into_iter().filter(|name| name.len().abs_diff(word.len()) <= most);
    let scored = close.map(|name| (strsim::osa_distance(&name.to_lowercase(), &word), name));
    scored.min().filter(|(distance, _)| *distance <= most).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_close_name_is_suggested() {
        let cases = [
            ("nmae", Some("name")),
            ("NAME", Some("name")),
            ("namspce", Some("namespace")),
            ("note", None),
            ("", None),
        ];
        for (word, expected) in cases {
            assert_eq!(nearest(word, ["name", "namespace", "kind"]), expected, "{word}");
        }
    }
}
