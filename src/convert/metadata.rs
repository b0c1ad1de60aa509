//! The names, labels and annotations of what is converted.

use serde_json::{Map, Value, json};

use crate::{
    api::{
        labels::LAST_APPLIED,
        object::{Digest, Object, put},
    },
    policy::is_of_gitops_tool,
};

pub const API_VERSION: &str = "policies.kyverno.io/v1";
/// A policy's name is a label's value on its downstreams.
const MAX_NAME: usize = 63;
const DIGEST_CHARACTERS: usize = 8;
/// These describe the classic document, and would be wrong on the new one.
const OUTDATED: [&str; 4] = [
    LAST_APPLIED,
    "kyverno.io/kyverno-version",
    "pod-policies.kyverno.io/autogen-controllers",
    "policies.kyverno.io/minversion",
];

pub fn carried_over(classic: &Value, name: &str) -> Value {
    let mut metadata = json!({"name": name});
    if !classic.meta("namespace").is_empty() {
        put(&mut metadata, &["namespace"], classic.meta("namespace").into());
    }
    for map in ["labels", "annotations"] {
        let kept = classic.entries(map).filter(|(key, _)| !OUTDATED.contains(key) && !is_of_gitops_tool(key));
        let kept: Map<_, _> = kept.map(|(key, value)| (key.to_owned(), value.into())).collect();
        if !kept.is_empty() {
            put(&mut metadata, &[map], kept.into());
        }
    }
    metadata
}

/// A name of several parts. A digest keeps it apart from others where it must be shortened or loses characters.
pub fn name_of(parts: &[&str]) -> String {
    let whole = parts.join("-");
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let name: String = whole.chars().map(plain).collect();
    if name == whole && name.len() <= MAX_NAME && !name.ends_with('-') {
        return name;
    }
    let start: String = name.chars().take(MAX_NAME - DIGEST_CHARACTERS - 1).collect();
    format!(
        "{}-{}",
        start.trim_end_matches('-'),
        Digest::of(&whole).hex().chars().take(DIGEST_CHARACTERS).collect::<String>()
    )
}
