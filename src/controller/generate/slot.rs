//! One downstream: the items that claim it, the object that is there, and how its writes have gone.

use std::{num::NonZeroU64, time::Duration};

use tokio::time::Instant;

use crate::{
    api::identity::Version,
    controller::{
        queue::{Party, Repetition, Retry},
        report::RolloutToken,
    },
    plan::{Claim, ClaimEnd, ClaimMode, Fingerprint, FormerStamp, ItemId, Observed, Owner},
};

/// This lets whoever deleted a downstream see it gone, and a policy or namespace deleted with it be seen too.
const RECREATE_AFTER: Duration = Duration::from_millis(500);

/// There is one for each downstream, so it is kept within 256 bytes, which is one of the allocator's sizes. For that, a
/// digest of zero counts as none, which at worst repeats a write.
#[derive(Default)]
pub struct Slot {
    claims: Box<[Claim]>,
    observed: Option<Observed>,
    /// The newest resourceVersion heard of, by which a reply and a watch event are kept from overtaking each other.
    version: Version,
    /// The Job or Pod that is there was seen finished, whatever its last state shows.
    has_finished: bool,
    /// The object has been shown since the last list of its kind began.
    is_listed: bool,
    /// Its last turn found the object right.
    is_in_sync: bool,
    /// Proves that the content differs from what we sent only by what the server did to it.
    receipt: Option<NonZeroU64>,
    /// A digest of what was wanted when the object was last right.
    last_met: Option<NonZeroU64>,
    rollout: Option<RolloutToken>,
    /// Only a few slots need any of this at a time.
    rare: Option<Box<Rare>>,
}

#[derive(Default)]
struct Rare {
    retry: Retry,
    /// The pause after a deletion, or in a fight. Unlike a backoff, a change does not cut it short.
    hold_until: Option<Instant>,
    fight: Option<Fight>,
    /// The items that are reported as failing because of this downstream.
    failing: Vec<ItemId>,
    /// The last claim that ended, and why.
    claim_end: Option<(ItemId, ClaimEnd)>,
    former_stamp: Option<FormerStamp>,
}

/// Our repairs of an object that someone else keeps changing.
pub struct Fight {
    pub repairs: Repetition,
    pub other_writer: Option<Box<str>>,
}

impl Slot {
    pub fn claims(&self) -> &[Claim] {
        &self.claims
    }

