//! Each policy's `Ready` condition: whether it runs, and what is failing.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{
    events::Event,
    failures::shorten,
    pace::TICK,
    policies::{LivePolicy, PolicyState},
    rules::RuleState,
    state::{Feed, Role, Shared, State},
};
use crate::{
    ambient,
    api::{object::put, raw::Raw},
    cluster::{ApiError, Write, watch::Health},
    policy::{PolicyId, Problem},
};

pub const REPORT_EVERY: Duration = Duration::from_secs(2);
const LONGEST_WARM_UP: Duration = Duration::from_secs(20);
const MAX_MESSAGE_BYTES: usize = 2048;
const NEEDS_ADMISSION: &str =
    "it needs the admission request, so the rule does not run: turn the webhook on, or run beside Kyverno";
const MAX_REMARKS: usize = 5;

/// After a start, what the last leader reported stands until its failures have had time to recur.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WarmUp {
    Waiting,
    Since(Instant),
    Over,
}

#[derive(Default)]
struct Findings {
    /// Why the policy is not ready.
    obstacles: Vec<String>,
    notices: Vec<String>,
}

struct Report {
    policy: PolicyId,
    body: Value,
    /// What the last status did not say.
    news: Vec<String>,
}

pub async fn report(shared: Arc<Shared>) {
    loop {
        let reports = shared.state.lock().statuses_to_write();
        let write = |report: Report| {
            let shared = &shared;
            async move {
                let reply = shared.client.write(Write::UpdateStatus, &report.policy.key(), &report.body).await;
                shared.state.lock().status_written(report, reply);
            }
        };
        stream::iter(reports).for_each_concurrent(8, write).await;
        let _ = timeout(TICK, shared.signals.report.notified()).await;
    }
}

impl State {
    pub fn is_warm(&mut self) -> bool {
        self.warm_up = match self.warm_up {
            WarmUp::Waiting if self.role == Role::Leader => WarmUp::Since(Instant::now()),
            WarmUp::Since(start) => {
                let started = self.rules().all(|rule| rule.running && rule.pending.is_empty());
                let quiet = self.queue.is_idle()
                    && self.patches.queue.is_idle()
                    && !self.policies.values().any(|policy| policy.failures.has_young());
                if (started && quiet) || start.elapsed() > LONGEST_WARM_UP { WarmUp::Over } else { self.warm_up }
            }
            other => other,
        };
        self.warm_up == WarmUp::Over
    }

    fn statuses_to_write(&mut self) -> Vec<Report> {
        self.catch_up();
        if self.role != Role::Leader {
            return Vec::new();
        }
        let warm = self.is_warm();
        self.announce_failures();
        if self.kyverno.is_installed {
            self.announce_findings();
            return Vec::new();
        }
        self.policies.iter().filter_map(|(id, policy)| self.status_change(id, policy, warm)).collect()
    }

    /// For when the status is not ours to write.
    pub fn announce_findings(&mut self) {
        let mut news = Vec::new();
        for (id, policy) in &self.policies {
            let Some(live) = &policy.live else { continue };
            let Findings { obstacles, notices } = self.findings(policy, live);
            let remarks: Vec<String> = obstacles.into_iter().chain(notices).take(MAX_REMARKS).collect();
            news.extend((remarks != policy.announced).then(|| (id.clone(), live.uid.clone(), remarks)));
        }
        for (id, uid, remarks) in news {
            let Some(policy) = self.policies.get_mut(&id) else { continue };
            let told = std::mem::replace(&mut policy.announced, remarks.clone());
            for remark in remarks.iter().filter(|remark| !told.contains(remark)) {
                tracing::warn!(policy = %id, "{remark}");
                self.emit(Event::warning(&id.key(), &uid, format!("policy {id}: {remark}")));
            }
        }
    }

    /// Why the policy is not ready, where its status cannot say so.
    pub fn unreported_obstacle(&self, policy: &PolicyState) -> Option<String> {
        let live = policy.live.as_ref().filter(|_| self.kyverno.is_installed)?;
        self.findings(policy, live).obstacles.first().map(|obstacle| shorten(obstacle, MAX_MESSAGE_BYTES))
    }

    pub fn obstacles(&self, policy: &PolicyState) -> Vec<String> {
        policy.live.as_ref().map(|live| self.findings(policy, live).obstacles).unwrap_or_default()
    }

    pub fn announce_failures(&mut self) {
        let failures: Vec<_> =
            self.policies.values_mut().flat_map(|policy| policy.failures.take_unannounced()).collect();
        for (id, related, message) in failures {
            tracing::warn!(rule = %id.rule, trigger = %related, "{message}");
            let note = format!("policy {} error: {message}", id.rule);
            self.emit_for(&id, |policy, uid| Event::warning(policy, uid, note).related_to(related));
        }
    }

