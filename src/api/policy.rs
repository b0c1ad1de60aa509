//! `ClusterPolicy` and `Policy`. Doc comments here become the CRD's descriptions.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Any JSON, stored without pruning.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Any(pub Value);

impl JsonSchema for Any {
    fn schema_name() -> Cow<'static, str> {
        "Any".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-preserve-unknown-fields": true})
    }
}

/// What the policy does.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicySpec {
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub rules: Vec<Rule>,
    /// With `One`, only the first generate rule, and the first mutate rule, that applies to a trigger runs. The default is `All`.
    pub apply_rules: Option<ApplyRules>,
    /// The default for each rule's `generate.generateExisting`.
    pub generate_existing: Option<bool>,
    /// An old spelling of `generateExisting`.
    pub generate_existing_on_policy_update: Option<bool>,
    /// Write with server-side apply, so that fields added by others stay.
    pub use_server_side_apply: Option<bool>,
    /// Must not be false in a policy that generates or has targets.
    pub admission: Option<bool>,
    pub webhook_configuration: Option<Any>,
    pub background: Option<bool>,
    pub emit_warning: Option<bool>,
    pub failure_policy: Option<String>,
    /// The default for each rule's `mutate.mutateExistingOnPolicyUpdate`.
    pub mutate_existing_on_policy_update: Option<bool>,
    pub schema_validation: Option<bool>,
    pub validation_failure_action: Option<String>,
    pub validation_failure_action_overrides: Option<Any>,
    pub webhook_timeout_seconds: Option<i32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ApplyRules {
    All,
    One,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    /// Unique within the policy.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// The objects that trigger the rule.
    pub r#match: MatchBlock,
    /// Objects that do not, although they match.
    pub exclude: Option<MatchBlock>,
    /// Variables for the rule's expressions.
    pub context: Option<Vec<ContextEntry>>,
    /// Conditions under `any` and `all`, or a list that must all hold.
    pub preconditions: Option<Any>,
    /// With false, objects that the controller generated trigger the rule too. The default is true.
    pub skip_background_requests: Option<bool>,
    pub generate: Option<Generate>,
    pub cel_preconditions: Option<Any>,
    pub image_extractors: Option<Any>,
    /// With `targets`, patches those existing objects when a trigger changes.
    pub mutate: Option<Any>,
    pub report_properties: Option<Any>,
    pub validate: Option<Any>,
    pub verify_images: Option<Any>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct MatchBlock {
    /// One of these filters must hold.
    pub any: Option<Vec<Filter>>,
    /// All of these filters must hold.
    pub all: Option<Vec<Filter>>,
    #[serde(flatten)]
    pub bare: Filter,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    pub resources: Option<ResourceFilter>,
    /// The requester, which only an admission request shows.
    pub subjects: Option<Vec<Any>>,
    pub roles: Option<Vec<String>>,
    pub cluster_roles: Option<Vec<String>>,
}

/// Every field that is present must hold. Text may use `*` and `?`.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceFilter {
    /// `Kind`, `version/Kind` or `group/version/Kind`.
    pub kinds: Option<Vec<String>>,
    pub name: Option<String>,
    pub names: Option<Vec<String>>,
    /// For a Namespace, its own name.
    pub namespaces: Option<Vec<String>>,
    pub annotations: Option<BTreeMap<String, String>>,
    pub selector: Option<LabelSelector>,
    /// Tests the labels of the object's namespace. It never matches a Namespace itself.
    pub namespace_selector: Option<LabelSelector>,
    pub operations: Option<Vec<Operation>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

/// A name, and exactly one source for its value.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContextEntry {
    pub name: String,
    pub variable: Option<Variable>,
    pub config_map: Option<ObjectName>,
    pub api_call: Option<ApiCall>,
    pub global_reference: Option<Any>,
    pub image_registry: Option<Any>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Variable {
    pub value: Option<Any>,
    /// Runs on `value` if there is one, else on the context.
    pub jmes_path: Option<String>,
    pub default: Option<Any>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApiCall {
    /// A path on the API server.
    pub url_path: Option<String>,
    /// `GET` or `POST`.
    pub method: Option<String>,
    pub jmes_path: Option<String>,
    /// The value when the object is not found, or the service fails.
    pub default: Option<Any>,
    /// The body of a POST, as a list of `key` and `value`.
    pub data: Option<Any>,
    /// The `url`, `headers` and `caBundle` of a service to call instead of the API server.
    pub service: Option<Any>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ObjectName {
    pub namespace: Option<String>,
    pub name: Option<String>,
}

/// What to generate for each trigger: one of `data`, `clone`, `cloneList` and `foreach`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Generate {
    /// Keep what is generated in step with the rule, its trigger and its source, and undo edits to it.
    pub synchronize: Option<bool>,
    /// Also serve triggers that are older than the rule.
    pub generate_existing: Option<bool>,
    /// Whether downstreams stay when the rule or policy is deleted. Unset, clones stay and `data` goes.
    pub orphan_downstream_on_policy_delete: Option<bool>,
    pub foreach: Option<Vec<ForEach>>,
    #[serde(flatten)]
    pub target: Target,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ForEach {
    /// A JMESPath expression, without braces. Each item is `element`.
    pub list: Option<String>,
    pub context: Option<Vec<ContextEntry>>,
    pub preconditions: Option<Any>,
    #[serde(flatten)]
    pub target: Target,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub api_version: Option<String>,
    pub kind: Option<String>,
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub uid: Option<String>,
    /// The body of the object.
    pub data: Option<Any>,
    /// An object of the same kind to copy.
    pub clone: Option<ObjectName>,
    /// Objects to copy under their own names.
    pub clone_list: Option<CloneList>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CloneList {
    pub namespace: Option<String>,
    /// Such as `v1/Secret`.
    pub kinds: Option<Vec<String>>,
    pub selector: Option<LabelSelector>,
}

// The controller edits the status as JSON, to keep what Kyverno wrote there; this type only shapes the CRD.
#[cfg(test)]
#[derive(Serialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct PolicyStatus {
    #[serde(flatten)]
    pub health: super::health::Health,
    #[serde(default)]
    pub rulecount: RuleCount,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RuleCount {
    pub validate: i64,
    pub generate: i64,
    pub mutate: i64,
    pub verifyimages: i64,
}
