//! Judges a downstream that nothing claims. Every doubt means that it stays.

use std::sync::Arc;

use super::{
    confirm::Check,
    namespaces::Presence,
    rules::{Item, ItemId, RuleState},
    slots::{ClaimEnd, Mode, Slot},
    state::{Feed, State},
    steps::{Attempt, Step},
};
use crate::{
    api::resource::{ObjectKey, Resource, Text},
    plan::{self, Fate, Observed, Owner, Removal},
    policy::PolicyId,
};

enum Verdict {
    /// Until the trigger with this UID is evaluated, or a policy or a watch changes.
    Undecided(Text),
    Decided(Removal, Vec<Check>),
}

impl State {
    pub fn removal_step(&mut self, key: &ObjectKey, attempt: &Attempt) -> Step {
        let Some(slot) = self.slots.get(key) else { return Step::Rest };
        let observed = slot.observed.as_ref().filter(|observed| !observed.terminating);
        let Some((observed, owner)) = observed.and_then(|observed| Some((observed, observed.proven_owner()?))) else {
            self.clear_trouble(key, Vec::new());
            return Step::Rest;
        };
        let item = ItemId { trigger: owner.trigger_uid.clone(), rule: owner.rule.clone() };
        let (uid, version) = (observed.uid.clone(), observed.version);
        match self.verdict(key, slot, owner) {
            Verdict::Undecided(trigger) => self.keep_for_now(key, &item, &trigger),
            Verdict::Decided(Removal::Keep, _) => self.keep_for_now(key, &item, &item.trigger),
            Verdict::Decided(..) if !self.every_claim_is_in(&key.resource) => {
                self.queue.park(key, attempt.lane);
                Step::Rest
            }
            Verdict::Decided(removal, checks) => {
                let policy = &item.rule.policy;
                let may_be_one_of_many = self.journal.is_none() && self.is_doomed_by_change_to(policy, key);
                if may_be_one_of_many && !self.has_counted_all_of(policy) {
                    self.queue.park(key, attempt.lane);
                    Step::Rest
                } else if self.waits_for_resume(key, policy) || (may_be_one_of_many && self.is_braked(key, policy)) {
                    Step::Rest
                } else if checks != attempt.confirmed {
                    Step::Confirm(item, checks)
                } else {
                    Step::Remove { item, removal, uid, version }
                }
            }
        }
    }

    /// Leaves the object as it is until the trigger with the UID `awaited` is evaluated or goes.
    fn keep_for_now(&mut self, key: &ObjectKey, maker: &ItemId, awaited: &Text) -> Step {
        // A rule without `synchronize` keeps everything, and its objects are most of those that pass here.
        if self.rule(&maker.rule).is_none_or(|rule| rule.rule.synchronize) {
            self.queue.hold(key, awaited);
        }
        self.blame(key, Vec::new());
        Step::Rest
    }

    /// Whether it would be deleted for something other than what its own trigger did.
    pub fn is_doomed_by_change_to(&self, policy: &PolicyId, key: &ObjectKey) -> bool {
        let Some(slot) = self.slots.get(key).filter(|slot| slot.claims.iter().all(|claim| claim.mode == Mode::Passive))
        else {
            return false;
        };
        let owner = slot.observed.as_ref().filter(|observed| !observed.terminating).and_then(Observed::proven_owner);
        owner.filter(|owner| owner.rule.policy == *policy).is_some_and(|owner| {
            slot.claim_end().is_none_or(|(_, end)| !end.is_trigger_event())
                && self.namespaces.presence(&key.namespace) == Presence::Live
                && !slot.claims.iter().any(|claim| claim.fingerprint.is_some() && self.is_made_for(owner, &claim.item))
                && matches!(self.verdict(key, slot, owner), Verdict::Decided(Removal::Delete, _))
        })
    }

    /// A list that is still under way would make a mass deletion look like several small ones.
    fn has_counted_all_of(&self, policy: &PolicyId) -> bool {
        let records = self.policies.get(policy).into_iter().flat_map(|own| own.ledger.record.rules.values());
        let mut kinds = records.flat_map(|record| &record.kinds).filter_map(|kind| self.kinds.catalog.current(kind));
        kinds.all(|kind| self.slots.feeds.get(kind).is_some_and(Feed::is_settled) && self.every_claim_is_in(kind))
    }

    fn every_claim_is_in(&self, kind: &Resource) -> bool {
        let busy = |rule: &RuleState| (!rule.running || !rule.pending.is_empty()) && rule.may_make(kind);
        !self.queue.has_items() && !self.rules().any(busy)
    }

    /// Whether a downstream of a deleted rule still has to be deleted or released.
    pub fn awaits_clean_up(&self, key: &ObjectKey, slot: &Slot, owner: &Owner) -> bool {
        !matches!(self.verdict(key, slot, owner), Verdict::Decided(Removal::Keep, _))
    }

