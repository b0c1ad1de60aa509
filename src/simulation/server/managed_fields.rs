//! Who last wrote which field, and when. As on the real server, a write that only removes fields leaves no time.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

/// The server sets these, so nobody manages them.
const UNMANAGED: [&str; 6] = ["name", "namespace", "uid", "generation", "creationTimestamp", "deletionTimestamp"];

#[derive(Debug, Clone, Default)]
pub struct Managers(Vec<Manager>);

#[derive(Debug, Clone)]
struct Manager {
    name: String,
    of_status: bool,
    time: i64,
    /// Each is the keys that lead to a field, and each key ends in a newline.
    fields: BTreeSet<String>,
}

impl Managers {
    pub fn note_write(&mut self, name: &str, of_status: bool, time: i64, before: &Value, after: &Value) {
        let (mut written, mut overwritten) = (BTreeSet::new(), BTreeSet::new());
        differences(after, before, &mut String::new(), &mut written);
        differences(before, after, &mut String::new(), &mut overwritten);
        for manager in &mut self.0 {
            manager.fields.retain(|field| !overwritten.contains(field));
        }
        match self.0.iter_mut().find(|manager| manager.name == name && manager.of_status == of_status) {
            _ if written.is_empty() => {}
            Some(manager) => {
                manager.time = time;
                manager.fields.extend(written);
            }
            None => self.0.push(Manager { name: name.into(), of_status, time, fields: written }),
        }
        self.0.retain(|manager| !manager.fields.is_empty());
    }

    /// Of the fields, only those of `data` are shown: the controller reads no others.
    pub fn to_json(&self) -> Value {
        let entry = |manager: &Manager| {
            let keys = manager.fields.iter().filter_map(|field| field.strip_prefix("data\n")?.strip_suffix('\n'));
            let data: Map<String, Value> = keys.map(|key| (format!("f:{key}"), json!({}))).collect();
            let mut entry = json!({"manager": manager.name, "operation": "Update", "time": time_text(manager.time)});
            if manager.of_status {
                entry["subresource"] = "status".into();
            }
            if !data.is_empty() {
                entry["fieldsV1"] = json!({"f:data": data});
            }
            entry
        };
        self.0.iter().map(entry).collect()
    }
}

pub fn time_text(seconds: i64) -> String {
    jiff::Timestamp::from_second(seconds).unwrap().to_string()
}

/// The fields of `one` that `other` lacks, or has with another value. A list is one field.
fn differences(one: &Value, other: &Value, path: &mut String, out: &mut BTreeSet<String>) {
    let Some(map) = one.as_object() else {
        out.extend((one != other && !path.is_empty()).then(|| path.clone()));
        return;
    };
    if !other.is_object() && !matches!(path.as_str(), "" | "metadata\n") {
        out.insert(path.clone());
    }
    for (key, child) in map {
        if path == "metadata\n" && UNMANAGED.contains(&key.as_str()) {
            continue;
        }
        let length = path.len();
        path.extend([key.as_str(), "\n"]);
        differences(child, &other[key], path, out);
        path.truncate(length);
    }
}
