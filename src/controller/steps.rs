//! Decides the next step for one downstream: whether it needs a write, and on whose behalf.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    confirm::Check,
    events::Event,
    namespaces::Presence,
    queue::Lane,
    rules::ItemId,
    slots::{Claim, Mode, Slot},
    state::State,
    triggers::Maker,
};
use crate::{
    api::resource::ObjectKey,
    plan::{Carryover, Desired, Fingerprint, Likeness, Observed, Owner, Removal},
    policy::{Read, Rule, RuleId, Scope},
};

/// How often a downstream is read by name when we may not list its kind.
const BLIND_POLL: Duration = Duration::from_secs(30);

pub enum Step {
    /// Nothing to do until something changes.
    Rest,
    Right,
    Fetch,
    /// Make sure that the caches are not behind, then decide again.
    Confirm(ItemId, Vec<Check>),
    Write(Box<Order>),
    Remove {
        item: ItemId,
        removal: Removal,
        uid: Box<str>,
        version: u64,
    },
}

pub struct Order {
    pub item: ItemId,
    pub scope: Scope,
    pub desired: Desired,
    pub observed: Option<Observed>,
    pub takeover: Carryover,
    /// The rule read a Secret, so what the server quotes may be secret too.
    pub handles_secrets: bool,
    /// If the write would change nothing but our marks, this receipt spares it.
    pub trial: Option<u64>,
}

/// What one run of a slot has established so far.
pub struct Attempt {
    pub lane: Lane,
    pub fetched: bool,
    pub confirmed: Vec<Check>,
    pub tried: bool,
    pub written: Option<Fingerprint>,
}

impl State {
    pub fn next_step(&mut self, key: &ObjectKey, attempt: &Attempt) -> Step {
        self.catch_up();
        self.adopt(key, attempt.lane);
        let Some(slot) = self.slots.get(key) else { return Step::Rest };
        let deleted_trigger = slot.claims.iter().any(|claim| self.is_one_off(claim));
        match self.namespaces.presence(&key.namespace) {
            Presence::Live => {}
            // Nothing would bring this work back, so the server is asked.
            Presence::Absent if deleted_trigger => {}
            presence => {
                self.drop_for_namespace(key, presence == Presence::Terminating);
                return Step::Rest;
            }
        }
        let waits = slot.trouble.as_ref().and_then(|trouble| trouble.retry_at.max(trouble.hold_until));
        if let Some(until) = waits.filter(|until| *until > Instant::now() && attempt.written.is_none())
            && (slot.claims.iter().any(|claim| claim.mode != Mode::Passive) || slot.observed.is_some())
        {
            self.queue.wake_at(key, until);
            return Step::Rest;
        }
        let Some(winner) = self.winner(slot).cloned() else { return self.removal_step(key, attempt) };
        let feed = self.slots.feeds.get(&key.resource);
        let blind = feed.is_some_and(|feed| feed.is_denied());
        let running = self.rule(&winner.item.rule).is_some_and(|rule| rule.running);
        if !running || !(blind || feed.is_some_and(|feed| feed.synced)) {
            self.queue.park(key, attempt.lane);
            return Step::Rest;
        }
        if blind && !attempt.fetched {
            self.queue.wake_at(key, Instant::now() + BLIND_POLL);
            return Step::Fetch;
        }
        self.claimed_step(key, &winner, attempt)
    }

    fn is_one_off(&self, claim: &Claim) -> bool {
        self.item(&claim.item).is_some_and(|item| item.one_off)
    }

