//! The triggers of one rule that have no verdict, indexed by the downstreams that they might want.

use std::collections::BTreeSet;

use crate::{
    ambient::HashMap,
    api::{
        identity::Uid,
        resource::{ObjectKey, Text},
    },
    plan::Owner,
    policy::Extent,
};

#[derive(Default)]
pub struct Undecided {
    /// Each trigger's key, and what it might want.
    by_uid: HashMap<Uid, (ObjectKey, Vec<Extent>)>,
    /// The namespace, name and UID of each trigger.
    by_name: BTreeSet<(Text, Text, Uid)>,
    /// The namespace of each extent, which is empty where it could be any, and the trigger's UID.
    by_extent: BTreeSet<(Text, Uid)>,
}

impl Undecided {
    /// A trigger that the rule does not serve can come to want only an object that was made for it.
    pub fn insert(&mut self, uid: &Uid, trigger: &ObjectKey, extents: Vec<Extent>, is_served: bool) {
        self.remove(uid);
        self.by_name.insert((trigger.namespace.clone(), trigger.name.clone(), uid.clone()));
        if is_served {
            self.by_extent
                .extend(extents.iter().map(|extent| (extent.namespace.clone().unwrap_or_default(), uid.clone())));
        }
        self.by_uid.insert(uid.clone(), (trigger.clone(), extents));
    }

    pub fn remove(&mut self, uid: &Uid) {
        let Some((trigger, extents)) = self.by_uid.remove(uid) else { return };
        self.by_name.remove(&(trigger.namespace, trigger.name, uid.clone()));
        for extent in extents {
            self.by_extent.remove(&(extent.namespace.unwrap_or_default(), uid.clone()));
        }
    }

    #[cfg(test)]
    pub fn uids(&self) -> impl Iterator<Item = &Uid> {
        self.by_uid
            .keys()
            .chain(self.by_name.iter().map(|(.., uid)| uid))
            .chain(self.by_extent.iter().map(|(_, uid)| uid))
    }

    pub fn is_empty(&self) -> bool {
        self.by_uid.is_empty()
    }

    /// A trigger with the kind and name that a downstream was made for. A restore changes the UID.
    pub fn namesake_of(&self, owner: &Owner) -> Option<&Uid> {
        let (namespace, name) = (&owner.trigger_namespace, &owner.trigger_name);
        let from = self.by_name.range((namespace.clone(), name.clone(), Uid::default())..);
        let mut uids = from.take_while(|entry| (&entry.0, &entry.1) == (namespace, name)).map(|(.., uid)| uid);
        uids.find(|uid| self.by_uid.get(*uid).is_some_and(|(trigger, _)| owner.trigger_kind.names(&trigger.resource)))
    }

    /// A trigger that might want the object.
    pub fn might_want(&self, key: &ObjectKey) -> Option<&Uid> {
        // An extent of a cluster-scoped object may name a namespace, which then means nothing.
        if key.namespace.is_empty() {
            return self.by_extent.iter().map(|(_, uid)| uid).find(|uid| self.might_want_by(uid, key));
        }
        let placed_in = |namespace: Text| {
            let from = self.by_extent.range((namespace.clone(), Uid::default())..);
            from.take_while(move |(placed, _)| *placed == namespace).map(|(_, uid)| uid)
        };
        placed_in(key.namespace.clone()).chain(placed_in(Text::default())).find(|uid| self.might_want_by(uid, key))
    }

    pub fn might_want_by(&self, uid: &Uid, key: &ObjectKey) -> bool {
        self.by_uid.get(uid).is_some_and(|(_, extents)| extents.iter().any(|extent| extent.covers(key)))
    }
}
