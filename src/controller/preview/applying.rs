//! What an object in the cluster becomes when a file is applied to it.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use crate::{
    api::{
        labels,
        object::{items, put, take},
        resource::Resource,
    },
    plan::APPLY_MANAGER,
};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";
/// A file that was saved from a cluster has these, and the server would take none of them.
const ASSIGNED: [&str; 6] = ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"];
const DEFAULTED_IN_LISTS: &str = "apiGroup apiVersion defaultMode failureThreshold imagePullPolicy nodePort periodSeconds \
    scheme successThreshold targetPort terminationMessagePath terminationMessagePolicy timeoutSeconds";

/// `live` is null for a new object. What the file sets is merged in, and what an earlier apply set and it does not is
/// removed. Everything else stays, such as the server's defaults.
pub fn applied(kind: &Resource, live: &Value, managed_fields: &Value, file: Value) -> Value {
    let file = as_the_server_takes_it(kind, file);
    let mut object = live.clone();
    remove_dropped(&mut object, &applied_earlier(live, managed_fields, &file), &file);
    merge(&mut object, &file);
    if kind.group.ends_with("kyverno.io") {
        put(&mut object, &["spec"], file["spec"].clone());
    }
    if kind.is_secret() && object["type"].is_null() {
        put(&mut object, &["type"], "Opaque".into());
    }
    put(&mut object, &["apiVersion"], kind.api_version().into());
    object
}

fn as_the_server_takes_it(kind: &Resource, mut file: Value) -> Value {
    take(&mut file, &["status"]);
    ASSIGNED.into_iter().for_each(|field| drop(take(&mut file, &["metadata", field])));
    if kind.is_namespace() {
        let name = file["metadata"]["name"].clone();
        put(&mut file, &["metadata", "labels", NAME_LABEL], name);
    }
    if kind.is_secret()
        && let Some(Value::Object(texts)) = take(&mut file, &["stringData"])
    {
        for (key, text) in texts {
            put(&mut file, &["data", &key], BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into());
        }
    }
    file
}

/// An object with the fields that the last apply set. Where none is on record, the file is taken to have all the data,
/// the labels and the options of ours, so that a plan rather shows a removal too many than one too few.
fn applied_earlier(live: &Value, managed_fields: &Value, file: &Value) -> Value {
    let is_an_apply = |entry: &&Value| entry["operation"] == "Apply" && entry["manager"] != APPLY_MANAGER;
    let by_server_side_apply = items(managed_fields).iter().filter(is_an_apply).map(|entry| owned(&entry["fieldsV1"]));
    let recorded = live["metadata"]["annotations"][labels::LAST_APPLIED].as_str();
    let candidates = by_server_side_apply.chain(recorded.and_then(|text| serde_json::from_str(text).ok()));
    candidates.max_by_key(|earlier| overlap(earlier, file)).unwrap_or_else(|| {
        let entries = |map: &str, is_the_files: fn(&str) -> bool| -> Map<String, Value> {
            let all = live["metadata"][map].as_object().into_iter().flatten();
            all.filter(|(key, _)| is_the_files(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
        };
        let is_option = |key: &str| {
            key.starts_with("offshoot.dev/") && ![labels::SUSPEND, labels::RETRY, labels::STAMP].contains(&key)
        };
        let metadata = json!({
            "labels": entries("labels", |key| !labels::is_ownership(key)),
            "annotations": entries("annotations", is_option),
        });
        json!({"data": live["data"], "binaryData": live["binaryData"], "metadata": metadata})
    })
}

/// Turns `fieldsV1` into an object with the same keys. A list counts as one value.
fn owned(fields: &Value) -> Value {
    let children = fields.as_object().into_iter().flatten();
    let children: Map<_, _> =
        children.filter_map(|(key, child)| Some((key.strip_prefix("f:")?.to_owned(), owned(child)))).collect();
    if children.is_empty() { true.into() } else { children.into() }
}

fn overlap(earlier: &Value, file: &Value) -> usize {
    let shared = earlier.as_object().into_iter().flatten().filter_map(|(key, child)| Some((child, file.get(key)?)));
    shared.map(|(earlier, file)| 1 + overlap(earlier, file)).sum()
}

fn remove_dropped(object: &mut Value, earlier: &Value, file: &Value) {
    let (Some(fields), Some(earlier)) = (object.as_object_mut(), earlier.as_object()) else { return };
    for (key, earlier) in earlier.iter().filter(|(key, _)| !matches!(key.as_str(), "name" | "namespace")) {
        match fields.get_mut(key) {
            Some(child) if earlier.is_object() => remove_dropped(child, earlier, &file[key]),
            Some(_) if file[key].is_null() => drop(fields.remove(key)),
            _ => {}
        }
    }
}

fn merge(object: &mut Value, file: &Value) {
    match (&mut *object, file) {
        (_, Value::Null) => {}
        (Value::Object(fields), Value::Object(new)) => {
            for (key, child) in new.iter().filter(|(_, child)| !child.is_null()) {
                merge(fields.entry(key).or_insert(Value::Null), child);
            }
        }
        (old, new) if old.is_array() && is_part_of(new, old) => {}
        _ => *object = file.clone(),
    }
}

/// Whether `whole` is `part` with defaults added.
fn is_part_of(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Object(fields), Value::Object(all)) => {
            fields.iter().all(|(key, child)| child.is_null() || is_part_of(child, &whole[key]))
                && all.iter().all(|(key, value)| !part[key].is_null() || is_default(key, value))
        }
        (Value::Array(list), Value::Array(other)) => {
            list.len() == other.len() && list.iter().zip(other).all(|(part, whole)| is_part_of(part, whole))
        }
        _ => part == whole,
    }
}

