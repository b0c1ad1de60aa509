//! What someone with kubectl can do to any object of a simulated cluster.

use std::sync::Arc;

use serde_json::Value;

use super::{
    cluster::Cluster,
    server::{Key, Object, Reply},
};

/// A call whose object is missing is answered with 404, and does nothing.
pub struct Kubectl<'a>(pub &'a Cluster);

fn collection(resource: &str, namespace: &str) -> String {
    let (plural, prefix) = match resource.split_once('.') {
        None => (resource, "/api/v1".to_owned()),
        Some((plural @ ("policyexceptions" | "updaterequests"), "kyverno.io")) => {
            (plural, "/apis/kyverno.io/v2".to_owned())
        }
        Some((plural, group @ "policies.kyverno.io")) => (plural, format!("/apis/{group}/v1beta1")),
        Some((plural, group)) => (plural, format!("/apis/{group}/v1")),
    };
    if namespace.is_empty() {
        format!("{prefix}/{plural}")
    } else {
        format!("{prefix}/namespaces/{namespace}/{plural}")
    }
}

fn path(key: &Key) -> String {
    format!("{}/{}", collection(&key.resource, &key.namespace), key.name)
}

impl Kubectl<'_> {
    pub fn get(&self, key: &Key) -> Option<Arc<Object>> {
        self.0.plane().server.store.get(key).cloned()
    }

    pub fn select(&self, which: impl Fn(&Object) -> bool) -> Vec<Arc<Object>> {
        self.0.plane().server.store.everything().filter(|object| which(object)).cloned().collect()
    }

    pub fn create(&self, key: &Key, mut body: Value) -> Reply {
        body["metadata"]["name"] = key.name.as_str().into();
        self.0.call("POST", &collection(&key.resource, &key.namespace), &body)
    }

    pub fn replace(&self, key: &Key, body: &Value) -> Reply {
        self.0.call("PUT", &path(key), body)
    }

    pub fn patch(&self, key: &Key, patch: Value) -> Reply {
        self.0.call("PATCH", &path(key), &patch)
    }

    pub fn patch_status(&self, key: &Key, status: Value) -> Reply {
        self.0.call("PATCH", &format!("{}/status", path(key)), &serde_json::json!({"status": status}))
    }

    pub fn create_or_patch(&self, key: &Key, body: Value) -> Reply {
        if self.get(key).is_some() { self.patch(key, body) } else { self.create(key, body) }
    }

    pub fn delete(&self, key: &Key) -> Reply {
        self.0.call("DELETE", &path(key), &Value::Null)
    }
}
