//! Watches on triggers, shared by all the rules that select the same objects.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{
    marks::History,
    queue::Lane,
    rules::RuleState,
    slots::ClaimEnd,
    state::{Feed, State},
};
use crate::{
    ambient::HashMap,
    api::{
        labels,
        object::{Digest, take},
        raw::Raw,
        resource::{ObjectKey, Resource, Text},
        selection::Selection,
    },
    cluster::watch::Update,
    plan::{APPLY_MANAGER, MANAGER, PATCH_MANAGER, SigningKey, Stamp},
    policy::{Matcher, Operations, Projection, Rule, RuleId},
};

/// What is kept of a trigger: its identity, a digest, and the parts that rules read.
#[derive(Debug)]
pub struct Trigger {
    pub key: ObjectKey,
    pub uid: Text,
    pub history: History,
    /// Of everything but its status.
    pub digest: u64,
    /// Identifies the object as it is but for its status, and is the same at every API version that serves it.
    pub revision: u64,
    status_digest: u32,
    /// JSON, which takes a tenth of the memory of its parsed form.
    pub view: Box<str>,
    pub too_deep: bool,
    pub maker: Maker,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Maker {
    Other,
    /// It has a downstream's labels, which prove nothing.
    Unproven,
    Us {
        depth: u8,
        for_tenant: bool,
        /// Someone else may have been the last to write it.
        edited: bool,
    },
}

impl Trigger {
    pub fn read(raw: &Raw, key: ObjectKey, uid: Text, projection: &Projection, seal: &SigningKey) -> Self {
        let parsed = raw.parse(&key.resource);
        let stamp = raw.annotation(labels::STAMP).and_then(|text| Stamp::read(text, &key, seal));
        let maker = match stamp {
            Some((stamp, true)) if stamp.taken => Maker::Other,
            Some((stamp, true)) => Maker::Us {
                depth: stamp.depth,
                for_tenant: stamp.rule.policy.is_namespaced(),
                edited: others_wrote_last(raw),
            },
            _ if raw.label(labels::POLICY_NAME).is_some() => Maker::Unproven,
            _ => Maker::Other,
        };
        let too_deep = parsed.is_err();
        let object = parsed.unwrap_or_else(|_| raw.outline());
        let view = projection.apply(&object).to_string().into();
        // Half the digest fits in the struct's padding.
        let status_digest = Digest::of(&object["status"]).short() as u32;
        // The generation stands for the content, which conversion would change.
        let of_generation = (raw.generation() > 0).then(|| {
            let mut metadata = object["metadata"].clone();
            take(&mut metadata, &["resourceVersion"]);
            Digest::of(&metadata).short()
        });
        let (history, digest) = (History::of(raw), change_digest(object));
        let revision = of_generation.unwrap_or(digest);
        Self { key, uid, history, digest, revision, status_digest, view, too_deep, maker }
    }

    /// For something that has no content, or past, of its own.
    pub fn standing_for(key: ObjectKey, uid: Text) -> Self {
        let (history, digest, revision, status_digest, too_deep) = Default::default();
        Self { key, uid, history, digest, revision, status_digest, view: "{}".into(), too_deep, maker: Maker::Other }
    }

    pub fn changes_since(&self, old: &Self) -> Operations {
        // A new API version, or a new default in a CRD, changes how an object reads without anyone writing it.
        if self.history.version == old.history.version && self.history.version != 0 {
            return Operations::NONE;
        }
        let is_same_version = self.key.resource == old.key.resource;
        Operations::UPDATE.when(if is_same_version { old.digest != self.digest } else { old.revision != self.revision })
            | Operations::STATUS.when(old.status_digest != self.status_digest)
    }

    /// What a tenant's policy made is the tenant's doing, and exempts nothing from a cluster policy.
    pub fn is_skipped_by(&self, rule: &Rule) -> bool {
        let is_ours =
            matches!(self.maker, Maker::Us { for_tenant, .. } if !for_tenant || rule.id.policy.is_namespaced());
        is_ours && rule.skip_generated_triggers
    }

