//! Watches on triggers, each shared by all the rules that select the same objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    interner::Interner,
    store::Store,
    trigger::{Sighting, Trigger, Via},
    watch::{Watch, WatchId, Watcher},
};
use crate::{
    ambient::HashMap,
    api::{
        identity::{Uid, Version},
        labels,
        raw::Raw,
        resource::{ObjectKey, Resource, Text},
        selection::Selection,
    },
    cluster::watch::{Health, Update},
    plan::{History, SigningKey},
    policy::{Exception, Matcher, PolicyId, Projection, Rule, RuleId},
};

/// What one rule needs from a watch.
#[derive(Debug, Clone, PartialEq)]
pub struct Interest {
    matcher: Matcher,
    projection: Projection,
    /// Without the objects that do not match, one that starts to could not be told from a new one.
    keeps_all: bool,
    reads_old_object: bool,
    checks_requests: bool,
    /// The rule does the same whether a trigger was made before it or after, so a watch that is behind cannot mislead it.
    is_level_triggered: bool,
}

impl Interest {
    pub fn of(rule: &Rule, exceptions: &[Arc<Exception>]) -> Self {
        let mut projection = rule.projection.clone();
        exceptions.iter().for_each(|exception| projection.merge(&exception.projection));
        Self {
            matcher: rule.matcher.clone(),
            keeps_all: rule.tells_operations_apart(),
            reads_old_object: rule.reads_old_object,
            checks_requests: rule.admission.is_some(),
            is_level_triggered: rule.synchronize
                && rule.serves_existing
                && !(rule.tells_operations_apart() || rule.reads_old_object || rule.admission.is_some()),
            projection,
        }
    }
}

/// What one policy's rules now need from each watch.
pub struct PolicyInterests {
    pub policy: PolicyId,
    /// It has had no rule before, and so has no downstream that a watch which is behind could make look unwanted.
    pub is_new: bool,
    pub by_selection: BTreeMap<Selection, BTreeMap<Arc<RuleId>, Interest>>,
}

pub enum TriggerEvent {
    /// It may be terminating.
    Seen(Sighting),
    /// It is still there and no rule is concerned with it any more, or it has gone after terminating.
    Left(Arc<Trigger>, Via),
    /// It is gone, and was not seen terminating. On a watch by label, an object that loses the label looks the same.
    Deleted(Arc<Trigger>, Via),
}

struct Listener {
    interest: Interest,
    /// The watch has kept all that the rule needs of a whole list.
    has_list: bool,
    /// It has matched every object that the watch has shown, so none has been left out.
    has_matched_all: bool,
}

impl Listener {
    /// Whether what is kept for this rule is enough for another.
    fn provides_for(&self, other: &Interest) -> bool {
        self.has_list
            && (self.has_matched_all || self.interest.matcher == other.matcher)
            && self.interest.projection.contains(&other.projection)
    }
}

pub struct TriggerWatch {
    watch: Watch,
    listeners: BTreeMap<Arc<RuleId>, Listener>,

    objects: Store<Uid, Arc<Trigger>>,
    /// The namespaced ones.
    by_namespace: BTreeSet<(Text, Uid)>,
    version: Version,
    /// The highest version in the list that is under way. A list is in order of name, so it counts only when whole.
    listed_version: Version,
    touched: i64,
}

impl TriggerWatch {
    fn new(watch: Watch) -> Self {
        let (listeners, objects, by_namespace, version, listed_version) = Default::default();
        Self { watch, listeners, objects, by_namespace, version, listed_version, touched: 0 }
    }

    pub fn watch(&self) -> &Watch {
        &self.watch
    }

    pub fn serves(&self, rule: &RuleId) -> bool {
        !self.watch.is_denied() && self.listeners.get(rule).is_some_and(|listener| listener.has_list)
    }

    pub fn rules(&self) -> impl Iterator<Item = &Arc<RuleId>> {
        self.listeners.keys()
    }

    /// Whether some rule checks admission requests against what this watch shows.
    pub fn checks_requests(&self) -> bool {
        self.listeners.values().any(|listener| listener.interest.checks_requests)
    }

