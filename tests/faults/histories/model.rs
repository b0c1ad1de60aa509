//! What each downstream may look like after a history. It knows the users' changes, and nothing of the faults or of
//! the controller's code.
//!
//! Time is the number of the step, and every value that a user writes is that number.

use std::collections::{BTreeMap, BTreeSet};

use super::history::*;

/// A downstream's value, or `None` if it is absent.
pub type Content = Option<String>;

#[derive(Default)]
pub struct Model {
    policies: BTreeMap<usize, Policy>,
    triggers: BTreeMap<TriggerId, Versions<(usize, Trigger)>>,
    sources: BTreeMap<SourceId, Versions<usize>>,
    deleted_tenants: BTreeSet<usize>,
    slots: BTreeMap<Slot, Past>,
}

struct Policy {
    spec: Spec,
    created: usize,
    revisions: Versions<usize>,
}

/// Every state that an object has had; `None` for a deletion.
type Versions<T> = Vec<Option<T>>;

fn latest<T: Copy>(versions: Option<&Versions<T>>) -> Option<T> {
    *versions?.last()?
}

fn every<T: Copy>(versions: Option<&Versions<T>>) -> impl Iterator<Item = T> {
    versions.into_iter().flatten().flatten().copied()
}

/// What has happened to one slot.
#[derive(Default)]
struct Past {
    /// It was known to hold this, and no user has deleted it since.
    last_seen: Content,
    edits: BTreeSet<String>,
    /// There was a moment when the controller was entitled to delete it.
    was_unwanted: bool,
    /// Since the baseline, an unsynchronized rule had an occasion to make it.
    had_occasion: bool,
    /// No user has deleted it since the latest occasion.
    is_owed: bool,
}

impl Policy {
    fn is_live(&self) -> bool {
        latest(Some(&self.revisions)).is_some()
    }

    fn leaves_orphans(&self) -> bool {
        !self.is_live() && self.spec.orphan.unwrap_or(self.spec.shape.clones())
    }

    fn render(&self, item: char, revision: usize, trigger: (usize, Trigger), source: Option<usize>) -> Content {
        let (changed, trigger) = trigger;
        if !trigger.opted_in || (changed < self.created && !self.spec.generate_existing) {
            return None;
        }
        match self.spec.shape {
            Shape::Foreach if !trigger.items.contains(item) => None,
            Shape::Data | Shape::Foreach => Some(format!("rule {revision} trigger {changed}")),
            Shape::Clone | Shape::CloneList => Some(format!("source {}", source?)),
        }
    }
}

impl Model {
    /// Takes only changes that took effect.
    pub fn apply(&mut self, now: usize, change: Change) {
        match change {
            Change::CreatePolicy(policy, spec) => {
                self.policies.insert(policy, Policy { spec, created: now, revisions: vec![Some(now)] });
                for (tenant, &item) in (0..TENANTS).flat_map(|t| spec.shape.items().iter().map(move |item| (t, item))) {
                    self.slots.insert(Slot { policy, tenant, item }, Past::default());
                }
            }
            Change::EditPolicy(policy) => self.policies.get_mut(&policy).unwrap().revisions.push(Some(now)),
            Change::DeletePolicy(policy) => self.policies.get_mut(&policy).unwrap().revisions.push(None),
            Change::PutTrigger(id, trigger) => self.triggers.entry(id).or_default().push(Some((now, trigger))),
            Change::DeleteTrigger(id) => {
                self.triggers.entry(id).or_default().push(None);
                self.deleted_tenants.extend((id.kind == TriggerKind::Namespace).then_some(id.tenant));
            }
            Change::PutSource(id) => self.sources.entry(id).or_default().push(Some(now)),
            Change::DeleteSource(id) => self.sources.entry(id).or_default().push(None),
            Change::EditDownstream(slot) => {
                let (past, value) = (self.past(slot), format!("edit {now}"));
                past.edits.insert(value.clone());
                past.last_seen = Some(value);
            }
            Change::DeleteDownstream(slot) => {
                let past = self.past(slot);
                (past.last_seen, past.is_owed) = (None, false);
                past.edits.clear();
            }
        }
        for slot in self.slots() {
            self.note_consequences(slot, change);
        }
    }

