//! Kinds as the API server serves them, and the keys that identify objects.

use std::{fmt, sync::Arc};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

/// Shared text. Thousands of records repeat the same few names.
pub type Text = Arc<str>;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Escapes text for one path segment or query value of a URL.
pub fn url_escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// Whether text can name an object in a URL. The API server applies each kind's stricter rules.
pub fn is_path_segment(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(['/', '%'])
}

pub fn is_namespace_name(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !text.starts_with('-')
        && !text.ends_with('-')
}

/// One kind at one version.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Resource {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Resource {
    pub fn new(api_version: &str, kind: &str, plural: &str, namespaced: bool) -> Arc<Self> {
        let (group, version) = split_api_version(api_version);
        Arc::new(Self {
            group: group.into(),
            version: version.into(),
            kind: kind.into(),
            plural: plural.into(),
            namespaced,
        })
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }

    /// The name that RBAC rules and CRDs use, such as `networkpolicies.networking.k8s.io`.
    pub fn qualified_plural(&self) -> String {
        if self.group.is_empty() { self.plural.clone() } else { format!("{}.{}", self.plural, self.group) }
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && self.group == group
    }

    pub fn is_namespace(&self) -> bool {
        self.is("", "Namespace")
    }

    pub fn is_secret(&self) -> bool {
        self.is("", "Secret")
    }

    /// Whether the API server itself serves it, unless a CRD defines it. The metrics APIs are aggregated.
    pub fn is_in_built_in_group(&self) -> bool {
        !self.group.contains('.') || (self.group.ends_with(".k8s.io") && !self.group.ends_with("metrics.k8s.io"))
    }

    /// The collection's path. An empty namespace means all of them.
    pub fn path(&self, namespace: &str) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let scope = if namespace.is_empty() { String::new() } else { format!("namespaces/{}/", url_escape(namespace)) };
        format!("/{root}/{}/{scope}{}", self.api_version(), self.plural)
    }
}

/// The plural that a kind has by the usual rules. A CRD may choose another.
pub fn plural_of(kind: &str) -> String {
    let word = kind.to_lowercase();
    match word.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if word == "endpoints" => word,
        _ if word.ends_with(['s', 'x']) || word.ends_with("ch") || word.ends_with("sh") => word + "es",
        _ => word + "s",
    }
}

pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// The kinds that the controller itself relies on.
pub mod well_known {
    use std::sync::{Arc, LazyLock};

    use super::Resource;

    type Known = LazyLock<Arc<Resource>>;

    pub static NAMESPACE: Known = Known::new(|| Resource::new("v1", "Namespace", "namespaces", false));
    pub static CONFIG_MAP: Known = Known::new(|| Resource::new("v1", "ConfigMap", "configmaps", true));
    pub static SECRET: Known = Known::new(|| Resource::new("v1", "Secret", "secrets", true));
    pub static DEPLOYMENT: Known = Known::new(|| Resource::new("apps/v1", "Deployment", "deployments", true));
    pub static EVENT: Known = Known::new(|| Resource::new("events.k8s.io/v1", "Event", "events", true));
    pub static LEASE: Known = Known::new(|| Resource::new("coordination.k8s.io/v1", "Lease", "leases", true));
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    pub static ROLE_BINDING: Known = Known::new(|| Resource::new(RBAC, "RoleBinding", "rolebindings", true));
    pub static CLUSTER_ROLE_BINDING: Known =
        Known::new(|| Resource::new(RBAC, "ClusterRoleBinding", "clusterrolebindings", false));
    pub static WEBHOOK_CONFIGURATION: Known = Known::new(|| {
        let (kind, plural) = ("ValidatingWebhookConfiguration", "validatingwebhookconfigurations");
        Resource::new("admissionregistration.k8s.io/v1", kind, plural, false)
    });
    pub static CRD: Known = Known::new(|| {
        Resource::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", false)
    });
    pub static CLUSTER_POLICY: Known =
        Known::new(|| Resource::new("kyverno.io/v1", "ClusterPolicy", "clusterpolicies", false));
    pub static POLICY: Known = Known::new(|| Resource::new("kyverno.io/v1", "Policy", "policies", true));
    pub static EXCEPTION: Known =
        Known::new(|| Resource::new("kyverno.io/v2", "PolicyException", "policyexceptions", true));
    const CEL: &str = "policies.kyverno.io/v1beta1";
    pub static GENERATING_POLICY: Known =
        Known::new(|| Resource::new(CEL, "GeneratingPolicy", "generatingpolicies", false));
    pub static NAMESPACED_GENERATING_POLICY: Known =
        Known::new(|| Resource::new(CEL, "NamespacedGeneratingPolicy", "namespacedgeneratingpolicies", true));
    pub static MUTATING_POLICY: Known = Known::new(|| Resource::new(CEL, "MutatingPolicy", "mutatingpolicies", false));
    pub static NAMESPACED_MUTATING_POLICY: Known =
        Known::new(|| Resource::new(CEL, "NamespacedMutatingPolicy", "namespacedmutatingpolicies", true));
    pub static CEL_EXCEPTION: Known = Known::new(|| Resource::new(CEL, "PolicyException", "policyexceptions", true));
    pub static GLOBAL_CONTEXT: Known =
        Known::new(|| Resource::new("kyverno.io/v2", "GlobalContextEntry", "globalcontextentries", false));
    pub static UPDATE_REQUEST: Known =
        Known::new(|| Resource::new("kyverno.io/v2", "UpdateRequest", "updaterequests", true));
}

