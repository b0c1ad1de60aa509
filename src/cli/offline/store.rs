//! The given objects, standing in for a cluster.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use serde_json::Value;

use super::{
    bundle::{Bundle, place},
    outcome::{Level, Remarks},
    selectors,
    stand_ins::StandIns,
};
use crate::{
    api::{
        object::{Digest, Object, merge, put, take},
        resource::{ObjectKey, Text, well_known},
        selection::Selection,
    },
    cli::input::Document,
    message::{Draft, draft},
    plan,
    policy::{Catalog, Lookups, Problem, Read, Unavailable},
};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Clone)]
struct Stored {
    object: Value,
    /// What was added in the API server's place, and so is not printed.
    invented: Vec<&'static [&'static str]>,
    changed: bool,
}

impl Stored {
    fn as_given(&self) -> Value {
        let mut object = self.object.clone();
        for path in &self.invented {
            take(&mut object, path);
            if path.contains(&NAME_LABEL) && object.entries("labels").next().is_none() {
                take(&mut object, &["metadata", "labels"]);
            }
        }
        object
    }
}

#[derive(Clone, Default)]
pub struct Store {
    objects: BTreeMap<ObjectKey, Stored>,
    pub stand_ins: StandIns,
}

impl Store {
    pub fn new(bundle: &Bundle, now: Timestamp, remarks: &mut Remarks) -> Result<Self> {
        let mut store = Self::default();
        for document in &bundle.objects {
            let (key, stored) = admit_document(document, bundle, now)?;
            let object = stored.object.clone();
            if store.objects.insert(key.clone(), stored).is_some_and(|earlier| earlier.object != object) {
                remarks.add(
                    Level::Warning,
                    format_args!("{}: {key} is given twice, and this one counts", place_of(document)),
                );
            }
        }
        Ok(store)
    }

    /// It takes the place of any object of its name.
    pub fn insert(&mut self, document: &Document, bundle: &Bundle, now: Timestamp) -> Result<ObjectKey> {
        let (key, stored) = admit_document(document, bundle, now)?;
        self.objects.insert(key.clone(), stored);
        Ok(key)
    }

    /// It is laid over any object of its name.
    pub fn merge(&mut self, document: &Document, bundle: &Bundle, now: Timestamp) -> Result<ObjectKey> {
        let (key, stored) = admit_document(document, bundle, now)?;
        let overlay = stored.as_given();
        self.objects.entry(key.clone()).and_modify(|earlier| merge(&mut earlier.object, &overlay)).or_insert(stored);
        Ok(key)
    }

