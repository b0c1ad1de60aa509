//! Acts on all that has gone stale since the last time. Every decision is made after this.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::{
    rollouts,
    state::{Engine, Startup},
    updates::remark_on_exceptions,
};
use crate::{
    api::health::READY,
    controller::{
        cache::{CoreWatch, Watch},
        context::Leadership,
        generate,
        ledger::Loss,
        work::{
            revisions,
            rules::{self, Rebuilt},
        },
    },
};

/// Brings rules and watches in line with the policies, then evaluates the triggers that have just changed.
pub fn run(engine: &mut Engine) {
    if engine.startup == Startup::Listing {
        if !engine.cx.cache.kinds.is_known() || !engine.cx.cache.core.have_synced() {
            return;
        }
        // An API server that is starting denies everything, so only a denial that outlasts the other lists counts.
        if !std::mem::replace(&mut engine.has_retried_denied, true) {
            engine.cx.cache.core.retry_denied();
            return run(engine);
        }
        engine.startup = Startup::Synced;
    }
    if has_read_ledgers_and_requests(engine) {
        revisions::note_stored(&mut engine.cx);
        if !engine.cx.stagings.has_unread() {
            take_the_lead(engine);
            rollouts::resume(engine);
        }
    }
    rebuild_stale_policies(engine);

    let Engine { cx, work, .. } = engine;
    revisions::look_for_new(work, cx);
    let (has_new_trust, may_start) = (std::mem::take(&mut engine.has_new_trust), std::mem::take(&mut engine.may_start));
    if has_new_trust || !may_start.is_empty() {
        if cx.leadership.leads() {
            rules::start_ready(work, cx, &may_start);
        }
        if has_new_trust || may_start.iter().any(|policy| !policy.is_namespaced()) {
            generate::turns::wake_all(&mut work.generator);
        } else {
            for namespace in may_start.iter().map(|policy| &*policy.namespace).collect::<BTreeSet<&str>>() {
                generate::turns::wake_tenant(&mut work.generator, namespace);
            }
        }
        engine.is_bookkeeping_urgent = true;
    }
    if cx.leadership.leads() {
        generate::evaluation::evaluate_fresh(&mut work.generator, cx);
    }
}

fn rebuild_stale_policies(engine: &mut Engine) {
    let Engine { cx, work, .. } = engine;
    let mut rebuilt = Vec::new();
    while let Some(policy) = cx.policies.pop_stale() {
        rebuilt.push(rules::rebuild(work, cx, policy));
    }
    if !rebuilt.is_empty() {
        rules::align_trigger_watches(cx, &rebuilt);
    }
    if cx.ledgers.take_change_of_kinds() || rebuilt.iter().any(|rebuilt| !rebuilt.is_new) {
        rules::align_other_watches(work, cx);
        engine.note_new_trust();
    } else {
        rebuilt.iter().for_each(|Rebuilt { policy, .. }| rules::add_other_watches(work, cx, policy));
    }
    engine.may_start.extend(rebuilt.into_iter().map(|rebuilt| rebuilt.policy));
}

fn has_read_ledgers_and_requests(Engine { cx, .. }: &Engine) -> bool {
    cx.leadership == Leadership::Promoted
        && cx.cache.core.is_synced(CoreWatch::Ledgers)
        && cx.cache.core.get(CoreWatch::UpdateRequests).is_none_or(Watch::has_answered)
}

fn take_the_lead(Engine { cx, work, requests, healths, .. }: &mut Engine) {
    cx.leadership.take_the_lead();
    cx.took_the_lead = crate::ambient::now().as_second();
    cx.began_to_lead = Instant::now();
    for (policy, live) in cx.policies.all_live() {
        let recorded = requests.recorded_health(policy, &live.uid);
        healths.resume(cx, policy, live, recorded);
        if cx.ledgers.get(policy).has_config_map() {
            continue;
        }
        // Beside Kyverno the status is not ours, and only the records show that we ran the policy.
        let was_ready =
            recorded.filter(|health| health.observed_generation == live.generation).map(|own| own.is(READY));
        if requests.has_rolled_out(policy, live.created) || live.was_run_by_us() || was_ready == Some(true) {
            cx.ledgers.get_mut(policy).set_loss(Loss::Certain);
        } else if live.was_reported_not_ready_by_us() || was_ready == Some(false) {
            cx.ledgers.get_mut(policy).set_loss(Loss::IfRunningInPart);
        }
    }
    generate::downstreams::take_the_lead(&mut work.generator, cx);
    remark_on_exceptions(cx, |_| true);
    cx.policies.mark_stale_where(|_| true);
}
