//! Creates, updates and deletes, with preconditions and finalizers.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    Key, Object, Reply, Request, Server, admission,
    kinds::{CRD_RESOURCE, NAMESPACES},
    managed_fields::{Managers, time_text},
};

/// Whatever a client sends for these is ignored.
const SET_BY_SERVER: [&str; 4] = ["uid", "creationTimestamp", "deletionTimestamp", "generation"];

fn set(object: &mut Value, field: &str, value: Value) {
    let map = object.as_object_mut().unwrap();
    if value.is_null() {
        map.remove(field)
    } else {
        map.insert(field.into(), value)
    };
}

/// The object as it is stored: without what each reply adds, and without empty maps and lists in its metadata.
fn decode(request: &Request, mut object: Value) -> Result<Value, Reply> {
    ["apiVersion", "kind"].into_iter().for_each(|field| set(&mut object, field, Value::Null));
    admission::check_fields(request, &object)?;
    let metadata = object["metadata"].as_object_mut().unwrap();
    metadata.retain(|field, value| {
        let is_empty = value.is_null() || *value == json!({}) || *value == json!([]);
        !is_empty && !matches!(field.as_str(), "resourceVersion" | "managedFields")
    });
    if request.kind.namespaced {
        metadata.insert("namespace".into(), request.namespace.as_str().into());
    }
    if request.resource() == "secrets" && object["type"].is_null() {
        object["type"] = "Opaque".into();
    }
    if request.resource() == NAMESPACES {
        object["metadata"]["labels"]["kubernetes.io/metadata.name"] = object["metadata"]["name"].clone();
    }
    Ok(object)
}

fn save(server: &mut Server, request: &Request, key: Key, before: Option<&Object>, after: Value) -> String {
    let mut managers = before.map(|before| before.managers.clone()).unwrap_or_default();
    let manager = Some(request.parameter("fieldManager")).filter(|name| !name.is_empty()).unwrap_or("user");
    managers.note_write(manager, request.is_status, server.now, before.map_or(&Value::Null, |old| &old.value), &after);
    let stored = if request.parameter("dryRun").is_empty() {
        server.store.put(key, after, managers)
    } else {
        Object::new(key, after, before.map_or(0, |before| before.version), managers)
    };
    request.show(&stored)
}

pub fn create(server: &mut Server, request: &Request, body: Value) -> Result<Reply, Reply> {
    let mut object = decode(request, body)?;
    server.uids_given += 1;
    if let Some(prefix) = object["metadata"]["generateName"].as_str().filter(|_| object["metadata"]["name"].is_null()) {
        object["metadata"]["name"] = format!("{prefix}{}", server.uids_given).into();
    }
    let key = request.key(object["metadata"]["name"].as_str().unwrap());
    admission::check_create(server, request, &key.name)?;
    if server.store.get(&key).is_some() {
        return Err(request.failure(&key.name, 409, "AlreadyExists", "already exists"));
    }
    let generation = json!(request.kind.has_generation.then_some(1));
    let assigned = [json!(format!("uid-{}", server.uids_given)), json!(time_text(server.now)), Value::Null, generation];
    SET_BY_SERVER.into_iter().zip(assigned).for_each(|(field, value)| set(&mut object["metadata"], field, value));
    if request.kind.has_status {
        set(&mut object, "status", Value::Null);
    }
    Ok(Reply { code: 201, body: save(server, request, key, None, object) })
}

fn current(server: &Server, request: &Request) -> Result<Arc<Object>, Reply> {
    let found = server.store.get(&request.key(&request.name)).cloned();
    found.ok_or_else(|| request.failure(&request.name, 404, "NotFound", "not found"))
}

fn check_preconditions(request: &Request, object: &Object, expected: &Value) -> Result<(), Reply> {
    let differs = |field: &str, actual: &str| expected[field].as_str().is_some_and(|wanted| wanted != actual);
    if differs("uid", object.uid()) || differs("resourceVersion", &object.version.to_string()) {
        return Err(request.failure(&request.name, 409, "Conflict", "has been modified"));
    }
    Ok(())
}

