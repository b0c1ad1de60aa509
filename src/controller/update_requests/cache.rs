//! The UpdateRequests in our namespace: our own records, and those that someone else made.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::{
    request::{LastRead, Progress, UpdateRequest},
    spec::record_name,
};
use crate::{
    api::{
        health::Health,
        labels::{POLICY_RECORD, ROLLOUT_RECORD},
        raw::Raw,
        resource::Text,
        update_request::{COMPLETED, FAILED, PENDING},
    },
    cluster::{backoff, watch::Update},
    controller::{
        cache::Store,
        policies::Policies,
        queue::{Alarm, Throttle},
        report::Rollout,
    },
    plan::ItemId,
    policy::PolicyId,
};

/// Others' requests that are held in memory. The rest are fetched as these are cleared away.
const MAX_IN_HAND: usize = 200;
/// Each policy has room for this many even so, because another's may wait for as long as it is suspended.
const RESERVED_PER_POLICY: usize = 20;

/// Whose room a request takes: its policy's, or `None` for all that name no policy that exists.
pub type Share = Option<PolicyId>;

#[derive(Default)]
pub struct UpdateRequests {
    records: Store<Text, UpdateRequest>,
    incoming: Store<Text, (UpdateRequest, Share)>,
    /// The shares that have requests for which there was no room.
    overflowed: BTreeSet<Share>,
    incoming_throttle: Throttle,
    /// The records of all policies that are gone share the throttle `None`.
    record_throttles: BTreeMap<Share, Throttle>,
}

impl UpdateRequests {
    pub fn apply(&mut self, update: Update, policies: &Policies) {
        match update {
            Update::Listing => {
                self.records.begin_list();
                self.incoming.begin_list();
            }
            Update::Seen(raw) => self.note_seen(&raw, policies),
            Update::Gone(raw) if self.get(raw.name()).is_some_and(|known| *known.uid == *raw.uid()) => {
                self.forget(raw.name())
            }
            Update::Listed => {
                self.records.end_list();
                self.incoming.end_list();
            }
            Update::Gone(_) | Update::Health(_) => {}
        }
    }

    pub fn note_seen(&mut self, raw: &Raw, policies: &Policies) {
        let (name, mut request) = (raw.name(), UpdateRequest::read(raw));
        let is_record = request.record.is_some();
        let known = if is_record { self.records.get(name) } else { self.incoming.get(name).map(|(known, _)| known) };
        let is_known = known.is_some();
        match known {
            // A reply has overtaken the watch.
            Some(known) if request.version < known.version => request = known.clone(),
            Some(known) if request.uid == known.uid => request = request.following(known),
            _ => {}
        }
        if is_record {
            self.records.insert(name.into(), request);
            return;
        }
        let share = Some(request.policy()).filter(|policy| policies.contains(policy));
        let has_room = || {
            self.incoming.len() < MAX_IN_HAND
                || self.incoming.values().filter(|(_, taken)| *taken == share).count() < RESERVED_PER_POLICY
        };
        if is_known || has_room() {
            self.incoming.insert(name.into(), (request, share));
        } else {
            self.overflowed.insert(share);
        }
    }

    /// The work in a record that we write is in memory already.
    pub fn note_written(&mut self, raw: &Raw, policies: &Policies) {
        self.note_seen(raw, policies);
        self.set_started(raw.name(), Vec::new());
    }

    pub fn forget(&mut self, name: &str) {
        self.records.remove(name);
        self.incoming.remove(name);
    }

    fn get(&self, name: &str) -> Option<&UpdateRequest> {
        self.records.get(name).or_else(|| self.incoming.get(name).map(|(request, _)| request))
    }

    pub(super) fn record(&self, name: &str) -> Option<&UpdateRequest> {
        self.records.get(name)
    }

    pub(super) fn records(&self) -> impl Iterator<Item = (&Text, &UpdateRequest)> {
        self.records.iter()
    }

    pub(super) fn incoming(&self) -> impl Iterator<Item = (&Text, &UpdateRequest, &Share)> {
        self.incoming.iter().map(|(name, (request, share))| (name, request, share))
    }

    pub(super) fn set_started(&mut self, name: &str, items: Vec<ItemId>) {
        let request = self.records.get_mut(name).or(self.incoming.get_mut(name).map(|(request, _)| request));
        if let Some(request) = request {
            request.progress = Progress::Started(items);
        }
    }

