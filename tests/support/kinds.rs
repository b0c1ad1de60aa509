//! Kinds, and the addresses of objects.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

pub const CEL: &str = "policies.kyverno.io/v1";

pub const CLAIM: Kind = Kind::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub const CLUSTER_POLICY: Kind = Kind::new("kyverno.io/v1", "ClusterPolicy", "clusterpolicies");
pub const CLUSTER_ROLE: Kind = Kind::new(RBAC, "ClusterRole", "clusterroles");
pub const CONFIG_MAP: Kind = Kind::new("v1", "ConfigMap", "configmaps");
pub const CRD: Kind = Kind::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
pub const DEPLOYMENT: Kind = Kind::new("apps/v1", "Deployment", "deployments");
pub const EVENT: Kind = Kind::new("events.k8s.io/v1", "Event", "events");
pub const GENERATING_POLICY: Kind = Kind::new(CEL, "GeneratingPolicy", "generatingpolicies");
pub const LEASE: Kind = Kind::new("coordination.k8s.io/v1", "Lease", "leases");
pub const LIMIT_RANGE: Kind = Kind::new("v1", "LimitRange", "limitranges");
pub const MUTATING_POLICY: Kind = Kind::new(CEL, "MutatingPolicy", "mutatingpolicies");
pub const NAMESPACE: Kind = Kind::new("v1", "Namespace", "namespaces");
pub const NETWORK_POLICY: Kind = Kind::new("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");
pub const POLICY: Kind = Kind::new("kyverno.io/v1", "Policy", "policies");
pub const POLICY_EXCEPTION: Kind = Kind::new("kyverno.io/v2", "PolicyException", "policyexceptions");
pub const QUOTA: Kind = Kind::new("v1", "ResourceQuota", "resourcequotas");
pub const ROLE: Kind = Kind::new(RBAC, "Role", "roles");
pub const ROLE_BINDING: Kind = Kind::new(RBAC, "RoleBinding", "rolebindings");
pub const SECRET: Kind = Kind::new("v1", "Secret", "secrets");
pub const SERVICE: Kind = Kind::new("v1", "Service", "services");
pub const SERVICE_ACCOUNT: Kind = Kind::new("v1", "ServiceAccount", "serviceaccounts");
pub const UPDATE_REQUEST: Kind = Kind::new("kyverno.io/v2", "UpdateRequest", "updaterequests");

#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

impl Kind {
    pub const fn new(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { api_version, name, plural }
    }

    pub fn at(self, namespace: &str, name: &str) -> Address {
        Address { kind: self, namespace: namespace.into(), name: name.into() }
    }

    /// The address of a cluster-scoped object.
    pub fn named(self, name: &str) -> Address {
        self.at("", name)
    }

    pub fn group(self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// The collection's path; cluster-wide if `namespace` is empty.
    pub fn path(self, namespace: &str) -> String {
        let root = if self.group().is_empty() { "api" } else { "apis" };
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        format!("/{root}/{}{scope}/{}", self.api_version, self.plural)
    }
}

#[derive(Clone, Debug)]
pub struct Address {
    pub kind: Kind,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
}

impl Address {
    pub fn path(&self) -> String {
        format!("{}/{}", self.kind.path(&self.namespace), utf8_percent_encode(&self.name, ESCAPED_IN_PATHS))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind.name, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind.name, self.name),
        }
    }
}
