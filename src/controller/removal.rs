//! Judges a downstream that nothing claims. Every doubt means that it stays.

use super::{
    confirm::Check,
    namespaces::Presence,
    rules::{ItemId, RuleState},
    slots::{Farewell, Mode},
    state::{Feed, State},
    steps::{Attempt, Step},
};
use crate::{
    api::resource::{ObjectKey, Resource},
    plan::{self, Fate, Observed, Owner, Removal},
    policy::PolicyId,
};

enum Verdict {
    /// Until its trigger is evaluated, or a policy or a watch changes.
    Undecided,
    Decided(Removal, Vec<Check>),
}

impl State {
    pub fn removal_step(&mut self, key: &ObjectKey, attempt: &Attempt) -> Step {
        let slot = self.slots.get(key);
        let farewell = slot.and_then(|slot| slot.trouble.as_ref()?.farewell);
        let observed = slot.and_then(|slot| slot.observed.as_ref()).filter(|observed| !observed.terminating);
        let Some((observed, owner)) = observed.and_then(|observed| Some((observed, observed.proven_owner()?))) else {
            self.clear_trouble(key, Vec::new());
            return Step::Rest;
        };
        let item = ItemId { trigger: owner.trigger_uid.clone(), rule: owner.rule.clone() };
        let (uid, version) = (observed.uid.clone(), observed.version);
        match self.verdict(&key.resource, owner, farewell) {
            Verdict::Undecided | Verdict::Decided(Removal::Keep, _) => {
                // A rule without `synchronize` keeps everything, and its objects are most of those that pass here.
                if self.rule(&item.rule).is_none_or(|rule| rule.rule.synchronize) {
                    self.queue.hold(key, &item.trigger);
                }
                self.blame(key, Vec::new());
                Step::Rest
            }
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

    /// Whether it would be deleted for something other than what its own trigger did.
    pub fn is_doomed_by_change_to(&self, policy: &PolicyId, key: &ObjectKey) -> bool {
        let Some(slot) = self.slots.get(key).filter(|slot| slot.claims.iter().all(|claim| claim.mode == Mode::Passive))
        else {
            return false;
        };
        let farewell = slot.trouble.as_ref().and_then(|trouble| trouble.farewell);
        let owner = slot.observed.as_ref().filter(|observed| !observed.terminating).and_then(Observed::proven_owner);
        owner.filter(|owner| owner.rule.policy == *policy).is_some_and(|owner| {
            matches!(farewell, None | Some(Farewell::LeftOut))
                && self.namespaces.presence(&key.namespace) == Presence::Live
                && !slot.claims.iter().any(|claim| claim.print.is_some() && self.is_made_for(owner, &claim.item))
                && matches!(self.verdict(&key.resource, owner, farewell), Verdict::Decided(Removal::Delete, _))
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
    pub fn awaits_clean_up(&self, kind: &Resource, owner: &Owner) -> bool {
        !matches!(self.verdict(kind, owner, None), Verdict::Decided(Removal::Keep, _))
    }

    fn verdict(&self, kind: &Resource, owner: &Owner, farewell: Option<Farewell>) -> Verdict {
        let keep = Verdict::Decided(Removal::Keep, Vec::new());
        let Some(policy) = self.policies.get(&owner.rule.policy) else { return keep };
        let ledger = &policy.ledger.record;
        let Some(record) = ledger.rules.get(&owner.rule.name).filter(|record| record.synchronize) else { return keep };
        let mut checks = vec![Check::Policy(owner.rule.policy.clone())];
        let unsure = |rule: &RuleState| {
            // Kyverno's older labels give no UID.
            let is_of_any = owner.trigger_uid.is_empty() && rule.items.values().any(|item| !item.is_known());
            !rule.sees_every_trigger()
                || is_of_any
                || rule.items.get(&owner.trigger_uid).is_some_and(|item| !item.is_known())
        };

        let fate = match policy.rules.get(&owner.rule.name) {
            None if policy.may_have_rule(&owner.rule.name) => return Verdict::Undecided,
            None => {
                let policy_kind = owner.rule.policy.key().resource;
                // A policy that went with its CRD was uninstalled, not deleted.
                if policy.live.is_none() && self.kinds.crd_uid(&policy_kind) != Some(&ledger.crd) {
                    return keep;
                }
                checks.push(Check::Crd(policy_kind));
                checks.extend(self.checks_for_heirs(&owner.rule.policy));
                let fate = Fate::RuleDeleted { orphan: record.orphan };
                // The rule may only have been renamed.
                let renamed = policy.rules.values().any(|rule| rule.may_make(kind) && unsure(rule));
                if renamed && plan::removal(kind, owner, fate, ledger.delete_stateful) != Removal::Keep {
                    return Verdict::Undecided;
                }
                fate
            }
            Some(rule) if unsure(rule) => return Verdict::Undecided,
            Some(rule) => {
                let trigger_exists = rule
                    .seeded
                    .iter()
                    .any(|s| self.triggers.get(s).is_some_and(|w| w.get(&owner.trigger_uid).is_some()));
                if rule.rule.matcher.runs_on_delete() && !trigger_exists {
                    return keep;
                }
                checks.extend(self.checks_of_trigger(
                    rule,
                    owner,
                    farewell.is_some_and(|how| how != Farewell::Changed),
                ));
                match farewell {
                    Some(Farewell::Excepted) => Fate::Excepted,
                    _ if !rule.rule.has_origin(owner.origin) => Fate::Retargeted,
                    _ => Fate::Unwanted,
                }
            }
        };
        Verdict::Decided(plan::removal(kind, owner, fate, ledger.delete_stateful), checks)
    }

    /// With `seen_go`, the trigger's own watch gave the verdict, and the trigger is not asked for again.
    fn checks_of_trigger(&self, rule: &RuleState, owner: &Owner, seen_go: bool) -> Vec<Check> {
        let (namespace, name) = (&owner.trigger_namespace, &owner.trigger_name);
        let is_its_kind = |kind: &&std::sync::Arc<Resource>| {
            Owner::lineage_of(&owner.rule.policy, &kind.kind, namespace, name) == owner.lineage
        };
        let id = ItemId { trigger: owner.trigger_uid.clone(), rule: owner.rule.clone() };
        let mut checks = Vec::new();
        for kind in rule.binding.triggers.iter().map(|selection| &selection.resource).filter(is_its_kind) {
            // Deleting a CRD deletes its objects first.
            if self.kinds.crd_uid(kind).is_some() {
                checks.push(Check::Crd(kind.clone()));
            }
            if !seen_go && !name.is_empty() {
                checks.push(Check::Trigger(id.clone(), ObjectKey::new(kind, namespace.clone(), name.clone())));
            }
        }
        if rule.items.contains_key(&owner.trigger_uid) && rule.tests_namespace_labels() && !namespace.is_empty() {
            checks.push(Check::Namespace(namespace.clone()));
        }
        checks.extend(self.checks_of_reads(&id));
        checks
    }
}