    pub fn objects(&self) -> impl Iterator<Item = (&ObjectKey, &Value)> {
        self.objects.iter().map(|(key, stored)| (key, &stored.object))
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Value> {
        self.objects.get(key).map(|stored| &stored.object)
    }

    pub fn update(&mut self, key: &ObjectKey, object: Value) {
        if let Some(stored) = self.objects.get_mut(key) {
            stored.object = object;
            stored.changed = true;
        }
    }

    pub fn has_namespace(&self, name: &str) -> bool {
        self.objects.contains_key(&ObjectKey::new(&well_known::NAMESPACE, "", name))
    }

    /// A namespace that was not given has only the label that every namespace has.
    pub fn namespace_labels(&self, name: &str) -> Vec<(Text, Text)> {
        match self.get(&ObjectKey::new(&well_known::NAMESPACE, "", name)) {
            Some(namespace) => namespace.entries("labels").map(|(key, value)| (key.into(), value.into())).collect(),
            None => Vec::from_iter((!name.is_empty()).then(|| (NAME_LABEL.into(), name.into()))),
        }
    }

    pub fn select(&self, selection: &Selection) -> Result<Vec<(ObjectKey, Value)>, Draft> {
        let (mut found, fits) = (Vec::new(), |wanted: &str, actual: &str| wanted.is_empty() || wanted == actual);
        for (key, object) in self.objects() {
            if key.resource.is(&selection.resource.group, &selection.resource.kind)
                && fits(&selection.namespace, &key.namespace)
                && fits(&selection.name, &key.name)
                && selectors::has_labels(object, &selection.labels)?
                && selectors::has_fields(object, &selection.fields)?
            {
                found.push((key.clone(), object.clone()));
            }
        }
        Ok(found)
    }

    /// The object as it is now, without what was added in the API server's place.
    pub fn shown(&self, key: &ObjectKey) -> Value {
        self.objects.get(key).map(Stored::as_given).unwrap_or_default()
    }

    pub fn changed(&self) -> impl Iterator<Item = Value> {
        self.objects.values().filter(|stored| stored.changed).map(Stored::as_given)
    }
}

fn place_of(document: &Document) -> String {
    document.locate(&Problem::at("metadata", ""))
}

fn admit_document(document: &Document, bundle: &Bundle, now: Timestamp) -> Result<(ObjectKey, Stored)> {
    let admitted = admit(document.object.clone(), &bundle.catalog, &bundle.namespace, now);
    admitted.map_err(|why| anyhow!("{}: {why}", place_of(document)))
}

/// Fills in what the API server would, since rules read it: a CEL policy knows a source by its resourceVersion.
fn admit(mut object: Value, catalog: &Catalog, namespace: &str, now: Timestamp) -> Result<(ObjectKey, Stored)> {
    let text = |field: &str| object[field].as_str().unwrap_or_default();
    let resource = catalog.target(text("apiVersion"), text("kind")).map_err(|why| anyhow!(why.in_full()))?;
    place(&mut object, resource.namespaced, namespace);
    let prefix = object.meta("generateName");
    let name = match object.meta("name") {
        "" if !prefix.is_empty() => format!("{prefix}{:05x}", Digest::of(&object).short() >> 44),
        name => name.to_owned(),
    };
    ensure!(!name.is_empty(), "the {} has no metadata.name, or one that is not text: add or quote it", resource.kind);
    for map in ["labels", "annotations"] {
        for (key, value) in object["metadata"][map].as_object().into_iter().flatten() {
            ensure!(value.is_string() || value.is_null(), "metadata.{map}.{key} must be text: quote it");
        }
    }
    let key = ObjectKey::new(&resource, object.meta("namespace"), name.as_str());
    let hex = Digest::of(&key.parts()).hex();
    let uid = [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| hex.get(part).unwrap_or_default()).join("-");
    let now = now.strftime("%FT%TZ").to_string();
    let defaults: [(&'static [&'static str], Option<&str>); 5] = [
        (&["metadata", "name"], Some(&name)),
        (&["metadata", "uid"], Some(&uid)),
        (&["metadata", "resourceVersion"], Some("1")),
        (&["metadata", "creationTimestamp"], Some(&now)),
        (&["metadata", "labels", NAME_LABEL], resource.is_namespace().then_some(&name)),
    ];
    let mut invented = Vec::new();
    for (path, value) in defaults {
        if let Some(value) = value.filter(|_| path.iter().fold(&object, |parent, key| &parent[*key]).is_null()) {
            put(&mut object, path, value.into());
            invented.push(path);
        }
    }
    // This turns a Secret's `stringData` into `data`.
    let object =
        plan::update_for(&resource, &object, object.clone()).map_err(|why| anyhow!(why.in_full()))?.unwrap_or(object);
    Ok((key, Stored { object, invented, changed: false }))
}

impl Lookups for Store {
    fn given_variable(&self, name: &str) -> Option<Value> {
        self.stand_ins.variables.get(name).cloned()
    }

    fn given_global(&self, name: &str) -> Option<Value> {
        self.stand_ins.globals.get(name).cloned()
    }

    fn read(&self, read: &Read) -> Result<Vec<Value>, Unavailable> {
        if let Some(answer) = self.stand_ins.answer(read) {
            return answer;
        }
        let what = match read {
            Read::Objects(selection) => {
                let found = self.select(selection).map_err(Unavailable::Failed)?;
                return Ok(found.into_iter().map(|(_, object)| object).collect());
            }
            // The URL is left out, since it may hold data from a Secret.
            Read::Call(call) if call.service.is_some() => "a call to a service",
            Read::Call(call) if call.body.is_some() => "a POST to the API server",
            Read::Call(_) => "a GET of anything but objects by name or selector",
        };
        Err(Unavailable::Failed(draft![what, " cannot be made offline: try the policy on a cluster"]))
    }
}
