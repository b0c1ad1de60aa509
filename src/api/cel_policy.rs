//! The CEL policies of `policies.kyverno.io`. Doc comments here become the CRDs' descriptions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::policy::Any;

/// What both kinds of CEL policy have.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Common {
    /// The objects that trigger the policy.
    pub match_constraints: Option<MatchResources>,
    /// All must hold for a trigger.
    pub match_conditions: Option<Vec<Named>>,
    /// Each is evaluated when first read, and may use earlier ones.
    pub variables: Option<Vec<Named>>,
    pub evaluation: Option<Evaluation>,
    pub audit_annotations: Option<Any>,
    pub webhook_configuration: Option<Any>,
}

/// What to generate for each trigger.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GeneratingSpec {
    #[serde(flatten)]
    pub common: Common,
    #[serde(default)]
    pub generate: Vec<Generation>,
    /// Write with server-side apply, so that fields added by others stay.
    pub use_server_side_apply: Option<bool>,
}

/// Exactly one of `expression` and `template`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Generation {
    /// Calls `generator.Apply`.
    pub expression: Option<String>,
    pub template: Option<YamlText>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct YamlText {
    /// One object in each document.
    pub value: String,
    /// With `cel`, each `(( expression ))` is evaluated. The default is `none`.
    pub interpolate: Option<Interpolation>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Interpolation {
    None,
    Cel,
}

/// Which existing objects to patch, and how.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MutatingSpec {
    #[serde(flatten)]
    pub common: Common,
    /// The targets. Without it, every object that `matchConstraints` describes is one.
    pub target_match_constraints: Option<TargetConstraints>,
    /// All must hold for a target.
    pub target_match_conditions: Option<Vec<Named>>,
    /// Each sees the result of the last as `object`.
    #[serde(default)]
    pub mutations: Vec<Mutation>,
    pub autogen: Option<Any>,
    pub failure_policy: Option<String>,
    pub reinvocation_policy: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TargetConstraints {
    /// Yields one object or a list of them. `resourceRules` then only names a subresource.
    pub expression: Option<String>,
    #[serde(flatten)]
    pub resources: MatchResources,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mutation {
    pub patch_type: PatchType,
    pub apply_configuration: Option<Expression>,
    pub json_patch: Option<Expression>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum PatchType {
    ApplyConfiguration,
    #[serde(rename = "JSONPatch")]
    JsonPatch,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Expression {
    pub expression: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Named {
    pub name: String,
    pub expression: String,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Evaluation {
    /// Keep what is generated in step with the policy, its trigger and its source, and undo edits to it.
    pub synchronize: Option<Switch>,
    /// Also serve triggers that are older than the policy.
    pub generate_existing: Option<Switch>,
    /// Whether downstreams stay when the policy is deleted. Unset, clones stay and the rest go.
    pub orphan_downstream_on_policy_delete: Option<Switch>,
    /// A MutatingPolicy does nothing here without it.
    pub mutate_existing: Option<Switch>,
    /// With false, the controller's own writes trigger the policy too.
    pub skip_background_requests: Option<bool>,
    /// Lets an ApplyConfiguration set atomic fields.
    pub use_server_side_apply: Option<bool>,
    pub admission: Option<Switch>,
    pub background: Option<Switch>,
    pub mode: Option<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Switch {
    pub enabled: Option<bool>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MatchResources {
    pub resource_rules: Option<Vec<ResourceRule>>,
    pub exclude_resource_rules: Option<Vec<ResourceRule>>,
    pub object_selector: Option<LabelSelector>,
    /// Tests the labels of the object's namespace, or of a Namespace itself.
    pub namespace_selector: Option<LabelSelector>,
    pub match_policy: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceRule {
    pub api_groups: Vec<String>,
    pub api_versions: Vec<String>,
    /// Plurals, perhaps with a subresource.
    pub resources: Vec<String>,
    pub resource_names: Vec<String>,
    /// `CREATE`, `UPDATE`, `DELETE`, `CONNECT` or `*`.
    pub operations: Vec<String>,
    /// `Cluster`, `Namespaced` or `*`.
    pub scope: Option<String>,
}

/// What some CEL policies leave alone, or allow.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CelExceptionSpec {
    pub policy_refs: Vec<PolicyReference>,
    /// Tested on a GeneratingPolicy's trigger, and on a MutatingPolicy's target.
    pub match_conditions: Option<Vec<Named>>,
    /// With these the policy runs, and reads them as `exceptions.allowedImages`.
    pub images: Option<Vec<String>>,
    /// With these the policy runs, and reads them as `exceptions.allowedValues`.
    pub allowed_values: Option<Vec<String>>,
    /// An RFC 3339 time after which it has no effect.
    pub expires_at: Option<String>,
    pub evaluation_mode: Option<String>,
    pub properties: Option<Any>,
    pub report_result: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PolicyReference {
    pub kind: String,
    pub name: String,
}

// The controller edits the status as JSON, to keep what Kyverno wrote there; these types only shape the CRDs.
#[cfg(test)]
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct CelStatus {
    #[serde(flatten)]
    pub health: super::health::Health,
    pub condition_status: Option<ConditionStatus>,
}

#[cfg(test)]
#[derive(Serialize, JsonSchema)]
pub struct ConditionStatus {
    /// The policy is valid and its watches are synced.
    pub ready: Option<bool>,
    /// What is failing, and why.
    pub message: Option<String>,
    #[serde(default)]
    pub conditions: Vec<k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition>,
}
