//! What only an admission request shows: who asked, and for which subresource.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{cause::Cause, projection::Projection};
use crate::{
    api::{
        object::{items, put},
        policy::Operation,
    },
    expr::{Reads, glob_match},
};

/// The fields of `request` that a watch can supply.
const WATCHED_FIELDS: [&str; 9] =
    ["object", "oldObject", "operation", "name", "namespace", "kind", "resource", "subResource", "dryRun"];
/// The other fields of `request`.
const ADMISSION_FIELDS: [&str; 8] =
    ["userInfo", "roles", "clusterRoles", "uid", "options", "requestKind", "requestResource", "requestSubResource"];
const SUBRESOURCES: [&str; 13] = [
    "",
    "status",
    "scale",
    "exec",
    "attach",
    "portforward",
    "proxy",
    "eviction",
    "binding",
    "resize",
    "ephemeralcontainers",
    "token",
    "approval",
];
const SERVICE_ACCOUNT: &str = "system:serviceaccount:";

/// Ledgers store this.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Admission {
    pub operation: Operation,
    /// The request without its objects, and with the requester's `roles` and `clusterRoles`.
    pub request: Value,
}

/// What a rule needs of admission.
#[derive(Debug, Clone, PartialEq)]
pub struct AdmissionNeed {
    /// The first field that calls for it.
    pub field: String,
    pub roles: bool,
    /// Its filters ask nothing of the request, and its expressions only the requester's name.
    pub is_of_username_alone: bool,
    kept: Projection,
}

impl AdmissionNeed {
    /// `of_match` is a field of the rule's filters that calls for it.
    pub(in crate::policy) fn of(of_match: Option<String>, tests_roles: bool, reads: &Reads) -> Option<Self> {
        // No webhook would supply a misspelt field.
        let reads = &Reads { paths: reads.paths.iter().filter(|path| stray_field(path).is_none()).cloned().collect() };
        let others = reads.paths.iter().filter(|path| **path != ["request", "userInfo", "username"]).cloned().collect();
        let is_of_username_alone = of_match.is_none() && admission_variable(&Reads { paths: others }).is_none();
        let field = of_match.or_else(|| admission_variable(reads))?;
        let mut kept = Projection::default();
        for path in [&["userInfo", "username"][..], &["userInfo", "groups"], &["subResource"]] {
            kept.add(path);
        }
        let of_request = reads.paths.iter().filter(|path| path.first().is_some_and(|root| root == "request"));
        of_request.for_each(|path| kept.add(path.get(1..).unwrap_or_default()));
        let roles = tests_roles || kept.includes("roles") || kept.includes("clusterRoles");
        ["roles", "clusterRoles"].iter().filter(|_| roles).for_each(|field| kept.add(&[field]));
        Some(Self { field, roles, is_of_username_alone, kept })
    }

    /// Only what the rule reads, so that one requester's requests are alike and are stored once.
    pub fn trim(&self, admission: &Admission) -> Admission {
        Admission { operation: admission.operation, request: self.kept.apply(&admission.request) }
    }
}

pub fn admission_variable(reads: &Reads) -> Option<String> {
    reads.paths.iter().find_map(|path| match path.as_slice() {
        [root, ..] if root == "serviceAccountName" || root == "serviceAccountNamespace" => Some(root.clone()),
        [root, field, ..] if root == "request" && !WATCHED_FIELDS.contains(&field.as_str()) => {
            Some(format!("request.{field}"))
        }
        _ => None,
    })
}

pub fn request_fields() -> impl Iterator<Item = &'static str> {
    WATCHED_FIELDS.into_iter().chain(ADMISSION_FIELDS)
}

/// The field of `request` that a path reads, if no request has it.
pub fn stray_field(path: &[String]) -> Option<&str> {
    match path {
        [root, field, ..] if root == "request" && request_fields().all(|known| known != field) => Some(field),
        _ => None,
    }
}

pub fn is_known_subresource(glob: &str) -> bool {
    SUBRESOURCES.iter().any(|known| glob_match(glob, known))
}

/// The namespace and the name in a ServiceAccount's user name; empty for anyone else.
pub fn service_account(username: &str) -> (&str, &str) {
    username.strip_prefix(SERVICE_ACCOUNT).and_then(|rest| rest.split_once(':')).unwrap_or_default()
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    items(list).iter().filter_map(Value::as_str)
}

impl Admission {
    /// From the `request` of an AdmissionReview.
    pub fn read(request: &Value) -> Option<Self> {
        let fields = request.as_object()?.iter().filter(|(key, _)| !matches!(key.as_str(), "object" | "oldObject"));
        let request: Value = fields.map(|(key, value)| (key.clone(), value.clone())).collect();
        Some(Self { operation: Operation::deserialize(&request["operation"]).ok()?, request })
    }

    pub fn of_creator(username: &str) -> Self {
        Self { operation: Operation::Create, request: json!({"userInfo": {"username": username}}) }
    }

    pub fn cause(&self) -> Cause<'static> {
        let requested = self.request["subResource"].as_str().unwrap_or_default();
        let subresource = SUBRESOURCES.into_iter().find(|known| *known == requested).unwrap_or("unknown");
        Cause { operation: Some(self.operation), subresource }
    }

    pub fn username(&self) -> &str {
        self.request["userInfo"]["username"].as_str().unwrap_or_default()
    }

    pub fn groups(&self) -> impl Iterator<Item = &str> {
        texts(&self.request["userInfo"]["groups"])
    }

    /// `field` is `roles` or `clusterRoles`.
    pub fn roles(&self, field: &str) -> impl Iterator<Item = &str> {
        texts(&self.request[field])
    }

    /// Whether an RBAC subject names the requester. `fits` compares its name with theirs.
    pub(in crate::policy) fn is(&self, subject: &Value, fits: impl Fn(&str, &str) -> bool) -> bool {
        let text = |field: &str| subject[field].as_str().unwrap_or_default();
        match text("kind") {
            "User" => fits(text("name"), self.username()),
            "Group" => self.groups().any(|group| fits(text("name"), group)),
            "ServiceAccount" => {
                fits(&format!("{SERVICE_ACCOUNT}{}:{}", text("namespace"), text("name")), self.username())
            }
            _ => false,
        }
    }

    /// Works out the requester's roles from the cluster's RoleBindings and ClusterRoleBindings.
    pub fn resolve_roles<'a>(&mut self, bindings: impl Iterator<Item = &'a Value>) {
        let (mut roles, mut cluster_roles) = (Vec::new(), Vec::new());
        for binding in bindings {
            let (namespace, role) = (&binding["metadata"]["namespace"], &binding["roleRef"]);
            let is_bound = |subject: &Value| {
                // A ServiceAccount without a namespace is in the binding's.
                let placed = json!({"kind": subject["kind"], "name": subject["name"], "namespace": subject.get("namespace").unwrap_or(namespace)});
                self.is(&placed, |a, b| a == b)
            };
            let name = role["name"].as_str().unwrap_or_default();
            match namespace.as_str() {
                _ if !items(&binding["subjects"]).iter().any(is_bound) => {}
                Some(namespace) if role["kind"] == "Role" => roles.push(format!("{namespace}:{name}")),
                Some(_) if *namespace != self.request["namespace"] => {}
                _ => cluster_roles.push(name.to_owned()),
            }
        }
        for (field, mut list) in [("roles", roles), ("clusterRoles", cluster_roles)] {
            list.sort();
            list.dedup();
            put(&mut self.request, &[field], list.into());
        }
    }
}
