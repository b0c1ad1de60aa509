//! Gets, paged lists and watches.

use std::fmt::Write;

use serde_json::json;

use super::{Object, Reply, Request, Store};

fn expired() -> Reply {
    Reply::failure(410, "Expired", "too old resource version")
}

pub fn get(store: &Store, request: &Request) -> Result<Reply, Reply> {
    let found = store.get(&request.key(&request.name));
    Ok(Reply::ok(request.show(found.ok_or_else(|| request.failure(&request.name, 404, "NotFound", "not found"))?)))
}

/// Every page shows the objects as they were at the first.
pub fn list(store: &Store, request: &Request) -> Result<Reply, Reply> {
    let token = request.parameter("continue").split_once('-');
    let (version, skipped) =
        token.map_or((store.version, 0), |(at, skip)| (at.parse().unwrap(), skip.parse().unwrap()));
    if version < store.compacted {
        return Err(expired());
    }
    let limit = request.parameter("limit").parse().ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX);
    let objects = store.all_at(request.resource(), version);
    let mut selected = objects.values().filter(|object| request.selects(object)).skip(skipped);
    let items: Vec<String> = selected.by_ref().take(limit).map(|object| request.show(object)).collect();
    let mut metadata = json!({"resourceVersion": version.to_string()});
    if selected.next().is_some() {
        metadata["continue"] = format!("{version}-{}", skipped + items.len()).into();
    }
    let (api_version, kind, items) = (request.api_version(), &request.kind.name, items.join(","));
    Ok(Reply::ok(format!(
        r#"{{"apiVersion":"{api_version}","kind":"{kind}List","metadata":{metadata},"items":[{items}]}}"#
    )))
}

pub struct Watch {
    request: Request,
    /// Everything up to this version has been sent. One that etcd has not reached is waited for in silence.
    position: u64,
    is_expired: bool,
}

impl Watch {
    pub(super) fn open(store: &Store, request: Request) -> Result<Self, Reply> {
        let position = request.parameter("resourceVersion").parse().unwrap_or(store.version);
        Ok(Self { is_expired: position < store.compacted, request, position })
    }

    pub fn request(&self) -> &Request {
        &self.request
    }

    /// It has nothing to send but the error that says so.
    pub fn is_expired(&self) -> bool {
        self.is_expired
    }

    pub fn expire(&mut self) {
        self.is_expired = true;
    }

    /// The events since the last call, a line each.
    pub fn take_events(&mut self, store: &Store) -> String {
        if self.is_expired {
            return format!("{{\"type\":\"ERROR\",\"object\":{}}}\n", expired().body);
        }
        let mut lines = String::new();
        for change in store.changes_after(self.position) {
            self.position = change.version;
            if *change.key.resource != *self.request.resource() {
                continue;
            }
            let is_selected = |object: &&Object| self.request.selects(object);
            let (sort, object) =
                match (change.before.as_deref().filter(is_selected), change.after.as_deref().filter(is_selected)) {
                    (None, None) => continue,
                    (None, Some(after)) => ("ADDED", self.request.show(after)),
                    (Some(_), Some(after)) => ("MODIFIED", self.request.show(after)),
                    (Some(before), None) => ("DELETED", self.request.show(&before.at_version(change.version))),
                };
            writeln!(lines, r#"{{"type":"{sort}","object":{object}}}"#).unwrap();
        }
        lines
    }

    /// Empty unless the client asked for bookmarks.
    pub fn bookmark(&self) -> String {
        if self.request.parameter("allowWatchBookmarks") != "true" {
            return String::new();
        }
        let metadata = json!({"resourceVersion": self.position.to_string()});
        let object =
            json!({"apiVersion": self.request.api_version(), "kind": self.request.kind.name, "metadata": metadata});
        format!("{{\"type\":\"BOOKMARK\",\"object\":{object}}}\n")
    }
}
