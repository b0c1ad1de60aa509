//! Applies what a watch, a call or discovery has brought, and notes what it makes stale.

use std::sync::Arc;

use serde_json::Value;

use super::{core_watches, state::Engine};
use crate::{
    api::{
        labels,
        raw::Raw,
        resource::{ObjectKey, well_known},
        selection::Selection,
    },
    cluster::{ApiError, watch::Update},
    controller::{
        cache::{CoreWatch, Permission, Review, Sighting, TriggerEvent, TriggerWatch, Via, WatchId, Woken},
        context::{Context, Leadership},
        generate,
        queue::Lane,
        report::Event,
        work::{ItemView, Work, routing, rules},
    },
    message::Secrecy,
    policy::{Account, Call, Catalog, Family, PolicyId, Read, RuleId, Unavailable},
};

pub fn on_update(engine: &mut Engine, watch: &WatchId, update: Update) {
    let has_new_trust = match watch {
        WatchId::Core(id) => on_core_update(engine, *id, update),
        WatchId::Triggers(selection) => return on_trigger_update(engine, selection, &update),
        WatchId::Downstreams(kind) => {
            generate::downstreams::on_update(&mut engine.work.generator, &mut engine.cx, kind, update)
        }
        WatchId::Lookup(selection) => {
            engine.cx.stagings.note_possible_news();
            let (has_new_trust, woken) = engine.cx.cache.lookups.apply(selection, update);
            woken.into_iter().for_each(|woken| routing::wake_readers(&mut engine.work, &mut engine.cx, woken));
            has_new_trust
        }
    };
    if has_new_trust {
        engine.note_new_trust();
    }
}

pub fn on_answer(engine: &mut Engine, call: &Arc<Call>, answer: Result<Vec<Value>, Unavailable>, has_failed: bool) {
    if let Some(woken) = engine.cx.cache.lookups.set_answer(call, answer, has_failed) {
        routing::wake_readers(&mut engine.work, &mut engine.cx, woken);
    }
}

pub fn on_fetch(engine: &mut Engine, selection: &Selection, fetched: Result<Vec<Raw>, ApiError>) {
    engine.cx.stagings.note_possible_news();
    for woken in engine.cx.cache.lookups.note_fetched(selection, fetched) {
        routing::wake_readers(&mut engine.work, &mut engine.cx, woken);
    }
}

pub fn on_review(engine: &mut Engine, account: &Account, wanted: Permission, review: Review) {
    let answered = engine.cx.cache.permissions.note_review(account, wanted, review);
    routing::wake_readers(&mut engine.work, &mut engine.cx, Woken::by_an_answer(answered));
}

fn on_trigger_update(engine: &mut Engine, selection: &Selection, update: &Update) {
    let Engine { cx, work, .. } = engine;
    let cache = &mut cx.cache;
    let is_aggregated = cache.kinds.is_aggregated(&selection.resource);
    let (has_new_trust, events) =
        cache.triggers.apply(selection, update, is_aggregated, &mut cache.names, &cx.signing_key);
    // If this watch is the quicker, the namespace's downstreams would otherwise be deleted one by one.
    if let Update::Seen(raw) | Update::Gone(raw) = update
        && selection.resource.is_namespace()
        && raw.is_terminating()
    {
        cache.namespaces.note_terminating(raw);
    }
    if let [TriggerEvent::Seen(Sighting { trigger, old: Some(old), via: Via::Event })] = events.as_slice()
        && cache.triggers.get(selection).is_some_and(TriggerWatch::checks_requests)
    {
        cache.recent.note_update(old, trigger);
    }
    if !events.is_empty() {
        routing::on_trigger_events(work, cx, selection, &events);
    }
    if has_new_trust {
        let listeners = cx.cache.triggers.get(selection).into_iter().flat_map(TriggerWatch::rules);
        let rules: Vec<Arc<RuleId>> = listeners.cloned().collect();
        for rule in rules {
            if cx
                .policies
                .rule(&rule)
                .is_some_and(|bound| bound.binding.unlisted != rules::unlisted_kinds(cx, &bound.rule, &bound.binding))
            {
                cx.policies.mark_stale(&rule.policy);
            }
            engine.may_start.insert(rule.policy.clone());
        }
    }
}

