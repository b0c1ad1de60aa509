//! Each policy's health as it stands, for the status, the records and the metrics to publish.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{assessment::Assessment, findings::findings};
use crate::{
    api::{
        health::{Health, READY, State},
        identity::Uid,
    },
    controller::{context::Context, policies::LivePolicy, queue::Alarm, work::Work},
    policy::PolicyId,
};

/// The changes of this long share one count, and one write.
const RECOUNT_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Healths {
    by_policy: BTreeMap<PolicyId, Entry>,
    recount_at: Option<Instant>,
}

struct Entry {
    uid: Uid,
    health: Health,
    /// When this term first assessed the generation. `None` while the health is the last leader's.
    since: Option<Instant>,
    /// The obstacles and notices that the `Ready` message is made from.
    remarks: Vec<String>,
    /// Its CRD is Kyverno's, which drops all of a status but the conditions.
    is_pruned: bool,
    /// The last count found work under way, which the health does not show yet.
    was_busy: bool,
}

impl Entry {
    fn published(uid: &Uid, health: Health, is_pruned: bool) -> Self {
        Self { uid: uid.clone(), health, since: None, remarks: Vec::new(), is_pruned, was_busy: false }
    }
}

impl Healths {
    /// What we have to say of the policy's present generation, or else what the last leader said of it.
    pub fn get(&self, cx: &Context, policy: &PolicyId) -> Option<&Health> {
        self.current(cx, policy).map(|entry| &entry.health)
    }

    /// Like [`Self::get`], if this term has assessed it. With the remarks.
    pub(super) fn assessed(&self, cx: &Context, policy: &PolicyId) -> Option<(&Health, &[String])> {
        let entry = self.current(cx, policy).filter(|entry| entry.since.is_some())?;
        Some((&entry.health, &entry.remarks))
    }

    fn current(&self, cx: &Context, policy: &PolicyId) -> Option<&Entry> {
        let (entry, live) = (self.by_policy.get(policy)?, cx.policies.live(policy)?);
        (entry.uid == live.uid && entry.health.observed_generation == live.generation).then_some(entry)
    }

    /// Whether the status has no room for the health, or is not ours to write.
    pub fn needs_a_record(&self, cx: &Context, policy: &PolicyId) -> bool {
        cx.is_kyvernos(policy) || self.is_pruned(cx, policy)
    }

    pub(super) fn is_pruned(&self, cx: &Context, policy: &PolicyId) -> bool {
        self.by_policy.get(policy).is_some_and(|entry| entry.is_pruned)
            && cx.policies.live(policy).is_some_and(|live| live.status["counts"].is_null())
    }

    pub(super) fn set_pruned(&mut self, policy: &PolicyId, is_pruned: bool) {
        self.by_policy.entry(policy.clone()).and_modify(|entry| entry.is_pruned = is_pruned);
    }

    /// For when we take the lead. `recorded` is the health on the policy's record, if it has one.
    pub fn resume(&mut self, cx: &Context, policy: &PolicyId, live: &LivePolicy, recorded: Option<&Health>) {
        let entry = match recorded {
            Some(health) => Entry::published(&live.uid, health.clone(), !cx.is_kyvernos(policy)),
            None if cx.is_kyvernos(policy) => return,
            None => Entry::published(&live.uid, Health::of_status(&live.status), false),
        };
        self.by_policy.insert(policy.clone(), entry);
    }

    pub fn assess_all(&mut self, work: &Work, cx: &Context, alarm: &mut Alarm) {
        let recounts = alarm.has_come(*self.recount_at.get_or_insert_with(|| Instant::now() + RECOUNT_AFTER));
        if recounts {
            self.recount_at = None;
        }
        cx.policies.all_live().for_each(|(policy, live)| self.assess(work, cx, (policy, live), recounts, alarm));
    }

    /// Only the policies that have just started, or been found invalid, after an edit.
    pub fn assess_edited(&mut self, work: &Work, cx: &Context, alarm: &mut Alarm) {
        for (policy, live) in cx.policies.all_live() {
            if self.current(cx, policy).is_none()
                && (cx.policies.invalid(policy).is_some() || has_started(cx, policy, alarm))
            {
                self.assess(work, cx, (policy, live), false, alarm);
            }
        }
    }

    fn assess(
        &mut self,
        work: &Work,
        cx: &Context,
        (policy, live): (&PolicyId, &LivePolicy),
        recounts: bool,
        alarm: &mut Alarm,
    ) {
        let findings = findings(work, cx, policy, alarm);
        let is_ready = findings.obstacles.is_empty();
        // A policy that nothing stands in the way of is called ready only once it has really started.
        if is_ready && !has_started(cx, policy, alarm) {
            return;
        }
        let new = || Entry::published(&live.uid, Health::default(), false);
        let entry = self.by_policy.entry(policy.clone()).or_insert_with(new);
        if entry.uid != live.uid {
            *entry = new();
        }
        let is_edited = entry.health.observed_generation != live.generation;
        if !is_edited && entry.health.is(READY) == is_ready && !cx.leadership.is_warm() {
            return;
        }
        let recounts = recounts || entry.since.is_none();
        let since = match entry.since {
            Some(since) if !is_edited => since,
            None if !is_edited => cx.began_to_lead,
            _ => Instant::now(),
        };
        let assessment = Assessment { work, cx, policy, generation: live.generation, since, earlier: &entry.health };
        let mut health = assessment.health(&findings, recounts, alarm);
        if recounts {
            // A count can fall in the middle of a write that changes nothing in the end, so it takes two to tell.
            let is_settled = |health: &Health| health.state == State::Ready && health.counts.pending == 0;
            let has_become_busy =
                !is_edited && is_settled(&entry.health) && health.state == State::Ready && !is_settled(&health);
            entry.was_busy = has_become_busy && !entry.was_busy;
            if entry.was_busy {
                health.counts = entry.health.counts;
                alarm.has_come(*self.recount_at.get_or_insert_with(|| Instant::now() + RECOUNT_AFTER));
            }
        }
        entry.health = health;
        entry.since = Some(since);
        entry.remarks = findings.remarks();
    }

    pub fn retain(&mut self, exists: impl Fn(&PolicyId) -> bool) {
        self.by_policy.retain(|policy, _| exists(policy));
    }
}

fn has_started(cx: &Context, policy: &PolicyId, alarm: &mut Alarm) -> bool {
    cx.ledgers.get(policy).is_stored()
        && cx.policies.is_running(policy)
        && (!cx.policies.needs_admission(policy) || cx.registration.is_in_force(cx.admitted(), alarm))
}
