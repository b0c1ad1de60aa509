//! The brake on mass deletion: what one change to a policy or a source would delete waits, if it is a lot.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    events::Event,
    ledger_format::Brake,
    policies::PolicyState,
    queue::Lane,
    state::{Role, Shared, State},
    status::WarmUp,
};
use crate::{
    ambient::{self, HashSet},
    api::resource::ObjectKey,
    policy::PolicyId,
};

/// As long as the longest backoff, after which a lookup that failed for a moment has answered.
const COUNT_TOGETHER_FOR: Duration = Duration::from_secs(300);
const TEND_EVERY: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy)]
pub struct BrakeOptions {
    /// So many deletions go at once.
    pub limit: usize,
    /// Without it, they wait for approval.
    pub wait: Option<Duration>,
}

/// One policy's downstreams that are to be deleted.
#[derive(Default)]
pub struct Deletions {
    pub waiting: HashSet<ObjectKey>,
    cleared: HashSet<ObjectKey>,
    /// How many were let through while some triggers had no verdict, and when. Theirs count together with these.
    passed_in_part: Option<(usize, Instant)>,
}

impl Deletions {
    /// The object is wanted again, so leave to delete it must not carry over to a later change.
    pub fn forget(&mut self, key: &ObjectKey) {
        self.waiting.remove(key);
        self.cleared.remove(key);
    }
}

impl PolicyState {
    pub fn engaged_brake(&self) -> Option<&Brake> {
        self.ledger.record.brake.as_ref().filter(|brake| !brake.released)
    }
}

pub async fn tend(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(TEND_EVERY).await;
        shared.state.lock().tend_brakes();
    }
}

impl State {
    /// Whether a deletion that is otherwise due has to wait.
    pub fn is_braked(&mut self, key: &ObjectKey, id: &PolicyId) -> bool {
        let Some(policy) = self.policies.get(id).filter(|policy| !policy.deletions.cleared.contains(key)) else {
            return false;
        };
        if policy.deletions.waiting.contains(key) {
            return true;
        }
        let doomed = self.slots.iter().map(|(key, _)| key).filter(|key| self.is_doomed_by_change_to(id, key));
        let doomed: HashSet<ObjectKey> =
            doomed.filter(|key| !policy.deletions.cleared.contains(*key)).cloned().collect();
        let (limit, count, is_starting) = (self.options.brake.limit, doomed.len(), self.warm_up != WarmUp::Over);
        let stored = policy.ledger.record.brake.clone();
        let earlier = policy.deletions.passed_in_part.filter(|(_, at)| at.elapsed() < COUNT_TOGETHER_FOR);
        let total = count + earlier.map_or(0, |(passed, _)| passed);
        let is_partial = policy.rules.values().any(|rule| !rule.undecided.is_empty());
        let brake = match stored {
            // The last leader had let them go, and did not get to the end.
            Some(brake) if brake.released && is_starting && count <= brake.count => None,
            Some(brake) if !brake.released && count <= brake.count.saturating_add(limit) => Some(brake),
            _ if total <= limit => None,
            _ => Some(self.engage(id, count)),
        };
        let Some(policy) = self.policies.get_mut(id) else { return false };
        policy.deletions.passed_in_part = (brake.is_none() && is_partial).then(|| (total, Instant::now()));
        if brake.is_none() {
            policy.deletions.cleared.extend(doomed);
            return false;
        }
        policy.deletions.waiting = doomed;
        self.set_brake(id, brake);
        true
    }

    fn engage(&mut self, id: &PolicyId, count: usize) -> Brake {
        let note = format!("policy {id} would delete {count} downstreams, so they wait: see its UpdateRequest");
        tracing::warn!("{note}");
        if let Some(live) = self.policies.get(id).and_then(|policy| policy.live.as_ref()) {
            self.emit(Event::warning(&id.key(), &live.uid, note).because("MassDeletion"));
        }
        let now = ambient::now().as_second();
        Brake { engaged: now, count, running_since: Some(now), waited: 0, released: false }
    }

