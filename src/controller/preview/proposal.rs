//! A change that has not been made, and the objects as the server would store them if it were.

use serde_json::{Value, json};

use super::applying::applied;
use crate::{
    ambient,
    api::{
        identity::Version,
        object::{items, put},
        raw::Raw,
        resource::ObjectKey,
    },
    cluster::overlay::Replacement,
    policy::Family,
};

/// Later than any resourceVersion, so that all that is in the cluster is older than what is proposed.
const FUTURE_VERSION: u64 = 1 << 62;

pub struct Proposal {
    pub key: ObjectKey,
    /// As in a file. `None` proposes to delete it.
    pub object: Option<Value>,
}

impl Proposal {
    pub fn is_policy(&self) -> bool {
        let kind = &self.key.resource;
        Family::of_kind(&kind.kind).is_some_and(|family| family.resource(kind.namespaced).group == kind.group)
    }

    /// The order in which GitOps tools apply a change: namespaces first, and custom resources last.
    pub(super) fn rank(&self) -> (bool, bool) {
        (!self.key.resource.is_namespace(), self.is_policy())
    }

    /// `None` if it would leave the object as it is. `position` is its place in the change.
    pub(super) fn replacement(self, live: Option<Raw>, position: u64) -> anyhow::Result<Option<Replacement>> {
        let (kind, now) = (&self.key.resource, ambient::now());
        let before = live.as_ref().map(|raw| raw.parse(kind)).transpose()?.unwrap_or_default();
        let managed_fields = live.as_ref().map(Raw::managed_fields).unwrap_or_default();
        let mut after = self.object.map(|file| applied(kind, &before, &managed_fields, file)).unwrap_or_default();
        if after == before {
            return Ok(None);
        }
        let version = Version::new(FUTURE_VERSION + position).to_string();
        if !after.is_null() {
            let is_edited =
                after.as_object().into_iter().flatten().any(|(key, new)| key != "metadata" && before[key] != *new);
            let mut writers = items(&managed_fields).to_vec();
            writers.push(json!({"manager": "proposal", "operation": "Update", "time": format!("{now:.0}")}));
            let mut assigned = vec![
                ("generation", json!(live.as_ref().map_or(0, Raw::generation) + i64::from(is_edited))),
                ("managedFields", writers.into()),
            ];
            if live.is_none() {
                assigned.push(("uid", json!(format!("proposed-{position}"))));
                assigned.push(("creationTimestamp", json!(format!("{now:.0}"))));
            }
            assigned.into_iter().for_each(|(field, value)| put(&mut after, &["metadata", field], value));
        }
        let stored = |mut object: Value| {
            (!object.is_null()).then(|| {
                put(&mut object, &["metadata", "resourceVersion"], version.as_str().into());
                serde_json::from_str(&object.to_string())
            })
        };
        Ok(Some(Replacement { key: self.key, before: stored(before).transpose()?, after: stored(after).transpose()? }))
    }
}
