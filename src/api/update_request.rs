//! `UpdateRequest`, with the fields that Kyverno's CRD has and no others.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::policy::Any;

/// A record of work, or a request to look at a trigger again.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdateRequestSpec {
    /// `generate`, `mutate`, `cel-generate` or `cel-mutate`.
    #[serde(default)]
    pub request_type: String,
    /// The policy's name, or `namespace/name` for a namespaced one.
    pub policy: String,
    #[serde(default)]
    pub rule: String,
    /// The trigger.
    #[serde(default)]
    pub resource: Reference,
    /// One entry for each rule and trigger.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rule_context: Vec<RuleContext>,
    /// The admission request, or the deleted object, that caused the work.
    #[serde(default)]
    pub context: Any,
    #[serde(default)]
    pub delete_downstream: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub synchronize: Option<bool>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RuleContext {
    pub rule: String,
    pub trigger: Reference,
    pub delete_downstream: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub synchronize: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_restore: Option<bool>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Reference {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub api_version: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct UpdateRequestStatus {
    /// `Pending`, `Failed` or `Completed`.
    pub state: String,
    /// The progress of a roll-out, or the cause of a failure.
    pub message: String,
    pub retry_count: i64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub generated_resources: Vec<Reference>,
}

pub const GENERATE: &str = "generate";
pub const MUTATE: &str = "mutate";
pub const CEL_GENERATE: &str = "cel-generate";
pub const CEL_MUTATE: &str = "cel-mutate";
/// How the message of a roll-out starts whose cause is a new or edited policy.
pub const GENERATION: &str = "generation ";
pub const PENDING: &str = "Pending";
pub const FAILED: &str = "Failed";
pub const COMPLETED: &str = "Completed";

impl UpdateRequestSpec {
    /// How the message of a failure starts, so that a table needs no columns for the rule and the trigger.
    pub fn failure_prefix(&self) -> String {
        format!("rule {} for {}: ", self.rule, self.resource)
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = if self.kind.is_empty() { "trigger" } else { &self.kind };
        if self.name.is_empty() && !self.namespace.is_empty() {
            return write!(f, "{kind} in {}", self.namespace);
        }
        write!(f, "{kind} {}{}{}", self.namespace, if self.namespace.is_empty() { "" } else { "/" }, self.name)
    }
}
