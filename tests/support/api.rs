//! A blocking JSON client with an administrator's rights.

use anyhow::Result;
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::Request;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::kinds::{Address, Kind};
use super::wait::{PATIENCE, eventually, poll};

pub const JSON: &str = "application/json";
pub const JSON_PATCH: &str = "application/json-patch+json";
pub const MERGE_PATCH: &str = "application/merge-patch+json";

#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    /// A string if the body is not JSON.
    pub body: Value,
}

impl Reply {
    #[track_caller]
    pub fn accepted(self) -> Value {
        assert!(self.code < 300, "the API server answered {}: {}", self.code, self.body);
        self.body
    }
}

#[derive(Clone)]
pub struct Api {
    agent: Agent,
    server: String,
    token: String,
}

impl Api {
    pub fn new(server: &str, authority_pem: &str, token: &str) -> Result<Self> {
        super::install_tls_provider();
        let roots = RootCerts::new_with_certs(&[Certificate::from_pem(authority_pem.as_bytes())?]);
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(roots).build())
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(PATIENCE));
        Ok(Self { agent: config.build().into(), server: server.into(), token: token.into() })
    }

    /// The same client under another identity.
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.into(), ..self.clone() }
    }

    /// Fails only if no answer came.
    pub fn try_send(&self, method: &str, path: &str, body: Option<(&str, &Value)>) -> Result<Reply> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.server))
            .header("Authorization", format!("Bearer {}", self.token));
        let mut response = match body {
            Some((media_type, body)) => {
                self.agent.run(request.header("Content-Type", media_type).body(body.to_string())?)?
            }
            None => self.agent.run(request.body(())?)?,
        };
        let text = response.body_mut().with_config().limit(u64::MAX).read_to_string()?;
        Ok(Reply { code: response.status().as_u16(), body: serde_json::from_str(&text).unwrap_or(text.into()) })
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: Option<(&str, &Value)>) -> Reply {
        match self.try_send(method, path, body) {
            Ok(reply) => reply,
            Err(error) => panic!("{method} {path}: {error:#}"),
        }
    }

    #[track_caller]
    pub fn get(&self, object: &Address) -> Option<Value> {
        let reply = self.send("GET", &object.path(), None);
        if reply.code == 404 { None } else { Some(reply.accepted()) }
    }

    #[track_caller]
    pub fn exists(&self, object: &Address) -> bool {
        self.get(object).is_some()
    }

    /// The value at a JSON pointer, or null. The object must exist.
    #[track_caller]
    pub fn field(&self, object: &Address, pointer: &str) -> Value {
        self.send("GET", &object.path(), None).accepted().pointer(pointer).cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn uid(&self, object: &Address) -> Value {
        self.field(object, "/metadata/uid")
    }

    #[track_caller]
    pub fn list(&self, kind: Kind, namespace: &str) -> Vec<Value> {
        match self.send("GET", &kind.path(namespace), None).accepted()["items"].take() {
            Value::Array(items) => items,
            _ => Vec::new(),
        }
    }

    /// Creates `body` under the identity of `object`. `query` is empty or starts with `?`.
    #[track_caller]
    pub fn try_create(&self, object: &Address, query: &str, mut body: Value) -> Reply {
        body["apiVersion"] = json!(object.kind.api_version);
        body["kind"] = json!(object.kind.name);
        body["metadata"]["name"] = json!(object.name);
        self.send("POST", &format!("{}{query}", object.kind.path(&object.namespace)), Some((JSON, &body)))
    }

    /// Strict, so that a field which the schema would prune fails the test that misspelt it.
    #[track_caller]
    pub fn create(&self, object: &Address, body: Value) -> Value {
        self.try_create(object, "?fieldValidation=Strict", body).accepted()
    }

    /// Applies a JSON merge patch.
    #[track_caller]
    pub fn patch(&self, object: &Address, patch: Value) -> Value {
        self.patch_as("admin", object, patch)
    }

    #[track_caller]
    pub fn patch_as(&self, field_manager: &str, object: &Address, patch: Value) -> Value {
        let path = format!("{}?fieldManager={field_manager}", object.path());
        self.send("PATCH", &path, Some((MERGE_PATCH, &patch))).accepted()
    }

    #[track_caller]
    pub fn patch_status(&self, object: &Address, status: Value) -> Value {
        let path = format!("{}/status", object.path());
        self.send("PATCH", &path, Some((MERGE_PATCH, &json!({"status": status})))).accepted()
    }

    #[track_caller]
    pub fn delete(&self, object: &Address) {
        self.send("DELETE", &object.path(), None).accepted();
    }

    #[track_caller]
    pub fn await_object(&self, object: &Address) -> Value {
        let Some(found) = poll(PATIENCE, || self.get(object)) else { panic!("{object} never appeared") };
        found
    }

    #[track_caller]
    pub fn await_gone(&self, object: &Address) {
        eventually(&format!("{object} is gone"), || !self.exists(object));
    }

    /// Waits until the object exists and has `wanted` at a JSON pointer. Null stands for an absent field.
    #[track_caller]
    pub fn await_field(&self, object: &Address, pointer: &str, wanted: impl Into<Value>) {
        let wanted = Some(wanted.into());
        let mut seen = None;
        poll(PATIENCE, || {
            seen = self.get(object).map(|found| found.pointer(pointer).cloned().unwrap_or_default());
            (seen == wanted).then_some(())
        });
        assert_eq!(seen, wanted, "{pointer} of {object}, after {PATIENCE:?}");
    }
}
