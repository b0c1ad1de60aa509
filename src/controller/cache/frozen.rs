//! Sources and lookups as they were at one moment, for a policy that rolls their changes out in waves.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    api::{
        labels,
        object::{Digest, take},
        selection::Selection,
    },
    policy::Read,
};

/// The objects of each selection as JSON, by a digest of the selection. Revisions store it.
#[derive(Default, Serialize, Deserialize)]
pub struct FrozenInputs(BTreeMap<String, Vec<String>>);

fn key_of(selection: &Selection) -> String {
    let Selection { resource, namespace, name, labels, fields, parts } = selection;
    Digest::of(&(resource, namespace, name, labels, fields, parts)).hex()
}

impl FrozenInputs {
    pub fn insert(&mut self, selection: &Selection, objects: Vec<&str>) {
        self.0.insert(key_of(selection), objects.into_iter().map(str::to_owned).collect());
    }

    pub fn get(&self, read: &Read) -> Option<Vec<&str>> {
        let Read::Objects(selection) = read else { return None };
        Some(self.0.get(&key_of(selection))?.iter().map(String::as_str).collect())
    }

    /// A write that changes nothing for a reader leaves it the same, and so do the label that we give a source and
    /// its status, which a clone leaves out.
    pub fn digest(&self) -> Digest {
        let of_object = |json: &String| {
            let mut object: Value = serde_json::from_str(json).unwrap_or_default();
            take(&mut object, &["status"]);
            take(&mut object, &["metadata", "resourceVersion"]);
            take(&mut object, &["metadata", "labels", labels::CLONE_SOURCE]);
            let own_labels = take(&mut object, &["metadata", "labels"]);
            Digest::of(&(object, own_labels.filter(|own| own.as_object().is_some_and(|own| !own.is_empty())))).short()
        };
        Digest::of(&Vec::from_iter(self.0.iter().map(|(key, all)| (key, Vec::from_iter(all.iter().map(of_object))))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::resource::well_known;

    #[test]
    fn only_what_a_clone_copies_makes_a_new_revision() {
        let digest = |json| {
            let mut inputs = FrozenInputs::default();
            inputs.insert(&Selection::all(&well_known::CONFIG_MAP), vec![json]);
            inputs.digest()
        };
        let first = digest(r#"{"metadata": {"resourceVersion": "1"}, "spec": 1, "status": 1}"#);
        assert_eq!(first, digest(r#"{"metadata": {"resourceVersion": "2"}, "spec": 1, "status": 2}"#));
        assert_ne!(first, digest(r#"{"metadata": {"resourceVersion": "2"}, "spec": 2, "status": 1}"#));
    }
}
