//! Records what a downstream's calls came to: success, backoff, or a fight with another writer.

use tokio::time::Instant;

use super::{
    events::Event,
    queue::Lane,
    repetition::Repetition,
    rules::ItemId,
    slots::{Claim, Mode, Turn},
    state::State,
    steps::Order,
    triggers::Trigger,
};
use crate::{
    ambient::HashSet,
    api::{policy::Operation, raw::Raw, resource::ObjectKey},
    cluster::backoff,
    plan::{Observed, Removal},
    policy::{Operations, Rule},
    telemetry::kyverno::Run,
};

/// Early retries skip the bulk lane: a RoleBinding is often only a moment ahead of its Role.
const FRESH_RETRIES: u32 = 3;
/// A cache that is still behind after so many tries, which take 8 to 16 seconds, is reported.
pub const TRIES_WHILE_BEHIND: u32 = 5;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    Created,
    Updated,
    Replaced,
    Patched,
    Deleted,
    Released,
    Unchanged,
    Failed,
}

impl Outcome {
    fn label(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Replaced => "replaced",
            Self::Patched => "patched",
            Self::Deleted => "deleted",
            Self::Released => "released",
            Self::Unchanged => "unchanged",
            Self::Failed => "failed",
        }
    }
}

impl State {
    pub fn fetched(&mut self, key: &ObjectKey, found: Option<&Raw>) {
        match found {
            Some(raw) => drop(self.observe(key, raw)),
            None => drop(self.slots.set_observed(key, None)),
        }
    }

    pub fn wrote(&mut self, key: &ObjectKey, order: &Order, raw: &Raw, outcome: Outcome) {
        let (id, fingerprint) = (&order.item, order.desired.fingerprint);
        tracing::debug!(rule = %id.rule, "{} {key}", outcome.label());
        self.observe(key, raw);
        let slot = self.slots.get_or_add(key);
        let returned = match slot.observed.as_ref().filter(|observed| observed.version == raw.version()) {
            Some(observed) => order.desired.content_of(observed),
            None => order.desired.content_of(&Observed::read(raw, key, &self.seal)),
        };
        let standing = slot.claims.iter().any(|claim| claim.item == *id && claim.mode == Mode::Standing);
        if standing && slot.settled == fingerprint.short() {
            let trouble = slot.trouble_mut();
            let repairs = Repetition::after(trouble.repairs);
            trouble.repairs = Some(repairs);
            trouble.hold_until = Some(repairs.next_allowed());
            trouble.rival = order.observed.as_ref().and_then(|observed| observed.last_other_writer()).map(Box::from);
        }
        if !standing {
            self.save_progress(&id.rule.policy);
        } else if returned != fingerprint.content {
            slot.receipt = self.seal.receipt(fingerprint.content, returned);
            let receipt = slot.receipt;
            self.record_receipt(&id.rule.policy, receipt);
        }

        let newly_taken =
            order.takeover.taken && order.observed.as_ref().is_some_and(|old| old.proven_owner().is_none());
        if newly_taken {
            let note = format!("policy {} took over {key}, which it will release instead of deleting", id.rule);
            self.emit_for(id, |policy, uid| {
                Event::warning(policy, uid, note).because("TakenOver").about(key, raw.uid())
            });
        }
        if outcome == Outcome::Created {
            self.announce_creation(id, key, raw.uid());
        }
    }

    pub fn removed(&mut self, key: &ObjectKey, id: &ItemId, removal: Removal, uid: &str) {
        if let Removal::Release(why) = removal {
            tracing::info!(rule = %id.rule, "released {key}: {why}");
            let note = format!("policy {} released {key} instead of deleting it: {why}", id.rule);
            self.emit_for(id, |policy, policy_uid| {
                Event::normal(policy, policy_uid, "Released", note.clone()).about(key, uid)
            });
            self.emit(Event::normal(key, uid, "Released", note));
        } else {
            tracing::info!(rule = %id.rule, "deleted {key}");
            if let Some(policy) = self.policies.get_mut(&id.rule.policy) {
                policy.cycles.note_deleted(key);
            }
        }
        if self.slots.get(key).and_then(|slot| slot.observed.as_ref()).is_some_and(|observed| *observed.uid == *uid) {
            self.slots.set_observed(key, None);
        }
        self.slots.get_or_add(key).trouble_mut().proven = None;
    }