/// Any other field that the file lacks counts as removed, which at worst plans for a change that is none.
fn is_default(key: &str, value: &Value) -> bool {
    match key {
        "protocol" => value == "TCP",
        "resources" => *value == json!({}),
        _ => DEFAULTED_IN_LISTS.split_whitespace().any(|known| known == key),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::resource::well_known::{DEPLOYMENT, SECRET};

    #[test]
    fn a_file_changes_what_it_sets_or_once_set_and_nothing_else() {
        let live = json!({
            "apiVersion": "apps/v1",
            "metadata": {"labels": {"ours": "1", "theirs": "1"}},
            "spec": {"replicas": 1, "ports": [{"port": 80, "protocol": "TCP"}]},
        });
        let file = json!({"metadata": {"labels": {"ours": "1"}}, "spec": {"ports": [{"port": 80}]}});
        let applier = |label: &str| {
            let fields = json!({"f:metadata": {"f:labels": {format!("f:{label}"): {}}}});
            json!({"operation": "Apply", "manager": label, "fieldsV1": fields})
        };
        let shared = json!([applier("ours"), applier("theirs")]);
        assert_eq!(applied(&DEPLOYMENT, &live, &shared, file.clone()), live);

        let unlabelled = json!({"spec": {"ports": [{"port": 81}]}});
        let changed = applied(&DEPLOYMENT, &live, &json!([applier("ours")]), unlabelled);
        assert_eq!(changed["metadata"]["labels"], json!({"theirs": "1"}));
        assert_eq!(changed["spec"], json!({"replicas": 1, "ports": [{"port": 81}]}));

        let by_nobody = applied(&DEPLOYMENT, &live, &Value::Null, file);
        assert_eq!(by_nobody["metadata"]["labels"], json!({"ours": "1"}));
    }

    #[test]
    fn a_field_that_is_dropped_from_an_element_of_a_list_is_no_default() {
        let live = json!({"ingress": [{"from": [{"podSelector": {}}], "ports": [{"port": 53, "protocol": "UDP"}]}]});
        for ingress in [
            json!([{"ports": live["ingress"][0]["ports"]}]),
            json!([{"from": live["ingress"][0]["from"], "ports": [{"port": 53}]}]),
        ] {
            assert_eq!(applied(&DEPLOYMENT, &live, &Value::Null, json!({"ingress": ingress}))["ingress"], ingress);
        }
    }

    #[test]
    fn a_secrets_text_becomes_its_data() {
        let live = json!({"data": {"old": "MQ=="}, "type": "Opaque"});
        let secret = applied(&SECRET, &live, &Value::Null, json!({"stringData": {"name": "2"}}));
        assert_eq!(secret, json!({"apiVersion": "v1", "data": {"name": "Mg=="}, "type": "Opaque"}));
    }
}