    /// An invalid policy has no items, so the records are the only copy of its one-off work again.
    pub(super) fn unstart_records_of_invalid(&mut self, policies: &Policies) {
        for record in self.records.values_mut() {
            if record.admission_request().is_some() && policies.invalid(&record.policy()).is_some() {
                record.progress = Progress::New;
            }
        }
    }

    pub fn note_parent(&mut self, name: &str, parent: LastRead) {
        let Some((request, _)) = self.incoming.get_mut(name).filter(|(request, _)| !request.is_started()) else {
            return;
        };
        let reads = if let Progress::ReadingParent { reads, .. } = request.progress { reads } else { 0 };
        request.progress = Progress::ReadingParent {
            parent,
            reads: reads + 1,
            next_read: Instant::now() + backoff::PLUMBING.delay(reads),
        };
    }

    pub fn has_overflowed(&self, share: &Share) -> bool {
        self.overflowed.contains(share)
    }

    /// A share that has none of its requests in hand, and more to fetch.
    pub(super) fn drained_share(&self) -> Option<&Share> {
        self.overflowed.iter().find(|share| self.incoming.values().all(|(_, taken)| taken != *share))
    }

    /// For a list that will show anew which shares overflow.
    pub fn take_overflowed(&mut self) -> BTreeSet<Share> {
        std::mem::take(&mut self.overflowed)
    }

    /// For when that list did not reach its end.
    pub fn restore_overflowed(&mut self, shares: BTreeSet<Share>) {
        self.overflowed.extend(shares);
    }

    pub(super) fn may_serve(&self, alarm: &mut Alarm) -> bool {
        self.incoming_throttle.is_clear(alarm)
    }

    pub fn note_served(&mut self, succeeded: bool) {
        self.incoming_throttle.note(succeeded);
    }

    pub(super) fn record_throttle(&self, share: &Share) -> Option<&Throttle> {
        self.record_throttles.get(share)
    }

    pub(super) fn note_published(&mut self, share: Share, succeeded: bool) {
        self.record_throttles.entry(share).or_default().note(succeeded);
    }

    pub fn retain_throttles(&mut self, exists: impl Fn(&PolicyId) -> bool) {
        self.record_throttles.retain(|share, _| share.as_ref().is_none_or(&exists));
    }

    #[cfg(test)]
    pub fn is_backing_off(&self) -> bool {
        self.record_throttles.values().any(|throttle| !throttle.is_clear(&mut Alarm::default()))
    }

    /// Whether work that happens once may yet come back from one of our records.
    pub fn holds_unstarted_work(&self) -> bool {
        self.records.values().any(UpdateRequest::holds_unstarted_work)
    }

    /// Whether a record shows that we have rolled the policy out since it was created.
    pub fn has_rolled_out(&self, policy: &PolicyId, created: i64) -> bool {
        let is_proof = |record: &UpdateRequest| {
            record.is_record(ROLLOUT_RECORD)
                && [COMPLETED, FAILED].contains(&&*record.status.state)
                && record.created >= created
        };
        self.records.values().any(|record| is_proof(record) && record.policy() == *policy)
    }

    /// Each with its cause.
    pub fn unfinished_rollouts(&self) -> impl Iterator<Item = (PolicyId, &str)> {
        let rollouts = self.records.values().filter(|record| record.is_record(ROLLOUT_RECORD));
        rollouts.filter(|record| record.status.state != COMPLETED).map(|record| {
            let cause = Some(Rollout::cause_in(&record.status.message)).filter(|cause| !cause.is_empty());
            (record.policy(), cause.unwrap_or("resumed after a restart"))
        })
    }

    /// The health on the record of the policy with this UID.
    pub fn recorded_health(&self, policy: &PolicyId, uid: &str) -> Option<&Health> {
        let (of, health) = self.record(&record_name(POLICY_RECORD, policy, ""))?.health.as_deref()?;
        (of == uid).then_some(health)
    }

    pub fn states(&self) -> impl Iterator<Item = &str> + Clone {
        let all = self.records.values().chain(self.incoming.values().map(|(request, _)| request));
        all.map(|request| if request.status.state.is_empty() { PENDING } else { request.status.state.as_str() })
    }
}