    /// A terminating object counts as gone here.
    pub fn get(&self, uid: &str) -> Option<&Arc<Trigger>> {
        self.objects.get(uid).filter(|trigger| !trigger.is_terminating)
    }

    /// The terminating ones too.
    pub fn triggers(&self) -> impl Iterator<Item = &Arc<Trigger>> {
        self.objects.values()
    }

    pub fn uids_in<'a>(&'a self, namespace: &'a Text) -> impl Iterator<Item = &'a Uid> {
        let from = self.by_namespace.range((namespace.clone(), Uid::default())..);
        from.take_while(move |(its_namespace, _)| its_namespace == namespace).map(|(_, uid)| uid)
    }

    /// Every change up to this version has been handed to the rules.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The latest time of a change that has been seen, by the server's clock.
    pub fn touched(&self) -> i64 {
        self.touched
    }

    /// Replaces a policy's listeners. Returns whether one of them needs what may have been thrown away.
    fn set_listeners(&mut self, policy: &PolicyId, is_new: bool, interests: BTreeMap<Arc<RuleId>, Interest>) -> bool {
        let is_current = *self.watch.health() == Health::Live && self.watch.is_synced() && !self.watch.is_listing();
        self.listeners.retain(|rule, _| rule.policy != *policy || interests.contains_key(rule));
        let mut needs_list = false;
        for (rule, interest) in interests {
            let earlier = self.listeners.get(&rule);
            if earlier.is_some_and(|earlier| earlier.interest == interest) {
                continue;
            }
            let may_use_cache = is_current
                && interest.is_level_triggered
                && (is_new || earlier.is_some_and(|earlier| earlier.has_list));
            let provider = self.listeners.values().find(|other| may_use_cache && other.provides_for(&interest));
            let has_list = provider.is_some();
            let has_matched_all = provider
                .is_none_or(|provider| provider.has_matched_all && provider.interest.matcher == interest.matcher);
            needs_list |= !has_list;
            self.listeners.insert(rule, Listener { interest, has_list, has_matched_all });
        }
        needs_list
    }

    /// The parts to keep of an object, or `None` if no rule is concerned with it.
    fn projection_for(&mut self, resource: &Resource, raw: &Raw) -> Option<Projection> {
        let (outline, mut is_wanted, mut projection) = (raw.outline(), false, Projection::default());
        for Listener { interest, has_matched_all, .. } in self.listeners.values_mut() {
            let matches = interest.matcher.could_match(resource, &outline);
            *has_matched_all &= matches;
            is_wanted |= matches || interest.keeps_all;
            if matches || interest.reads_old_object {
                projection.merge(&interest.projection);
            } else {
                // This keeps enough of the object for the rule to see again that it does not match.
                interest.matcher.add_reads(&mut projection);
            }
        }
        is_wanted.then_some(projection)
    }

    /// `new` is what is to be kept of the object, if anything is.
    fn record(&mut self, raw: &Raw, new: Option<Arc<Trigger>>, is_gone: bool) -> Option<TriggerEvent> {
        let via = if self.watch.is_listing() { Via::Relist } else { Via::Event };
        let version = if via == Via::Relist { &mut self.listed_version } else { &mut self.version };
        *version = raw.version().max(*version);
        self.touched = self.touched.max(History::of(raw).touched);
        match new {
            Some(trigger) if !is_gone => {
                let is_known = |old: &Arc<Trigger>| old.is_repeated_by(&trigger);
                // Each new list would otherwise cost the number of objects times that of rules.
                if via == Via::Relist && self.objects.get(&trigger.uid).is_some_and(is_known) {
                    self.objects.note_listed(&trigger.uid);
                    return None;
                }
                let old = self.objects.insert(trigger.uid.clone(), trigger.clone());
                if old.is_none() && !trigger.key.namespace.is_empty() {
                    self.by_namespace.insert((trigger.key.namespace.clone(), trigger.uid.clone()));
                }
                Some(TriggerEvent::Seen(Sighting { trigger, old, via }))
            }
            last_state => {
                let old = self.objects.remove(raw.uid())?;
                self.by_namespace.remove(&(old.key.namespace.clone(), old.uid.clone()));
                Some(if (is_gone || raw.is_terminating()) && !old.is_terminating {
                    TriggerEvent::Deleted(last_state.unwrap_or(old), via)
                } else {
                    TriggerEvent::Left(old, via)
                })
            }
        }
    }

