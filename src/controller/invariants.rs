//! What the simulation may ask of a controller's insides: whether its indexes agree, and whether it has work in hand.

use tokio::time::Instant;

use super::{
    health::Probe,
    queue::Lane,
    rules::{ItemId, RuleState},
    slots::{Slot, Turn},
    state::{Role, State},
    status::WarmUp,
};
use crate::api::resource::ObjectKey;

macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}

impl Probe {
    pub fn check_indexes(&self) -> Result<(), String> {
        let Some(shared) = self.shared() else { return Ok(()) };
        let state = shared.state.lock();
        state.rules().try_for_each(|rule| check_rule(&state, rule))?;
        state.slots.iter().try_for_each(|(key, slot)| check_slot(&state, key, slot))?;
        for (read, id) in state.reads.readers() {
            ensure!(state.item(id).is_some_and(|item| item.reads.contains(read)), "{id:?} is no reader of {read:?}");
        }
        Ok(())
    }

    pub fn leads(&self) -> bool {
        self.shared().is_some_and(|shared| shared.client.may_write() && shared.state.lock().role == Role::Leader)
    }

    /// How many watches it should have open, the Lease's aside.
    pub fn watches(&self) -> usize {
        let Some(shared) = self.shared() else { return 0 };
        let state = shared.state.lock();
        state.foundation.feeds.len() + state.slots.feeds.len() + state.reads.feeds().count() + state.triggers.len()
    }

    /// Something that the leader is still to do by itself. With `may_retry`, what it reports as failing does not count.
    pub fn work_in_hand(&self, may_retry: bool) -> Option<String> {
        let shared = self.shared()?;
        let state = shared.state.lock();
        let is_waiting = |slot: &Slot| {
            slot.trouble.as_ref().is_some_and(|trouble| {
                let is_unreported =
                    trouble.retry_at.is_some_and(|at| at > Instant::now()) && (!may_retry || trouble.blamed.is_empty());
                is_unreported || trouble.hold_until.is_some_and(|until| until > Instant::now())
            })
        };
        let is_braking = state.policies.values().any(|policy| policy.engaged_brake().is_some());
        let is_unreported = |id: &ItemId| {
            state.policies.get(&id.rule.policy).is_some_and(|policy| !may_retry || !policy.failures.has(id))
        };
        let patch = state
            .patches
            .works
            .iter()
            .find(|(id, work)| work.retry_at.is_some() && !work.awaits_targets && is_unreported(id));
        let reasons = [
            (state.warm_up != WarmUp::Over).then(|| "it is warming up".to_owned()),
            (!state.queue.is_idle() || !state.patches.queue.is_idle()).then(|| "its queues are not empty".to_owned()),
            state.queue.parked_keys().next().map(|key| format!("{key} is parked")),
            state
                .rules()
                .find(|rule| !rule.running || !rule.pending.is_empty())
                .map(|rule| format!("{} is pending", rule.rule.id)),
            state.slots.iter().find(|(_, slot)| is_waiting(slot)).map(|(key, _)| format!("{key} waits for a timer")),
            patch.map(|(id, _)| format!("a patch of {} waits for a timer", id.rule)),
            state.has_failing_watch().then(|| "a watch is taken to be failing".to_owned()),
            is_braking.then(|| "the brake is engaged".to_owned()),
            state.policies.values().any(|policy| policy.is_bookkeeping()).then(|| "bookkeeping is due".to_owned()),
            (!state.requests.orphans_pace.is_idle()).then(|| "old records are due to go".to_owned()),
        ];
        reasons.into_iter().flatten().next()
    }
}

fn check_rule(state: &State, rule: &RuleState) -> Result<(), String> {
    let name = &rule.rule.id;
    for uid in rule.pending.iter().chain(rule.undecided.uids()) {
        ensure!(rule.items.contains_key(uid), "{name} lists {uid} as pending or undecided, and has no such item");
    }
    let one_offs = rule.items.values().filter(|item| item.one_off).count();
    ensure!(one_offs == rule.one_offs, "{name} counts {} one-off items, and has {one_offs}", rule.one_offs);
    for (uid, item) in &rule.items {
        let id = ItemId { trigger: uid.clone(), rule: name.clone() };
        for key in &item.claims {
            let is_mirrored = state.slots.get(key).is_some_and(|slot| slot.claims.iter().any(|claim| claim.item == id));
            ensure!(is_mirrored, "{id:?} claims {key}, whose slot does not know of it");
        }
        for read in &item.reads {
            ensure!(state.reads.readers().any(|reader| reader == (read, &id)), "{id:?} is not woken by {read:?}");
        }
        let lane = if item.queued == Some(Lane::Fresh) { &state.queue.items.fresh } else { &state.queue.items.bulk };
        ensure!(item.queued.is_none() || lane.contains(&id), "{id:?} is marked as queued, and is in no queue");
    }
    Ok(())
}

fn check_slot(state: &State, key: &ObjectKey, slot: &Slot) -> Result<(), String> {
    for claim in &slot.claims {
        let is_mirrored = state.item(&claim.item).is_some_and(|item| item.claims.contains(key));
        ensure!(is_mirrored, "{key} has a claim of {:?}, which does not know of it", claim.item);
    }
    if let Turn::Queued(lane) = slot.turn {
        let lane = if lane == Lane::Fresh { &state.queue.slots.fresh } else { &state.queue.slots.bulk };
        ensure!(lane.iter().any(|(queued, _)| queued == key), "{key} is marked as queued, and is in no queue");
    }
    Ok(())
}

impl super::policies::PolicyState {
    fn is_bookkeeping(&self) -> bool {
        let paces = [&self.status_pace, &self.records_pace, &self.retirement_pace];
        self.ledger.is_due() || self.failures.has_young() || !paces.iter().all(|pace| pace.is_idle())
    }
}
