//! One watch on triggers: the rules that listen to it, and what it keeps for them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    interner::Interner,
    memory::MemoryPool,
    store::Store,
    trigger::{Sighting, Trigger, Via},
    watch::Watch,
};
use crate::{
    api::{
        identity::{Uid, Version},
        labels,
        raw::Raw,
        resource::{ObjectKey, Resource, Text},
    },
    cluster::watch::{Health, Update},
    plan::{History, SigningKey},
    policy::{Exception, Matcher, PolicyId, Projection, Rule, RuleId},
};

/// What one rule needs from a watch.
#[derive(Debug, Clone, PartialEq)]
pub struct Interest {
    /// The rule's, and that of its previous revision while that serves some namespaces.
    matchers: Vec<Matcher>,
    projection: Projection,
    /// Without the objects that do not match, one that starts to could not be told from a new one.
    keeps_all: bool,
    reads_old_object: bool,
    checks_requests: bool,
    /// The rule does the same whether a trigger was made before it or after, so a watch that is behind cannot mislead it.
    is_level_triggered: bool,
}

impl Interest {
    pub fn of<'a>(revisions: impl Iterator<Item = &'a Rule> + Clone, exceptions: &[Arc<Exception>]) -> Self {
        let mut projection = Projection::default();
        revisions.clone().for_each(|rule| projection.merge(&rule.projection));
        exceptions.iter().for_each(|exception| projection.merge(&exception.projection));
        let any = |holds: fn(&Rule) -> bool| revisions.clone().any(holds);
        Self {
            matchers: revisions.clone().map(|rule| rule.matcher.clone()).collect(),
            keeps_all: any(Rule::tells_operations_apart),
            reads_old_object: any(|rule| rule.reads_old_object),
            checks_requests: any(|rule| rule.admission.is_some()),
            is_level_triggered: !any(|rule| {
                !rule.synchronize || !rule.serves_existing || rule.tells_operations_apart()
            }),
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
    /// The watch has kept all that the rule needs of a whole list.
    has_list: bool,
    /// It has matched every object that the watch has shown, so none has been left out.
    has_matched_all: bool,
}

impl Listener {
    /// Whether what is kept for this rule is enough for another.
    fn provides_for(&self, other: &Interest) -> bool {
        self.has_list
            && (self.has_matched_all || self.interest.matchers == other.matchers)
            && self.interest.projection.contains(&other.projection)
    }
}

/// What it takes to read an update.
pub(super) struct Reading<'a> {
    pub resource: &'a Arc<Resource>,
    pub is_aggregated: bool,
    pub own_namespace: &'a str,
    pub memory: &'a MemoryPool,
    pub names: &'a mut Interner<str>,
    pub signing_key: &'a SigningKey,
}

pub struct TriggerWatch {
    watch: Watch,
    listeners: BTreeMap<Arc<RuleId>, Box<Listener>>,

    objects: Store<Uid, Arc<Trigger>>,
    /// The namespaced ones.
    by_namespace: BTreeSet<(Text, Uid)>,
    version: Version,
    /// The highest version in the list that is under way. A list is in order of name, so it counts only when whole.
    listed_version: Version,
    /// Some of its triggers may be large, so that what is kept of them depends on who else reads them.
    may_have_large: bool,
    touched: i64,
}