    fn status_change(&self, id: &PolicyId, policy: &PolicyState, warm: bool) -> Option<Report> {
        let live = policy.live.as_ref()?;
        let stored = live.condition();
        let Findings { obstacles, notices } = self.findings(policy, live);
        let ready = obstacles.is_empty();
        let awaits_webhook = policy.needs_admission() && !self.is_registered();
        if ready && !(policy.ledger.is_stored() && !awaits_webhook && policy.rules.values().all(|rule| rule.running)) {
            return None;
        }
        let (verdict, reason) = if ready { ("True", "Succeeded") } else { ("False", "Failed") };
        let is_news = stored["status"] != verdict || stored["observedGeneration"] != live.generation;
        if !policy.status_pace.allows(if is_news { Duration::ZERO } else { REPORT_EVERY }) || !(warm || is_news) {
            return None;
        }

        let mut remarks: Vec<String> = obstacles.into_iter().chain(notices).collect();
        remarks.dedup();
        let more = remarks.drain(remarks.len().min(MAX_REMARKS)..).count();
        let parts = failing(policy)
            .into_iter()
            .chain(remarks.iter().cloned())
            .chain((more > 0).then(|| format!("and {more} more")));
        let message =
            Some(parts.collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty()).unwrap_or("Ready".into());
        let since = if stored["status"] == verdict { stored["lastTransitionTime"].clone() } else { Value::Null };
        let condition = json!({
            "type": "Ready",
            "status": verdict,
            "reason": reason,
            "message": shorten(&message, MAX_MESSAGE_BYTES),
            "observedGeneration": live.generation,
            "lastTransitionTime": since.as_str().map_or_else(|| format!("{:.0}", ambient::now()), str::to_owned),
        });
        let mut status = live.status.clone();
        if id.family.is_classic() {
            put(&mut status, &["conditions"], json!([condition]));
            put(&mut status, &["rulecount"], json!(live.counts));
        } else {
            let summary = json!({"ready": ready, "message": condition["message"], "conditions": [condition]});
            put(&mut status, &["conditionStatus"], summary);
        }
        if status == live.status {
            return None;
        }
        remarks.retain(|remark| !stored["message"].as_str().unwrap_or_default().contains(remark.as_str()));
        let mut body = id.key().header();
        put(&mut body, &["metadata", "uid"], json!(live.uid));
        put(&mut body, &["metadata", "resourceVersion"], live.version.to_string().into());
        put(&mut body, &["status"], status);
        Some(Report { policy: id.clone(), body, news: remarks })
    }

    fn findings(&self, policy: &PolicyState, live: &LivePolicy) -> Findings {
        if let Some(problem) = &policy.invalid {
            return Findings { obstacles: vec![problem.to_string()], notices: Vec::new() };
        }
        let mut findings = Findings::default();
        findings.notices.extend(live.suspended.then(|| "suspended: nothing is written or deleted".into()));
        findings.notices.extend(self.brake_message(policy));
        findings.notices.extend(policy.cycles.notice());
        if let Ok(compiled) = &live.compiled {
            for rule in compiled.rules.iter().filter(|_| !self.sees_admission()) {
                let field = rule.admission.as_ref().map(|need| &need.field);
                findings
                    .obstacles
                    .extend(field.map(|field| Problem::at(field, NEEDS_ADMISSION).in_rule(&rule.id.name).to_string()));
            }
        }
        findings.obstacles.extend(policy.ledger.error.clone().filter(|_| !policy.ledger.is_stored()));
        findings.obstacles.extend(self.registration.error.clone().filter(|_| policy.needs_admission()));
        policy.rules.values().for_each(|rule| self.add_findings_of(rule, &mut findings));
        if let Ok(compiled) = &live.compiled {
            let unenforced = compiled.foreign.iter().filter(|_| !self.kyverno.is_installed);
            findings.notices.extend(compiled.notices.iter().chain(unenforced).map(Problem::to_string));
        }
        findings
    }

    fn add_findings_of(&self, rule: &RuleState, findings: &mut Findings) {
        let (binding, name) = (&rule.binding, &rule.rule.id.name);
        let named = |problem: &Problem| problem.clone().in_rule(name).to_string();
        findings.obstacles.extend(binding.unknown_triggers.iter().chain(&binding.unknown_targets).map(named));
        findings.notices.extend(binding.notices.iter().map(named));
        findings.notices.extend(self.record(&rule.rule.id).and_then(|record| record.notice.clone()));

        let mut note = |feed: &Feed, essential: bool| match &feed.health {
            Health::Polling(why) => {
                findings.notices.push(format!("rule {name}: polling, so changes are seen late: {why}"))
            }
            Health::Denied(why) if !essential => {
                findings.notices.push(format!("rule {name}: polling by name where it can: {why}"))
            }
            Health::Denied(why) | Health::Failing(why) if !feed.synced => {
                findings.obstacles.push(format!("rule {name}: {why}"))
            }
            _ => {}
        };
        binding
            .triggers
            .iter()
            .filter_map(|selection| self.triggers.get(selection))
            .for_each(|watch| note(&watch.feed, true));
        binding.targets.iter().filter_map(|kind| self.slots.feeds.get(kind)).for_each(|feed| note(feed, false));
        binding.reads.iter().filter_map(|read| self.reads.feed(read)).for_each(|feed| note(feed, false));
    }

    fn status_written(&mut self, report: Report, reply: Result<Raw, ApiError>) {
        let Some(policy) = self.policies.get_mut(&report.policy) else { return };
        policy.status_pace.note(reply.is_ok());
        let key = report.policy.key();
        match reply {
            Ok(raw) => {
                let same = |live: &&mut LivePolicy| *live.uid == *raw.uid() && live.version < raw.version();
                if let Some(live) = policy.live.as_mut().filter(same) {
                    (live.version, live.status) = (raw.version(), raw.status().unwrap_or_default());
                }
                for remark in report.news {
                    self.emit(Event::warning(&key, raw.uid(), format!("policy {}: {remark}", report.policy)));
                }
            }
            // The watch is about to bring the reason.
            Err(error) if error.is_conflict() || error.is_not_found() => {}
            Err(error) => tracing::warn!(%error, "cannot write the status of {key}"),
        }
    }
}

fn failing(policy: &PolicyState) -> Option<String> {
    let items: Vec<_> = policy.failures.items().collect();
    let (id, first) = items.first()?;
    let count = if items.len() == 1 { "1 item fails:".into() } else { format!("{} items fail, such as", items.len()) };
    Some(format!("{count} rule {} for {}: {}", id.rule.name, first.trigger, first.message))
}