    fn set_brake(&mut self, id: &PolicyId, brake: Option<Brake>) {
        if let Some(policy) = self.policies.get_mut(id).filter(|policy| policy.ledger.record.brake != brake) {
            policy.ledger.record.brake = brake;
            policy.ledger.demand_saving();
        }
    }

    /// When the deletions go ahead, if the clock is running and there is no need for approval.
    fn release_time(&self, brake: &Brake) -> Option<i64> {
        Some(brake.running_since?.saturating_add_unsigned(self.options.brake.wait?.as_secs()) - brake.waited)
    }

    pub fn brake_message(&self, policy: &PolicyState) -> Option<String> {
        let brake = policy.engaged_brake()?;
        let count = Some(policy.deletions.waiting.len()).filter(|count| *count > 0).unwrap_or(brake.count);
        let approve = "`offshoot approve`, or offshoot.dev/approve=true on their UpdateRequest, deletes them now";
        Some(match self.release_time(brake).and_then(|time| Timestamp::from_second(time).ok()) {
            Some(time) => {
                format!(
                    "{count} downstreams will be deleted at {time}; {approve}; `offshoot hold`, or offshoot.dev/hold=true, stops the clock"
                )
            }
            None => format!("{count} downstreams wait to be deleted; {approve}"),
        })
    }

    fn tend_brakes(&mut self) {
        self.catch_up();
        if self.role != Role::Leader || !self.is_warm() {
            return;
        }
        let is_busy =
            |policy: &PolicyState| policy.ledger.record.brake.is_some() || !policy.deletions.cleared.is_empty();
        let busy = self.policies.iter().filter(|(_, policy)| is_busy(policy)).map(|(id, _)| id.clone());
        busy.collect::<Vec<_>>().iter().for_each(|id| self.tend_brake(id));
    }

    fn tend_brake(&mut self, id: &PolicyId) {
        // While a policy is being evaluated anew, nothing looks doomed.
        let is_settled =
            self.is_running(id) && !self.queue.has_items() && self.slots.feeds.values().all(|feed| feed.is_settled());
        let Some(policy) = self.policies.get_mut(id) else { return };
        let (mut own, mut brake) = (std::mem::take(&mut policy.deletions), policy.ledger.record.brake.clone());
        if is_settled {
            own.waiting.retain(|key| self.is_doomed_by_change_to(id, key));
            own.cleared.retain(|key| self.is_doomed_by_change_to(id, key));
            let is_over = |brake: &mut Brake| if brake.released { &own.cleared } else { &own.waiting }.is_empty();
            brake.take_if(|brake| {
                is_over(brake) && !self.slots.iter().any(|(key, _)| self.is_doomed_by_change_to(id, key))
            });
        }
        if let Some(brake) = brake.as_mut().filter(|brake| !brake.released) {
            let (now, record) = (ambient::now().as_second(), self.brake_record(id, brake));
            match (record.map(|record| record.is_held), brake.running_since) {
                (Some(true), Some(since)) => (brake.waited, brake.running_since) = (brake.waited + now - since, None),
                (Some(false), None) => brake.running_since = Some(now),
                _ => {}
            }
            brake.released =
                record.is_some_and(|own| own.is_approved) || self.release_time(brake).is_some_and(|at| at < now);
            if brake.released {
                tracing::info!(policy = %id, "deleting the {} downstreams that waited", own.waiting.len());
                brake.count = brake.count.max(own.waiting.len());
                own.waiting.iter().for_each(|key| self.queue_slot(key, Lane::Bulk));
                own.cleared.extend(own.waiting.drain());
                self.signals.work.notify_one();
            }
        }
        if let Some(policy) = self.policies.get_mut(id) {
            policy.deletions = own;
        }
        self.set_brake(id, brake);
    }
}
