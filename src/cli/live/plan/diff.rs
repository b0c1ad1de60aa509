//! The differences between two versions of an object, field by field.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    api::{labels, pointer, resource::ObjectKey},
    controller::{Action, PlannedWrite},
    message::{Draft, Secrecy},
};

const MASK: &str = "***";
pub const UNKNOWN: &str = "(unknown)";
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

/// Each side is JSON, the mask or [`UNKNOWN`], and `None` where the field is absent.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FieldChange {
    pub path: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl FieldChange {
    /// Such as `+ /data/a: "b"`.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let sides = [('-', &self.before), ('+', &self.after)].into_iter();
        sides.filter_map(|(sign, value)| Some(format!("{sign} {}: {}", self.path, value.as_ref()?)))
    }

    pub fn data(&self) -> Value {
        let value = |side: &Option<String>| side.as_deref().and_then(|text| serde_json::from_str::<Value>(text).ok());
        let is = |what: &str| [&self.before, &self.after].iter().any(|side| side.as_deref() == Some(what));
        json!({"path": self.path, "before": value(&self.before), "after": value(&self.after), "masked": is(MASK), "unknown": is(UNKNOWN)})
    }
}

/// What a write changes, if it leaves the object as `after`.
pub fn of(key: &ObjectKey, write: &PlannedWrite, after: &Value) -> Vec<FieldChange> {
    if write.action == Action::Delete {
        return Vec::new();
    }
    let differ = Differ { is_secret: key.resource.is_secret(), secrecy: &write.secrecy, unknown: &write.unknown };
    let mut changes = Vec::new();
    differ.compare("", &write.before, after, &mut changes);
    changes
}

struct Differ<'a> {
    is_secret: bool,
    secrecy: &'a Secrecy,
    unknown: &'a [String],
}

impl Differ<'_> {
    /// Null stands for no object.
    fn compare(&self, path: &str, before: &Value, after: &Value, changes: &mut Vec<FieldChange>) {
        let sides = [before, after];
        // An update that has no status leaves the one that is there.
        if before == after || NOT_CONTENT.contains(&path) || (path == "/status" && after.is_null()) {
            return;
        }
        let keys: BTreeSet<&String> =
            sides.iter().filter_map(|side| side.as_object()).flat_map(|map| map.keys()).collect();
        if !keys.is_empty() && sides.iter().all(|side| side.is_object() || side.is_null()) {
            let shows_ownership =
                |key: &str| path.starts_with("/metadata/") && (labels::is_ownership(key) || key == labels::STAMP);
            for key in keys.into_iter().filter(|key| !shows_ownership(key)) {
                self.compare(&format!("{path}/{}", pointer::escape(key)), &before[key], &after[key], changes);
            }
            return;
        }
        // An annotation can hold a copy of the data, as kubectl's does.
        let is_masked = self.is_secret && path != "/type" && !path.starts_with("/metadata/labels");
        let is_unknown = self
            .unknown
            .iter()
            .any(|pointer| pointer.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/')));
        // Each object has a random value of its own, which would keep it from its group and may be a password.
        let [before, after] = [(before, MASK), (after, UNKNOWN)].map(|(value, if_unknown)| match value {
            Value::Null => None,
            _ if is_unknown => Some(if_unknown.into()),
            _ if is_masked || !self.secrecy.allows_value(value) => Some(MASK.into()),
            _ => Some(value.to_string()),
        });
        changes.push(FieldChange { path: self.secrecy.clear(Draft::path(path)).to_string(), before, after });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_content_is_shown_and_a_secrets_is_masked() {
        let before = json!({
            "metadata": {"uid": "1", "annotations": {labels::STAMP: "a"}},
            "data": {"a/b": "1", "c": "2"},
            "status": {"used": 1},
        });
        let after =
            json!({"metadata": {"annotations": {labels::STAMP: "b", "copy": "3"}}, "data": {"a/b": "3", "c": "2"}});
        let random = ["/data/a~1b".to_owned()];
        let cases: [(_, _, &[String], &[&str]); 5] = [
            (
                &before,
                false,
                &[],
                &["- /data/a~1b: \"1\"", "+ /data/a~1b: \"3\"", "+ /metadata/annotations/copy: \"3\""],
            ),
            (
                &before,
                false,
                &random,
                &["- /data/a~1b: ***", "+ /data/a~1b: (unknown)", "+ /metadata/annotations/copy: \"3\""],
            ),
            (&before, true, &[], &["- /data/a~1b: ***", "+ /data/a~1b: ***", "+ /metadata/annotations/copy: ***"]),
            (&Value::Null, true, &[], &["+ /data/a~1b: ***", "+ /data/c: ***", "+ /metadata/annotations/copy: ***"]),
            (&after, false, &[], &[]),
        ];
        for (before, is_secret, unknown, expected) in cases {
            let mut changes = Vec::new();
            Differ { is_secret, secrecy: &Secrecy::NONE, unknown }.compare("", before, &after, &mut changes);
            assert_eq!(changes.iter().flat_map(FieldChange::lines).collect::<Vec<_>>(), expected);
        }
    }
}
