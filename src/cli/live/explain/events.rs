//! The controller's Warnings in one namespace. They tell of each failure there, also of one that has no record.

use serde::Serialize;
use serde_json::Value;

use crate::{
    api::{
        resource::{ObjectKey, Resource},
        selection::Selection,
    },
    cluster::{ApiError, Client},
    policy::RuleId,
};

#[derive(Serialize)]
pub struct Warning {
    pub time: String,
    pub kind: String,
    pub name: String,
    pub message: String,
}

impl Warning {
    pub fn regards(&self, key: &ObjectKey) -> bool {
        self.kind == key.resource.kind && *self.name == *key.name
    }

    /// The cause, if it tells of a failure of this rule.
    pub fn cause_for(&self, rule: &RuleId) -> Option<&str> {
        self.message.strip_prefix(&format!("policy {rule} error: "))
    }
}

/// Where the Events about an object are.
pub fn namespace_of(key: &ObjectKey) -> &str {
    if key.resource.is_namespace() { &key.name } else { &key.namespace }
}

/// The latest comes first.
pub async fn list(client: &Client, namespace: &str) -> Result<Vec<Warning>, ApiError> {
    if namespace.is_empty() {
        return Ok(Vec::new());
    }
    // The role `view` has always covered Events in the core group.
    let kind = Resource::new("v1", "Event", "events", true);
    let selection = Selection { fields: "reason=PolicyError".into(), ..Selection::all(&kind).within(namespace) };
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let read = |event: Value| Warning {
        time: text(&event["eventTime"]),
        kind: text(&event["involvedObject"]["kind"]),
        name: text(&event["involvedObject"]["name"]),
        message: text(&event["message"]),
    };
    let mut warnings: Vec<_> =
        client.read(&selection).await?.iter().filter_map(|raw| raw.parse(&kind).ok()).map(read).collect();
    warnings.sort_by(|one, other| other.time.cmp(&one.time));
    Ok(warnings)
}