    fn claimed_step(&mut self, key: &ObjectKey, winner: &Claim, attempt: &Attempt) -> Step {
        let (Some(slot), Some(rule)) = (self.slots.get(key), self.rule(&winner.item.rule)) else { return Step::Rest };
        let (id, observed) = (&winner.item, slot.observed.as_ref());
        let owner = observed.and_then(Observed::proven_owner);
        let beats_tenant =
            owner.is_some_and(|owner| owner.rule.policy.is_namespaced()) && !id.rule.policy.is_namespaced();
        let prevailing = owner.filter(|owner| self.maker_prevails(owner, id));
        let inherits = owner.is_some_and(|owner| self.inherits(&id.rule, owner));
        if observed.is_some_and(|observed| !may_overwrite(&rule.rule, slot, observed)) && !beats_tenant && !inherits {
            return self.leave_alone(key, winner, attempt);
        }
        if let Some(owner) = prevailing {
            let (trigger, message) = (owner.trigger_uid.clone(), conflict(key, &owner.rule));
            self.blame(key, vec![(id.clone(), message)]);
            self.queue.hold(key, &trigger);
            return Step::Rest;
        }
        // A terminating object is repaired too: a finalizer can keep it in force for ever.
        let Some(fingerprint) = winner.fingerprint else {
            self.blame(key, Vec::new());
            return Step::Rest;
        };
        let receipt = observed.and_then(|observed| self.proof_of_right(slot, observed, fingerprint, &id.rule));
        let has_run = observed.is_none() && self.has_run_to_its_end(winner);
        if receipt.is_some() || attempt.written == Some(fingerprint) || has_run {
            if let Some(slot) = self.slots.get_mut(key) {
                slot.receipt = receipt.unwrap_or(slot.receipt);
            }
            self.settle(key, winner, fingerprint);
            return Step::Right;
        }
        if self.waits_for_resume(key, &id.rule.policy) {
            return Step::Rest;
        }
        if !self.policies.get(&id.rule.policy).is_some_and(|policy| policy.ledger.is_stored()) {
            self.queue.park(key, attempt.lane);
            return Step::Rest;
        }
        let is_absent = self.slots.get(key).is_none_or(|slot| slot.observed.is_none());
        let cycles = self.policies.get(&id.rule.policy).map(|policy| &policy.cycles);
        if let Some(until) = cycles.filter(|_| is_absent).and_then(|cycles| cycles.pause(key)) {
            self.queue.wake_at(key, until);
            return Step::Rest;
        }
        if winner.mode == Mode::Once {
            // Nothing would correct an object made from a stale policy or source.
            let checks = [vec![Check::Policy(id.rule.policy.clone())], self.checks_of_reads(id)].concat();
            if checks != attempt.confirmed {
                return Step::Confirm(id.clone(), checks);
            }
        }
        // An unproven trigger may have turned out to be a downstream since it was evaluated.
        let stale = self.item(id).is_none_or(|item| item.queued.is_some() || item.trigger.maker == Maker::Unproven);
        let desired = self.slots.take_rendering(key, fingerprint).filter(|_| !stale).or_else(|| {
            self.evaluate_item(id, attempt.lane);
            self.slots.take_rendering(key, fingerprint)
        });
        // If it wants something else now, that evaluation has queued the slot again.
        let Some(desired) = desired else { return Step::Rest };
        let likeness = self.likeness(id, &desired);
        if likeness.is_some_and(|likeness| self.try_to_adopt(winner, &desired, likeness)) {
            self.settle(key, winner, fingerprint);
            return Step::Right;
        }
        let trial = if let Some(Likeness::Unproven(receipt)) = likeness {
            Some(receipt).filter(|_| !attempt.tried)
        } else {
            None
        };
        self.order(key, id, desired).map_or(Step::Rest, |order| Step::Write(Box::new(Order { trial, ..order })))
    }

    /// If the object is right: the receipt that explains its content, or zero where it needs none.
    fn proof_of_right(&self, slot: &Slot, observed: &Observed, fingerprint: Fingerprint, rule: &RuleId) -> Option<u64> {
        if observed.fingerprint.ownership != fingerprint.ownership {
            return None;
        }
        if observed.contents().any(|content| content == fingerprint.content) {
            return Some(0);
        }
        let mut receipts = observed.contents().map(|content| self.seal.receipt(fingerprint.content, content));
        receipts.find(|receipt| self.has_receipt(&rule.policy, *receipt) || slot.receipt == *receipt)
    }

    fn order(&self, key: &ObjectKey, id: &ItemId, desired: Desired) -> Option<Order> {
        let (slot, rule, item) = (self.slots.get(key)?, self.rule(&id.rule)?, self.item(id)?);
        let takeover = slot.observed.as_ref().map_or_else(Carryover::default, |observed| {
            let remembered =
                slot.trouble.as_ref().and_then(|t| t.proven.as_ref()).filter(|(uid, _)| *uid == observed.uid);
            match (observed.proven_owner(), remembered, &observed.owner) {
                (Some(owner), ..) => Carryover {
                    taken: owner.taken,
                    // Kyverno and the other language would draw other random values.
                    pinned: (owner.pinned && observed.seed() == desired.stamp.seed.as_ref())
                        || ((observed.unstamped || owner.rule.policy.family != id.rule.policy.family)
                            && desired.has_varying_values()),
                },
                (None, Some((_, taken)), _) => Carryover { taken: *taken, pinned: false },
                (None, None, Some(owner)) if owner.is_of(&id.rule.policy) => {
                    Carryover { taken: owner.taken, pinned: desired.has_varying_values() }
                }
                _ => Carryover { taken: true, pinned: false },
            }
        });
        let reads_secret = item.reads.iter().any(|read| matches!(&**read, Read::Objects(s) if s.resource.is_secret()));
        Some(Order {
            handles_secrets: reads_secret || item.trigger.key.resource.is_secret() || key.resource.is_secret(),
            item: id.clone(),
            scope: rule.scope.clone(),
            observed: slot.observed.clone(),
            desired,
            takeover,
            trial: None,
        })
    }

