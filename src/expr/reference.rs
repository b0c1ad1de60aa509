//! `$(path)`, which copies another string of the same policy document.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::Error;
use super::error::excerpt;

/// A reference runs to the last `)` before a space, so `$(echo hi)` is plain text.
static REFERENCE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\\?\$\(.[^ ]*\)").ok());

/// Resolves the references in the string at `position` of `root`. `charge` is told the size of each lookup and copy.
pub(super) fn resolve<'t>(
    text: &'t str,
    root: &Value,
    position: &[Cow<'_, str>],
    charge: &dyn Fn(usize) -> Result<(), Error>,
) -> Result<Cow<'t, str>, Error> {
    let Some(pattern) = REFERENCE.as_ref().filter(|_| text.contains("$(")) else { return Ok(Cow::Borrowed(text)) };
    let mut resolved = String::new();
    let mut done = 0;
    for found in pattern.find_iter(text) {
        resolved.push_str(text.get(done..found.start()).unwrap_or_default());
        done = found.end();
        match found.as_str().strip_prefix("$(").and_then(|rest| rest.strip_suffix(')')) {
            Some(reference) => {
                let copy = look_up(reference, root, position, charge)?;
                charge(copy.len())?;
                resolved.push_str(&copy);
            }
            None => resolved.push_str(&found.as_str().replace("\\$(", "$(")),
        }
    }
    resolved.push_str(text.get(done..).unwrap_or_default());
    Ok(Cow::Owned(resolved))
}

fn look_up(
    reference: &str,
    root: &Value,
    position: &[Cow<'_, str>],
    charge: &dyn Fn(usize) -> Result<(), Error>,
) -> Result<String, Error> {
    let (operator, path) = [">=", "<=", ">", "<", "!"]
        .into_iter()
        .find_map(|operator| Some((operator, reference.strip_prefix(operator)?)))
        .unwrap_or(("", reference));
    let mut keys: Vec<&str> =
        if path.starts_with('/') { Vec::new() } else { position.iter().map(AsRef::as_ref).collect() };
    for key in path.split('/') {
        match key {
            "" | "." => {}
            ".." => drop(keys.pop()),
            key => keys.push(key),
        }
    }
    let mut found = Some(root);
    for key in keys {
        let Some(parent) = found else { break };
        charge(key.len())?;
        found = child(parent, key);
        if let (None, Value::Object(map)) = (found, parent) {
            charge(map.len())?;
            found = map.iter().find(|(name, _)| without_anchor(name) == without_anchor(key)).map(|(_, value)| value);
        }
    }
    match found {
        Some(Value::String(text)) => Ok(format!("{operator}{text}")),
        Some(Value::Number(number)) if !operator.is_empty() => {
            Ok(format!("{operator}{:.6}", number.as_f64().unwrap_or_default()))
        }
        _ => {
            let reference = excerpt(reference);
            Err(Error::Syntax(format!(
                "$({reference}) does not name a string of this rule; write \\$({reference}) to keep it as text"
            )))
        }
    }
}

/// A map's entry, or a list's item by its index in decimal.
pub(super) fn child<'v>(parent: &'v Value, key: &str) -> Option<&'v Value> {
    match parent {
        Value::Array(items) => items.get(key.parse::<usize>().ok()?),
        other => other.get(key),
    }
}

/// The field that a key such as `+(name)` or `(name)` is about.
pub(super) fn without_anchor(key: &str) -> &str {
    let unprefixed = key.strip_prefix(['+', '=', '<', '^', 'X']).unwrap_or(key);
    unprefixed.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).unwrap_or(key)
}
