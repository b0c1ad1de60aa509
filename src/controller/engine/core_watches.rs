//! Starts and stops the watches that run whatever the policies say.

use super::state::Engine;
use crate::{
    api::{
        kyverno, labels,
        resource::{ObjectKey, Resource, Text, well_known},
        selection::Selection,
    },
    controller::{
        cache::{CoreWatch, SettingsChange, Watch},
        context::{Context, Leadership},
        queue::Lane,
        registration::Registration,
        work::routing,
    },
    message::{Draft, draft},
    plan::Handover,
    policy::{Family, Problem},
};

pub fn start(engine: &mut Engine) {
    let (core, options) = (&mut engine.cx.cache.core, &engine.cx.options);
    core.start(CoreWatch::Crds, Selection::all(&well_known::CRD));
    let webhooks = Selection::all(&well_known::WEBHOOK_CONFIGURATION).named(kyverno::WEBHOOK_CONFIGURATION);
    core.start(CoreWatch::Kyverno, webhooks);
    if options.webhook.is_some() {
        core.start(CoreWatch::Registration, Selection::one(&Registration::key()));
    }
    core.start(CoreWatch::Namespaces, Selection::all(&well_known::NAMESPACE));
}

/// For when we have gained the Lease. The ledgers and UpdateRequests are read only now, so that nothing is missed that
/// the last leader stored.
pub fn promote(engine: &mut Engine, handover: Option<Handover>) {
    let cx = &mut engine.cx;
    cx.handover = handover;
    cx.leadership.promote();
    let in_our_namespace = |kind| Selection::all(kind).within(cx.options.namespace.as_str());
    cx.cache.core.start(CoreWatch::Ledgers, in_our_namespace(&well_known::CONFIG_MAP).labelled(labels::LEDGER));
    if !cx.options.dry_run {
        cx.cache.core.start(CoreWatch::UpdateRequests, in_our_namespace(&well_known::UPDATE_REQUEST));
    }
    if cx.cache.core.get(CoreWatch::Settings).is_some() {
        align_ignored_exceptions(cx);
    }
}

/// Only the leader follows these, because all that comes of them is an Event.
fn align_ignored_exceptions(cx: &mut Context) {
    for family in [Family::Classic, Family::Generating] {
        let kind = cx.cache.kinds.catalog().current(CoreWatch::of_exceptions(family).1);
        let ignored = match cx.exceptions_of(family) {
            _ if cx.leadership == Leadership::Standby || cx.options.dry_run => None,
            Some(counted) if counted.namespace.is_empty() => None,
            Some(counted) => {
                let fields = format!("metadata.namespace!={}", counted.namespace).into();
                Some(Selection { fields, ..Selection::all(&counted.resource) })
            }
            None => kind.map(Selection::all),
        };
        cx.cache.core.align(CoreWatch::IgnoredExceptions { is_classic: family.is_classic() }, ignored);
    }
}

/// A cluster need not have the CRD of any kind of policy, so each is watched only while it does. Returns the kinds whose
/// watch has stopped.
pub(super) fn align_policy_watches(cx: &mut Context) -> Vec<&'static Resource> {
    let mut stopped = Vec::new();
    for family in Family::ALL {
        for namespaced in [false, true] {
            let (id, kind) = (CoreWatch::Policies { family, namespaced }, family.resource(namespaced));
            match cx.cache.kinds.catalog().current(kind).cloned() {
                Some(served) if cx.cache.core.get(id).is_none() => cx.cache.core.start(id, Selection::all(&served)),
                None if cx.cache.core.stop(id) => stopped.push(&**kind),
                _ => {}
            }
        }
    }
    stopped
}

