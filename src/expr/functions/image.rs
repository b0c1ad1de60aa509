use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{Call, Function};
use crate::expr::Error;

pub(super) const FUNCTIONS: &[Function] = &[Function::new("image_normalize", 1, image_normalize)];

const MAX_PATH_BYTES: usize = 255;
const DEFAULT_TAG: &str = "latest";

/// An OCI image reference that names its registry.
static REFERENCE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let label = "[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?";
    let registry = format!(r"(?:{label}(?:\.{label})*|\[[a-fA-F0-9:]+\])(?::[0-9]+)?");
    let component = "[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*";
    let tag = "[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,127}";
    let digest = "sha256:[a-f0-9]{64}|sha384:[a-f0-9]{96}|sha512:[a-f0-9]{128}";
    Regex::new(&format!("^({registry})/({component}(?:/{component})*)(?::({tag}))?(?:@({digest}))?$")).ok()
});

#[derive(Debug, PartialEq)]
pub(in crate::expr) struct Image {
    pub registry: String,
    pub path: String,
    /// Empty only beside a digest.
    pub tag: String,
    /// Empty if the reference has none.
    pub digest: String,
}

impl Image {
    pub fn parse(image: &str, default_registry: &str) -> Option<Self> {
        let is_registry =
            |first: &str| first == "localhost" || first.contains(|c: char| c == '.' || c == ':' || c.is_uppercase());
        let names_registry = image.split_once('/').is_some_and(|(first, _)| is_registry(first));
        let full = if names_registry { image.to_owned() } else { format!("{default_registry}/{image}") };
        let parts = REFERENCE.as_ref()?.captures(&full)?;
        let part = |group| parts.get(group).map(|found| found.as_str());
        let digest = part(4).unwrap_or_default();
        Some(Self {
            registry: part(1)?.into(),
            path: part(2).filter(|path| path.len() <= MAX_PATH_BYTES)?.into(),
            tag: part(3).unwrap_or(if digest.is_empty() { DEFAULT_TAG } else { "" }).into(),
            digest: digest.into(),
        })
    }

    /// The digest wins over the tag.
    pub fn reference(&self) -> String {
        if self.digest.is_empty() {
            self.reference_with_tag()
        } else {
            format!("{}/{}@{}", self.registry, self.path, self.digest)
        }
    }

    fn reference_with_tag(&self) -> String {
        format!("{}/{}:{}", self.registry, self.path, self.tag)
    }
}

/// The parts of an image reference as the `images` variable has them. `None` if it is not a valid reference.
pub fn describe_image(reference: &str, default_registry: &str) -> Option<Value> {
    let image = Image::parse(reference, default_registry)?;
    let parts = [
        ("name", image.path.rsplit('/').next()?.to_owned()),
        ("reference", image.reference()),
        ("referenceWithTag", image.reference_with_tag()),
        ("registry", image.registry),
        ("path", image.path),
        ("tag", image.tag),
        ("digest", image.digest),
    ];
    Some(parts.into_iter().filter(|(_, part)| !part.is_empty()).collect())
}

fn image_normalize(call: &Call<'_>) -> Result<Value, Error> {
    call.budget.spend(call.string(0)?.len())?;
    let image = call.parsed(0, "an image reference", |image| Image::parse(image, call.scope.default_registry()))?;
    call.text_result(&image.reference())
}