/// Stands for text that a reader may not see.
pub const HIDDEN: &str = "(hidden)";

/// The parts of an object that a rule may have made from a Secret's data. Stamps store it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Hidden {
    pub namespace: bool,
    pub name: bool,
    /// A Secret's content is hidden without this.
    pub content: bool,
}

impl Hidden {
    pub fn and(self, other: Self) -> Self {
        Self {
            namespace: self.namespace || other.namespace,
            name: self.name || other.name,
            content: self.content || other.content,
        }
    }
}

/// Names one object. Keys that differ only in API version are equal, because they name the same object.
#[derive(Debug, Clone)]
pub struct ObjectKey {
    pub resource: Arc<Resource>,
    /// Empty for a cluster-scoped object.
    pub namespace: Text,
    pub name: Text,
    /// These are left out wherever the key is shown.
    pub hidden: Hidden,
}

impl ObjectKey {
    pub fn new(resource: &Arc<Resource>, namespace: impl Into<Text>, name: impl Into<Text>) -> Self {
        Self { resource: resource.clone(), namespace: namespace.into(), name: name.into(), hidden: Hidden::default() }
    }

    /// The namespace and the name, as a reader may see them.
    pub fn shown(&self) -> (&str, &str) {
        (
            if self.hidden.namespace { HIDDEN } else { &self.namespace },
            if self.hidden.name { HIDDEN } else { &self.name },
        )
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.resource.path(&self.namespace), url_escape(&self.name))
    }

    /// The start of a body for it.
    pub fn header(&self) -> serde_json::Value {
        serde_json::json!({"apiVersion": self.resource.api_version(), "kind": self.resource.kind, "metadata": {"name": self.name}})
    }

    pub fn parts(&self) -> (&str, &str, &str, &str) {
        (&self.namespace, &self.name, &self.resource.kind, &self.resource.group)
    }
}

impl PartialEq for ObjectKey {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Eq for ObjectKey {}

impl Ord for ObjectKey {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.parts().cmp(&other.parts())
    }
}

impl PartialOrd for ObjectKey {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl std::hash::Hash for ObjectKey {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.parts().hash(state);
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (namespace, name) = self.shown();
        let separator = if namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {namespace}{separator}{name}", self.resource.kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_inside_their_path_segment() {
        let roles = Resource::new("rbac.authorization.k8s.io/v1", "Role", "roles", true);
        for (name, expected) in [("a_b", "a_b"), ("system:x:y", "system%3Ax%3Ay"), ("a?watch=1#", "a%3Fwatch%3D1%23")] {
            let path = ObjectKey::new(&roles, "team", name).path();
            assert_eq!(path, format!("/apis/rbac.authorization.k8s.io/v1/namespaces/team/roles/{expected}"));
        }
    }

    #[test]
    fn two_versions_of_a_kind_name_one_object() {
        let key = |api_version| ObjectKey::new(&Resource::new(api_version, "Widget", "widgets", true), "a", "b");
        assert_eq!(key("example.com/v1"), key("example.com/v2"));
        assert_ne!(key("example.com/v1"), key("example.org/v1"));
    }
}