/// Returns whether the update changes how far the watch can be trusted.
fn on_core_update(engine: &mut Engine, id: CoreWatch, update: Update) -> bool {
    let cx = &mut engine.cx;
    let has_new_trust = cx.cache.core.note(id, &update);
    let is_of_classic = match id {
        CoreWatch::Policies { family, .. } => Some(family.is_classic()),
        CoreWatch::Exceptions | CoreWatch::CelExceptions => Some(id == CoreWatch::Exceptions),
        _ => None,
    };
    if let Some(is_classic) = is_of_classic.filter(|_| has_new_trust) {
        cx.policies.mark_stale_where(|policy| policy.family.is_classic() == is_classic);
    }
    match id {
        CoreWatch::Namespaces => {
            for change in cx.cache.namespaces.apply(update, &mut cx.cache.names) {
                routing::namespace_changed(&mut engine.work, cx, &change);
            }
        }
        CoreWatch::UpdateRequests => {
            engine.is_bookkeeping_urgent |=
                matches!(&update, Update::Seen(raw) if raw.label(labels::ADMISSION).is_some());
            engine.requests.apply(update, &cx.policies);
        }
        CoreWatch::IgnoredExceptions { .. } => {
            let is_repeat = cx.cache.core.is_repeat(id, &update);
            let objects = cx.cache.core.objects_of(id, update).into_iter().filter(|_| !is_repeat);
            objects.for_each(|(key, raw)| raw.into_iter().for_each(|raw| say_that_it_is_ignored(cx, &key, &raw)));
            return false;
        }
        _ => {
            for (key, raw) in cx.cache.core.objects_of(id, update) {
                on_core_object(engine, id, &key, raw.as_ref());
            }
        }
    }
    if matches!(id, CoreWatch::Kyverno | CoreWatch::KyvernoDeployments | CoreWatch::Settings | CoreWatch::OwnSettings) {
        core_watches::align_settings(engine);
    }
    has_new_trust
}

/// `raw` is `None` for an object that is gone.
fn on_core_object(engine: &mut Engine, id: CoreWatch, key: &ObjectKey, raw: Option<&Raw>) {
    let Engine { cx, work, .. } = engine;
    match id {
        CoreWatch::Policies { .. } => on_policy(engine, &PolicyId::of(key), raw),
        CoreWatch::Crds => on_crd(engine, key, raw),
        CoreWatch::Ledgers => on_ledger(cx, key, raw),
        CoreWatch::Registration => cx.registration.note_seen(raw),
        CoreWatch::Exceptions | CoreWatch::CelExceptions => {
            if let Some(versions) = cx.cache.configuration.set_exception(key, raw) {
                let named =
                    cx.policies.rules().filter(|bound| versions.iter().any(|version| version.names(bound.id())));
                let named: Vec<PolicyId> = named.map(|bound| bound.id().policy.clone()).collect();
                named.iter().for_each(|policy| cx.policies.mark_stale(policy));
                remark_on_exceptions(cx, |exception| exception == key);
            }
        }
        CoreWatch::Settings => cx.cache.configuration.set_config_map(key, raw),
        CoreWatch::OwnSettings => cx.cache.kyverno.is_overridden = raw.is_some(),
        CoreWatch::KyvernoDeployments => cx.cache.kyverno.set_deployment(key, raw),
        CoreWatch::Kyverno => {
            // Beside Kyverno, sources get its label, which each reader's next evaluation sees to.
            if cx.cache.kyverno.set_webhooks(key, raw) {
                cx.policies.mark_stale_where(|_| true);
                routing::inputs_changed(work, cx, Lane::Bulk, |bound| bound.rule.synchronize, has_reads);
            }
        }
        CoreWatch::Namespaces | CoreWatch::UpdateRequests | CoreWatch::IgnoredExceptions { .. } => {}
    }
}

fn has_reads(_: &Work, cx: &Context, item: &ItemView<'_>) -> bool {
    !cx.cache.lookups.reads_of(&item.id).is_empty()
}