    /// An object that is there, and that the rule may not overwrite, stays as it is.
    fn leave_alone(&mut self, key: &ObjectKey, claim: &Claim, attempt: &Attempt) -> Step {
        let (id, owner) = (&claim.item, self.slots.get(key).and_then(|slot| slot.owner()));
        if owner.is_none_or(|owner| !owner.is_of(&id.rule.policy)) && attempt.written.is_none() {
            let remedy = if id.rule.policy.family.is_classic() {
                "with synchronize it would be taken over"
            } else {
                "delete it and touch the trigger to have it generated"
            };
            let note = format!("{key} already exists and is left as it is; {remedy}");
            self.emit_for(id, |policy, uid| Event::warning(policy, uid, format!("policy {} error: {note}", id.rule)));
        }
        self.finish_claim(key, id);
        // Whoever else claims it gets a turn, and so does the clean-up that this claim held up.
        let is_kept_in_step = |owner: &Owner| self.record(&owner.rule).is_some_and(|record| record.synchronize);
        if self.slots.get(key).is_some_and(|slot| {
            slot.claims.iter().any(|claim| claim.mode != Mode::Passive)
                || (claim.mode == Mode::Once && slot.owner().is_some_and(is_kept_in_step))
        }) {
            self.queue_slot(key, attempt.lane);
        }
        if let Some(item) = self.item_mut(id).filter(|_| claim.mode == Mode::Standing) {
            item.is_blocked = true;
        }
        self.clear_trouble(key, Vec::new());
        Step::Right
    }

    /// The object is as the winner wants it. The other claimants learn that they lost.
    fn settle(&mut self, key: &ObjectKey, winner: &Claim, fingerprint: Fingerprint) {
        let Some(slot) = self.slots.get_mut(key) else { return };
        slot.settled = fingerprint.short();
        let (mut blame, mut finished) = (Vec::new(), Vec::new());
        for claim in slot.claims.iter().filter(|claim| claim.mode != Mode::Passive) {
            let differs = claim.fingerprint.is_some_and(|own| own.content != fingerprint.content);
            let lost = if claim.item.rule != winner.item.rule {
                // Both languages want the same while a user moves from one to the other.
                let is_heir = claim.item.rule.policy.family != winner.item.rule.policy.family
                    && (!differs || claim.roll.is_some());
                (!is_heir).then(|| conflict(key, &winner.item.rule))
            } else {
                differs.then(|| {
                    format!("another trigger of this rule holds {key} with other content: give each its own name")
                })
            };
            match claim.mode {
                Mode::Once => finished.push((claim.item.clone(), lost.filter(|_| claim.item.rule != winner.item.rule))),
                _ => blame.extend(lost.map(|message| (claim.item.clone(), message))),
            }
        }
        for (id, lost) in finished {
            if let Some(note) = lost {
                self.emit_for(&id, |policy, uid| {
                    Event::warning(policy, uid, format!("policy {} error: {note}", id.rule))
                });
            }
            self.finish_claim(key, &id);
        }
        // The winner's claim has ended, so the next claimant has to find out what it is waiting for.
        let has_standing_claim = |slot: &Slot| slot.claims.iter().any(|claim| claim.mode == Mode::Standing);
        if winner.mode == Mode::Once && self.slots.get(key).is_some_and(has_standing_claim) {
            self.queue_slot(key, Lane::Bulk);
        }
        blame.extend(self.ongoing_fight(key).map(|message| (winner.item.clone(), message)));
        self.clear_trouble(key, blame);
        self.note_execution(key);
    }

    fn finish_claim(&mut self, key: &ObjectKey, id: &ItemId) {
        if let Some(slot) = self.slots.get_mut(key) {
            slot.claims.retain(|claim| claim.item != *id);
        }
        if let Some(item) = self.item_mut(id) {
            item.claims = std::mem::take(&mut item.claims).into_iter().filter(|own| own != key).collect();
        }
        self.finish_if_done(id);
    }

    /// A live trigger's claim stays, because a namespace of that name may come. Nothing is called or reported for it.
    pub fn drop_for_namespace(&mut self, key: &ObjectKey, for_good: bool) {
        let Some(slot) = self.slots.get(key) else { return };
        let unmet = |claim: &Claim| {
            claim.mode != Mode::Passive
                && claim.fingerprint.is_some_and(|fingerprint| fingerprint.short() != slot.settled)
        };
        if for_good
            && (slot.claims.iter().any(unmet)
                || slot.trouble.as_ref().is_some_and(|t| t.failures > 0 || t.claim_end.is_some()))
        {
            self.metrics.work_dropped.with_label_values(&["namespace_gone"]).inc();
        }
        let ended = slot.claims.iter().filter(|claim| for_good && self.is_one_off(claim));
        for id in ended.map(|claim| claim.item.clone()).collect::<Vec<_>>() {
            self.finish_claim(key, &id);
        }
        self.clear_trouble(key, Vec::new());
    }
}

fn may_overwrite(rule: &Rule, slot: &Slot, observed: &Observed) -> bool {
    let is_own = observed.owner.as_ref().is_some_and(|owner| owner.is_of(&rule.id.policy));
    let was_proven = slot.trouble.as_ref().and_then(|t| t.proven.as_ref()).is_some_and(|(uid, _)| *uid == observed.uid);
    match (rule.is_cel(), rule.synchronize) {
        (false, synchronize) => synchronize,
        // It takes nothing over, but stripping its marks does not make an object someone else's.
        (true, true) => is_own || was_proven || observed.written_by_us || observed.proven_owner().is_some(),
        (true, false) => is_own,
    }
}

fn conflict(key: &ObjectKey, winner: &RuleId) -> String {
    format!("conflict: {key} belongs to rule {} of policy {}; generate another name", winner.name, winner.policy)
}