impl TriggerWatch {
    pub(super) fn new(watch: Watch) -> Self {
        let (listeners, objects, by_namespace, version, listed_version) = Default::default();
        Self { watch, listeners, objects, by_namespace, version, listed_version, may_have_large: false, touched: 0 }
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

    fn is_current(&self) -> bool {
        *self.watch.health() == Health::Live && self.watch.is_synced() && !self.watch.is_listing()
    }

    /// Replaces a policy's listeners. Returns whether it has to list again, as for what it has thrown away.
    pub(super) fn set_listeners(
        &mut self,
        policy: &PolicyId,
        is_new: bool,
        interests: BTreeMap<Arc<RuleId>, Interest>,
    ) -> bool {
        let count = self.listeners.len();
        self.listeners.retain(|rule, _| rule.policy != *policy || interests.contains_key(rule));
        // A list frees the memory that only a deleted rule needed.
        let mut needs_list = self.may_have_large && self.listeners.len() < count;
        for (rule, interest) in interests {
            let earlier = self.listeners.get(&rule);
            if earlier.is_some_and(|earlier| earlier.interest == interest) {
                continue;
            }
            let may_use_cache = self.is_current()
                && !self.may_have_large
                && interest.is_level_triggered
                && (is_new || earlier.is_some_and(|earlier| earlier.has_list));
            let provider = self.listeners.values().find(|other| may_use_cache && other.provides_for(&interest));
            let has_list = provider.is_some();
            let has_matched_all = provider
                .is_none_or(|provider| provider.has_matched_all && provider.interest.matchers == interest.matchers);
            needs_list |= !has_list;
            self.listeners.insert(rule, Box::new(Listener { interest, has_list, has_matched_all }));
        }
        needs_list
    }

    pub(super) fn forget_rule(&mut self, rule: &RuleId) {
        self.listeners.remove(rule);
    }

    /// The new watch lists again.
    pub(super) fn replace_watch(&mut self, watch: Watch) {
        self.watch = watch;
    }

    /// The least memory with which a new list would give some large trigger the room that it lacks.
    pub(super) fn least_lacking_bytes(&mut self) -> Option<usize> {
        self.may_have_large = self.may_have_large && self.objects.values().any(|trigger| trigger.is_large());
        let lacking = self.objects.values().filter_map(|trigger| trigger.lacking_bytes());
        (self.may_have_large && self.is_current()).then(|| lacking.min())?
    }

    /// Returns whether the update changes how far the watch can be trusted, and what it shows of triggers.
    pub(super) fn apply(&mut self, update: &Update, reading: Reading<'_>) -> (bool, Vec<TriggerEvent>) {
        let Reading { resource, is_aggregated, own_namespace, memory, names, signing_key } = reading;
        let has_new_trust = self.watch.note(update);
        let events = match update {
            Update::Listing => {
                self.objects.begin_list();
                Vec::new()
            }
            Update::Seen(raw) | Update::Gone(raw) => {
                let is_gone = matches!(update, Update::Gone(_));
                let is_bookkeeping = raw.namespace() == own_namespace
                    && [labels::LEDGER, labels::RECORD, labels::REVISION]
                        .iter()
                        .any(|label| raw.label(label).is_some());
                let projection = if is_bookkeeping { None } else { self.projection_for(resource, raw) };
                let new = projection.map(|projection| {
                    let key = ObjectKey::new(resource, names.text(raw.namespace()), names.text(raw.name()));
                    let mut trigger = Trigger::read(raw, key, names.text(raw.uid()).into(), &projection, signing_key);
                    trigger.history.has_foreign_version = is_aggregated;
                    // A deleted object cannot be read again once there is room, and is not kept for long.
                    if is_gone { Arc::new(trigger) } else { self.fitted(trigger, memory) }
                });
                self.record(raw, new, is_gone).into_iter().collect()
            }
            Update::Listed => self.end_list(),
            Update::Health(_) => Vec::new(),
        };
        (has_new_trust, events)
    }

    /// The parts to keep of an object, or `None` if no rule is concerned with it.
    fn projection_for(&mut self, resource: &Resource, raw: &Raw) -> Option<Projection> {
        let (outline, mut is_wanted, mut projection) = (raw.outline(), false, Projection::default());
        for Listener { interest, has_matched_all, .. } in self.listeners.values_mut().map(Box::as_mut) {
            let matches = interest.matchers.iter().any(|matcher| matcher.could_match(resource, &outline));
            *has_matched_all &= matches;
            is_wanted |= matches || interest.keeps_all;
            if matches || interest.reads_old_object {
                projection.merge(&interest.projection);
            } else {
                // This keeps enough of the object for the rule to see again that it does not match.
                interest.matchers.iter().for_each(|matcher| matcher.add_reads(&mut projection));
            }
        }
        is_wanted.then_some(projection)
    }

    /// What is kept of a trigger that is there. One that a list only repeats needs no room of its own.
    fn fitted(&mut self, mut trigger: Trigger, memory: &MemoryPool) -> Arc<Trigger> {
        if !trigger.is_large() {
            return Arc::new(trigger);
        }
        let known = self.objects.get(&trigger.uid);
        if let Some(known) = known.filter(|known| known.is_repeated_by(&trigger)) {
            return known.clone();
        }
        let (interests, mut essential) =
            (self.listeners.values().map(|listener| &listener.interest), Projection::default());
        interests.clone().flat_map(|interest| &interest.matchers).for_each(|matcher| matcher.add_reads(&mut essential));
        trigger.fit(memory, known.map(|known| &**known), essential, interests.map(|interest| &interest.projection));
        self.may_have_large = true;
        Arc::new(trigger)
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
