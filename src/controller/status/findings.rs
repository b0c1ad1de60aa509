//! What keeps a policy from being ready, and what else its author should know.

use crate::{
    cluster::watch::Health,
    controller::{
        cache::Watch, context::Context, generate, policies::BoundRule, queue::Alarm, report::shorten, work::Work,
    },
    policy::{PolicyId, Problem},
};

pub const MAX_MESSAGE_BYTES: usize = 2048;
const NEEDS_ADMISSION: &str =
    "it needs the admission request, so the rule does not run: turn the webhook on, or run beside Kyverno";

#[derive(Default)]
pub struct Findings {
    /// With any of these, the policy is not ready.
    pub obstacles: Vec<String>,
    pub notices: Vec<String>,
}

pub fn findings(work: &Work, cx: &Context, policy: &PolicyId, alarm: &mut Alarm) -> Findings {
    let mut findings = Findings::default();
    let Some(live) = cx.policies.live(policy) else { return findings };
    if let Some(problem) = cx.policies.invalid(policy) {
        findings.obstacles.push(problem.to_string());
        return findings;
    }
    if live.controls.is_suspended {
        findings.notices.push("suspended: nothing is written or deleted".into());
    }
    findings.notices.extend(generate::brake::message(&work.generator, cx, policy));
    findings.notices.extend(work.generator.cycles().notice(policy, alarm));
    if !cx.sees_admission() {
        for rule in live.compiled.iter().flat_map(|compiled| &compiled.rules) {
            let needs = rule.admission.iter().map(|need| Problem::at(&need.field, NEEDS_ADMISSION));
            findings.obstacles.extend(needs.map(|problem| problem.in_rule(&rule.id.name).to_string()));
        }
    }
    findings.obstacles.extend(cx.ledgers.get(policy).obstacle().map(str::to_owned));
    if cx.policies.needs_admission(policy) {
        findings.obstacles.extend(cx.registration.error().map(str::to_owned));
    }
    cx.policies.rules_of(policy).for_each(|bound| add_findings_of(work, cx, bound, &mut findings));
    if let Ok(compiled) = &live.compiled {
        findings.notices.extend(compiled.notices.iter().map(Problem::to_string));
        if !cx.cache.configuration.is_beside_kyverno() {
            findings.notices.extend(compiled.foreign.iter().map(Problem::to_string));
        }
    }
    findings
}

fn add_findings_of(work: &Work, cx: &Context, bound: &BoundRule, findings: &mut Findings) {
    let (binding, name) = (&bound.binding, &bound.id().name);
    let in_rule = |problem: &Problem| problem.clone().in_rule(name).to_string();
    findings.obstacles.extend(binding.unknown_triggers.iter().chain(&binding.unknown_targets).map(in_rule));
    findings.notices.extend(binding.notices.iter().map(in_rule));
    findings.notices.extend(cx.ledgers.rule(bound.id()).and_then(|entry| entry.notice.clone()));

    // Downstreams and lookups can be read by name where they may not be listed. Triggers cannot.
    let mut add = |watch: &Watch, can_read_by_name: bool| match watch.health() {
        Health::Polling(why) => findings.notices.push(format!("rule {name}: polling, so changes are seen late: {why}")),
        Health::Denied(why) if can_read_by_name => {
            findings.notices.push(format!("rule {name}: polling by name where it can: {why}"))
        }
        Health::Denied(why) | Health::Failing(why) if !watch.is_synced() => {
            findings.obstacles.push(format!("rule {name}: {why}"))
        }
        _ => {}
    };
    cx.cache.triggers.of(&binding.triggers).for_each(|(_, triggers)| add(triggers.watch(), false));
    binding.targets.iter().filter_map(|kind| work.generator.watches().get(kind)).for_each(|watch| add(watch, true));
    binding.reads.iter().filter_map(|read| cx.cache.lookups.watch_for(read)).for_each(|watch| add(watch, true));
}

/// Why the policy is not ready.
pub fn obstacles(work: &Work, cx: &Context, policy: &PolicyId) -> Vec<String> {
    findings(work, cx, policy, &mut Alarm::default()).obstacles
}

/// The first of those, where the status is not ours to say it in.
pub fn unreported_obstacle(work: &Work, cx: &Context, policy: &PolicyId) -> Option<String> {
    if !cx.cache.configuration.is_beside_kyverno() {
        return None;
    }
    obstacles(work, cx, policy).first().map(|obstacle| shorten(obstacle, MAX_MESSAGE_BYTES))
}
