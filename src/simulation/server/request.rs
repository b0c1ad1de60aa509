//! What a URI asks for, and the replies to it.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::{
    Key, Object,
    kinds::{Kind, Kinds, NAMESPACES},
};

#[derive(Debug, Clone)]
pub struct Request {
    pub(super) kind: Arc<Kind>,
    pub(super) version: String,
    pub namespace: String,
    pub name: String,
    pub is_status: bool,
    query: BTreeMap<String, String>,
}

impl Request {
    pub(super) fn parse(uri: &str, kinds: &Kinds) -> Result<Self, Reply> {
        let unknown = || Reply { code: 404, body: "404 page not found".into() };
        let (path, query) = uri.split_once('?').unwrap_or((uri, ""));
        let segments: Vec<&str> = path.split('/').skip(1).collect();
        let (group, version, rest) = match segments.as_slice() {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return Err(unknown()),
        };
        let (namespace, plural, rest) = match rest {
            [NAMESPACES, namespace, plural, rest @ ..] if *plural != "status" => (*namespace, *plural, rest),
            [plural, rest @ ..] => ("", *plural, rest),
            [] => return Err(unknown()),
        };
        let name = percent_encoding::percent_decode_str(rest.first().unwrap_or(&"")).decode_utf8_lossy();
        Ok(Self {
            kind: kinds.find(group, version, plural).ok_or_else(unknown)?.clone(),
            version: version.into(),
            namespace: namespace.into(),
            name: name.into(),
            is_status: rest.get(1) == Some(&"status"),
            query: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        })
    }

    /// Empty if it is not there.
    pub fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub fn resource(&self) -> &str {
        &self.kind.resource
    }

    pub(super) fn key(&self, name: &str) -> Key {
        Key { resource: self.kind.resource.clone(), namespace: self.namespace.clone(), name: name.into() }
    }

    pub(super) fn api_version(&self) -> String {
        if self.kind.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.kind.group, self.version) }
    }

    /// The object's JSON at the version that is asked for.
    pub(super) fn show(&self, object: &Object) -> String {
        format!(r#"{{"apiVersion":"{}","kind":"{}",{}"#, self.api_version(), self.kind.name, object.fields_text())
    }

    pub(super) fn selects(&self, object: &Object) -> bool {
        let field = |name: &str| match name {
            "metadata.name" => Some(object.key.name.as_str()),
            "metadata.namespace" => Some(object.key.namespace.as_str()),
            _ => object.value[name].as_str(),
        };
        (self.namespace.is_empty() || self.namespace == object.key.namespace)
            && holds(self.parameter("fieldSelector"), field)
            && holds(self.parameter("labelSelector"), |key| object.label(key))
    }

    /// A failure that names the object, as most do.
    pub(super) fn failure(&self, name: &str, code: u16, reason: &str, words: &str) -> Reply {
        let details = json!({"name": name, "group": self.kind.group, "kind": self.kind.plural});
        Reply::detailed(code, reason, &format!("{} {name:?} {words}", self.kind.resource), details)
    }
}

fn holds<'a>(selector: &str, value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
    let mut depth = 0;
    let mut terms = selector.split(|character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    });
    let is_in = |key, set: &str| set.trim_matches(['(', ')']).split(',').any(|member| value_of(key) == Some(member));
    terms.all(|term| {
        if let Some((key, set)) = term.split_once(" notin ").or_else(|| term.split_once("!=")) {
            !is_in(key, set)
        } else if let Some((key, set)) = term.split_once(" in ").or_else(|| term.split_once('=')) {
            is_in(key, set)
        } else if let Some(key) = term.strip_prefix('!') {
            value_of(key).is_none()
        } else {
            term.is_empty() || value_of(term).is_some()
        }
    })
}

#[derive(Debug, Clone)]
pub struct Reply {
    pub code: u16,
    pub body: String,
}

impl Reply {
    pub(super) fn ok(body: String) -> Self {
        Self { code: 200, body }
    }

    pub fn failure(code: u16, reason: &str, message: &str) -> Self {
        Self::detailed(code, reason, message, json!({}))
    }

    pub(super) fn detailed(code: u16, reason: &str, message: &str, details: Value) -> Self {
        let status = json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure",
            "code": code, "reason": reason, "message": message, "details": details,
        });
        Self { code, body: status.to_string() }
    }

    pub(super) fn quoting(self, request: &str) -> Self {
        let mut status = self.json();
        let Some(message) = status["message"].as_str() else { return self };
        status["message"] = format!("{message}: {request}").into();
        Self { body: status.to_string(), ..self }
    }

    /// A string if the body is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| self.body.as_str().into())
    }
}