    fn verdict(&self, key: &ObjectKey, slot: &Slot, owner: &Owner) -> Verdict {
        let keep = Verdict::Decided(Removal::Keep, Vec::new());
        let undecided = || Verdict::Undecided(owner.trigger_uid.clone());
        let (Some(policy), Some(observed)) = (self.policies.get(&owner.rule.policy), &slot.observed) else {
            return keep;
        };
        let ledger = &policy.ledger.record;
        let Some(record) = ledger.rules.get(&owner.rule.name).filter(|record| record.synchronize) else { return keep };
        // A restore may bring a downstream back long before its trigger.
        if observed.is_copy && slot.claim_end().is_none() {
            return keep;
        }
        let mut checks = vec![Check::Policy(owner.rule.policy.clone())];
        let fate = match policy.rules.get(&owner.rule.name) {
            None if policy.may_have_rule(&owner.rule.name) => return undecided(),
            None => {
                let policy_kind = owner.rule.policy.key().resource;
                // A policy that went with its CRD was uninstalled, not deleted.
                if policy.live.is_none() && self.kinds.crd_uid(&policy_kind) != Some(&ledger.crd) {
                    return keep;
                }
                checks.push(Check::Crd(policy_kind));
                checks.extend(self.checks_for_heirs(&owner.rule.policy));
                Fate::RuleDeleted { orphan: record.orphan }
            }
            Some(rule) if !has_verdict_on(rule, owner) => return undecided(),
            Some(rule) => {
                let mut watches = rule.seeded.iter().filter_map(|selection| self.triggers.get(selection));
                let trigger_exists = watches.any(|watch| watch.get(&owner.trigger_uid).is_some());
                if !trigger_exists && (rule.rule.matcher.runs_on_delete() || self.went_with_its_kind(owner, observed)) {
                    return keep;
                }
                let is_owners = |(id, _): &&(ItemId, _)| id.trigger == owner.trigger_uid && id.rule == owner.rule;
                let end = slot.claim_end().filter(is_owners).map(|(_, end)| *end);
                checks.extend(self.checks_of_trigger(rule, owner, end));
                match end {
                    Some(ClaimEnd::Excepted) => Fate::Excepted,
                    _ if !rule.rule.has_origin(owner.origin) => Fate::Retargeted,
                    _ => Fate::Unwanted,
                }
            }
        };
        match plan::removal(&key.resource, owner, fate, ledger.delete_stateful) {
            Removal::Keep => keep,
            removal => {
                self.undecided_claimant(key, owner).map_or(Verdict::Decided(removal, checks), Verdict::Undecided)
            }
        }
    }

    /// Deleting a CRD deletes its objects, and that is not the triggers' own doing. It may have been installed again.
    fn went_with_its_kind(&self, owner: &Owner, observed: &Observed) -> bool {
        self.trigger_kind(owner).is_none_or(|kind| self.kinds.is_younger_than(kind, observed))
    }

    fn trigger_kind(&self, owner: &Owner) -> Option<&Arc<Resource>> {
        self.kinds.catalog.of_kind(&owner.trigger_kind.kind).find(|kind| owner.trigger_kind.names(kind))
    }

    /// The UID of a trigger that has no verdict, and that may turn out to want the object.
    fn undecided_claimant(&self, key: &ObjectKey, owner: &Owner) -> Option<Text> {
        let maker = &owner.rule;
        let is_deleted = self.rule(maker).is_none();
        // Only a deleted rule's objects can pass to another policy.
        let policies =
            if is_deleted { self.policies.range(..) } else { self.policies.range(&maker.policy..=&maker.policy) };
        let rules = policies.flat_map(|(_, policy)| policy.rules.values());
        rules.filter(|rule| rule.may_make(&key.resource)).find_map(|rule| {
            let id = &rule.rule.id;
            let is_sibling = id.policy == maker.policy;
            if is_sibling && is_deleted && !has_verdict_on(rule, owner) {
                // The rule may only have been renamed.
                return Some(owner.trigger_uid.clone());
            }
            let namesake = rule.undecided.namesake_of(owner);
            if is_sibling {
                return namesake
                    .filter(|_| is_deleted || id == maker)
                    .or_else(|| rule.undecided.might_want(key))
                    .cloned();
            }
            namesake.filter(|uid| self.inherits(id, owner) && rule.undecided.might_want_by(uid, key)).cloned()
        })
    }

    /// `end` is why the claim of the trigger that the object names ended, if that was seen.
    fn checks_of_trigger(&self, rule: &RuleState, owner: &Owner, end: Option<ClaimEnd>) -> Vec<Check> {
        let (namespace, name) = (&owner.trigger_namespace, &owner.trigger_name);
        let id = ItemId { trigger: owner.trigger_uid.clone(), rule: owner.rule.clone() };
        let reads = self.checks_of_reads(&id);
        let looked_up = reads.iter().filter_map(|check| match check {
            Check::Objects(selection) => Some(&selection.resource),
            _ => None,
        });
        // Deleting a CRD deletes its objects first.
        let custom_kinds = looked_up.chain(self.trigger_kind(owner)).filter(|kind| self.kinds.crd_uid(kind).is_some());
        let mut checks: Vec<Check> = custom_kinds.cloned().map(Check::Crd).collect();
        // Where the trigger's own watch gave the verdict, the trigger is not asked for again.
        if matches!(end, None | Some(ClaimEnd::TriggerChanged | ClaimEnd::InputChanged)) && !name.is_empty() {
            let kinds = rule.binding.triggers.iter().map(|selection| &selection.resource);
            for kind in kinds.filter(|kind| owner.trigger_kind.names(kind)) {
                checks.push(Check::Trigger(id.clone(), ObjectKey::new(kind, namespace.clone(), name.clone())));
            }
        }
        if rule.items.contains_key(&owner.trigger_uid) && rule.tests_namespace_labels() && !namespace.is_empty() {
            checks.push(Check::Namespace(namespace.clone()));
        }
        if !matches!(end, Some(ClaimEnd::TriggerLeft | ClaimEnd::Excepted)) {
            checks.extend(self.check_of_exceptions(&owner.rule.policy));
        }
        checks.extend(reads);
        checks
    }
}

/// Whether the rule has said what it wants for the trigger that a downstream names, or is sure not to match it.
fn has_verdict_on(rule: &RuleState, owner: &Owner) -> bool {
    // Kyverno's older labels give no UID.
    let is_of_any = owner.trigger_uid.is_empty() && rule.items.values().any(|item| !item.is_known());
    rule.sees_every_trigger() && !is_of_any && rule.items.get(&owner.trigger_uid).is_none_or(Item::is_known)
}
