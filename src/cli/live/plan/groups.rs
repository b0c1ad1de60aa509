//! Sorts the planned writes, so that ten thousand alike take one line.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use super::diff::{self, FieldChange};
use crate::{
    api::resource::ObjectKey,
    controller::{Action, PlannedWrite},
    policy::RuleId,
};

/// The first may lie in a namespace that does not exist yet, where the server cannot be asked.
const SAMPLES: usize = 3;

/// All that one rule does in one way to objects of one kind.
pub struct Family {
    pub rule: Arc<RuleId>,
    pub action: Action,
    pub kind: String,
    pub inherited_from: Option<Arc<RuleId>>,
    pub has_random_names: bool,
    /// The largest comes first.
    pub groups: Vec<Group>,
}

/// The objects of a family that get the very same change.
pub struct Group {
    pub changes: Vec<FieldChange>,
    pub names: Vec<String>,
    pub samples: Vec<(ObjectKey, PlannedWrite)>,
}

impl Family {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.groups.iter().flat_map(|group| &group.names)
    }
}

pub fn of(writes: Vec<(ObjectKey, PlannedWrite)>) -> Vec<Family> {
    let mut families = BTreeMap::<_, BTreeMap<Vec<FieldChange>, Group>>::new();
    for (key, write) in writes {
        let changes = diff::of(&key, &write, &write.after);
        let has_random_name = write.unknown.iter().any(|pointer| pointer == "/metadata/name");
        let family = (
            write.action,
            key.resource.kind.clone(),
            write.rule.clone(),
            write.inherited_from.clone(),
            has_random_name,
        );
        let new = || Group { changes: changes.clone(), names: Vec::new(), samples: Vec::new() };
        let group = families.entry(family).or_default().entry(changes.clone()).or_insert_with(new);
        let (namespace, name) = key.shown();
        let name = if has_random_name { diff::UNKNOWN } else { name };
        group.names.push(if namespace.is_empty() { name.into() } else { format!("{namespace}/{name}") });
        if group.samples.len() < SAMPLES {
            group.samples.push((key, write));
        }
    }
    let family = |((action, kind, rule, inherited_from, has_random_names), groups): (_, BTreeMap<_, Group>)| {
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|group| Reverse(group.names.len()));
        Family { rule, action, kind, inherited_from, has_random_names, groups }
    };
    families.into_iter().map(family).collect()
}
