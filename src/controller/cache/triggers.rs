//! Watches on triggers, each shared by all the rules that select the same objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    interner::Interner,
    memory::MemoryPool,
    trigger_watch::{Interest, Reading, TriggerEvent, TriggerWatch},
    watch::{WatchId, Watcher},
};
use crate::{
    ambient::HashMap,
    api::{resource::Text, selection::Selection},
    cluster::watch::Update,
    plan::SigningKey,
    policy::{PolicyId, RuleId},
};

/// What one policy's rules now need from each watch.
pub struct PolicyInterests {
    pub policy: PolicyId,
    /// It has had no rule before, and so has no downstream that a watch which is behind could make look unwanted.
    pub is_new: bool,
    pub by_selection: BTreeMap<Selection, BTreeMap<Arc<RuleId>, Interest>>,
}

pub struct Triggers {
    watcher: Watcher,
    own_namespace: Text,
    /// For the large ones.
    memory: MemoryPool,
    watches: HashMap<Selection, TriggerWatch>,
    /// Those that each policy listens to.
    by_policy: HashMap<PolicyId, Vec<Selection>>,
}

impl Triggers {
    pub fn new(watcher: Watcher, own_namespace: &str, memory: MemoryPool) -> Self {
        Self {
            watcher,
            own_namespace: own_namespace.into(),
            memory,
            watches: HashMap::default(),
            by_policy: HashMap::default(),
        }
    }

    #[cfg(test)]
    pub fn watcher(&self) -> &Watcher {
        &self.watcher
    }

    pub fn get(&self, selection: &Selection) -> Option<&TriggerWatch> {
        self.watches.get(selection)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Selection, &TriggerWatch)> {
        self.watches.iter()
    }

    /// The watches of those selections that have one.
    pub fn of<'a>(&'a self, selections: &'a [Selection]) -> impl Iterator<Item = (&'a Selection, &'a TriggerWatch)> {
        selections.iter().filter_map(|selection| self.watches.get_key_value(selection))
    }

    /// The rule then counts as new to its watches, which list again before it starts.
    pub fn forget_rule(&mut self, rule: &RuleId) {
        self.watches.values_mut().for_each(|watch| watch.forget_rule(rule));
    }

    /// Starts, restarts and stops watches, so that these policies' rules are served as they now are.
    pub fn align(&mut self, changes: impl Iterator<Item = PolicyInterests>) {
        let start = |selection: &Selection| self.watcher.watch(WatchId::Triggers(selection.clone()), selection.clone());
        let (mut started, mut lacking, mut left) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for PolicyInterests { policy, is_new, by_selection } in changes {
            let earlier = self.by_policy.remove(&policy).unwrap_or_default();
            for selection in earlier.into_iter().filter(|selection| !by_selection.contains_key(selection)) {
                let watch = self.watches.get_mut(&selection);
                if watch.is_some_and(|watch| watch.set_listeners(&policy, is_new, BTreeMap::new())) {
                    lacking.insert(selection.clone());
                }
                left.push(selection);
            }
            for (selection, interests) in by_selection {
                let watch = self.watches.entry(selection.clone()).or_insert_with(|| {
                    started.insert(selection.clone());
                    TriggerWatch::new(start(&selection))
                });
                if watch.set_listeners(&policy, is_new, interests) {
                    lacking.insert(selection.clone());
                }
                self.by_policy.entry(policy.clone()).or_default().push(selection);
            }
        }
        for selection in left {
            if self.watches.get(&selection).is_some_and(|watch| watch.rules().next().is_none()) {
                self.watches.remove(&selection);
            }
        }
        for selection in lacking.difference(&started) {
            if let Some(watch) = self.watches.get_mut(selection) {
                watch.replace_watch(start(selection));
            }
        }
    }

    /// Has the watches list again for whose large triggers there is room now.
    pub fn sweep(&mut self) {
        let mut free = self.memory.free_bytes();
        for (selection, watch) in &mut self.watches {
            if let Some(left) = watch.least_lacking_bytes().and_then(|bytes| free.checked_sub(bytes)) {
                free = left;
                watch.replace_watch(self.watcher.watch(WatchId::Triggers(selection.clone()), selection.clone()));
            }
        }
    }

    /// Returns whether the update changes how far the watch can be trusted, and what it shows of triggers.
    pub fn apply(
        &mut self,
        selection: &Selection,
        update: &Update,
        is_aggregated: bool,
        names: &mut Interner<str>,
        signing_key: &SigningKey,
    ) -> (bool, Vec<TriggerEvent>) {
        let Some(watch) = self.watches.get_mut(selection) else { return (false, Vec::new()) };
        let (resource, own_namespace, memory) = (&selection.resource, &*self.own_namespace, &self.memory);
        watch.apply(update, Reading { resource, is_aggregated, own_namespace, memory, names, signing_key })
    }
}