/// Follows Kyverno's Deployment where there may be one, and the settings and exceptions that it or our flags name.
pub(super) fn align_settings(Engine { cx, work, .. }: &mut Engine) {
    if !cx.cache.core.get(CoreWatch::Kyverno).is_some_and(Watch::is_conclusive) {
        return;
    }
    let deployments = kyvernos_namespace(cx)
        .map(|home| Selection::all(&well_known::DEPLOYMENT).within(home).labelled(kyverno::ADMISSION_CONTROLLER));
    cx.cache.core.align(CoreWatch::KyvernoDeployments, deployments);
    let is_elsewhere = kyvernos_namespace(cx).is_some_and(|home| *home != cx.options.namespace);
    let own = (is_elsewhere && cx.options.config_map.is_none())
        .then(|| Selection::one(&ours(cx, kyverno::DEFAULT_CONFIG_MAP)));
    if cx.cache.core.align(CoreWatch::OwnSettings, own) {
        cx.cache.kyverno.is_overridden = false;
    }
    let is_awaited = |id| cx.cache.core.get(id).is_some_and(|watch| !watch.is_conclusive());
    if is_awaited(CoreWatch::KyvernoDeployments) || is_awaited(CoreWatch::OwnSettings) {
        return;
    }
    if cx.cache.core.align(CoreWatch::Settings, Some(Selection::one(&settings_key(cx)))) {
        cx.cache.configuration.forget_config_map();
    }
    let install = &cx.cache.kyverno;
    let is_kyvernos = (install.has_webhooks() || install.admission_controller().is_some())
        && cx.options.config_map.is_none()
        && !install.is_overridden;
    let change = cx.cache.configuration.refresh(is_kyvernos);
    if change != SettingsChange::None {
        routing::inputs_changed(work, cx, Lane::Bulk, |_| true, |_, _, _| true);
    }
    for family in [Family::Classic, Family::Generating] {
        let (id, kind) = CoreWatch::of_exceptions(family);
        if cx.cache.core.align(id, cx.exceptions_of(family)) {
            cx.cache.configuration.forget_exceptions_of(kind);
            cx.policies.mark_stale_where(|policy| policy.family.is_classic() == family.is_classic());
        }
    }
    align_ignored_exceptions(cx);
    let obstacle = obstacle_to_settings(cx).map(|why| Problem::at("", why));
    if cx.cache.configuration.set_obstacle(obstacle) || change == SettingsChange::Rebuild {
        cx.policies.mark_stale_where(|_| true);
    }
}

/// Anyone may own a namespace called `kyverno` in a cluster without Kyverno, so the name alone counts only if it is ours.
fn kyvernos_namespace(cx: &Context) -> Option<Text> {
    let (install, options) = (&cx.cache.kyverno, &cx.options);
    let may_be_there = install.has_webhooks()
        || install.admission_controller().is_some()
        || options.namespace == options.kyverno_namespace;
    may_be_there.then(|| install.namespace().cloned().unwrap_or_else(|| options.kyverno_namespace.as_str().into()))
}

fn ours(cx: &Context, config_map: &str) -> ObjectKey {
    ObjectKey::new(&well_known::CONFIG_MAP, cx.options.namespace.as_str(), config_map)
}

pub fn settings_key(cx: &Context) -> ObjectKey {
    let controller = cx.cache.kyverno.admission_controller().filter(|_| !cx.cache.kyverno.is_overridden);
    match (&cx.options.config_map, controller.zip(kyvernos_namespace(cx))) {
        (Some(name), _) => ours(cx, name),
        (None, Some((controller, home))) => {
            ObjectKey::new(&well_known::CONFIG_MAP, home, controller.config_map.as_str())
        }
        (None, None) => ours(cx, kyverno::DEFAULT_CONFIG_MAP),
    }
}

/// Why it cannot be told which triggers the settings leave out.
fn obstacle_to_settings(cx: &Context) -> Option<Draft> {
    let (core, configuration, key) = (&cx.cache.core, &cx.cache.configuration, settings_key(cx));
    if let Some(watch) = core.get(CoreWatch::Settings).filter(|watch| !watch.has_listed()) {
        let why = watch.error().cloned().unwrap_or("it has not been listed yet".into());
        return Some(draft!["cannot read the settings in ", &key, ": ", why]);
    }
    if let Some(problem) = configuration.unreadable_setting() {
        return Some(draft!["cannot read the settings in ", &key, ": ", problem.clone()]);
    }
    let is_named = cx.options.config_map.is_some() || cx.cache.kyverno.admission_controller().is_some();
    if is_named || !cx.cache.kyverno.has_webhooks() {
        let is_missing = is_named && !configuration.has_config_map();
        return is_missing.then(|| draft!["the settings are to be in ", &key, ", which is not there: restore it"]);
    }
    let why = match core.get(CoreWatch::KyvernoDeployments).and_then(Watch::error) {
        Some(denial) => denial.clone(),
        None if configuration.has_config_map() => return None,
        None => "its admission controller's Deployment is not in --kyverno-namespace".into(),
    };
    Some(draft!["cannot find Kyverno's settings: ", why, "; or name them with --config-map and --exception-namespace"])
}