    /// Says who keeps undoing our repairs, and arranges to look again when the fight would be over.
    pub fn ongoing_fight(&mut self, key: &ObjectKey) -> Option<String> {
        let trouble = self.slots.get_mut(key)?.trouble.as_mut()?;
        trouble.repairs.take_if(|repairs| repairs.is_over());
        let repairs = trouble.repairs?;
        self.queue.wake_at(key, repairs.end());
        let rival =
            trouble.rival.as_ref().map_or("another writer".into(), |manager| format!("field manager {manager:?}"));
        repairs.is_slowed().then(|| {
            format!("{rival} keeps changing or deleting {key}, so repairs are slowed down: stop it, or change the rule")
        })
    }

    pub fn fell_behind(&mut self, key: &ObjectKey, item: Option<ItemId>, message: String) {
        if self.slots.get_or_add(key).trouble_mut().failures < TRIES_WHILE_BEHIND {
            self.retry_later(key);
        } else {
            self.call_failed(key, item, message);
        }
    }

    fn retry_later(&mut self, key: &ObjectKey) {
        let trouble = self.slots.get_or_add(key).trouble_mut();
        let at = Instant::now() + backoff::WORK.delay(trouble.failures);
        (trouble.retry_at, trouble.failures) = (Some(at), trouble.failures.saturating_add(1));
        self.queue.wake_at(key, at);
        self.metrics.retries.inc();
    }

    pub fn call_failed(&mut self, key: &ObjectKey, item: Option<ItemId>, message: String) {
        self.retry_later(key);
        let Some(slot) = self.slots.get(key) else { return };
        let claimant = || slot.claims.iter().find(|claim| claim.mode != Mode::Passive).map(|claim| claim.item.clone());
        let owner = slot.owner();
        let concerned =
            |id: &ItemId| slot.claims.iter().any(|c| c.item == *id) || owner.is_some_and(|o| o.rule == id.rule);
        let blame = item.or_else(claimant).filter(concerned).map(|id| (id, message));
        self.blame(key, blame.into_iter().collect());
    }

    pub fn timer_fired(&mut self, key: &ObjectKey) {
        let failures = self.slots.get(key).and_then(|slot| slot.trouble.as_ref()).map_or(0, |trouble| trouble.failures);
        self.queue_slot(key, if failures <= FRESH_RETRIES { Lane::Fresh } else { Lane::Bulk });
    }

    /// Replaces the failures that are reported because of this downstream.
    pub fn blame(&mut self, key: &ObjectKey, blame: Vec<(ItemId, String)>) {
        let Some(slot) = self.slots.get_mut(key).filter(|slot| slot.trouble.is_some() || !blame.is_empty()) else {
            return;
        };
        let now: Vec<ItemId> = blame.iter().map(|(id, _)| id.clone()).collect();
        let before = std::mem::replace(&mut slot.trouble_mut().blamed, now.clone());
        let still: HashSet<&ItemId> = now.iter().collect();
        before.iter().filter(|id| !still.contains(id)).for_each(|id| self.set_failure(id, Some(key), None));
        blame.into_iter().for_each(|(id, message)| self.set_failure(&id, Some(key), Some(message)));
    }

    pub fn clear_trouble(&mut self, key: &ObjectKey, blame: Vec<(ItemId, String)>) {
        if let Some(trouble) = self.slots.get_mut(key).and_then(|slot| slot.trouble.as_mut()) {
            (trouble.failures, trouble.retry_at, trouble.claim_end) = (0, None, None);
        }
        self.blame(key, blame);
        if let Some(slot) = self.slots.get_mut(key) {
            slot.trouble.take_if(|trouble| trouble.blamed.is_empty() && trouble.repairs.is_none());
        }
    }