    pub fn object(&self) -> Value {
        serde_json::from_str(&self.view).unwrap_or_default()
    }
}

fn others_wrote_last(raw: &Raw) -> bool {
    let last = |ours: bool| {
        let writers = raw.writers().iter().filter(|writer| writer.subresource.is_none());
        writers
            .filter(|w| matches!(w.manager.as_deref(), Some(MANAGER | APPLY_MANAGER | PATCH_MANAGER)) == ours)
            .map(|w| &w.time)
            .max()
    };
    last(false) >= last(true)
}

pub fn change_digest(mut object: Value) -> u64 {
    for path in [&["status"][..], &["metadata", "resourceVersion"], &["metadata", "generation"]] {
        take(&mut object, path);
    }
    Digest::of(&object).short()
}

/// What one rule needs from a watch.
#[derive(Debug, Clone, PartialEq)]
struct Interest {
    matcher: Matcher,
    projection: Projection,
    /// Without the objects that do not match, one that starts to could not be told from a new one.
    keeps_all: bool,
    reads_old_object: bool,
    checks_requests: bool,
}

impl Interest {
    fn of(state: &RuleState) -> Self {
        let (rule, mut projection) = (&state.rule, state.rule.projection.clone());
        state.exceptions.iter().for_each(|exception| projection.merge(&exception.projection));
        Self {
            matcher: rule.matcher.clone(),
            keeps_all: rule.tells_operations_apart(),
            reads_old_object: rule.reads_old_object,
            checks_requests: rule.admission.is_some(),
            projection,
        }
    }
}

pub struct TriggerWatch {
    pub feed: Feed,
    /// With whether a list has been made since the rule asked.
    rules: BTreeMap<Arc<RuleId>, (Interest, bool)>,
    /// By UID, with whether the list under way has shown it. Terminating objects count as gone.
    objects: HashMap<Text, (Arc<Trigger>, bool)>,
    /// Every change up to this resourceVersion has been handed to the rules.
    pub version: u64,
    listed_version: u64,
    /// The latest time of a change that has been seen, by the server's clock.
    pub touched: i64,
}

impl TriggerWatch {
    pub fn serves(&self, rule: &RuleId) -> bool {
        !self.feed.is_denied() && self.rules.get(rule).is_some_and(|(_, listed)| *listed)
    }

    pub fn get(&self, uid: &str) -> Option<&Arc<Trigger>> {
        self.objects.get(uid).map(|(trigger, _)| trigger)
    }

    pub fn triggers(&self) -> impl Iterator<Item = &Arc<Trigger>> {
        self.objects.values().map(|(trigger, _)| trigger)
    }

    /// The parts to keep of an object, or nothing if no rule is concerned with it.
    fn projection_for(&self, resource: &Resource, raw: &Raw) -> Option<Projection> {
        let (outline, mut wanted, mut projection) = (raw.outline(), false, Projection::default());
        for (interest, _) in self.rules.values() {
            let matches = interest.matcher.could_match(resource, &outline);
            wanted |= matches || interest.keeps_all;
            if matches || interest.reads_old_object {
                projection.merge(&interest.projection);
            } else {
                // Enough to see again that it does not match.
                interest.matcher.add_reads(&mut projection);
            }
        }
        wanted.then_some(projection)
    }
}

impl State {
    pub fn align_trigger_watches(&mut self) {
        let mut wanted: HashMap<Selection, BTreeMap<Arc<RuleId>, Interest>> = HashMap::default();
        for rule in self.rules() {
            for selection in &rule.binding.triggers {
                wanted.entry(selection.clone()).or_default().insert(rule.rule.id.clone(), Interest::of(rule));
            }
        }
        self.triggers.retain(|selection, _| wanted.contains_key(selection));
        for (selection, interests) in wanted {
            let start = || {
                let own = selection.clone();
                self.link.feed(selection.clone(), move |state, update| state.on_trigger_update(&own, update))
            };
            let Some(watch) = self.triggers.get_mut(&selection) else {
                let rules = interests.into_iter().map(|(id, interest)| (id, (interest, false))).collect();
                let watch = TriggerWatch {
                    feed: start(),
                    rules,
                    objects: HashMap::default(),
                    version: 0,
                    listed_version: 0,
                    touched: 0,
                };
                self.triggers.insert(selection, watch);
                continue;
            };
            watch.rules.retain(|id, (old, _)| interests.get(id) == Some(old));
            // What a new rule needs may have been thrown away, so the watch lists again.
            if watch.rules.len() < interests.len() {
                watch.feed = start();
                for (id, interest) in interests {
                    watch.rules.entry(id).or_insert((interest, false));
                }
            }
        }
    }

