//! `GlobalContextEntry`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::policy::ApiCall;

/// Data that cluster policies share: exactly one of `kubernetesResource` and `apiCall`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GlobalContextSpec {
    pub kubernetes_resource: Option<KubernetesResource>,
    pub api_call: Option<RepeatedCall>,
    /// Named parts of the data, read as `entry.projection`.
    pub projections: Option<Vec<GlobalProjection>>,
}

/// A list of objects, kept current by a watch.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct KubernetesResource {
    pub group: Option<String>,
    pub version: String,
    /// The plural, such as `deployments`.
    pub resource: String,
    /// Empty means all.
    pub namespace: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepeatedCall {
    /// Such as `30s`. The default is `10m`.
    pub refresh_interval: Option<String>,
    /// Has no effect: a failed call is retried for as long as a rule needs it.
    pub retry_limit: Option<i64>,
    #[serde(flatten)]
    pub call: ApiCall,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GlobalProjection {
    pub name: String,
    pub jmes_path: String,
}
