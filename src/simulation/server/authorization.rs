//! A stand-in for RBAC. A ServiceAccount may read everywhere and write in its namespace, until that is revoked.

use serde_json::{Value, json};

use super::{Reply, Request, Store};

/// The ConfigMap by which a namespace's accounts lose rights. Its `data.lost` is `reading` or `everything`.
pub const REVOCATION: &str = "revocation";
pub const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

fn allows(store: &Store, user: &str, verb: &str, namespace: &str) -> bool {
    let home = user.split(':').nth(2).unwrap_or_default();
    let lost = store.find("configmaps", home, REVOCATION).map(|revocation| &revocation.value["data"]["lost"]);
    match verb {
        "get" | "list" => lost.is_none(),
        _ => namespace == home && lost.is_none_or(|lost| lost == "reading"),
    }
}

pub fn review(store: &Store, user: &str, body: &Value) -> Reply {
    let text = |field: &str| body["spec"]["resourceAttributes"][field].as_str().unwrap_or_default();
    let allowed = allows(store, user, text("verb"), text("namespace"));
    Reply { code: 201, body: json!({"status": {"allowed": allowed}}).to_string() }
}

pub fn check(store: &Store, user: &str, method: &str, request: &Request) -> Result<(), Reply> {
    let verb = match method {
        "GET" if request.name.is_empty() => "list",
        "GET" => "get",
        "POST" => "create",
        "DELETE" => "delete",
        _ => "update",
    };
    if allows(store, user, verb, &request.namespace) { Ok(()) } else { Err(denial(user, verb, request)) }
}

pub fn denial(user: &str, verb: &str, request: &Request) -> Reply {
    let (plural, group) = (&request.kind.plural, &request.kind.group);
    let words = format!("is forbidden: User {user:?} cannot {verb} resource {plural:?} in API group {group:?}");
    request.failure(&request.name, 403, "Forbidden", &words)
}
