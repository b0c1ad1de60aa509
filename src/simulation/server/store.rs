//! What etcd holds: the objects, and the history that watches and paged lists read.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
};

use serde_json::Value;

use super::managed_fields::Managers;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// The plural and the group, such as `deployments.apps`.
    pub resource: Arc<str>,
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(resource: &str, namespace: &str, name: &str) -> Self {
        Self { resource: resource.into(), namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.resource, self.namespace, self.name)
    }
}

#[derive(Debug)]
pub struct Object {
    pub key: Key,
    /// Without `apiVersion`, `kind`, `resourceVersion` and `managedFields`.
    pub value: Value,
    pub version: u64,
    pub(super) managers: Managers,
    text: OnceLock<String>,
}

impl Object {
    pub(super) fn new(key: Key, value: Value, version: u64, managers: Managers) -> Arc<Self> {
        Arc::new(Self { key, value, version, managers, text: OnceLock::new() })
    }

    pub fn uid(&self) -> &str {
        self.value["metadata"]["uid"].as_str().unwrap_or_default()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.value["metadata"]["labels"][key].as_str()
    }

    pub fn has_manager(&self, name: &str) -> bool {
        self.managers.to_json().as_array().is_some_and(|entries| entries.iter().any(|entry| entry["manager"] == name))
    }

    pub fn is_terminating(&self) -> bool {
        self.value["metadata"]["deletionTimestamp"].is_string()
    }

    pub fn has_finalizers(&self) -> bool {
        self.value["metadata"]["finalizers"].is_array()
    }

    /// The same object as a watch shows it when it leaves, at the version of that change.
    pub(super) fn at_version(&self, version: u64) -> Arc<Self> {
        Self::new(self.key.clone(), self.value.clone(), version, self.managers.clone())
    }

    /// Its JSON, from after the opening brace.
    pub(super) fn fields_text(&self) -> &str {
        &self.text.get_or_init(|| {
            let mut value = self.value.clone();
            value["metadata"]["resourceVersion"] = self.version.to_string().into();
            value["metadata"]["managedFields"] = self.managers.to_json();
            serde_json::to_string(&value).unwrap()
        })[1..]
    }
}

#[derive(Debug, Clone)]
pub struct Change {
    pub version: u64,
    pub key: Key,
    pub before: Option<Arc<Object>>,
    pub after: Option<Arc<Object>>,
}

#[derive(Clone, Default)]
pub struct Store {
    objects: BTreeMap<Key, Arc<Object>>,
    pub version: u64,
    history: Vec<Change>,
    /// Nothing can be read from before this version.
    pub compacted: u64,
}

impl Store {
    pub fn get(&self, key: &Key) -> Option<&Arc<Object>> {
        self.objects.get(key)
    }

    pub fn find(&self, resource: &str, namespace: &str, name: &str) -> Option<&Arc<Object>> {
        self.get(&Key::new(resource, namespace, name))
    }

    pub fn all<'a>(&'a self, resource: &'a str) -> impl Iterator<Item = &'a Arc<Object>> {
        let from = self.objects.range(Key::new(resource, "", "")..);
        from.take_while(move |(key, _)| *key.resource == *resource).map(|(_, object)| object)
    }

    pub fn everything(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.objects.values()
    }

    pub fn changes_after(&self, version: u64) -> &[Change] {
        &self.history[self.history.partition_point(|change| change.version <= version)..]
    }

    /// The objects of one resource as they were at a version.
    pub(super) fn all_at(&self, resource: &str, version: u64) -> BTreeMap<Key, Arc<Object>> {
        let mut objects: BTreeMap<_, _> =
            self.all(resource).map(|object| (object.key.clone(), object.clone())).collect();
        for change in self.changes_after(version).iter().rev().filter(|change| *change.key.resource == *resource) {
            match &change.before {
                Some(before) => objects.insert(change.key.clone(), before.clone()),
                None => objects.remove(&change.key),
            };
        }
        objects
    }

    pub(super) fn put(&mut self, key: Key, value: Value, managers: Managers) -> Arc<Object> {
        self.version += 1;
        let after = Object::new(key.clone(), value, self.version, managers);
        let before = self.objects.insert(key.clone(), after.clone());
        self.history.push(Change { version: self.version, key, before, after: Some(after.clone()) });
        after
    }

    pub(super) fn remove(&mut self, key: &Key) {
        self.version += 1;
        let before = self.objects.remove(key);
        self.history.push(Change { version: self.version, key: key.clone(), before, after: None });
    }

    pub fn compact(&mut self) {
        self.compacted = self.version;
    }
}
