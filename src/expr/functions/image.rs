use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{Call, Function};
use crate::expr::Error;

pub(super) const FUNCTIONS: &[Function] = &[Function::new("image_normalize", 1, image_normalize)];

const MAX_PATH_BYTES: usize = 255;

/// An OCI image reference that names its registry.
static REFERENCE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let label = "[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?";
    let registry = format!(r"(?:{label}(?:\.{label})*|\[[a-fA-F0-9:]+\])(?::[0-9]+)?");
    let component = "[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*";
    let tag = "[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,127}";
    let digest = "sha256:[a-f0-9]{64}|sha384:[a-f0-9]{96}|sha512:[a-f0-9]{128}";
    Regex::new(&format!("^({registry})/({component}(?:/{component})*)(?::({tag}))?(?:@({digest}))?$")).ok()
});

fn image_normalize(call: &Call<'_>) -> Result<Value, Error> {
    call.budget.spend(call.string(0)?.len())?;
    call.text_result(&call.parsed(0, "an image reference", |image| normalize(image, call.scope.default_registry()))?)
}

fn normalize(image: &str, default_registry: &str) -> Option<String> {
    let is_registry =
        |first: &str| first == "localhost" || first.contains(|c: char| c == '.' || c == ':' || c.is_uppercase());
    let names_registry = image.split_once('/').is_some_and(|(first, _)| is_registry(first));
    let full = if names_registry { image.to_owned() } else { format!("{default_registry}/{image}") };
    let parts = REFERENCE.as_ref()?.captures(&full)?;
    let part = |group| parts.get(group).map(|found| found.as_str());
    let (registry, path) = (part(1)?, part(2).filter(|path| path.len() <= MAX_PATH_BYTES)?);
    Some(match part(4) {
        Some(digest) => format!("{registry}/{path}@{digest}"),
        None => format!("{registry}/{path}:{}", part(3).unwrap_or("latest")),
    })
}
