//! Keeps Secret data out of the server's complaints, which quote the values that they refuse.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use regex::Regex;
use serde_json::Value;

use crate::{api::resource::ObjectKey, plan::Desired};

const MASK: &str = "(hidden)";
/// Shorter values would match ordinary words.
const SHORTEST_SECRET: usize = 4;

pub fn redact_write(message: String, desired: &Desired) -> String {
    mask(message, desired.secret_values(), &desired.key.name)
}

pub fn redact_patch(message: String, key: &ObjectKey, body: &Value) -> String {
    let data = body["data"].as_object().filter(|_| key.resource.is_secret());
    mask(message, data.into_iter().flatten().filter_map(|(_, value)| value.as_str()), &key.name)
}

fn mask<'a>(mut message: String, encoded_values: impl Iterator<Item = &'a str>, own_name: &str) -> String {
    static QUOTED: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"(value: |parsing )"((?:[^"\\]|\\.)*)""#).ok());
    for encoded in encoded_values {
        let plain = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        for secret in [encoded].into_iter().chain(plain.as_deref()).filter(|secret| secret.len() >= SHORTEST_SECRET) {
            message = message.replace(secret, MASK);
        }
    }
    let Some(quoted) = QUOTED.as_ref() else { return MASK.into() };
    let hide = |found: &regex::Captures<'_>| {
        let (whole, [lead, value]) = found.extract();
        if value == own_name { whole.to_owned() } else { format!("{lead}{MASK}") }
    };
    quoted.replace_all(&message, hide).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hides_values_and_keeps_the_complaint() {
        let cases = [
            ("denied: hunter2 and aHVudGVyMg== are weak", "denied: (hidden) and (hidden) are weak"),
            (r#"labels: Invalid value: "a \"b\" c": too odd"#, "labels: Invalid value: (hidden): too odd"),
            (r#"metadata.name: Invalid value: "Bad_Name": no"#, r#"metadata.name: Invalid value: "Bad_Name": no"#),
        ];
        for (message, expected) in cases {
            assert_eq!(mask(message.into(), ["aHVudGVyMg=="].into_iter(), "Bad_Name"), expected);
        }
    }
}
