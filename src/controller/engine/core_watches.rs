//! Starts and stops the watches that run whatever the policies say.

use super::state::Engine;
use crate::{
    api::{
        labels,
        resource::{Resource, well_known},
        selection::Selection,
    },
    controller::{cache::CoreWatch, context::Context, registration::Registration},
    policy::Family,
};

const SETTINGS_NAME: &str = "kyverno";
/// Kyverno's admission controller makes it when it starts. It is cluster-scoped, so no tenant can fake it.
const KYVERNO_CONFIGURATION: &str = "kyverno-resource-validating-webhook-cfg";

pub fn start(engine: &mut Engine) {
    let (core, options) = (&mut engine.cx.cache.core, &engine.cx.options);
    for namespaced in [false, true] {
        let family = Family::Classic;
        core.start(CoreWatch::Policies { family, namespaced }, Selection::all(family.resource(namespaced)));
    }
    core.start(CoreWatch::Crds, Selection::all(&well_known::CRD));
    let settings = Selection::all(&well_known::CONFIG_MAP).within(options.namespace.as_str()).named(SETTINGS_NAME);
    core.start(CoreWatch::Settings, settings);
    if let Some(namespace) = options.watched_exception_namespace() {
        core.start(CoreWatch::Exceptions, Selection::all(&well_known::EXCEPTION).within(namespace));
    }
    core.start(CoreWatch::Kyverno, Selection::all(&well_known::WEBHOOK_CONFIGURATION).named(KYVERNO_CONFIGURATION));
    if options.webhook.is_some() {
        core.start(CoreWatch::Registration, Selection::one(&Registration::key()));
    }
    core.start(CoreWatch::Namespaces, Selection::all(&well_known::NAMESPACE));
}

/// For when we have gained the Lease. The ledgers and UpdateRequests are read only now, so that nothing is missed that
/// the last leader stored.
pub fn promote(engine: &mut Engine) {
    let cx = &mut engine.cx;
    cx.leadership.promote();
    let in_our_namespace = |kind| Selection::all(kind).within(cx.options.namespace.as_str());
    cx.cache.core.start(CoreWatch::Ledgers, in_our_namespace(&well_known::CONFIG_MAP).labelled(labels::LEDGER));
    if !cx.options.dry_run {
        cx.cache.core.start(CoreWatch::UpdateRequests, in_our_namespace(&well_known::UPDATE_REQUEST));
    }
}

/// A cluster need not have the CRDs of the CEL policies, so these are watched only while it does. Returns the kinds of
/// policy whose watch has stopped.
pub(super) fn align_cel_watches(cx: &mut Context) -> Vec<&'static Resource> {
    let mut stopped = Vec::new();
    for family in [Family::Generating, Family::Mutating] {
        for namespaced in [false, true] {
            let kind = family.resource(namespaced);
            if stops_or_follows(cx, CoreWatch::Policies { family, namespaced }, Selection::all(kind)) {
                stopped.push(&**kind);
            }
        }
    }
    if let Some(namespace) = cx.options.watched_exception_namespace() {
        let selection = Selection::all(&well_known::CEL_EXCEPTION).within(namespace);
        if stops_or_follows(cx, CoreWatch::CelExceptions, selection) {
            cx.cache.configuration.forget_exceptions_of(&well_known::CEL_EXCEPTION);
        }
    }
    stopped
}

/// Runs a watch for as long as its kind is served. Returns whether it has just been stopped.
fn stops_or_follows(cx: &mut Context, id: CoreWatch, selection: Selection) -> bool {
    let Some(resource) = cx.cache.kinds.catalog().current(&selection.resource).cloned() else {
        return cx.cache.core.stop(id);
    };
    if cx.cache.core.get(id).is_none() {
        cx.cache.core.start(id, Selection { resource, ..selection });
    }
    false
}