    fn on_trigger_update(&mut self, selection: &Selection, update: Update) {
        let Some(watch) = self.triggers.get_mut(selection) else { return };
        self.readiness_stale |= watch.feed.note(&update);
        match update {
            Update::Listing => watch.objects.values_mut().for_each(|(_, seen)| *seen = false),
            Update::Seen(raw) => self.on_trigger(selection, &raw, raw.is_terminating()),
            Update::Gone(raw) => self.on_trigger(selection, &raw, true),
            Update::Listed => {
                let gone: Vec<_> = watch.objects.extract_if(|_, (_, seen)| !*seen).map(|(_, (old, _))| old).collect();
                watch.version = watch.version.max(watch.listed_version);
                watch.rules.values_mut().for_each(|(_, listed)| *listed = true);
                for rule in self.listeners(selection) {
                    gone.iter().for_each(|trigger| self.trigger_deleted(&rule, trigger.clone(), ClaimEnd::NotListed));
                }
            }
            Update::Health(_) => {}
        }
    }

    fn listeners(&self, selection: &Selection) -> Vec<Arc<RuleId>> {
        let rules = self.triggers.get(selection).into_iter().flat_map(|watch| watch.rules.keys());
        rules.filter(|id| self.rule(id).is_some_and(|rule| rule.seeded.contains(selection))).cloned().collect()
    }

    fn on_trigger(&mut self, selection: &Selection, raw: &Raw, gone: bool) {
        let Some(watch) = self.triggers.get_mut(selection) else { return };
        // A list is in order of name, so its versions count only once it is whole.
        let (lane, version) = if watch.feed.listing {
            (Lane::Bulk, &mut watch.listed_version)
        } else {
            (Lane::Fresh, &mut watch.version)
        };
        *version = raw.version().max(*version);
        watch.touched = watch.touched.max(History::of(raw).touched);
        let old = watch.objects.remove(raw.uid()).map(|(old, _)| old);
        let is_bookkeeping = raw.namespace() == self.options.namespace
            && (raw.label(labels::LEDGER).is_some() || raw.label(labels::RECORD).is_some());
        let projection = watch.projection_for(&selection.resource, raw).filter(|_| !is_bookkeeping);
        let new = projection.map(|projection| {
            let key = ObjectKey::new(&selection.resource, self.text(raw.namespace()), self.text(raw.name()));
            let uid = self.text(raw.uid());
            Arc::new(Trigger::read(raw, key, uid, &projection, &self.seal))
        });
        if let (Some(new), Some(watch), false) = (&new, self.triggers.get_mut(selection), gone) {
            watch.objects.insert(new.uid.clone(), (new.clone(), true));
            let is_checked = lane == Lane::Fresh && watch.rules.values().any(|(interest, _)| interest.checks_requests);
            old.iter().filter(|_| is_checked).for_each(|old| self.admissions.saw_update(old, new));
        }
        if gone && selection.resource.is_namespace() && raw.is_terminating() {
            // Otherwise its downstreams would be deleted one by one, if this watch is the quicker.
            self.namespaces.note_terminating(raw);
        }
        let end = if lane == Lane::Fresh { ClaimEnd::TriggerLeft } else { ClaimEnd::NotListed };
        for rule in self.listeners(selection) {
            match (&old, &new) {
                (Some(old), new) if gone => self.trigger_deleted(&rule, new.as_ref().unwrap_or(old).clone(), end),
                (Some(old), None) => self.trigger_left(&rule, &old.uid, end),
                (old, Some(new)) if !gone => {
                    let happened = old.as_ref().map_or(Operations::CREATE, |old| new.changes_since(old));
                    self.trigger_seen(&rule, new, old.as_ref(), Some(happened), lane);
                }
                _ => {}
            }
        }
    }
}
