//! An object as it came off the wire: its JSON text, and the metadata that every reader needs.
//!
//! Parsing the rest is left to each reader, so that one object nested too deep cannot fail a whole list.

use std::{fmt, ops::Range};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta, Time};
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::{Value, value::RawValue};

use super::{
    identity::Version,
    object::{put, take},
    resource::Resource,
};

#[derive(Clone)]
pub struct Raw {
    json: Box<RawValue>,
    meta: ObjectMeta,
    /// Where `managedFields` is in the text. It is most of the cost of parsing a small object.
    managed_fields: Option<Range<usize>>,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("it is nested more than 127 levels deep, which is past what can be read")]
pub struct TooDeep;

impl Raw {
    pub fn name(&self) -> &str {
        self.meta.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.meta.namespace.as_deref().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.meta.uid.as_deref().unwrap_or_default()
    }

    pub fn resource_version(&self) -> &str {
        self.meta.resource_version.as_deref().unwrap_or_default()
    }

    /// The resourceVersion as a number that orders writes; zero from a server whose versions are not numbers.
    pub fn version(&self) -> Version {
        Version::parse(self.resource_version())
    }

    pub fn generation(&self) -> i64 {
        self.meta.generation.unwrap_or_default()
    }

    /// Seconds since the epoch.
    pub fn created(&self) -> i64 {
        self.meta.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second())
    }

    /// When its deletion was asked for, in seconds since the epoch.
    pub fn deleted(&self) -> Option<i64> {
        self.meta.deletion_timestamp.as_ref().map(|time| time.0.as_second())
    }

    pub fn is_terminating(&self) -> bool {
        self.meta.deletion_timestamp.is_some()
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        self.meta.labels.iter().flatten().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.meta.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.meta.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// Who wrote when, without the fields that each wrote.
    pub fn writers(&self) -> &[ManagedFieldsEntry] {
        self.meta.managed_fields.as_deref().unwrap_or_default()
    }

    pub fn json(&self) -> &str {
        self.json.get()
    }

    /// The object as policies see it: with the `apiVersion` and `kind` that list items lack, without `managedFields`.
    pub fn parse(&self, resource: &Resource) -> Result<Value, TooDeep> {
        let text = self.json();
        let around = |span: &Range<usize>| Some([text.get(..span.start)?, "null", text.get(span.end..)?].concat());
        let trimmed = self.managed_fields.as_ref().and_then(around);
        let mut object = serde_json::from_str(trimmed.as_deref().unwrap_or(text)).map_err(|_| TooDeep)?;
        take(&mut object, &["metadata", "managedFields"]);
        put(&mut object, &["apiVersion"], resource.api_version().into());
        put(&mut object, &["kind"], resource.kind.as_str().into());
        Ok(object)
    }

    pub fn managed_fields(&self) -> Value {
        let text = self.managed_fields.clone().and_then(|span| self.json().get(span));
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// The status alone, which can be read even where the rest is too deep.
    pub fn status(&self) -> Option<Value> {
        #[derive(Deserialize)]
        struct OnlyStatus {
            status: Option<Value>,
        }
        serde_json::from_str::<OnlyStatus>(self.json()).ok()?.status
    }

    /// What can still be said of an object that is too deep to parse.
    pub fn outline(&self) -> Value {
        let meta = &self.meta;
        serde_json::json!({"metadata": {
            "name": meta.name, "namespace": meta.namespace, "uid": meta.uid,
            "labels": meta.labels, "annotations": meta.annotations,
        }})
    }
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(default, borrow)]
    metadata: ShallowMeta<'a>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ShallowMeta<'a> {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    labels: Option<std::collections::BTreeMap<String, String>>,
    annotations: Option<std::collections::BTreeMap<String, String>>,
    #[serde(borrow)]
    managed_fields: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Writer {
    manager: Option<String>,
    subresource: Option<String>,
    time: Option<Time>,
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Envelope { metadata } = serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        let managed = metadata.managed_fields.map(RawValue::get);
        let writers: Option<Vec<Writer>> = managed.map(serde_json::from_str).transpose().map_err(D::Error::custom)?;
        let managed_fields = managed.and_then(|text| {
            let start = text.as_ptr().addr().checked_sub(json.get().as_ptr().addr())?;
            Some(start..start + text.len())
        });
        let entry = |Writer { manager, subresource, time }| ManagedFieldsEntry {
            manager,
            subresource,
            time,
            ..Default::default()
        };
        let meta = ObjectMeta {
            name: metadata.name,
            namespace: metadata.namespace,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            generation: metadata.generation,
            creation_timestamp: metadata.creation_timestamp,
            deletion_timestamp: metadata.deletion_timestamp,
            labels: metadata.labels,
            annotations: metadata.annotations,
            managed_fields: writers.map(|writers| writers.into_iter().map(entry).collect()),
            ..Default::default()
        };
        Ok(Self { json, meta, managed_fields })
    }
}

/// Names the object only: its text may be a Secret's.
impl fmt::Debug for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Raw").field(&self.meta.namespace).field(&self.meta.name).finish()
    }
}

#[cfg(test)]
impl From<&Value> for Raw {
    fn from(object: &Value) -> Self {
        serde_json::from_str(&object.to_string()).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::resource::well_known;

    #[test]
    fn an_object_too_deep_to_parse_still_has_its_metadata() {
        let deep = format!("{}1{}", r#"{"a":"#.repeat(200), "}".repeat(200));
        let text = format!(r#"{{"metadata":{{"name":"x","managedFields":[{{"fieldsV1":{deep}}}]}},"spec":{deep}}}"#);
        let raw: Raw = serde_json::from_str(&text).unwrap();
        assert_eq!(raw.name(), "x");
        assert!(raw.parse(&well_known::CONFIG_MAP).is_err());
    }

    #[test]
    fn managed_fields_are_parsed_apart() {
        let text = r#"{"data":{"é":"managedFields"},"metadata":{"managedFields":[{"manager":"m"}],"name":"x"}}"#;
        let raw: Raw = serde_json::from_str(text).unwrap();
        let expected = r#"{"apiVersion":"v1","data":{"é":"managedFields"},"kind":"ConfigMap","metadata":{"name":"x"}}"#;
        assert_eq!(raw.parse(&well_known::CONFIG_MAP).unwrap().to_string(), expected);
        assert_eq!(raw.managed_fields()[0]["manager"], "m");
    }
}
