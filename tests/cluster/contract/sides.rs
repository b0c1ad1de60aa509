//! Makes the same calls to either server, and keeps of each answer what the controller relies on.

use std::collections::BTreeMap;

use super::server::Server;
use crate::fixtures::{
    api::{Api, JSON, MERGE_PATCH},
    *,
};

pub enum Side {
    Real(Api),
    Simulated(Box<Server>),
}

impl Side {
    pub fn simulated() -> Self {
        Self::Simulated(Box::new(Server::new(0)))
    }

    fn send(&mut self, method: &str, uri: &str, body: &Value) -> (u16, Value) {
        match self {
            Self::Real(api) => {
                let media_type = if method == "PATCH" { MERGE_PATCH } else { JSON };
                let reply = api.send(method, uri, Some((media_type, body)).filter(|_| !body.is_null()));
                (reply.code, reply.body)
            }
            Self::Simulated(server) => {
                let reply = server.call(method, uri, body);
                server.collect_garbage();
                (reply.code, reply.json())
            }
        }
    }

    /// `busy` is an object that is written to while the watch is open.
    fn events(&mut self, uri: &str, busy: Option<&str>) -> Vec<Value> {
        let touch = json!({"metadata": {"annotations": {"touched": "yes"}}});
        let untouch = json!({"metadata": {"annotations": null}});
        let lines = match self {
            Self::Real(api) => std::thread::scope(|scope| {
                let watch = scope.spawn(|| api.send("GET", uri, None).body);
                eventually("the watch ends", || {
                    for (object, patch) in std::iter::zip(busy.iter().cycle(), [&touch, &untouch]) {
                        api.send("PATCH", object, Some((MERGE_PATCH, patch))).accepted();
                    }
                    watch.is_finished()
                });
                match watch.join().unwrap() {
                    Value::String(lines) => lines,
                    only_event => only_event.to_string(),
                }
            }),
            Self::Simulated(server) => {
                let mut watch = server.watch(uri).unwrap();
                for (object, patch) in std::iter::zip(busy.iter().cycle(), [&touch, &untouch]) {
                    server.call("PATCH", object, patch);
                }
                watch.take_events(&server.store) + &watch.bookmark()
            }
        };
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub struct Session {
    side: Side,
    /// Each call, and the essence of its answer.
    pub answers: Vec<(String, Value)>,
    /// The last version of each object, by its UID.
    versions: BTreeMap<String, Value>,
}

impl Session {
    pub fn on(side: Side) -> Self {
        Self { side, answers: Vec::new(), versions: BTreeMap::new() }
    }

    pub fn call(&mut self, method: &str, uri: &str, body: Value) -> Value {
        let separator = if uri.contains('?') { '&' } else { '?' };
        let manager =
            if matches!(method, "GET" | "DELETE") { String::new() } else { format!("{separator}fieldManager=user") };
        let (code, reply) = self.side.send(method, &format!("{uri}{manager}"), &body);
        // Of a deletion, the controller reads only the code.
        let essence = if method == "DELETE" && code == 200 { Value::Null } else { self.essence(&reply) };
        let call = format!("{method} {}", uri.split("continue=").next().unwrap());
        self.answers.push((call, json!([code, essence])));
        reply
    }

    /// For what the real server comes to do only after a moment.
    pub fn call_until(&mut self, code: u16, method: &str, uri: &str, body: Value) {
        eventually(&format!("{method} {uri} gets {code}"), || self.side.send(method, uri, &body).0 == code);
        self.call(method, uri, body);
    }

    pub fn await_terminating(&mut self, uri: &str) {
        eventually(&format!("{uri} is terminating"), || {
            self.side.send("GET", uri, &Value::Null).1["metadata"]["deletionTimestamp"].is_string()
        });
        self.call("GET", uri, Value::Null);
    }

    /// Notes which field managers the write gives a new time.
    pub fn patch_a_second_later(&mut self, uri: &str, manager: &str, patch: Value) {
        let before = self.side.send("GET", uri, &Value::Null).1;
        let second = jiff::Timestamp::now().as_second();
        match &mut self.side {
            Side::Real(_) => eventually("the second ends", || jiff::Timestamp::now().as_second() > second),
            Side::Simulated(server) => server.now += 1,
        }
        let after = self.side.send("PATCH", &format!("{uri}?fieldManager={manager}"), &patch).1;
        let [before_entries, entries] =
            [&before, &after].map(|object| object["metadata"]["managedFields"].as_array().unwrap());
        let describe = |entry: &Value| {
            let is_new = before_entries.iter().all(|earlier| earlier["time"] != entry["time"]);
            let data = entry["fieldsV1"]["f:data"].as_object().into_iter().flat_map(|fields| fields.keys());
            let data: Vec<_> = data.filter(|key| *key != ".").collect();
            (format!("{} {}", entry["manager"], entry["subresource"]), json!({"has a new time": is_new, "data": data}))
        };
        let answer = json!([self.essence(&after), entries.iter().map(describe).collect::<BTreeMap<_, _>>()]);
        self.answers.push((format!("PATCH {uri} by {manager}: {patch}"), answer));
    }

    pub fn watch(&mut self, uri: &str, from: &str) {
        let events = self.side.events(&format!("{uri}&watch=true&timeoutSeconds=1&resourceVersion={from}"), None);
        self.note_events(uri, &events);
    }

    /// The real server sends a bookmark two seconds before a watch ends, if any object of the kind has changed.
    pub fn watch_amid_writes_to(&mut self, object: &str, uri: &str, from: &str) {
        let query = format!("watch=true&allowWatchBookmarks=true&timeoutSeconds=6&resourceVersion={from}");
        let events = self.side.events(&format!("{uri}&{query}"), Some(object));
        self.note_events(uri, &events);
    }

    fn note_events(&mut self, uri: &str, events: &[Value]) {
        let describe = |event: &Value| {
            let object = &event["object"];
            json!([event["type"], object["metadata"]["name"], object["metadata"]["labels"], object["code"]])
        };
        let mut events: Vec<Value> = events.iter().map(describe).collect();
        events.dedup_by(|later, earlier| later[0] == "BOOKMARK" && later == earlier);
        self.answers.push((format!("WATCH {uri}"), events.into()));
    }

    /// For a custom kind, whose cache on the real server began long after the first version.
    pub fn watch_from_long_ago(&mut self, uri: &str) {
        if let Side::Simulated(server) = &mut self.side {
            server.store.compact();
        }
        self.watch(uri, "1");
    }

    pub fn refuse_writes_in(&mut self, namespace: &str) {
        let api = match &mut self.side {
            Side::Simulated(server) => {
                server.refusing.insert(namespace.into());
                return;
            }
            Side::Real(api) => api,
        };
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE", "UPDATE"]});
        let check = json!({"expression": format!("request.namespace != '{namespace}'"), "reason": "Forbidden"});
        let objects = [
            ("policies", json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]})),
            ("policybindings", json!({"policyName": "guard", "validationActions": ["Deny"]})),
        ];
        for (plural, spec) in objects {
            let path = format!("/apis/admissionregistration.k8s.io/v1/validatingadmission{plural}");
            api.send("POST", &path, Some((JSON, &json!({"metadata": {"name": "guard"}, "spec": spec})))).accepted();
        }
    }

    fn essence(&mut self, reply: &Value) -> Value {
        let metadata = &reply["metadata"];
        if reply["kind"] == "Status" {
            let (details, message) = (&reply["details"], reply["message"].as_str().unwrap());
            let causes = details["causes"].as_array().into_iter().flatten();
            return json!({
                "reason": reply["reason"],
                "missing": (reply["code"] == 404).then(|| [&details["kind"], &details["name"]]),
                "in a terminating namespace": causes.map(|cause| &cause["reason"]).any(|reason| reason == "NamespaceTerminating"),
                "words": (["field is immutable", "exceeded quota", "unknown field"].map(|words| message.contains(words))),
            });
        }
        if let Some(items) = reply["items"].as_array() {
            let names: Vec<_> = items.iter().map(|item| &item["metadata"]["name"]).collect();
            return json!({"names": names, "has more": metadata["continue"].as_str().is_some_and(|token| !token.is_empty())});
        }
        let Some(uid) = metadata["uid"].as_str() else { return Value::Null };
        let is_terminating = metadata["deletionTimestamp"].is_string();
        // The real server's own controllers fill in and write to these.
        if matches!(reply["kind"].as_str(), Some("Namespace" | "CustomResourceDefinition")) {
            return json!({"labels": metadata["labels"], "is terminating": is_terminating});
        }
        let version = metadata["resourceVersion"].clone();
        json!({
            "has a new version": self.versions.insert(uid.into(), version.clone()) != Some(version),
            "is terminating": is_terminating,
            "metadata": (["name", "namespace", "generation", "labels", "finalizers"].map(|field| &metadata[field])),
            "content": (["apiVersion", "kind", "data", "type", "immutable", "spec"].map(|field| &reply[field])),
            "status": reply["status"]["seen"],
        })
    }
}
