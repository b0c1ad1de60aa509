//! Paths that another writer may own: left out of an object's content, and carried over from it as it stands.

use serde_json::{Map, Value};

use crate::api::pointer;

fn segments(pointer: &str) -> Vec<String> {
    pointer::keys(pointer).collect()
}

/// The key in `metadata.labels` or `metadata.annotations` that a pointer names.
pub(super) fn key_in(pointer: &str, map: &str) -> Option<String> {
    match segments(pointer).as_slice() {
        [metadata, field, key] if metadata == "metadata" && field == map => Some(key.clone()),
        _ => None,
    }
}

/// Also removes the maps that this leaves empty, which the other writer may have made.
pub(super) fn remove(object: &mut Value, pointer: &str) {
    fn walk(value: &mut Value, path: &[String]) {
        let Some((key, rest)) = path.split_first() else { return *value = Value::Null };
        match value {
            Value::Array(list) => key
                .parse()
                .ok()
                .and_then(|index: usize| list.get_mut(index))
                .into_iter()
                .for_each(|item| walk(item, rest)),
            Value::Object(map) => {
                let Some(child) = map.get_mut(key) else { return };
                walk(child, rest);
                if child.is_null() || child.as_object().is_some_and(Map::is_empty) {
                    map.remove(key);
                }
            }
            _ => {}
        }
    }
    walk(object, &segments(pointer));
}

pub(super) fn carry_over(object: &mut Value, live: &Value, pointer: &str) {
    let Some(theirs) = live.pointer(pointer) else { return };
    let place = segments(pointer).into_iter().try_fold(object, |value, key| {
        if value.is_null() {
            *value = Map::new().into();
        }
        match value {
            Value::Array(list) => list.get_mut(key.parse::<usize>().ok()?),
            Value::Object(map) => Some(map.entry(key).or_insert(Value::Null)),
            _ => None,
        }
    });
    place.into_iter().for_each(|place| *place = theirs.clone());
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn objects_that_differ_only_there_become_equal_either_way() {
        let cases = [
            ("/spec/replicas", json!({"spec": {"replicas": 1, "a": 1}}), json!({"spec": {"replicas": 5, "a": 1}})),
            ("/data/a~1b", json!({}), json!({"data": {"a/b": "x"}})),
            ("/list/1/image", json!({"list": [0, {"image": "a"}]}), json!({"list": [0, {"image": "b"}]})),
        ];
        for (pointer, mut ours, mut live) in cases {
            let mut carried = ours.clone();
            carry_over(&mut carried, &live, pointer);
            assert_eq!(carried, live, "{pointer}");
            [&mut ours, &mut live].into_iter().for_each(|object| remove(object, pointer));
            assert_eq!(ours, live, "{pointer}");
        }
    }
}
