//! What has to be looked at as time passes or work ends, and takes no call.

use std::time::Duration;

use super::{
    rollouts,
    state::{Engine, Startup},
    waves,
};
use crate::{
    ambient,
    controller::{
        cache::{CoreWatch, Grace, Woken},
        context::Leadership,
        generate, mutate,
        queue::Alarm,
        status,
        update_requests::publish,
        work::{grants, routing, rules},
    },
    policy::PolicyId,
};

/// Only a leader registers the webhook. One of an earlier install may never, and stays until a new replica is ready.
const STANDBY_AWAITS_WEBHOOK_FOR: Duration = Duration::from_secs(10);

/// How much a pass of the bookkeeping looks at.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Full,
    /// It leaves out the records, and the statuses of the policies that have one for their generation.
    Brief,
}

/// The first step of each pass of the bookkeeping.
pub fn tend(engine: &mut Engine, pass: Pass, alarm: &mut Alarm) {
    note_readiness(engine, alarm);
    if !engine.cx.leadership.leads() {
        return;
    }
    let Engine { cx, work, requests, statuses, .. } = engine;
    let is_settled = !cx.leadership.is_warm() && work.is_settled(cx);
    cx.leadership.end_warm_up(is_settled, alarm);
    status::announce_failures(cx, alarm);
    if pass == Pass::Full && (cx.options.dry_run || cx.cache.kyverno.has_webhooks()) {
        statuses.announce_findings(work, cx, alarm);
    }
    if cx.options.dry_run {
        return;
    }
    if cx.leadership.is_warm() {
        let answer = |policy: &PolicyId, brake: &_| publish::brake_answer(requests, policy, brake);
        generate::brake::advance(&mut work.generator, cx, answer, alarm);
    }
    waves::advance(engine, alarm);
    if may_publish(engine) {
        publish::resume(&mut engine.requests, &mut engine.work, &mut engine.cx);
        rollouts::conclude(engine);
    }
    let Engine { cx, work, healths, .. } = engine;
    grants::look_for(work, cx, alarm);
    match pass {
        Pass::Full => healths.assess_all(work, cx, alarm),
        Pass::Brief => healths.assess_edited(work, cx, alarm),
    }
    forget_deleted_policies(engine);
}

/// Until the warm-up is over, the last leader's records stand.
pub fn may_publish(Engine { cx, .. }: &Engine) -> bool {
    cx.leadership.is_warm() && cx.cache.core.is_synced(CoreWatch::UpdateRequests)
}

fn note_readiness(engine: &mut Engine, alarm: &mut Alarm) {
    let Engine { cx, work, .. } = &*engine;
    if engine.startup == Startup::Synced
        && cx.leadership != Leadership::Promoted
        && (cx.registration.is_in_force(cx.admitted(), alarm)
            || (cx.leadership == Leadership::Standby && alarm.has_come(engine.began + STANDBY_AWAITS_WEBHOOK_FOR)))
        && cx.policies.rules().all(|bound| rules::have_watches_answered(work, cx, bound))
    {
        engine.startup = Startup::Ready;
    }
}

fn forget_deleted_policies(Engine { cx, requests, healths, statuses, .. }: &mut Engine) {
    if cx.policies.forget_deleted(|policy| cx.ledgers.get(policy).is_empty()).is_empty() {
        return;
    }
    let exists = |policy: &PolicyId| cx.policies.contains(policy);
    cx.ledgers.retain(exists);
    cx.reports.failures.retain(exists);
    healths.retain(exists);
    statuses.retain(exists);
    requests.retain_throttles(exists);
}

/// Gives back the memory of what is gone, and drops the exceptions that have expired.
pub fn sweep(Engine { cx, work, requests, .. }: &mut Engine) {
    if let Some(woken) = cx.cache.lookups.sweep(Grace::OneSweep) {
        routing::wake_readers(work, cx, woken);
    }
    cx.stagings.note_possible_news();
    let refused = cx.cache.permissions.sweep();
    routing::wake_readers(work, cx, Woken::by_an_answer(refused));
    let may_get_one_offs = !cx.cache.core.is_synced(CoreWatch::UpdateRequests) || requests.holds_unstarted_work();
    mutate::progress::sweep(&mut work.mutator, cx, may_get_one_offs);

    let now = ambient::now();
    let affected =
        cx.policies.rules().filter(|bound| bound.exceptions.iter().any(|exception| exception.has_expired(now)));
    for policy in affected.map(|bound| bound.id().policy.clone()).collect::<Vec<_>>() {
        cx.policies.mark_stale(&policy);
    }

    let exists = |policy: &PolicyId| cx.policies.contains(policy);
    work.generator.sweep(exists);
    cx.reports.failures.retain(exists);
    cx.reports.events.sweep();
    cx.reports.tenant_events.sweep();
    cx.ledgers.sweep();
    cx.pace.sweep();
    cx.cache.triggers.sweep();
    cx.cache.recent.sweep();
    cx.cache.names.sweep();
}
