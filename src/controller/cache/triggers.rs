//! Watches on triggers, each shared by all the rules that select the same objects.

use std::{collections::BTreeMap, sync::Arc};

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
    cluster::watch::Update,
    plan::{History, SigningKey},
    policy::{Exception, Matcher, Projection, Rule, RuleId},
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
            projection,
        }
    }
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
    /// A whole list has been made since the rule asked, so the watch has kept all that the rule needs.
    has_list: bool,
}

pub struct TriggerWatch {
    watch: Watch,
    listeners: BTreeMap<Arc<RuleId>, Listener>,

    objects: Store<Uid, Arc<Trigger>>,
    version: Version,
    /// The highest version in the list that is under way. A list is in order of name, so it counts only when whole.
    listed_version: Version,
    touched: i64,
}

impl TriggerWatch {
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

    /// Every change up to this version has been handed to the rules.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The latest time of a change that has been seen, by the server's clock.
    pub fn touched(&self) -> i64 {
        self.touched
    }

    /// The parts to keep of an object, or `None` if no rule is concerned with it.
    fn projection_for(&self, resource: &Resource, raw: &Raw) -> Option<Projection> {
        let (outline, mut is_wanted, mut projection) = (raw.outline(), false, Projection::default());
        for Listener { interest, .. } in self.listeners.values() {
            let matches = interest.matcher.could_match(resource, &outline);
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
                let old = self.objects.insert(trigger.uid.clone(), trigger.clone());
                Some(TriggerEvent::Seen(Sighting { trigger, old, via }))
            }
            last_state => {
                let old = self.objects.remove(raw.uid())?;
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
        let event = |(_, trigger): (_, Arc<Trigger>)| {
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
}

impl Triggers {
    pub fn new(watcher: Watcher, own_namespace: &str) -> Self {
        Self { watcher, own_namespace: own_namespace.into(), watches: HashMap::default() }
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

    /// Starts, restarts and stops watches, so that just these rules are served.
    pub fn align(&mut self, wanted: HashMap<Selection, BTreeMap<Arc<RuleId>, Interest>>) {
        self.watches.retain(|selection, _| wanted.contains_key(selection));
        for (selection, interests) in wanted {
            let start = || self.watcher.watch(WatchId::Triggers(selection.clone()), selection.clone());
            let is_new = !self.watches.contains_key(&selection);
            let watch = self.watches.entry(selection.clone()).or_insert_with(|| TriggerWatch {
                watch: start(),
                listeners: BTreeMap::new(),
                objects: Store::default(),
                version: Version::default(),
                listed_version: Version::default(),
                touched: 0,
            });
            watch.listeners.retain(|rule, listener| interests.get(rule) == Some(&listener.interest));
            // What a new rule needs may have been thrown away, so the watch lists again.
            if !is_new && watch.listeners.len() < interests.len() {
                watch.watch = start();
            }
            for (rule, interest) in interests {
                watch.listeners.entry(rule).or_insert(Listener { interest, has_list: false });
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
