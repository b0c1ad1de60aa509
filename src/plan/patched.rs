//! Whether a patched target needs a write, and with what body.

use serde_json::Value;

use super::platform;
use crate::{
    api::{
        object::{Digest, put, take},
        raw::{Raw, TooDeep},
        resource::Resource,
    },
    message::{Draft, draft},
};

const IDENTITY: [&[&str]; 5] =
    [&["apiVersion"], &["kind"], &["metadata", "name"], &["metadata", "namespace"], &["metadata", "uid"]];
const VERSION: &[&str] = &["metadata", "resourceVersion"];

/// The one subresource that is an object of another kind.
pub const SCALE: &str = "scale";

/// The target as a patch sees it.
pub fn read_target(raw: &Raw, resource: &Resource, subresource: &str) -> Result<Value, TooDeep> {
    if subresource == SCALE {
        raw.parse(&Resource::new("autoscaling/v1", "Scale", SCALE, true))
    } else {
        raw.parse(resource)
    }
}

fn at<'a>(object: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(object, |value, key| &value[*key])
}

/// The body of the update that makes `before` into `after`, if they differ.
pub fn update_for(resource: &Resource, before: &Value, mut after: Value) -> Result<Option<Value>, Draft> {
    if let Some(path) = IDENTITY.iter().find(|path| at(before, path) != at(&after, path)) {
        return Err(draft!["a patch cannot change ", Draft::words(path.join(".")), ": leave it out"]);
    }
    if after.get("stringData").is_some() {
        platform::normalise(resource, &mut after)?;
    }
    // Without it the update would overwrite whatever changed meanwhile.
    put(&mut after, VERSION, at(before, VERSION).clone());
    Ok(Some(after).filter(|after| after != before))
}

/// The same for an update's body and for the object that it became, unless the server added to it.
pub fn written_digest(object: &Value) -> u64 {
    let mut object = object.clone();
    take(&mut object, VERSION);
    take(&mut object, &["metadata", "generation"]);
    Digest::of(&object).short()
}

/// When a patch of ours last changed an object. That is forgotten once others have overwritten all that it set.
pub fn last_patched(raw: &Raw) -> Option<jiff::Timestamp> {
    let ours = raw.writers().iter().filter(|writer| writer.manager.as_deref() == Some(super::PATCH_MANAGER));
    ours.filter_map(|writer| Some(writer.time.as_ref()?.0)).max()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::resource::well_known;

    #[test]
    fn only_a_change_of_content_is_written_and_always_at_the_version_read() {
        let secret = |version: Value, rest: Value| {
            let mut object = rest;
            put(&mut object, &["type"], "Opaque".into());
            put(&mut object, &["metadata"], json!({"name": "s", "resourceVersion": version}));
            object
        };
        let before = secret("7".into(), json!({"data": {"a": "eA=="}}));
        let update = |after| update_for(&well_known::SECRET, &before, after);

        assert_eq!(update(secret("7".into(), json!({"data": {"a": "eA=="}, "stringData": {"a": "x"}}))), Ok(None));
        assert_eq!(update(secret(Value::Null, json!({}))), Ok(Some(secret("7".into(), json!({})))));
        assert_eq!(update(json!({})).unwrap_err().in_full(), "a patch cannot change metadata.name: leave it out");
    }
}
