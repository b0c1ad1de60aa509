//! Makes a client see the cluster as it would be after a change that has not been made.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::update::Update;
use crate::{
    api::{
        raw::Raw,
        resource::ObjectKey,
        selection::{Selection, equality, terms},
    },
    policy::Selector,
};

pub type Follower = dyn Fn(Update) + Send + Sync;

pub struct Replacement {
    pub key: ObjectKey,
    /// The object as it was, at the version of its replacement, which is how a watch shows one go.
    pub before: Option<Raw>,
    pub after: Option<Raw>,
}

#[derive(Default)]
pub struct Overlay {
    /// `None` for an object that is taken to be deleted.
    objects: Mutex<BTreeMap<ObjectKey, Option<Raw>>>,
    followers: Mutex<Vec<(Selection, Weak<Follower>)>>,
}

impl Overlay {
    /// From now on reads give the replacements, and each watch is told of them as if they had just been written.
    pub fn replace(&self, replacements: &[Replacement]) {
        self.objects.lock().extend(replacements.iter().map(|one| (one.key.clone(), one.after.clone())));
        let followers = self.followers.lock().clone();
        for Replacement { key, before, after } in replacements {
            for (selection, follower) in &followers {
                let shown = |raw: &Option<Raw>| raw.clone().filter(|raw| selects(selection, key, raw));
                let update = shown(after).map(Update::Seen).or_else(|| shown(before).map(Update::Gone));
                if let Some((follower, update)) = follower.upgrade().zip(update) {
                    follower(update);
                }
            }
        }
    }

    /// It is told of replacements for as long as it is kept.
    pub fn add_follower(&self, selection: &Selection, follower: &Arc<Follower>) {
        self.followers.lock().push((selection.clone(), Arc::downgrade(follower)));
    }

    pub fn followed(&self) -> BTreeSet<Selection> {
        let followers = self.followers.lock();
        followers.iter().filter(|(_, follower)| follower.strong_count() > 0).map(|(own, _)| own.clone()).collect()
    }

    /// `None` if the server's answer counts.
    pub(super) fn get(&self, key: &ObjectKey) -> Option<Option<Raw>> {
        self.objects.lock().get(key).cloned()
    }

    /// Whether an object that the server has shown is replaced.
    pub(super) fn hides(&self, of: &Selection, raw: &Raw) -> bool {
        self.objects.lock().contains_key(&ObjectKey::new(&of.resource, raw.namespace(), raw.name()))
    }

    pub(super) fn list(&self, of: &Selection) -> Vec<Raw> {
        let objects = self.objects.lock();
        objects.iter().filter_map(|(key, raw)| raw.as_ref().filter(|raw| selects(of, key, raw))).cloned().collect()
    }
}

fn selects(selection: &Selection, key: &ObjectKey, raw: &Raw) -> bool {
    let holds = |(field, is_equal, wanted): (&str, bool, &str)| {
        let object = raw.parse(&key.resource).unwrap_or_default();
        let value = field.split('.').fold(&object, |parent, name| &parent[name]);
        (value.as_str().unwrap_or_default() == wanted) == is_equal
    };
    selection.resource.is(&key.resource.group, &key.resource.kind)
        && (selection.namespace.is_empty() || selection.namespace == key.namespace)
        && (selection.name.is_empty() || selection.name == key.name)
        && Selector::parse(&selection.labels).is_some_and(|selector| selector.matches(raw.labels()))
        && terms(&selection.fields).filter_map(equality).all(holds)
}