    pub fn claim_of(&self, item: &ItemId) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.item == *item)
    }

    pub fn has_active_claim(&self) -> bool {
        self.claims.iter().any(Claim::is_active)
    }

    /// Whose turn its work takes. A tenant's claim must not make a cluster policy's wait in the tenant's turn.
    pub fn party(&self) -> Party {
        let mut claimants = self.claims.iter().filter(|claim| claim.is_active()).map(|claim| &claim.item.rule.policy);
        let policy = claimants.clone().find(|policy| !policy.is_namespaced()).or_else(|| claimants.next());
        policy.or(self.owner().map(|owner| &owner.rule.policy)).map_or(Party::Nobody, Party::of)
    }

    pub fn observed(&self) -> Option<&Observed> {
        self.observed.as_ref()
    }

    /// Who the object says made it, with or without proof.
    pub fn owner(&self) -> Option<&Owner> {
        self.observed.as_ref()?.owner.as_ref()
    }

    /// The object and its maker, if we provably made it and it is not being deleted already.
    pub fn removable(&self) -> Option<(&Observed, &Owner)> {
        let observed = self.observed.as_ref().filter(|observed| !observed.terminating)?;
        Some((observed, observed.proven_owner()?))
    }

    pub fn is_empty(&self) -> bool {
        self.claims.is_empty() && self.observed.is_none()
    }

    pub fn version(&self) -> Version {
        self.version
    }

    pub fn has_finished(&self) -> bool {
        self.has_finished
    }

    pub fn is_listed(&self) -> bool {
        self.is_listed
    }

    pub fn is_in_sync(&self) -> bool {
        self.is_in_sync
    }

    pub fn receipt(&self) -> Option<u64> {
        self.receipt.map(NonZeroU64::get)
    }

    /// Whether the object was as this fingerprint has it when it was last found right.
    pub fn has_met(&self, wanted: Option<Fingerprint>) -> bool {
        wanted.zip(self.last_met).is_some_and(|(fingerprint, met)| met.get() == fingerprint.short())
    }

    pub fn retry(&self) -> Retry {
        self.rare.as_ref().map(|rare| rare.retry).unwrap_or_default()
    }

    pub fn held_until(&self) -> Option<Instant> {
        self.rare.as_ref()?.hold_until.filter(|until| *until > Instant::now())
    }

    pub fn paused_until(&self) -> Option<Instant> {
        self.retry().at().filter(|at| *at > Instant::now()).max(self.held_until())
    }

    pub fn failing(&self) -> &[ItemId] {
        self.rare.as_ref().map_or(&[], |rare| &rare.failing)
    }

    pub fn has_failed_to_write(&self) -> bool {
        self.retry().failures() > 0 && !self.failing().is_empty()
    }

    pub fn claim_end(&self) -> Option<&(ItemId, ClaimEnd)> {
        self.rare.as_ref()?.claim_end.as_ref()
    }

    pub fn former_stamp(&self) -> Option<&FormerStamp> {
        self.rare.as_ref()?.former_stamp.as_ref()
    }

    /// Whether anything has happened to it since it was last simply right.
    pub fn is_unusual(&self) -> bool {
        self.rare.is_some()
    }

    fn rare_mut(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    /// Adds or replaces an item's claim.
    pub fn set_claim(&mut self, claim: Claim) {
        if claim.is_active() {
            self.cut_backoff_short();
            self.forget_claim_end();
        }
        if let Some(earlier) = self.claims.iter_mut().find(|earlier| earlier.item == claim.item) {
            *earlier = claim;
        } else {
            let mut claims = Vec::from(std::mem::take(&mut self.claims));
            claims.reserve_exact(1);
            claims.push(claim);
            self.claims = claims.into();
        }
    }

    pub fn remove_claim(&mut self, item: &ItemId) {
        let mut claims = Vec::from(std::mem::take(&mut self.claims));
        claims.retain(|claim| claim.item != *item);
        self.claims = claims.into();
    }

    /// The claim goes on keeping the object, and can no longer write it.
    pub fn suspend_claim(&mut self, item: &ItemId) {
        let claim = self.claims.iter_mut().find(|claim| claim.item == *item);
        // The write that failed is no longer wanted, so its failure must not be reported until the next retry.
        if claim.is_some_and(|claim| claim.fingerprint.take().is_some()) {
            self.cut_backoff_short();
        }
    }

    /// Only the item that the object names, or one that was being served, has a say in why it goes.
    pub fn note_claim_end(&mut self, item: &ItemId, end: ClaimEnd) {
        let was_served = self.claim_of(item).is_some_and(|claim| claim.mode == ClaimMode::Synchronized);
        if was_served || self.owner().is_some_and(|owner| item.is_owner(owner)) {
            self.rare_mut().claim_end = Some((item.clone(), end));
        }
    }

    pub fn forget_claim_end(&mut self) {
        if let Some(rare) = &mut self.rare {
            rare.claim_end = None;
        }
    }

    /// Returns the object that was there. Only `Slots` calls this, which has an index of the objects.
    pub fn replace_observed(&mut self, new: Option<Observed>) -> Option<Observed> {
        let old = std::mem::replace(&mut self.observed, new);
        let is_new_copy = |new: &Observed| new.is_copy && old.as_ref().is_none_or(|old| old.uid != new.uid);
        if self.observed.as_ref().is_some_and(is_new_copy) {
            self.forget_claim_end();
        }
        let is_still_proven = self.observed.as_ref().is_some_and(|new| new.proven_owner().is_some());
        if let Some(old) = old.as_ref().filter(|old| !is_still_proven && !old.unstamped)
            && let Some(owner) = old.proven_owner()
        {
            self.rare_mut().former_stamp = Some(FormerStamp { uid: old.uid.clone(), was_taken_over: owner.taken });
        }
        old
    }

    pub fn forget_former_stamp(&mut self) {
        self.rare_mut().former_stamp = None;
    }

    pub fn set_version(&mut self, version: Version) {
        self.version = version;
    }

    /// Whatever is heard of next counts as the newest.
    pub fn forget_version(&mut self) {
        self.version = Version::default();
    }

    /// Returns what it was.
    pub fn set_listed(&mut self, is_listed: bool) -> bool {
        std::mem::replace(&mut self.is_listed, is_listed)
    }

    pub fn set_finished(&mut self, has_finished: bool) {
        self.has_finished = has_finished;
    }

    pub fn set_receipt(&mut self, receipt: Option<u64>) {
        self.receipt = receipt.and_then(NonZeroU64::new);
    }

    pub fn note_met(&mut self, wanted: Fingerprint) {
        self.last_met = NonZeroU64::new(wanted.short());
        self.is_in_sync = true;
    }

    pub fn note_out_of_sync(&mut self) {
        self.is_in_sync = false;
    }

    pub fn join_rollout(&mut self, token: impl FnOnce() -> Option<RolloutToken>) {
        if self.rollout.is_none() {
            self.rollout = token();
        }
    }

    pub fn rollout(&self) -> Option<&RolloutToken> {
        self.rollout.as_ref()
    }

    pub fn leave_rollout(&mut self) {
        self.rollout = None;
    }

    /// Counts a failure, and returns the time of the next try.
    pub fn fail(&mut self) -> Instant {
        self.rare_mut().retry.fail()
    }

    pub fn cut_backoff_short(&mut self) {
        if let Some(rare) = &mut self.rare {
            rare.retry.cut_short();
        }
    }

    pub fn end_every_pause(&mut self) {
        if let Some(rare) = &mut self.rare {
            rare.retry.cut_short();
            rare.hold_until = None;
        }
    }

    pub fn pause_after_deletion(&mut self) {
        let rare = self.rare_mut();
        rare.hold_until = rare.hold_until.max(Some(Instant::now() + RECREATE_AFTER));
        rare.retry.cut_short();
    }

    pub fn note_repair(&mut self, other_writer: Option<&str>) {
        let rare = self.rare_mut();
        let repairs = Repetition::after(rare.fight.as_ref().map(|fight| fight.repairs));
        rare.hold_until = Some(repairs.next_allowed());
        rare.fight = Some(Fight { repairs, other_writer: other_writer.map(Box::from) });
    }

    #[cfg(test)]
    pub fn reports_a_fight(&self) -> bool {
        let fight = self.rare.as_ref().and_then(|rare| rare.fight.as_ref());
        fight.is_some_and(|fight| fight.repairs.is_slowed() && !fight.repairs.is_over())
    }

    /// Forgets a fight that is over, and returns one that is not.
    pub fn review_fight(&mut self) -> Option<&Fight> {
        let fight = &mut self.rare.as_mut()?.fight;
        fight.take_if(|fight| fight.repairs.is_over());
        fight.as_ref()
    }

    /// Returns the items that were failing because of it.
    pub fn replace_failing(&mut self, items: Vec<ItemId>) -> Vec<ItemId> {
        if self.rare.is_none() && items.is_empty() {
            return Vec::new();
        }
        std::mem::replace(&mut self.rare_mut().failing, items)
    }

    /// For when there is nothing left to do for it. A success starts the backoff anew.
    pub fn reset_retries(&mut self) {
        if let Some(rare) = &mut self.rare {
            rare.retry = Retry::default();
            rare.claim_end = None;
        }
    }

    /// Lets go of all that is rare, unless something is still to be reported.
    pub fn forget_the_past(&mut self) {
        self.rare.take_if(|rare| rare.failing.is_empty() && rare.fight.is_none());
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_slot_stays_within_its_size_class() {
        assert!(size_of::<super::Slot>() <= 256, "it has {} bytes", size_of::<super::Slot>());
    }
}
