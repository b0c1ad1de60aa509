//! When rules were born and triggers changed, which decides whom a rule without `generateExisting` serves.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    ambient,
    simulation::{
        histories::{
            model::{self, Item, Maker, Policy},
            policies::PolicyName,
        },
        server::{Change, Key, Object, Store},
    },
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    No,
    Maybe,
    Yes,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TriggerEvent {
    Changed,
    /// It only lost a label, which leaves no time in the object.
    Unlabelled,
    Status,
    Deleted,
    /// It was gone already, or went with its CRD.
    Nothing,
}

/// Moments are counted in changes.
#[derive(Clone)]
struct RuleLife {
    /// The controller cannot take the rule to be older than this, in changes and in seconds.
    earliest: (u64, i64),
    /// Nor younger than this.
    latest: u64,
    /// When its policy was last written.
    written: u64,
    /// Since when the controller has surely had the rule as it now stands.
    known_since: Option<u64>,
    is_recorded: bool,
    has_served_existing: bool,
}

#[derive(Clone, Default)]
struct TriggerLife {
    changed: u64,
    /// The last change that left a time, in changes and in seconds.
    timed: (u64, i64),
    has_status: bool,
}

#[derive(Clone, Default)]
pub struct Lives {
    moment: u64,
    /// By the policy's UID, and the rule's name.
    rules: BTreeMap<(String, String), RuleLife>,
    /// By the policy's UID, until the controller has settled on it.
    young_policies: BTreeMap<String, (u64, i64)>,
    triggers: BTreeMap<String, TriggerLife>,
    /// The triggers that have had a downstream, which a rule that renders it then goes on serving.
    holders: BTreeSet<(String, String)>,
    /// The UIDs of the triggers that went with their CRD.
    pub gone_with_crd: BTreeSet<String>,
}

impl Lives {
    fn tick(&mut self) -> (u64, i64) {
        self.moment += 1;
        (self.moment, ambient::now().as_second())
    }

    pub fn note_policy(&mut self, policy: &Policy, old: Option<&Policy>) {
        let (now, uid) = (self.tick(), policy.object.uid());
        if old.is_none() {
            self.young_policies.insert(uid.into(), now);
        }
        let earliest = self.young_policies.get(uid).copied().unwrap_or(now);
        for rule in &policy.spec.rules {
            let new = RuleLife {
                earliest,
                latest: 0,
                written: 0,
                known_since: None,
                is_recorded: false,
                has_served_existing: false,
            };
            let life = self.rules.entry((uid.into(), rule.name.clone())).or_insert(new);
            let earlier = old.and_then(|old| old.rule(&rule.name));
            // A rule that stops patching and starts to generate is as good as new.
            life.is_recorded &= earlier.is_some_and(|earlier| !earlier.patches() || rule.patches());
            if !life.is_recorded {
                life.latest = now.0;
            }
            life.written = now.0;
            life.known_since = None;
            life.has_served_existing |= rule.existing;
        }
    }

    pub fn note_lost_ledgers(&mut self) {
        for life in self.rules.values_mut() {
            life.is_recorded = false;
            life.known_since = None;
            life.latest = u64::MAX;
        }
    }

    pub fn note_trigger(&mut self, change: &Change, store: &Store) -> TriggerEvent {
        let now = self.tick();
        let is_live = |object: &&Arc<Object>| !object.is_terminating();
        let (before, after) = (change.before.as_ref().filter(is_live), change.after.as_ref().filter(is_live));
        let Some(after) = after else {
            let is_served = model::is_served(store, &change.key.resource);
            self.gone_with_crd.extend(before.filter(|_| !is_served).map(|trigger| trigger.uid().to_owned()));
            return if before.is_some() && is_served { TriggerEvent::Deleted } else { TriggerEvent::Nothing };
        };
        let life = self.triggers.entry(after.uid().into()).or_default();
        let is_same =
            |field: &str| before.is_some_and(|before| before.value.pointer(field) == after.value.pointer(field));
        if is_same("/metadata") {
            life.has_status = true;
            return TriggerEvent::Status;
        }
        life.changed = now.0;
        if is_same("/metadata/annotations") {
            return TriggerEvent::Unlabelled;
        }
        life.timed = now;
        TriggerEvent::Changed
    }

    pub fn note_holders(&mut self, store: &Store) {
        for object in model::downstreams(store) {
            let team = object.label("generate.kyverno.io/trigger-namespace").unwrap_or_default();
            let name =
                Maker::stamp_of(object).and_then(|stamp| stamp.split("\"trigger\":\"").nth(1)?.split('"').next());
            self.holders.extend(name.map(|name| (team.to_owned(), name.to_owned())));
        }
    }

    pub fn settle(&mut self, policies: &BTreeMap<PolicyName, Arc<Policy>>) {
        for policy in policies.values().filter(|policy| !policy.spec.is_invalid) {
            self.young_policies.remove(policy.object.uid());
            for rule in &policy.spec.rules {
                let life = self.rules.get_mut(&(policy.object.uid().into(), rule.name.clone())).unwrap();
                life.is_recorded = true;
                life.latest = life.latest.min(self.moment);
                life.known_since.get_or_insert(self.moment);
            }
        }
    }

    fn life_of(&self, policy: &Policy, rule: &str) -> &RuleLife {
        &self.rules[&(policy.object.uid().to_owned(), rule.to_owned())]
    }

    /// Whether the controller has settled on the rule as it stands.
    pub fn is_known(&self, policy: &Policy, rule: &str) -> bool {
        self.life_of(policy, rule).known_since.is_some()
    }

    /// Whether the trigger was created or changed in the rule's lifetime.
    pub fn has_changed(&self, policy: &Policy, rule: &str, trigger: &Object) -> Certainty {
        let (rule, trigger) = (self.life_of(policy, rule), &self.triggers[trigger.uid()]);
        let is_untimed_but_sure = trigger.changed > rule.latest
            && (!trigger.has_status || rule.known_since.is_some_and(|since| trigger.changed > since));
        // Times have steps of one second, so a later write to the status can pass for a change.
        let is_in_same_second = trigger.has_status && trigger.timed.1 >= rule.earliest.1;
        if trigger.timed.0 > rule.latest || is_untimed_but_sure {
            Certainty::Yes
        } else if trigger.changed > rule.earliest.0 || is_in_same_second {
            Certainty::Maybe
        } else {
            Certainty::No
        }
    }

    /// Whether the rule acts for the trigger, leaving aside a downstream that the trigger has now.
    pub fn serves(&self, item: &Item) -> Certainty {
        let (rule, Key { namespace, name, .. }) = (item.rule(), &item.trigger.key);
        let may_have_before = self.life_of(&item.policy, &rule.name).has_served_existing
            || self.holders.contains(&(namespace.clone(), name.clone()));
        match self.has_changed(&item.policy, &rule.name, &item.trigger) {
            // It keeps what it has, and gets nothing new.
            _ if item.trigger.is_terminating() => Certainty::Maybe,
            _ if rule.existing => Certainty::Yes,
            Certainty::No if may_have_before => Certainty::Maybe,
            certainty => certainty,
        }
    }
}
