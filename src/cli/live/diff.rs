//! The differences between two versions of an object, field by field.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    api::{labels, pointer},
    message::{Draft, Secrecy},
};

const MASK: &str = "***";
/// Set by the server, or shown beside the diff.
const NOT_CONTENT: [&str; 9] = [
    "/apiVersion",
    "/kind",
    "/metadata/name",
    "/metadata/namespace",
    "/metadata/uid",
    "/metadata/resourceVersion",
    "/metadata/generation",
    "/metadata/creationTimestamp",
    "/metadata/managedFields",
];

/// Lines such as `+ /data/a: "b"`. Null stands for no object.
pub fn lines(before: &Value, after: &Value, is_secret: bool, secrecy: &Secrecy) -> Vec<String> {
    let mut lines = Vec::new();
    compare("", before, after, is_secret, secrecy, &mut lines);
    lines
}

fn compare(path: &str, before: &Value, after: &Value, is_secret: bool, secrecy: &Secrecy, lines: &mut Vec<String>) {
    let sides = [before, after];
    if before == after || NOT_CONTENT.contains(&path) {
        return;
    }
    let keys: BTreeSet<&String> = sides.iter().filter_map(|side| side.as_object()).flat_map(|map| map.keys()).collect();
    if !keys.is_empty() && sides.iter().all(|side| side.is_object() || side.is_null()) {
        let shows_ownership =
            |key: &str| path.starts_with("/metadata/") && (labels::is_ownership(key) || key == labels::STAMP);
        for key in keys.into_iter().filter(|key| !shows_ownership(key)) {
            let inner = format!("{path}/{}", pointer::escape(key));
            compare(&inner, &before[key], &after[key], is_secret, secrecy, lines);
        }
        return;
    }
    // An annotation can hold a copy of the data, as kubectl's does.
    let is_masked = is_secret && path != "/type" && !path.starts_with("/metadata/labels");
    for (sign, value) in ['-', '+'].into_iter().zip(sides).filter(|(_, value)| !value.is_null()) {
        let shown = if is_masked || !secrecy.allows_value(value) { MASK.into() } else { value.to_string() };
        lines.push(format!("{sign} {}: {shown}", secrecy.clear(Draft::path(path))));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_content_is_shown_and_a_secrets_is_masked() {
        let before =
            json!({"metadata": {"uid": "1", "annotations": {labels::STAMP: "a"}}, "data": {"a/b": "1", "c": "2"}});
        let after =
            json!({"metadata": {"annotations": {labels::STAMP: "b", "copy": "3"}}, "data": {"a/b": "3", "c": "2"}});
        let cases = [
            (
                &before,
                false,
                &["- /data/a~1b: \"1\"", "+ /data/a~1b: \"3\"", "+ /metadata/annotations/copy: \"3\""][..],
            ),
            (&before, true, &["- /data/a~1b: ***", "+ /data/a~1b: ***", "+ /metadata/annotations/copy: ***"]),
            (&Value::Null, true, &["+ /data/a~1b: ***", "+ /data/c: ***", "+ /metadata/annotations/copy: ***"]),
            (&after, false, &[]),
        ];
        for (before, is_secret, expected) in cases {
            assert_eq!(lines(before, &after, is_secret, &Secrecy::NONE), expected);
        }
    }
}
