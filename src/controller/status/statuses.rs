//! When a status is written, and what Events say about it.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use super::{
    condition::{self, MAX_REMARKS},
    findings::findings,
    healths::Healths,
};
use crate::{
    api::{
        health::{Health, READY, RECONCILING, STALLED},
        object::put,
        raw::Raw,
    },
    cluster::{ApiError, advice},
    controller::{
        context::Context,
        policies::LivePolicy,
        queue::{Alarm, Throttle},
        report::Event,
        work::Work,
    },
    message::Secrecy,
    policy::PolicyId,
};

pub const REPORT_EVERY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Statuses {
    throttles: BTreeMap<PolicyId, Throttle>,
    /// What Events have said of each policy while its status is not ours to write.
    announced: BTreeMap<PolicyId, Vec<String>>,
}

pub struct StatusWrite {
    pub policy: PolicyId,
    pub body: Value,
    /// The remarks that the last status did not have. Each gets an Event.
    news: Vec<String>,
}

impl Statuses {
    pub fn writes_due(&self, healths: &Healths, cx: &Context, alarm: &mut Alarm) -> Vec<StatusWrite> {
        cx.policies.all_live().filter_map(|(policy, live)| self.write_due(healths, cx, policy, live, alarm)).collect()
    }

    /// Only for the policies that have no status for their generation.
    pub fn first_writes_due(&self, healths: &Healths, cx: &Context, alarm: &mut Alarm) -> Vec<StatusWrite> {
        let edited =
            cx.policies.all_live().filter(|(_, live)| live.condition()["observedGeneration"] != live.generation);
        edited.filter_map(|(policy, live)| self.write_due(healths, cx, policy, live, alarm)).collect()
    }

    fn write_due(
        &self,
        healths: &Healths,
        cx: &Context,
        policy: &PolicyId,
        live: &LivePolicy,
        alarm: &mut Alarm,
    ) -> Option<StatusWrite> {
        let (health, remarks) = healths.assessed(cx, policy).filter(|_| !cx.is_kyvernos(policy))?;
        let status = condition::status(policy, live, health);
        if status == live.status
            || (healths.is_pruned(cx, policy) && condition::have_same_conditions(policy, &status, &live.status))
        {
            return None;
        }
        let stored = Health::of_status(&live.status);
        let is_news = stored.observed_generation != live.generation
            || [READY, RECONCILING, STALLED].iter().any(|name| stored.is(name) != health.is(name));
        let interval = if is_news { Duration::ZERO } else { REPORT_EVERY };
        if self.throttles.get(policy).is_some_and(|throttle| !throttle.allows(interval, alarm)) {
            return None;
        }
        let is_told = |remark: &&String| stored.message(READY).contains(advice::without(remark));
        let news = remarks.iter().take(MAX_REMARKS).filter(|remark| !is_told(remark)).cloned().collect();
        let mut body = policy.key().header();
        put(&mut body, &["metadata", "uid"], json!(live.uid));
        put(&mut body, &["metadata", "resourceVersion"], live.version.to_string().into());
        put(&mut body, &["status"], status);
        Some(StatusWrite { policy: policy.clone(), body, news })
    }

    pub fn note_written(
        &mut self,
        healths: &mut Healths,
        cx: &mut Context,
        write: StatusWrite,
        reply: Result<Raw, ApiError>,
    ) {
        let (policy, key) = (&write.policy, write.policy.key());
        self.throttles.entry(policy.clone()).or_default().note(reply.is_ok());
        match reply {
            Ok(raw) => {
                cx.policies.note_status(policy, &raw);
                healths.set_pruned(policy, raw.status().is_none_or(|status| status["counts"].is_null()));
                for remark in write.news {
                    cx.reports.events.emit(&key, raw.uid(), event_for(policy, &remark));
                }
            }
            // The watch is about to bring the reason.
            Err(error) if error.is_conflict() || error.is_not_found() => {}
            Err(error) => tracing::warn!(%error, "cannot write the status of {key}"),
        }
    }

    /// For when the status is not ours to write. Each new remark is logged and gets an Event.
    pub fn announce_findings(&mut self, work: &Work, cx: &mut Context, alarm: &mut Alarm) {
        let unwritten = cx.policies.all_live().filter(|(policy, _)| cx.options.dry_run || cx.is_kyvernos(policy));
        let policies: Vec<_> = unwritten.map(|(policy, live)| (policy.clone(), live.uid.clone())).collect();
        for (policy, uid) in policies {
            let mut remarks = findings(work, cx, &policy, alarm).remarks();
            remarks.truncate(MAX_REMARKS);
            let told = self.announced.entry(policy.clone()).or_default();
            for remark in remarks.iter().filter(|remark| !told.contains(remark)) {
                tracing::warn!(%policy, "{remark}");
                cx.reports.events.emit(&policy.key(), &uid, event_for(&policy, remark));
            }
            *told = remarks;
        }
    }

    #[cfg(test)]
    pub fn is_backing_off(&self) -> bool {
        self.throttles.values().any(|throttle| !throttle.is_clear(&mut Alarm::default()))
    }

    pub fn retain(&mut self, exists: impl Fn(&PolicyId) -> bool) {
        self.throttles.retain(|policy, _| exists(policy));
        self.announced.retain(|policy, _| exists(policy));
    }
}

/// `remark` is the text of a finding.
fn event_for(policy: &PolicyId, remark: &str) -> Event {
    Event::error(&Secrecy::NONE.clear(format!("policy {policy}: {remark}")))
}

/// Logs each failure that has lasted, and emits its Events: on the policy, and for the tenant.
pub fn announce_failures(cx: &mut Context, alarm: &mut Alarm) {
    for (item, related, message) in cx.reports.failures.take_unannounced(alarm) {
        tracing::warn!(rule = %item.rule, trigger = %related, "{message}");
        cx.emit(&item.rule, Event::rule_error(&item.rule, message).related_to(related));
    }
    if !cx.options.dry_run {
        let has_own_events = |policy: &PolicyId| policy.is_namespaced() && cx.policies.live(policy).is_some();
        cx.reports.failures.tell_tenants(&mut cx.reports.tenant_events, has_own_events, alarm);
    }
}
