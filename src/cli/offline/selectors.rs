//! Label and field selectors as a URL holds them, tested as the API server would.

use serde_json::Value;

use crate::{
    api::{
        object::Object,
        selection::{equality, terms},
    },
    message::Draft,
    policy::Selector,
};

pub fn has_labels(object: &Value, selector: &str) -> Result<bool, Draft> {
    let selector = Selector::parse(selector).ok_or("the label selector is not valid")?;
    Ok(selector.matches(object.entries("labels")))
}

pub fn has_fields(object: &Value, selector: &str) -> Result<bool, Draft> {
    terms(selector).try_fold(true, |all, term| {
        let (path, equal, value) = equality(term).ok_or("the field selector is not valid")?;
        let value = value.replace(r"\,", ",").replace(r"\=", "=").replace(r"\\", r"\");
        let same = match path.split('.').fold(object, |parent, key| &parent[key]) {
            // The server compares with the field's zero value.
            Value::Null => matches!(value.as_str(), "" | "false" | "0"),
            Value::String(found) => *found == value,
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
