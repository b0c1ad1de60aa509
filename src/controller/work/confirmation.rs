//! Compares live reads with the caches, before something is done that cannot be undone.

use super::state::Work;
use crate::{
    api::{raw::Raw, resource::ObjectKey},
    controller::{cache::change_digest, context::Context},
    plan::{Check, ItemId},
    policy::PolicyId,
};

/// `live` is the answer to [`Check::selection`].
pub fn agrees(work: &Work, cx: &Context, check: &Check, live: &[Raw]) -> bool {
    let present = live.first().filter(|raw| !raw.is_terminating());
    match check {
        Check::Policy(policy) => policy_agrees(cx, policy, live.first()),
        Check::Policies(family, _) => {
            live.iter().all(|raw| policy_agrees(cx, &PolicyId::new(*family, raw.namespace(), raw.name()), Some(raw)))
        }
        Check::Exceptions(selection) => cx.cache.configuration.has_just_these_exceptions(&selection.resource, live),
        Check::Crd(kind) => present.zip(cx.cache.kinds.crd_uid(kind)).is_some_and(|(raw, uid)| *raw.uid() == **uid),
        Check::Namespace(name) => {
            live.first().zip(cx.cache.namespaces.get(name)).is_some_and(|(raw, cached)| cached.has_labels_of(raw))
        }
        Check::Objects(selection) => cx.cache.lookups.agrees_with(selection, live),
        Check::Trigger(id, key) => trigger_agrees(work, cx, id, key, live.first()),
        Check::Exists(_, uid) => present.is_some_and(|raw| *raw.uid() == **uid),
    }
}

fn policy_agrees(cx: &Context, policy: &PolicyId, live: Option<&Raw>) -> bool {
    match (cx.policies.live(policy), live) {
        (Some(cached), Some(raw)) => cached.agrees_with(raw),
        (cached, live) => cached.is_none() && live.is_none(),
    }
}

fn trigger_agrees(work: &Work, cx: &Context, id: &ItemId, key: &ObjectKey, live: Option<&Raw>) -> bool {
    let Some(bound) = cx.policies.rule(&id.rule) else { return false };
    let (rule, items) = (&bound.rule, work.generator.items());
    let counts = |raw: &&Raw| !raw.is_terminating() || rule.outlasts_termination();
    let Some(raw) = live.filter(counts).filter(|raw| bound.could_match(&key.resource, &raw.outline())) else {
        return items.get(id).is_none();
    };
    items.find(&id.rule, raw.uid()).map(|item| item.trigger()).is_some_and(|cached| {
        let is_unchanged = || raw.parse(&key.resource).is_ok_and(|object| change_digest(object) == cached.digest);
        cached.history.version == raw.version()
            || (bound.revisions().all(|rule| !rule.projection.includes("status")) && is_unchanged())
    })
}
