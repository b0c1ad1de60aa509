//! Label and field selectors as a URL holds them, tested as the API server would.

use serde_json::Value;

/// Splits at the commas that are neither escaped nor in a set.
fn terms(selector: &str) -> impl Iterator<Item = &str> {
    let (mut in_set, mut escaped) = (false, false);
    let is_separator = move |c: char| {
        let was_escaped = std::mem::replace(&mut escaped, false);
        escaped = c == '\\' && !was_escaped;
        in_set = (in_set || c == '(') && c != ')';
        c == ',' && !in_set && !was_escaped
    };
    selector.split(is_separator).map(str::trim).filter(|term| !term.is_empty())
}

/// The key, whether it must be equal, and the value.
fn equality(term: &str) -> Option<(&str, bool, &str)> {
    let (key, value) = term.split_once('=')?;
    let value = value.strip_prefix('=').unwrap_or(value).trim();
    Some((key.trim_end_matches('!').trim(), !key.ends_with('!'), value))
}

pub fn has_labels(object: &Value, selector: &str) -> Result<bool, String> {
    let holds = |term: &str| {
        let label = |key: &str| {
            let is_key = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
            is_key.then(|| object["metadata"]["labels"][key].as_str())
        };
        if let Some((head, set)) = term.split_once('(') {
            let (key, operator) = head.trim().split_once(' ')?;
            let own = label(key)?;
            let is_in = set.strip_suffix(')')?.split(',').any(|value| Some(value.trim()) == own);
            matches!(operator.trim(), "in" | "notin").then_some(is_in == (operator.trim() == "in"))
        } else if let Some((key, equal, value)) = equality(term) {
            Some((label(key)? == Some(value)) == equal)
        } else if let Some((key, bound)) = term.split_once(['<', '>']) {
            let (own, bound) = (label(key.trim())?, bound.trim().parse::<i64>().ok()?);
            let own = own.and_then(|own| own.parse::<i64>().ok());
            Some(own.is_some_and(|own| if term.contains('<') { own < bound } else { own > bound }))
        } else {
            Some(label(term.strip_prefix('!').unwrap_or(term).trim())?.is_some() != term.starts_with('!'))
        }
    };
    terms(selector).try_fold(true, |all, term| Ok(holds(term).ok_or("the label selector is not valid")? && all))
}

pub fn has_fields(object: &Value, selector: &str) -> Result<bool, String> {
    terms(selector).try_fold(true, |all, term| {
        let (path, equal, value) = equality(term).ok_or("the field selector is not valid")?;
        let value = value.replace(r"\,", ",").replace(r"\=", "=").replace(r"\\", r"\");
        let same = match path.split('.').fold(object, |own, key| &own[key]) {
            // The server compares with the field's zero value.
            Value::Null => matches!(value.as_str(), "" | "false" | "0"),
            Value::String(own) => *own == value,
            other => value.parse::<Value>().is_ok_and(|parsed| parsed == *other),
        };
        Ok(all && same == equal)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn selectors_select_as_on_the_server() {
        let object = json!({"metadata": {"name": "a,b", "labels": {"a": "1", "b/c": "x"}}, "spec": {"on": true}});
        for selector in ["", "a=1,b/c==x", "a in (0, 1),!z", "z notin (1),z!=1", "a", "a>0"] {
            assert_eq!(has_labels(&object, selector), Ok(true), "{selector}");
        }
        for selector in ["a=2", "a!=1", "a notin (1,2)", "!a", "a,z", "z in (1)"] {
            assert_eq!(has_labels(&object, selector), Ok(false), "{selector}");
        }
        assert!(has_labels(&object, "a within (1)").is_err());
        assert_eq!(has_fields(&object, r"metadata.name=a\,b,spec.on==true,spec.nodeName="), Ok(true));
        assert_eq!(has_fields(&object, "spec.on!=true"), Ok(false));
    }
}
