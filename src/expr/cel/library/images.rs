//! Image references. Nothing here asks a registry.

use super::{Call, Function, global, method};
use crate::expr::Error;
use crate::expr::cel::val::{Opaque, Val};
use crate::expr::functions::Image;

/// Kyverno's CEL library names Docker Hub so, whatever default registry is configured.
const DOCKER_HUB: &str = "index.docker.io";

pub(super) const FUNCTIONS: &[Function] = &[
    global("image", 1..=1, to_image),
    global("isImage", 1..=1, |call| Ok(parse(call)?.is_some().into())),
    global("parseImageReference", 1..=1, to_image),
    method("containsDigest", 0..=0, |call| Ok((!image(call)?.digest.is_empty()).into())),
    method("digest", 0..=0, |call| call.text_result(&image(call)?.digest)),
    method("identifier", 0..=0, identifier),
    method("registry", 0..=0, |call| call.text_result(&image(call)?.registry)),
    method("repository", 0..=0, |call| call.text_result(&image(call)?.path)),
    method("tag", 0..=0, |call| call.text_result(&image(call)?.tag)),
];

fn parse(call: &Call<'_>) -> Result<Option<Image>, Error> {
    let text = call.string(0)?;
    call.budget.spend(text.len())?;
    Ok(Image::parse(text, DOCKER_HUB).map(|image| match image.registry.as_str() {
        DOCKER_HUB | "docker.io" => {
            let path = if image.path.contains('/') { image.path } else { format!("library/{}", image.path) };
            Image { registry: DOCKER_HUB.into(), path, ..image }
        }
        _ => image,
    }))
}

fn to_image(call: &Call<'_>) -> Result<Val, Error> {
    call.opaque_result(Opaque::Image(parse(call)?.ok_or_else(|| call.invalid(0, "an image reference"))?))
}

fn image<'c>(call: &Call<'c>) -> Result<&'c Image, Error> {
    if let Some(Opaque::Image(image)) = call.opaque(0) { Ok(image) } else { Err(call.wrong_type(0, "an image")) }
}

fn identifier(call: &Call<'_>) -> Result<Val, Error> {
    let Image { tag, digest, .. } = image(call)?;
    call.text_result(if digest.is_empty() { tag } else { digest })
}
