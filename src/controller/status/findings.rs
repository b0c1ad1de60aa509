//! What keeps a policy from being ready, and what else its author should know.

use super::slowing;
use crate::{
    cluster::watch::Health,
    controller::{cache::Watch, context::Context, generate, policies::BoundRule, queue::Alarm, work::Work},
    message::{Draft, Message, Secrecy, draft},
    policy::{self, PolicyId, Problem},
};

pub const MAX_MESSAGE_BYTES: usize = 2048;
const NEEDS_ADMISSION: &str =
    "it needs the admission request, so the rule does not run: turn the webhook on, or run beside Kyverno";

const FROM_REQUESTS_ALONE: &str = "it runs only for admission requests, so triggers that exist already are not served, and \
                                   nothing is repaired or deleted: ";

const WRITES_RBAC: &str = "it can write RBAC with the controller's rights, which may be more than its author has: \
                           run the controller with --default-service-account";

const WRITES_AHEAD: &str = "waves go by the namespace of each trigger, and some of its downstreams are in other \
                            namespaces: make each namespace a trigger to have them staged";

#[derive(Default)]
pub struct Findings {
    /// With any of these, the policy is not ready.
    pub obstacles: Vec<Message>,
    pub notices: Vec<Message>,
}

/// Findings come from the policy and the cluster's state, and never from an evaluation.
impl Findings {
    fn obstruct(&mut self, drafts: impl IntoIterator<Item = impl Into<Draft>>) {
        self.obstacles.extend(drafts.into_iter().map(|draft| Secrecy::NONE.clear(draft)));
    }

    fn notice(&mut self, drafts: impl IntoIterator<Item = impl Into<Draft>>) {
        self.notices.extend(drafts.into_iter().map(|draft| Secrecy::NONE.clear(draft)));
    }

    /// The obstacles first.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks: Vec<String> = self.obstacles.iter().chain(&self.notices).map(Message::to_string).collect();
        remarks.dedup();
        remarks
    }
}

pub fn findings(work: &Work, cx: &Context, policy: &PolicyId, alarm: &mut Alarm) -> Findings {
    let mut findings = Findings::default();
    let Some(live) = cx.policies.live(policy) else { return findings };
    if let Some(problem) = cx.policies.invalid(policy) {
        findings.obstruct([problem.clone()]);
        return findings;
    }
    if live.controls.is_suspended {
        findings.notices.push("suspended: nothing is written or deleted".into());
    }
    findings.notice(cx.waves_status(policy).filter(|waves| waves.state.is_stopped()).map(|waves| waves.message));
    if let Some(staged) = cx.stagings.get(policy).filter(|_| cx.policies.waves(policy).is_some()) {
        findings.obstruct(staged.input_error.iter().chain(&staged.storage_error).cloned());
        findings.notice(staged.has_written_ahead.then_some(WRITES_AHEAD));
    }
    findings.notice(generate::brake::message(&work.generator, cx, policy));
    findings.notice(work.generator.cycles().notice(policy, alarm));
    findings.notice(slowing::notices(work, cx, policy));
    findings.notice(cx.ledgers.get(policy).notice());
    if !cx.sees_admission(policy) {
        for rule in live.compiled.iter().flat_map(|compiled| &compiled.rules) {
            let needs = rule.admission.iter().map(|need| Problem::at(&need.field, NEEDS_ADMISSION));
            findings.obstruct(needs.map(|problem| problem.in_rule(&rule.id.name).to_string()));
        }
    }
    findings.obstruct(cx.ledgers.get(policy).obstacle().map(str::to_owned));
    if cx.policies.needs_admission(policy) {
        findings.obstruct(cx.registration.error().map(str::to_owned));
    }
    cx.policies.rules_of(policy).for_each(|bound| add_findings_of(work, cx, bound, &mut findings));
    if let Ok(compiled) = &live.compiled {
        findings.notice(compiled.notices.iter().map(Problem::to_string));
        if !cx.is_kyvernos(policy) {
            findings.notice(compiled.foreign.iter().map(Problem::to_string));
        }
    }
    findings
}

fn add_findings_of(work: &Work, cx: &Context, bound: &BoundRule, findings: &mut Findings) {
    let (binding, name) = (&bound.binding, &bound.id().name);
    let in_rule = |problem: &Problem| problem.clone().in_rule(name).to_string();
    findings.obstruct(binding.unknown_triggers.iter().chain(&binding.unknown_targets).map(in_rule));
    findings.notice(binding.notices.iter().map(in_rule));
    findings.notice(policy::filtered_namespaces(&bound.rule, cx.cache.configuration.settings()).iter().map(in_rule));
    findings.notice(policy::removal_traps(&bound.rule).iter().map(in_rule));
    findings.notice(cx.ledgers.rule(bound.id()).and_then(|entry| entry.notice.clone()));

    if binding.may_write_rbac && bound.scope.tenant().is_some() && bound.scope.account().is_none() {
        findings.notice([in_rule(&Problem::at("", WRITES_RBAC))]);
    }
    // Downstreams and lookups can be read by name where they may not be listed. Triggers cannot.
    let say = |lead: &'static str, why: &Draft| Problem::at("", draft![lead, why.clone()]).in_rule(name);
    let mut add = |watch: &Watch, can_read_by_name: bool| match watch.health() {
        Health::Polling(why) => findings.notice([say("polling, so changes are seen late: ", why)]),
        Health::Denied(why) if can_read_by_name => findings.notice([say("polling by name where it can: ", why)]),
        Health::Denied(why) | Health::Failing(why) if !watch.is_synced() => findings.obstruct([say("", why)]),
        _ => {}
    };
    let (unlisted, listed): (Vec<_>, Vec<_>) = cx
        .cache
        .triggers
        .of(&binding.triggers)
        .partition(|(selection, _)| binding.unlisted.contains(&selection.resource));
    listed.iter().for_each(|(_, triggers)| add(triggers.watch(), false));
    binding.targets.iter().filter_map(|kind| work.generator.watches().get(kind)).for_each(|watch| add(watch, true));
    binding.reads.iter().filter_map(|read| cx.cache.lookups.watch_for(read)).for_each(|watch| add(watch, true));
    findings
        .notice(unlisted.iter().filter_map(|(_, triggers)| Some(say(FROM_REQUESTS_ALONE, triggers.watch().error()?))));
}

/// Why the policy is not ready.
pub fn obstacles(work: &Work, cx: &Context, policy: &PolicyId) -> Vec<String> {
    findings(work, cx, policy, &mut Alarm::default()).obstacles.iter().map(Message::to_string).collect()
}