pub fn update(server: &mut Server, request: &Request, body: Value) -> Result<Reply, Reply> {
    let before = current(server, request)?;
    check_preconditions(request, &before, &body["metadata"])?;
    if request.kind.is_custom && body["metadata"]["resourceVersion"].is_null() {
        return Err(request.failure(&request.name, 422, "Invalid", "is invalid: resourceVersion must be specified"));
    }
    replace(server, request, &before, body)
}

pub fn merge_patch(server: &mut Server, request: &Request, patch: &Value) -> Result<Reply, Reply> {
    fn merge(target: &mut Value, patch: &Value) {
        let Some(fields) = patch.as_object() else { return *target = patch.clone() };
        if !target.is_object() {
            *target = json!({});
        }
        for (field, value) in fields {
            if value.is_null() { set(target, field, Value::Null) } else { merge(&mut target[field], value) }
        }
    }
    let before = current(server, request)?;
    let mut object = before.value.clone();
    merge(&mut object, patch);
    replace(server, request, &before, object)
}

fn replace(server: &mut Server, request: &Request, before: &Object, body: Value) -> Result<Reply, Reply> {
    let mut after = decode(request, body)?;
    if request.is_status {
        let status = after["status"].take();
        after = before.value.clone();
        set(&mut after, "status", status);
    } else if request.kind.has_status {
        set(&mut after, "status", before.value["status"].clone());
    }
    for field in SET_BY_SERVER {
        set(&mut after["metadata"], field, before.value["metadata"][field].clone());
    }
    admission::check_update(server, request, &before.value, &after)?;
    if after == before.value {
        return Ok(Reply::ok(request.show(before)));
    }
    let is_content = |field: &&String| *field != "metadata" && !(request.kind.has_status && *field == "status");
    let fields = [&after, &before.value].into_iter().flat_map(|object| object.as_object().unwrap().keys());
    let is_new_generation = fields.filter(is_content).any(|field| after[field] != before.value[field]);
    if is_new_generation {
        raise_generation(&mut after);
    }
    if before.is_terminating() && !is_held(&before.key, &after) {
        server.store.remove(&before.key);
        let last = Object::new(before.key.clone(), after, before.version, before.managers.clone());
        return Ok(Reply::ok(request.show(&last)));
    }
    Ok(Reply::ok(save(server, request, before.key.clone(), Some(before), after)))
}

fn raise_generation(object: &mut Value) {
    if let Some(generation) = object["metadata"]["generation"].as_i64() {
        object["metadata"]["generation"] = (generation + 1).into();
    }
}

/// A namespace or a CRD is held until what it contains is gone.
fn is_held(key: &Key, object: &Value) -> bool {
    object["metadata"]["finalizers"].is_array() || matches!(&*key.resource, NAMESPACES | CRD_RESOURCE)
}

pub fn delete(server: &mut Server, request: &Request, options: &Value) -> Result<Reply, Reply> {
    let object = current(server, request)?;
    check_preconditions(request, &object, &options["preconditions"])?;
    if request.parameter("dryRun").is_empty() {
        begin_deleting(server, &object);
    }
    Ok(Reply::ok(request.show(server.store.get(&object.key).unwrap_or(&object))))
}

fn begin_deleting(server: &mut Server, object: &Object) {
    if !is_held(&object.key, &object.value) {
        server.store.remove(&object.key);
    } else if !object.is_terminating() {
        let mut value = object.value.clone();
        value["metadata"]["deletionTimestamp"] = time_text(server.now).into();
        raise_generation(&mut value);
        let managers: Managers = object.managers.clone();
        server.store.put(object.key.clone(), value, managers);
    }
}

pub fn empty_terminating(server: &mut Server) {
    let containers = server.store.all(NAMESPACES).chain(server.store.all(CRD_RESOURCE));
    for container in containers.filter(|container| container.is_terminating()).cloned().collect::<Vec<_>>() {
        let is_inside = |object: &&Arc<Object>| match &*container.key.resource {
            NAMESPACES => object.key.namespace == container.key.name,
            _ => *object.key.resource == container.key.name,
        };
        for object in server.store.everything().filter(is_inside).cloned().collect::<Vec<_>>() {
            begin_deleting(server, &object);
        }
        if !server.store.everything().any(|object| is_inside(&object)) {
            server.store.remove(&container.key);
        }
    }
}
