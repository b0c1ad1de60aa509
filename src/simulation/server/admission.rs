//! The checks that a write has to pass, in the real server's order.

use serde_json::{Value, json};

use super::{
    Reply, Request, Server,
    kinds::{CRD_RESOURCE, NAMESPACES},
};

const CONFIG_MAP_FIELDS: [&str; 4] = ["metadata", "data", "binaryData", "immutable"];

pub fn check_fields(request: &Request, object: &Value) -> Result<(), Reply> {
    let is_strict = request.parameter("fieldValidation") == "Strict" && request.resource() == "configmaps";
    let mut fields = object.as_object().into_iter().flat_map(|map| map.keys()).filter(|_| is_strict);
    fields.find(|field| !CONFIG_MAP_FIELDS.contains(&field.as_str())).map_or(Ok(()), |field| {
        Err(Reply::failure(400, "BadRequest", &format!("strict decoding error: unknown field {field:?}")))
    })
}

pub fn check_create(server: &Server, request: &Request, name: &str) -> Result<(), Reply> {
    let (store, namespace) = (&server.store, request.namespace.as_str());
    if store.find(CRD_RESOURCE, "", request.resource()).is_some_and(|crd| crd.is_terminating()) {
        let words = "is forbidden: create not allowed while custom resource definition is terminating";
        return Err(request.failure(name, 403, "Forbidden", words));
    }
    if !request.kind.namespaced {
        return Ok(());
    }
    let Some(found) = store.find(NAMESPACES, "", namespace) else {
        let details = json!({"name": namespace, "kind": NAMESPACES});
        return Err(Reply::detailed(404, "NotFound", &format!("namespaces {namespace:?} not found"), details));
    };
    if found.is_terminating() {
        let details =
            json!({"name": name, "kind": request.kind.plural, "causes": [{"reason": "NamespaceTerminating"}]});
        return Err(Reply::detailed(403, "Forbidden", &format!("namespace {namespace} is being terminated"), details));
    }
    check_policy(server, request, name)?;
    let counted = format!("count/{}", request.resource());
    for quota in store.all("resourcequotas").filter(|quota| quota.key.namespace == namespace) {
        let hard = quota.value["status"]["hard"][&counted].as_str().and_then(|count| count.parse::<usize>().ok());
        let used = || store.all(request.resource()).filter(|object| object.key.namespace == namespace).count();
        if hard.is_some_and(|hard| used() >= hard) {
            let words = format!("is forbidden: exceeded quota: {}", quota.key.name);
            return Err(request.failure(name, 403, "Forbidden", &words));
        }
    }
    Ok(())
}

pub fn check_update(server: &Server, request: &Request, before: &Value, after: &Value) -> Result<(), Reply> {
    let immutable: &[&str] = match request.resource() {
        "secrets" | "configmaps" if before["immutable"] == true => &["/type", "/data", "/binaryData", "/immutable"],
        "secrets" => &["/type"],
        "jobs.batch" => &["/spec/template"],
        _ => &[],
    };
    if let Some(field) = immutable.iter().find(|field| before.pointer(field) != after.pointer(field)) {
        let message =
            format!("{} {:?} is invalid: {}: field is immutable", request.kind.name, request.name, &field[1..]);
        return Err(Reply::detailed(
            422,
            "Invalid",
            &message,
            json!({"name": request.name, "kind": request.kind.name}),
        ));
    }
    check_policy(server, request, &request.name)
}

fn check_policy(server: &Server, request: &Request, name: &str) -> Result<(), Reply> {
    if server.refusing.contains(&request.namespace) && matches!(request.resource(), "configmaps" | "secrets") {
        return Err(request.failure(name, 403, "Forbidden", "is forbidden: an admission policy denied request"));
    }
    Ok(())
}