    fn note_consequences(&mut self, slot: Slot, change: Change) {
        let (policy, is_wanted) = (&self.policies[&slot.policy], self.wanted(slot).is_some());
        let may_exist = !self.renderings(slot).is_empty();
        let is_unwanted = policy.spec.synchronize && may_exist && !is_wanted && !policy.leaves_orphans();
        let is_occasion = is_wanted
            && match change {
                Change::CreatePolicy(created, _) => created == slot.policy,
                Change::PutTrigger(id, _) => id == self.trigger_of(slot),
                _ => false,
            };
        let past = self.past(slot);
        past.was_unwanted |= is_unwanted;
        past.had_occasion |= is_occasion;
        past.is_owed |= is_occasion;
    }

    /// The cluster has caught up with the opening.
    pub fn reach_baseline(&mut self) {
        for slot in self.slots() {
            *self.past(slot) = Past { last_seen: self.wanted(slot), ..Past::default() };
        }
    }

    /// What the slot may hold once the controller has settled.
    pub fn allowed(&self, slot: Slot) -> BTreeSet<Content> {
        let (policy, past, wanted) = (&self.policies[&slot.policy], &self.slots[&slot], self.wanted(slot));
        let renderings = self.renderings(slot).into_iter();
        if self.deleted_tenants.contains(&slot.tenant) {
            [None].into()
        } else if !policy.spec.synchronize && past.last_seen.is_some() {
            [past.last_seen.clone()].into()
        } else if !policy.spec.synchronize {
            // An occasion can pass before the controller sees it, or be served just before a user's deletion.
            let may_be_absent = !past.is_owed || wanted.is_none();
            renderings.filter(|_| past.had_occasion).map(Some).chain(may_be_absent.then_some(None)).collect()
        } else if policy.leaves_orphans() {
            // An orphan stays as it was when the controller learned that the policy had gone.
            let may_be_absent = past.was_unwanted || past.last_seen.is_none();
            renderings.chain(past.edits.iter().cloned()).map(Some).chain(may_be_absent.then_some(None)).collect()
        } else {
            [wanted].into()
        }
    }

    pub fn may_have_been_deleted(&self, slot: Slot) -> bool {
        self.slots[&slot].was_unwanted || self.deleted_tenants.contains(&slot.tenant)
    }

    /// Whether the slot has to be labelled as its policy's.
    pub fn is_kept_in_step(&self, slot: Slot) -> bool {
        self.policies[&slot.policy].spec.synchronize && self.wanted(slot).is_some()
    }

    pub fn slots(&self) -> Vec<Slot> {
        self.slots.keys().copied().collect()
    }

    pub fn spec(&self, policy: usize) -> Spec {
        self.policies[&policy].spec
    }

    /// What the policy, the trigger and the source, as they are now, render.
    fn wanted(&self, slot: Slot) -> Content {
        let policy = self.policies.get(&slot.policy).filter(|_| !self.deleted_tenants.contains(&slot.tenant))?;
        let (revision, trigger) =
            (latest(Some(&policy.revisions))?, latest(self.triggers.get(&self.trigger_of(slot)))?);
        policy.render(slot.item, revision, trigger, latest(self.source_of(slot)))
    }

    /// What any mix of their versions renders: each comes through its own watch, which may be behind.
    fn renderings(&self, slot: Slot) -> BTreeSet<String> {
        let policy = &self.policies[&slot.policy];
        let mut renderings = BTreeSet::new();
        for revision in every(Some(&policy.revisions)) {
            for trigger in every(self.triggers.get(&self.trigger_of(slot))) {
                let sources = every(self.source_of(slot)).map(Some).chain([None]);
                renderings.extend(sources.filter_map(|source| policy.render(slot.item, revision, trigger, source)));
            }
        }
        renderings
    }

    fn trigger_of(&self, slot: Slot) -> TriggerId {
        TriggerId { tenant: slot.tenant, kind: self.spec(slot.policy).trigger }
    }

    fn source_of(&self, slot: Slot) -> Option<&Versions<usize>> {
        self.sources.get(&SourceId { policy: slot.policy, item: slot.item })
    }

    fn past(&mut self, slot: Slot) -> &mut Past {
        self.slots.get_mut(&slot).expect("the slot's policy was created")
    }
}
