//! One slot for each downstream: the items that claim it, and the object that is there.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use tokio::time::Instant;

use super::{
    queue::Lane,
    repetition::Repetition,
    rollout::Ticket,
    rules::ItemId,
    state::{Feed, State},
};
use crate::{
    ambient::{HashMap, HashSet},
    api::resource::{ObjectKey, Resource, well_known},
    plan::{Desired, Execution, Fingerprint, Observed, Owner, RandomSeed},
};

/// A trigger's rules are evaluated together, and its downstreams written together soon after.
const RECENT_RENDERINGS: usize = 8;
const LARGE_KIB: usize = 128;

#[derive(Default)]
pub struct Slots {
    /// In order of namespace.
    by_key: BTreeMap<ObjectKey, Box<Slot>>,
    pub feeds: HashMap<Arc<Resource>, Feed>,
    /// Objects with random values, by [`Owner::lineage`]: their names may not be found otherwise.
    rolled: HashMap<u64, HashSet<ObjectKey>>,
    /// Content is not kept. This only spares evaluating a rule once for each of its objects.
    recent: VecDeque<HashMap<ObjectKey, Desired>>,
}

#[derive(Default)]
pub struct Slot {
    pub claims: Vec<Claim>,
    pub observed: Option<Observed>,
    /// The newest resourceVersion heard of. Replies and watch events overtake each other.
    pub version: u64,
    pub in_this_list: bool,
    /// The Job or Pod that is there was seen finished, whatever its last state shows.
    pub has_finished: bool,
    /// Proves that the content differs from what we sent only by what the server did to it.
    pub receipt: u64,
    /// Identifies what was wanted when the object was last right.
    pub settled: u64,
    pub turn: Turn,
    /// What its turn counts for against the limit on bytes in flight.
    pub kibibytes: u16,
    pub ticket: Option<Ticket>,
    pub trouble: Option<Box<Trouble>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Claim {
    pub item: ItemId,
    /// Nothing while the item cannot be evaluated.
    pub fingerprint: Option<Fingerprint>,
    pub roll: Option<Box<RandomSeed>>,
    /// Only for a Job or Pod that is kept in step.
    pub execution: Option<Box<Execution>>,
    pub mode: Mode,
    pub kibibytes: u16,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mode {
    Standing,
    /// Withdrawn once the object is there.
    Once,
    /// The trigger is not served, but will be if it turns out to have this downstream already.
    Passive,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Turn {
    #[default]
    Idle,
    Queued(Lane),
    /// With the lane to run in again, if something changed meanwhile.
    Running(Option<Lane>),
}

/// Why a claim ended. It is recorded where that happens, and never inferred from what is missing later.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ClaimEnd {
    /// A watch event showed the trigger go, or stop matching.
    TriggerLeft,
    /// A watch event showed the trigger change, nothing else changed, and the rule now wants other objects.
    TriggerChanged,
    /// The trigger left while an exception covered it.
    Excepted,
    /// A complete list of what the rule matches lacks the trigger: the rule was edited, or an event was missed.
    NotListed,
    /// The rule, a source, a lookup or the trigger's namespace changed.
    InputChanged,
}

impl ClaimEnd {
    /// Every other cause can reach all of a policy's downstreams at once, so it counts towards the brake.
    pub fn is_trigger_event(self) -> bool {
        matches!(self, Self::TriggerLeft | Self::TriggerChanged | Self::Excepted)
    }
}

/// What only a few slots need at any time.
#[derive(Default)]
pub struct Trouble {
    pub failures: u32,
    /// Cut short by any change.
    pub retry_at: Option<Instant>,
    /// Not cut short: the pause after a deletion, or in a fight.
    pub hold_until: Option<Instant>,
    pub repairs: Option<Repetition>,
    pub rival: Option<Box<str>>,
    pub blamed: Vec<ItemId>,
    /// The last claim that ended, and why. `None` for an object that was found without one.
    pub claim_end: Option<(ItemId, ClaimEnd)>,
    /// The UID that was last proven ours, and whether it was taken over. Marks can be stripped.
    pub proven: Option<(Box<str>, bool)>,
}

impl Slot {
    pub fn cancel_backoff(&mut self) {
        if let Some(trouble) = &mut self.trouble {
            trouble.retry_at = None;
        }
    }

    pub fn owner(&self) -> Option<&Owner> {
        self.observed.as_ref()?.owner.as_ref()
    }

    pub fn claim_end(&self) -> Option<&(ItemId, ClaimEnd)> {
        self.trouble.as_ref()?.claim_end.as_ref()
    }

    pub fn forget_claim_end(&mut self) {
        if let Some(trouble) = &mut self.trouble {
            trouble.claim_end = None;
        }
    }

    pub fn trouble_mut(&mut self) -> &mut Trouble {
        self.trouble.get_or_insert_default()
    }
}

impl Slots {
    pub fn get(&self, key: &ObjectKey) -> Option<&Slot> {
        self.by_key.get(key).map(|slot| &**slot)
    }

    pub fn get_mut(&mut self, key: &ObjectKey) -> Option<&mut Slot> {
        self.by_key.get_mut(key).map(|slot| &mut **slot)
    }

    /// With the slot's own key, which has the API version that its claims use.
    pub fn entry_mut(&mut self, key: &ObjectKey) -> Option<(ObjectKey, &mut Slot)> {
        self.by_key.range_mut(key..=key).next().map(|(key, slot)| (key.clone(), &mut **slot))
    }

    pub fn get_or_add(&mut self, key: &ObjectKey) -> &mut Slot {
        self.by_key.entry(key.clone()).or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ObjectKey, &Slot)> {
        self.by_key.iter().map(|(key, slot)| (key, &**slot))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&ObjectKey, &mut Slot)> {
        self.by_key.iter_mut().map(|(key, slot)| (key, &mut **slot))
    }

    pub fn remove(&mut self, key: &ObjectKey) {
        self.by_key.remove(key);
    }

    /// Returns the object that was there.
    pub fn set_observed(&mut self, key: &ObjectKey, observed: Option<Observed>) -> Option<Observed> {
        let lineage = |observed: &Option<Observed>| {
            observed.as_ref().filter(|observed| observed.seed().is_some())?.owner.as_ref().map(|owner| owner.lineage)
        };
        let new_lineage = lineage(&observed);
        let slot = self.get_or_add(key);
        let old = std::mem::replace(&mut slot.observed, observed);
        let is_new_copy = |new: &Observed| new.is_copy && old.as_ref().is_none_or(|old| old.uid != new.uid);
        if slot.observed.as_ref().is_some_and(is_new_copy) {
            slot.forget_claim_end();
        }
        let still_proven = slot.observed.as_ref().is_some_and(|new| new.proven_owner().is_some());
        if let Some((old, owner)) =
            old.as_ref().filter(|old| !still_proven && !old.unstamped).and_then(|old| Some((old, old.proven_owner()?)))
        {
            slot.trouble_mut().proven = Some((old.uid.clone(), owner.taken));
        }
        if let Some(lineage) = lineage(&old)
            && self.rolled.get_mut(&lineage).is_some_and(|keys| keys.remove(key) && keys.is_empty())
        {
            self.rolled.remove(&lineage);
        }
        if let Some(lineage) = new_lineage {
            self.rolled.entry(lineage).or_default().insert(key.clone());
        }
        old
    }

    pub fn rolled_for(&self, lineage: u64) -> impl Iterator<Item = &ObjectKey> {
        self.rolled.get(&lineage).into_iter().flatten()
    }

    /// Whether an object with a downstream's labels and no valid seal is about to get one.
    pub fn is_being_adopted(&self, key: &ObjectKey) -> bool {
        self.get(key).is_some_and(|slot| {
            let owner = slot.owner();
            let by_owner = |claim: &Claim| owner.is_some_and(|owner| owner.is_of(&claim.item.rule.policy));
            slot.claims.iter().any(|claim| by_owner(claim) && !claim.item.rule.policy.is_namespaced())
        })
    }

    pub fn suspend_claim(&mut self, key: &ObjectKey, item: &ItemId) {
        let Some(slot) = self.get_mut(key) else { return };
        let claim = slot.claims.iter_mut().find(|claim| claim.item == *item);
        // The write that failed is no longer wanted, so its failure must not be reported until the next retry.
        if claim.is_some_and(|claim| claim.fingerprint.take().is_some()) {
            slot.cancel_backoff();
        }
    }

    /// Only the item that the object names, or one that was being served, has a say in why it goes.
    pub fn note_claim_end(&mut self, key: &ObjectKey, item: &ItemId, end: ClaimEnd) {
        let Some(slot) = self.get_mut(key) else { return };
        let is_owner = slot.owner().is_some_and(|owner| owner.trigger_uid == item.trigger && owner.rule == item.rule);
        if is_owner || slot.claims.iter().any(|claim| claim.item == *item && claim.mode == Mode::Standing) {
            slot.trouble_mut().claim_end = Some((item.clone(), end));
        }
    }

    pub fn remember_rendering(&mut self, desired: Vec<Desired>) {
        if !desired.is_empty() {
            let is_large = desired.iter().map(|object| usize::from(object.kibibytes())).sum::<usize>() > LARGE_KIB;
            self.recent.truncate(if is_large { 0 } else { RECENT_RENDERINGS - 1 });
            self.recent.push_front(desired.into_iter().map(|object| (object.key.clone(), object)).collect());
        }
    }

    pub fn take_rendering(&mut self, key: &ObjectKey, fingerprint: Fingerprint) -> Option<Desired> {
        let rendering = self
            .recent
            .iter_mut()
            .find(|objects| objects.get(key).is_some_and(|own| own.fingerprint == fingerprint))?;
        rendering.remove(key)
    }

    pub fn forget_renderings(&mut self) {
        self.recent.clear();
    }
}

impl State {
    pub fn claim(&mut self, key: &ObjectKey, claim: Claim, lane: Lane) {
        if let Some((own, _)) = self.slots.entry_mut(key).filter(|(own, _)| own.resource != key.resource) {
            // The object's content depends on the API version that it is read at.
            self.slots.set_observed(&own, None);
            let slot = self.slots.by_key.remove(&own).unwrap_or_default();
            self.slots.by_key.insert(key.clone(), Box::new(Slot { version: 0, ..*slot }));
        }
        let slot = self.slots.get_or_add(key);
        let (item, active) = (claim.item.clone(), claim.mode != Mode::Passive);
        match slot.claims.iter_mut().find(|own| own.item == claim.item) {
            Some(own) if *own == claim => {
                let is_right = claim.fingerprint.is_some_and(|fingerprint| fingerprint.short() == slot.settled)
                    && slot.turn == Turn::Idle;
                return self.metrics.writes_skipped.inc_by(is_right.into());
            }
            Some(own) => *own = claim,
            None => {
                slot.claims.reserve_exact(usize::from(slot.claims.is_empty()));
                slot.claims.push(claim);
            }
        }
        if let Some(trouble) = slot.trouble.as_mut().filter(|_| active) {
            (trouble.retry_at, trouble.claim_end) = (None, None);
        }
        if let Some(policy) = self.policies.get_mut(&item.rule.policy).filter(|_| active) {
            policy.deletions.forget(key);
        }
        if active && slot.ticket.is_none() {
            slot.ticket = self.policies.get(&item.rule.policy).and_then(|policy| policy.rollout.as_ref()?.ticket());
        }
        if active {
            self.record_kind(&item.rule, &key.resource);
        }
        self.strike_from_journal(key);
        self.queue_slot(key, lane);
    }

    pub fn withdraw(&mut self, key: &ObjectKey, item: &ItemId, end: ClaimEnd, lane: Lane) {
        self.forget_unfinished_execution(key, item);
        self.slots.note_claim_end(key, item, end);
        if let Some(slot) = self.slots.get_mut(key) {
            slot.claims.retain(|claim| claim.item != *item);
            slot.cancel_backoff();
        }
        self.set_failure(item, Some(key), None);
        self.strike_from_journal(key);
        self.queue_slot(key, lane);
    }

    pub fn wake_namespace(&mut self, namespace: &str) {
        let inside = self.slots.by_key.range_mut(ObjectKey::new(&well_known::NAMESPACE, namespace, "")..);
        let mut keys = Vec::new();
        for (key, slot) in inside.take_while(|(key, _)| *key.namespace == *namespace) {
            slot.cancel_backoff();
            keys.push(key.clone());
        }
        keys.iter().for_each(|key| self.queue_slot(key, Lane::Fresh));
    }
}
