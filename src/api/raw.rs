//! An object as it came off the wire: its JSON text, and the metadata that every reader needs.
//!
//! Parsing the rest is left to each reader, so that one object nested too deep cannot fail a whole list.

use std::{collections::BTreeMap, fmt, ops::Range, sync::OnceLock};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Deserializer, de::DeserializeOwned, de::Error as _};
use serde_json::{Value, value::RawValue};

use super::{
    identity::Version,
    object::{put, take},
    resource::Resource,
};

type TextMap = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Raw {
    json: Box<RawValue>,
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    generation: i64,
    created: i64,
    deleted: Option<i64>,
    labels: Part<TextMap>,
    annotations: Part<TextMap>,
    managed_fields: Part<Vec<Writer>>,
}

/// A field that is parsed when it is first read. Every write comes back twice, and the second time only its version is read.
#[derive(Clone)]
struct Part<T> {
    /// Where it is in the object's text.
    span: Option<Range<usize>>,
    parsed: OnceLock<T>,
}

impl<T: DeserializeOwned + Default> Part<T> {
    /// `field` is a slice of `json`.
    fn locate(field: Option<&RawValue>, json: &str) -> Self {
        let span = field.map(RawValue::get).and_then(|text| {
            let start = text.as_ptr().addr().checked_sub(json.as_ptr().addr())?;
            Some(start..start + text.len())
        });
        Self { span, parsed: OnceLock::new() }
    }

    fn parse<As: DeserializeOwned + Default>(&self, json: &str) -> As {
        let text = self.span.clone().and_then(|span| json.get(span));
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    fn get(&self, json: &str) -> &T {
        self.parsed.get_or_init(|| self.parse(json))
    }
}

/// An entry of `managedFields`, without the fields that it owns.
#[derive(Clone, Deserialize)]
pub struct Writer {
    pub manager: Option<String>,
    pub subresource: Option<String>,
    pub time: Option<Time>,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("it is nested more than 127 levels deep, which is past what can be read")]
pub struct TooDeep;

impl Raw {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn uid(&self) -> &str {
        &self.uid
    }

    pub fn resource_version(&self) -> &str {
        &self.resource_version
    }

    /// The resourceVersion as a number that orders writes; zero from a server whose versions are not numbers.
    pub fn version(&self) -> Version {
        Version::parse(self.resource_version())
    }

    pub fn generation(&self) -> i64 {
        self.generation
    }

    /// Seconds since the epoch.
    pub fn created(&self) -> i64 {
        self.created
    }

    /// When its deletion was asked for, in seconds since the epoch.
    pub fn deleted(&self) -> Option<i64> {
        self.deleted
    }

    pub fn is_terminating(&self) -> bool {
        self.deleted.is_some()
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        self.entries("labels")
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(self.json()).get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(self.json()).get(key).map(String::as_str)
    }

    pub fn writers(&self) -> &[Writer] {
        self.managed_fields.get(self.json())
    }

    pub fn json(&self) -> &str {
        self.json.get()
    }

    /// The object as policies see it: with the `apiVersion` and `kind` that list items lack, without `managedFields`.
    pub fn parse(&self, resource: &Resource) -> Result<Value, TooDeep> {
        let mut object = self.parse_without([&self.managed_fields.span])?;
        take(&mut object, &["metadata", "managedFields"]);
        put(&mut object, &["apiVersion"], resource.api_version().into());
        put(&mut object, &["kind"], resource.kind.as_str().into());
        Ok(object)
    }

    /// The object with null for its labels, annotations and `managedFields`, which have methods of their own.
    pub fn parse_bare(&self) -> Result<Value, TooDeep> {
        self.parse_without([&self.labels.span, &self.annotations.span, &self.managed_fields.span])
    }

    fn parse_without<const N: usize>(&self, mut spans: [&Option<Range<usize>>; N]) -> Result<Value, TooDeep> {
        spans.sort_by_key(|span| span.as_ref().map(|span| span.start));
        let mut text = self.json().to_owned();
        spans.into_iter().flatten().rev().for_each(|span| text.replace_range(span.clone(), "null"));
        serde_json::from_str(&text).map_err(|_| TooDeep)
    }

    pub fn managed_fields(&self) -> Value {
        self.managed_fields.parse(self.json())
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
        let [name, namespace, uid] =
            [self.name(), self.namespace(), self.uid()].map(|text| Some(text).filter(|text| !text.is_empty()));
        serde_json::json!({"metadata": {
            "name": name, "namespace": namespace, "uid": uid,
            "labels": self.labels.parse::<Value>(self.json()), "annotations": self.annotations.parse::<Value>(self.json()),
        }})
    }

    /// `map` is `labels` or `annotations`.
    pub fn entries(&self, map: &str) -> impl Iterator<Item = (&str, &str)> + Clone {
        let part = if map == "labels" { &self.labels } else { &self.annotations };
        part.get(self.json()).iter().map(|(key, value)| (key.as_str(), value.as_str()))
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
    #[serde(borrow)]
    labels: Option<&'a RawValue>,
    #[serde(borrow)]
    annotations: Option<&'a RawValue>,
    #[serde(borrow)]
    managed_fields: Option<&'a RawValue>,
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Envelope { metadata } = serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        Ok(Self {
            name: metadata.name.unwrap_or_default(),
            namespace: metadata.namespace.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            created: metadata.creation_timestamp.map_or(0, |time| time.0.as_second()),
            deleted: metadata.deletion_timestamp.map(|time| time.0.as_second()),
            labels: Part::locate(metadata.labels, json.get()),
            annotations: Part::locate(metadata.annotations, json.get()),
            managed_fields: Part::locate(metadata.managed_fields, json.get()),
            json,
        })
    }
}

/// Names the object only: its text may be a Secret's.
impl fmt::Debug for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Raw").field(&self.namespace).field(&self.name).finish()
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
    fn the_bare_object_keeps_the_rest_of_its_metadata() {
        let text = r#"{"metadata":{"labels":{"a":"é"},"finalizers":["f"],"annotations":{"b":"\""}},"spec":1}"#;
        let raw: Raw = serde_json::from_str(text).unwrap();
        let expected = r#"{"metadata":{"annotations":null,"finalizers":["f"],"labels":null},"spec":1}"#;
        assert_eq!(raw.parse_bare().unwrap().to_string(), expected);
        assert_eq!((raw.label("a"), raw.annotation("b")), (Some("é"), Some("\"")));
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