/// `raw` is `None` for a policy that is gone.
fn on_policy(engine: &mut Engine, policy: &PolicyId, raw: Option<&Raw>) {
    let cx = &mut engine.cx;
    let Some(raw) = raw else {
        cx.metrics.kyverno.forget(policy);
        return cx.policies.note_deleted(policy);
    };
    let change = cx.policies.note_seen(policy, raw);
    if let Some(loaded) = change.loaded {
        cx.metrics.kyverno.count_change(policy, loaded);
    }
    if let Some(settings) = change.clean_up {
        cx.ledgers.get_mut(policy).note_clean_up_settings(raw, settings);
    }
    if change.asks_for_retry {
        routing::retry_now(&mut engine.work, cx, policy);
        engine.has_new_trust = true;
    }
}

fn on_ledger(cx: &mut Context, key: &ObjectKey, raw: Option<&Raw>) {
    match raw {
        Some(raw) if cx.leadership == Leadership::Promoted => {
            if let Some(policy) = cx.ledgers.load(key, raw) {
                cx.policies.note_recorded(&policy);
            }
        }
        Some(raw) => cx.ledgers.note_seen(key, raw),
        None => {
            if let Some(unblocked) = cx.ledgers.note_gone(key) {
                cx.policies.mark_stale(&unblocked);
            }
        }
    }
}

fn on_crd(engine: &mut Engine, key: &ObjectKey, raw: Option<&Raw>) {
    let (cache, live) = (&mut engine.cx.cache, raw.filter(|raw| !raw.is_terminating()));
    if cache.kinds.set_crd(&key.name, live) {
        engine.cx.policies.mark_stale_where(|_| true);
    }
    if live.is_none() {
        // This takes the CRD's kinds out at once, while discovery may go on listing them.
        let known = cache.kinds.catalog().clone();
        on_catalog(engine, &known);
    } else if cache.core.is_synced(CoreWatch::Crds) {
        cache.kinds.ask_for_discovery();
    }
}

pub fn on_catalog(engine: &mut Engine, found: &Catalog) {
    let earlier = engine.cx.cache.kinds.catalog().clone();
    if !engine.cx.cache.kinds.set_catalog(found) {
        return;
    }
    core_watches::align_settings(engine);
    for kind in core_watches::align_policy_watches(&mut engine.cx) {
        let gone: Vec<PolicyId> = engine.cx.policies.ids().filter(|id| *id.key().resource == *kind).cloned().collect();
        gone.iter().for_each(|policy| on_policy(engine, policy, None));
    }
    engine.cx.policies.mark_stale_where(|_| true);
    let current = engine.cx.cache.kinds.catalog().clone();
    let may_resolve_otherwise = |read: &Arc<Read>| match &**read {
        Read::Objects(Selection { resource, .. }) => {
            !earlier.of_kind(&resource.kind).eq(current.of_kind(&resource.kind))
        }
        Read::Call(call) => call.service.is_none(),
    };
    // A kind that an expression or a lookup names may be known now, or no longer.
    let may_name_a_kind = |work: &Work, cx: &Context, item: &ItemView<'_>| {
        let lacks_verdict = work.generator.items().has_verdict(&item.id) == Some(false);
        lacks_verdict
            || work.mutator.work(&item.id).is_some()
            || cx.cache.lookups.reads_of(&item.id).iter().any(may_resolve_otherwise)
    };
    routing::inputs_changed(&mut engine.work, &mut engine.cx, Lane::Bulk, |_| true, may_name_a_kind);
}

pub(super) fn remark_on_exceptions(cx: &mut Context, which: impl Fn(&ObjectKey) -> bool) {
    if !cx.leadership.leads() {
        return;
    }
    for (key, uid, remark) in cx.cache.configuration.remarks_on_exceptions().filter(|(key, ..)| which(key)) {
        tracing::warn!("{key}: {remark}");
        cx.reports.events.emit(key, uid, Event::error(&Secrecy::NONE.clear(remark)));
    }
}

fn say_that_it_is_ignored(cx: &mut Context, exception: &ObjectKey, raw: &Raw) {
    let family =
        if exception.resource.group == well_known::EXCEPTION.group { Family::Classic } else { Family::Generating };
    let note = match cx.exceptions_of(family) {
        Some(counted) => format!("exceptions count only in namespace {}: move it there", counted.namespace),
        None => "exceptions count nowhere: name their namespace with --exception-namespace".into(),
    };
    let note = Secrecy::NONE.clear(format!("this exception has no effect on Offshoot, because {note}"));
    cx.reports.events.emit(exception, raw.uid(), Event::error(&note));
}
