//! A test's values and user info: what a classic rule is to see in place of a request and of lookups.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json};

use crate::{
    api::{
        object::{merge, put},
        resource::Resource,
    },
    policy::RuleId,
};

const OPERATION: &str = "request.operation";

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Values {
    global_values: Map<String, Value>,
    policies: Vec<PolicyValues>,
    namespace_selector: Vec<NamespaceLabels>,
    namespaces: Vec<Value>,
    subresources: Vec<Subresource>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct PolicyValues {
    name: String,
    #[serde(default)]
    resources: Vec<ResourceValues>,
    #[serde(default)]
    rules: Vec<RuleValues>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct ResourceValues {
    name: String,
    #[serde(default)]
    values: Map<String, Value>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RuleValues {
    name: String,
    #[serde(default)]
    values: Map<String, Value>,
    #[serde(default)]
    foreach_values: BTreeMap<String, Vec<Value>>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct NamespaceLabels {
    name: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Subresource {
    subresource: ApiResource,
    parent_resource: ApiResource,
}

/// An entry of the API server's discovery, whose other fields say nothing about a request.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ApiResource {
    name: String,
    group: String,
    version: String,
    kind: String,
    #[serde(flatten)]
    _rest: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct UserInfo {
    roles: Vec<String>,
    cluster_roles: Vec<String>,
    user_info: Requester,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Requester {
    username: String,
    uid: String,
    groups: Vec<String>,
    extra: BTreeMap<String, Vec<String>>,
}

impl UserInfo {
    /// The variables that it sets.
    pub fn variables(&self) -> Value {
        let Requester { username, uid, groups, extra } = &self.user_info;
        let user = json!({"username": username, "uid": uid, "groups": groups, "extra": extra});
        json!({"request": {"userInfo": user, "roles": self.roles, "clusterRoles": self.cluster_roles}})
    }
}

impl Values {
    fn of_policy(&self, rule: &RuleId) -> impl Iterator<Item = &PolicyValues> {
        self.policies.iter().filter(|policy| policy.name == *rule.policy.name)
    }

    /// Those of the request, from the weakest to the strongest.
    fn of_request(&self, rule: &RuleId, resource: &str) -> impl Iterator<Item = (&String, &Value)> {
        let own = self.of_policy(rule).flat_map(|policy| &policy.resources).filter(move |own| own.name == resource);
        self.global_values.iter().chain(own.flat_map(|own| &own.values))
    }

    pub fn global_operation(&self) -> Option<&Value> {
        self.global_values.get(OPERATION)
    }

    /// A CEL policy sees only the global one.
    pub fn operation(&self, rule: &RuleId, resource: &str) -> Option<&str> {
        let classic = self.of_request(rule, resource).filter(|(key, _)| *key == OPERATION).last();
        if rule.policy.family.is_classic() { classic.map(|(_, value)| value) } else { self.global_operation() }?
            .as_str()
    }

    /// The variables that a rule is given for a resource, as one tree.
    pub fn variables(&self, rule: &RuleId, resource: &str) -> Value {
        let own = self.of_policy(rule).flat_map(|policy| &policy.rules).filter(|own| own.name == *rule.name);
        // Kyverno gives every element of a loop the first of these values.
        let of_rule = own.flat_map(|own| {
            own.values.iter().chain(own.foreach_values.iter().filter_map(|(key, list)| Some((key, list.first()?))))
        });
        let mut tree = json!({});
        for (key, value) in self.of_request(rule, resource).chain(of_rule) {
            let mut branch = Value::Null;
            put(&mut branch, &split_key(key), value.clone());
            // Kyverno gives a CEL policy none. Without this one, what it does on a change could not be tested.
            if rule.policy.family.is_classic() || key.starts_with("request.oldObject") {
                merge(&mut tree, &branch);
            }
        }
        tree
    }

    /// `namespaces` come last, because they win.
    pub fn namespaces(&self) -> impl Iterator<Item = Value> {
        let labelled =
            self.namespace_selector.iter().map(|one| json!({"metadata": {"name": one.name, "labels": one.labels}}));
        labelled.chain(self.namespaces.iter().cloned()).map(|mut namespace| {
            merge(&mut namespace, &json!({"apiVersion": "v1", "kind": "Namespace"}));
            namespace
        })
    }

    /// If an object of this kind is the body of a request for a subresource: its name, and the header of its parent.
    pub fn subresource(&self, body: &Resource) -> Option<(&str, Value)> {
        let Subresource { subresource, parent_resource: parent } =
            (self.subresources.iter()).find(|Subresource { subresource: its, .. }| {
                body.is(&its.group, &its.kind) && body.version == its.version
            })?;
        let api_version = format!("{}/{}", parent.group, parent.version);
        let header = json!({"apiVersion": api_version.trim_start_matches('/'), "kind": parent.kind});
        Some((subresource.name.split_once('/')?.1, header))
    }
}

/// Splits at each dot that is not between double quotes.
fn split_key(key: &str) -> Vec<&str> {
    let mut is_quoted = false;
    let is_separator = |c| {
        is_quoted ^= c == '"';
        c == '.' && !is_quoted
    };
    key.split(is_separator).map(|part| part.trim_matches('"')).collect()
}
