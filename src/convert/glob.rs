//! Tests with `*` and `?`, which CEL lacks.

use super::{cel::Cel, term::Term};

pub fn is_glob(text: &str) -> bool {
    text.contains(['*', '?'])
}

/// Whether the text matches the glob, in the plainest way that says so.
pub fn matches(text: &Cel, glob: &str) -> Cel {
    let inner = glob.trim_matches('*');
    let method = |name| text.method(name, [&Cel::string(inner)]);
    match (is_glob(inner), glob.starts_with('*'), glob.ends_with('*')) {
        _ if glob == "?*" || glob == "*?" => text.relation("!=", &Cel::string("")),
        (false, true, _) if inner.is_empty() => Cel::boolean(true),
        (false, false, false) => text.equals(&Cel::string(glob)),
        (false, false, true) => method("startsWith"),
        (false, true, false) => method("endsWith"),
        (false, true, true) => method("contains"),
        (true, ..) => {
            let part = |c: char| match c {
                '*' => ".*".into(),
                '?' => ".".into(),
                '-' => "-".into(),
                _ => regex::escape(&c.to_string()),
            };
            text.method("matches", [&Cel::string(&format!("(?s)^{}$", glob.chars().map(part).collect::<String>()))])
        }
    }
}

pub fn matches_any<'g>(text: &Cel, globs: impl IntoIterator<Item = &'g str>) -> Cel {
    let (globs, exact): (Vec<&str>, Vec<&str>) = globs.into_iter().partition(|glob| is_glob(glob));
    let is_listed = match exact.as_slice() {
        [] => Cel::boolean(false),
        [only] => text.equals(&Cel::string(only)),
        _ => text.relation("in", &Cel::strings(exact)),
    };
    Cel::any([is_listed].into_iter().chain(globs.into_iter().map(|glob| matches(text, glob))))
}

/// Whether the text is there, and matches one of the globs.
pub fn is_present_and_matches(text: &Term, globs: &[&str]) -> Cel {
    if globs.iter().any(|glob| crate::expr::glob_match(glob, "")) {
        Cel::all([text.is_present(), matches_any(&text.value, globs.iter().copied())])
    } else {
        matches_any(&text.or_value(&Cel::string("")), globs.iter().copied())
    }
}