    fn end_list(&mut self) -> Vec<TriggerEvent> {
        self.version = self.version.max(self.listed_version);
        self.listeners.values_mut().for_each(|listener| listener.has_list = true);
        let event = |(uid, trigger): (_, Arc<Trigger>)| {
            self.by_namespace.remove(&(trigger.key.namespace.clone(), uid));
            if trigger.is_terminating {
                TriggerEvent::Left(trigger, Via::Relist)
            } else {
                TriggerEvent::Deleted(trigger, Via::Relist)
            }
        };
        self.objects.end_list().into_iter().map(event).collect()
    }
}

pub struct Triggers {
    watcher: Watcher,
    own_namespace: Text,
    watches: HashMap<Selection, TriggerWatch>,
    /// Those that each policy listens to.
    by_policy: HashMap<PolicyId, Vec<Selection>>,
}

impl Triggers {
    pub fn new(watcher: Watcher, own_namespace: &str) -> Self {
        Self {
            watcher,
            own_namespace: own_namespace.into(),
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
        self.watches.values_mut().for_each(|watch| _ = watch.listeners.remove(rule));
    }

    /// Starts, restarts and stops watches, so that these policies' rules are served as they now are.
    pub fn align(&mut self, changes: impl Iterator<Item = PolicyInterests>) {
        let start = |selection: &Selection| self.watcher.watch(WatchId::Triggers(selection.clone()), selection.clone());
        let (mut started, mut lacking, mut left) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for PolicyInterests { policy, is_new, by_selection } in changes {
            let earlier = self.by_policy.remove(&policy).unwrap_or_default();
            for selection in earlier.into_iter().filter(|selection| !by_selection.contains_key(selection)) {
                if let Some(watch) = self.watches.get_mut(&selection) {
                    watch.listeners.retain(|rule, _| rule.policy != policy);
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
        for selection in lacking.difference(&started) {
            if let Some(watch) = self.watches.get_mut(selection) {
                watch.watch = start(selection);
            }
        }
        for selection in left {
            if self.watches.get(&selection).is_some_and(|watch| watch.listeners.is_empty()) {
                self.watches.remove(&selection);
            }
        }
    }

    /// Returns whether the update changes how far the watch can be trusted, and what it shows of triggers.
    pub fn apply(
        &mut self,
        selection: &Selection,
        update: &Update,
        names: &mut Interner<str>,
        signing_key: &SigningKey,
    ) -> (bool, Vec<TriggerEvent>) {
        let Some(watch) = self.watches.get_mut(selection) else { return (false, Vec::new()) };
        let has_new_trust = watch.watch.note(update);
        let events = match update {
            Update::Listing => {
                watch.objects.begin_list();
                Vec::new()
            }
            Update::Seen(raw) | Update::Gone(raw) => {
                let is_bookkeeping = *raw.namespace() == *self.own_namespace
                    && (raw.label(labels::LEDGER).is_some() || raw.label(labels::RECORD).is_some());
                let projection = if is_bookkeeping { None } else { watch.projection_for(&selection.resource, raw) };
                let new = projection.map(|projection| {
                    let key = ObjectKey::new(&selection.resource, names.text(raw.namespace()), names.text(raw.name()));
                    Arc::new(Trigger::read(raw, key, names.text(raw.uid()).into(), &projection, signing_key))
                });
                watch.record(raw, new, matches!(update, Update::Gone(_))).into_iter().collect()
            }
            Update::Listed => watch.end_list(),
            Update::Health(_) => Vec::new(),
        };
        (has_new_trust, events)
    }
}
