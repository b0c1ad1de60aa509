//! The objects in a result's expected files.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{difference, fixture::Folder, reading::fault};
use crate::{
    api::{
        object::{Digest, Object},
        resource::{ObjectKey, Resource},
    },
    cli::{
        input::Document,
        offline::bundle::{Bundle, place},
    },
    policy::{Catalog, Problem},
};

pub struct ExpectedObject {
    pub key: ObjectKey,
    /// It is the same for each result that names its file, however the path is spelt.
    pub id: Digest,
    document: Document,
}

impl ExpectedObject {
    /// Its file and line.
    pub fn origin(&self) -> String {
        self.document.locate(&Problem::at("metadata.name", ""))
    }

    pub fn differences(&self, actual: &Value) -> Vec<String> {
        difference::between(&self.key.resource, &self.document.object, actual)
    }
}

#[derive(Default)]
pub struct Expected {
    /// The files' names, for a message. Empty if the result names none.
    pub files: String,
    pub objects: Vec<ExpectedObject>,
}

impl Expected {
    pub fn read(folder: Folder<'_>, field: &str, files: &[&String], bundle: &Bundle) -> Result<Self> {
        let mut objects = Vec::new();
        for file in files.iter().filter(|file| !file.is_empty()) {
            let documents = folder.read(field, [*file])?;
            ensure!(
                !documents.is_empty(),
                fault(folder.test, field, format_args!("{file} holds no object: fill it in"))
            );
            for mut document in documents {
                let resource = key_of(&document.object, &bundle.catalog).resource;
                place(&mut document.object, resource.namespaced, &bundle.namespace);
                let id = Digest::of(&(fs::canonicalize(&document.file)?, &document.object));
                objects.push(ExpectedObject { key: key_of(&document.object, &bundle.catalog), id, document });
            }
        }
        Ok(Self { files: files.iter().map(|file| file.as_str()).collect::<Vec<_>>().join(" or "), objects })
    }

    pub fn named(&self, key: &ObjectKey) -> Vec<&ExpectedObject> {
        // An object that has only `generateName` was given a name, as the API server would give it one.
        let has_prefix = |object: &ExpectedObject| {
            let prefix = object.document.object.meta("generateName");
            !prefix.is_empty()
                && key.name.starts_with(prefix)
                && object.key == ObjectKey::new(&key.resource, &*key.namespace, "")
        };
        self.objects.iter().filter(|object| object.key == *key || has_prefix(object)).collect()
    }
}

/// A kind that is unknown can be in no result, so it does not matter what is made of it.
pub fn key_of(object: &Value, catalog: &Catalog) -> ObjectKey {
    let [api_version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
    let namespace = object.meta("namespace");
    let resource = catalog.target(api_version, kind);
    let resource = resource.unwrap_or_else(|_| Resource::new(api_version, kind, "", !namespace.is_empty()));
    ObjectKey::new(&resource, namespace, object.meta("name"))
}