    pub fn count_run(
        &self,
        rule: &Rule,
        trigger: &Trigger,
        of: Operations,
        failed: bool,
        applied: bool,
        began: Instant,
    ) {
        let operation = match of.causes().next().and_then(|cause| cause.operation) {
            Some(Operation::Create) => "create",
            Some(Operation::Delete) => "delete",
            _ => "update",
        };
        let result = if failed {
            "error"
        } else if applied {
            "pass"
        } else {
            "skip"
        };
        let kind = &trigger.key.resource.kind;
        self.metrics.kyverno.count(Run { rule, kind, operation, result, took: began.elapsed() });
    }

    pub fn count_outcome(&self, outcome: Outcome, since: Instant) {
        self.metrics.reconciles.with_label_values(&[outcome.label()]).inc();
        self.metrics.reconcile_seconds.observe(since.elapsed().as_secs_f64());
        self.metrics.writes_skipped.inc_by(u64::from(outcome == Outcome::Unchanged));
    }

    pub fn end_turn(&mut self, key: &ObjectKey, outcome: Option<Outcome>, since: Instant) {
        self.queue.running -= 1;
        outcome.into_iter().for_each(|outcome| self.count_outcome(outcome, since));
        // No watch would tell us when an object without our labels changes.
        if self.slots.get(key).and_then(|slot| slot.observed.as_ref()).is_some_and(|observed| !observed.labelled)
            && outcome.is_none_or(|outcome| matches!(outcome, Outcome::Unchanged | Outcome::Failed))
        {
            self.slots.set_observed(key, None);
        }
        let Some(slot) = self.slots.get_mut(key) else { return };
        self.queue.kibibytes_running -= usize::from(slot.kibibytes);
        let again = std::mem::take(&mut slot.turn);
        let is_suspended = |claim: &Claim| {
            self.policies
                .get(&claim.item.rule.policy)
                .and_then(|own| own.live.as_ref())
                .is_some_and(|live| live.suspended)
        };
        if !self.queue.is_parked(key) && (outcome.is_some() || !slot.claims.iter().any(is_suspended)) {
            slot.ticket = None;
        }
        if let Turn::Running(Some(lane)) = again {
            self.queue_slot(key, lane);
        } else if slot.claims.is_empty() && slot.observed.is_none() {
            self.blame(key, Vec::new());
            self.slots.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, sync::Arc, time::Duration};

    use futures::StreamExt;

    use super::*;
    use crate::{
        api::resource::well_known,
        cluster::Client,
        controller::{Options, state::Shared},
        plan::SigningKey,
        telemetry::Metrics,
    };

    #[tokio::test(start_paused = true)]
    async fn a_failing_downstream_is_woken_after_doubling_pauses_up_to_a_cap() {
        let (options, metrics) = (Arc::new(Options::for_tests()), Arc::new(Metrics::new().unwrap()));
        let never_called = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
        let client = Client::connect(never_called, options.rate_limit, 60, metrics.clone()).unwrap();
        let (shared, timers) = Shared::new(options, client, SigningKey::new(b"key", "cluster").unwrap(), metrics);
        let mut timers = pin!(kube::runtime::scheduler(timers));
        let key = ObjectKey::new(&well_known::CONFIG_MAP, "team", "failing");

        for least_ms in [250, 500, 1_000, 2_000, 4_000, 8_000, 16_000, 32_000, 64_000, 128_000, 150_000, 150_000] {
            let failed = Instant::now();
            shared.state.lock().call_failed(&key, None, "refused".into());
            assert_eq!(timers.next().await.as_ref(), Some(&key));
            let waited = failed.elapsed().as_millis();
            assert!((least_ms..=2 * least_ms + 1).contains(&waited), "{waited} ms where {least_ms} is the least");
        }

        shared.state.lock().clear_trouble(&key, Vec::new());
        let failed = Instant::now();
        shared.state.lock().call_failed(&key, None, "refused".into());
        timers.next().await;
        assert!(failed.elapsed() <= Duration::from_millis(501), "a success starts the curve anew");
    }
}
