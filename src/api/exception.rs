//! `PolicyException`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::policy::{Any, MatchBlock};

/// Triggers that some rules leave alone.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExceptionSpec {
    pub exceptions: Vec<ExceptedRules>,
    pub r#match: MatchBlock,
    pub conditions: Option<Any>,
    pub background: Option<bool>,
    pub pod_security: Option<Any>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExceptedRules {
    /// A ClusterPolicy's name, or `namespace/name` for a Policy.
    pub policy_name: String,
    /// May use `*` and `?`.
    pub rule_names: Vec<String>,
}
