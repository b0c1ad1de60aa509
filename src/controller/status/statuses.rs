//! When a status is written, and what Events say about it.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use super::{
    condition::{self, MAX_REMARKS},
    findings::findings,
};
use crate::{
    api::{object::put, raw::Raw},
    cluster::ApiError,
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
    pub fn writes_due(&self, work: &Work, cx: &Context, alarm: &mut Alarm) -> Vec<StatusWrite> {
        cx.policies.all_live().filter_map(|(policy, live)| self.write_due(work, cx, policy, live, alarm)).collect()
    }

    /// Only for the policies that have just started, or been found invalid, after an edit.
    pub fn first_writes_due(&self, work: &Work, cx: &Context, alarm: &mut Alarm) -> Vec<StatusWrite> {
        let edited =
            cx.policies.all_live().filter(|(_, live)| live.condition()["observedGeneration"] != live.generation);
        edited
            .filter_map(|(policy, live)| {
                let is_decided = cx.policies.invalid(policy).is_some() || has_started(cx, policy, alarm);
                is_decided.then(|| self.write_due(work, cx, policy, live, alarm))?
            })
            .collect()
    }

    fn write_due(
        &self,
        work: &Work,
        cx: &Context,
        policy: &PolicyId,
        live: &LivePolicy,
        alarm: &mut Alarm,
    ) -> Option<StatusWrite> {
        if cx.is_kyvernos(policy) {
            return None;
        }
        let findings = findings(work, cx, policy, alarm);
        let is_ready = findings.obstacles.is_empty();
        // A policy that nothing stands in the way of is called ready only once it has really started.
        if is_ready && !has_started(cx, policy, alarm) {
            return None;
        }
        let stored = live.condition();
        let is_news =
            stored["status"] != condition::verdict(is_ready) || stored["observedGeneration"] != live.generation;
        if !is_news && !cx.leadership.is_warm() {
            return None;
        }
        let mut remarks = findings.remarks();
        remarks.dedup();
        let message = condition::message(condition::describe_failing(&cx.reports.failures, policy), &remarks);
        let status = condition::status(policy, live, is_ready, &message);
        let interval = if is_news { Duration::ZERO } else { REPORT_EVERY };
        if status == live.status || self.throttles.get(policy).is_some_and(|throttle| !throttle.allows(interval, alarm))
        {
            return None;
        }
        remarks.truncate(MAX_REMARKS);
        remarks.retain(|remark| !stored["message"].as_str().unwrap_or_default().contains(remark.as_str()));
        let mut body = policy.key().header();
        put(&mut body, &["metadata", "uid"], json!(live.uid));
        put(&mut body, &["metadata", "resourceVersion"], live.version.to_string().into());
        put(&mut body, &["status"], status);
        Some(StatusWrite { policy: policy.clone(), body, news: remarks })
    }

    pub fn note_written(&mut self, cx: &mut Context, write: StatusWrite, reply: Result<Raw, ApiError>) {
        let (policy, key) = (&write.policy, write.policy.key());
        self.throttles.entry(policy.clone()).or_default().note(reply.is_ok());
        match reply {
            Ok(raw) => {
                cx.policies.note_status(policy, &raw);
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

fn has_started(cx: &Context, policy: &PolicyId, alarm: &mut Alarm) -> bool {
    cx.ledgers.get(policy).is_stored()
        && cx.policies.is_running(policy)
        && (!cx.policies.needs_admission(policy) || cx.registration.is_in_force(cx.admitted(), alarm))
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
