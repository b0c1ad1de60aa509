//! Records the state of a downstream that a watch event or a reply has shown.

use super::{adoption, executions, generator::Generator};
use crate::{
    api::{raw::Raw, resource::ObjectKey},
    controller::context::Context,
    plan::Observed,
};

/// Returns whether anything changed that could call for another decision.
pub fn observe(generator: &mut Generator, cx: &mut Context, key: &ObjectKey, raw: &Raw) -> bool {
    let slot = generator.slots.get_or_add(key);
    // The reply to a write and its watch event bring the same version.
    let is_repeat = slot.version().is_known()
        && slot.observed().is_some_and(|known| known.version == raw.version() && known.version.is_known());
    if raw.version() < slot.version() || is_repeat {
        return false;
    }
    slot.set_version(raw.version());

    let mut observed = Observed::read(raw, key, &cx.signing_key);
    adoption::recognise(&cx.ledgers, key, &mut observed);
    if let Some(owner) = &mut observed.owner {
        let names = &mut cx.cache.names;
        owner.trigger_uid = names.text(&owner.trigger_uid).into();
        owner.trigger_namespace = names.text(&owner.trigger_namespace);
        owner.trigger_name = names.text(&owner.trigger_name);
    }
    generator.unattributed.note(cx, key, &observed, raw);
    let has_changed = slot.observed().is_none_or(|old| !old.is_like(&observed));
    // What was rendered before this object showed would replace its random values with others.
    if observed.seed().is_some_and(|seed| slot.claims().iter().all(|claim| claim.seed.as_deref() != Some(seed))) {
        generator.renderings.clear();
    }
    generator.slots.note_listed(key);
    generator.slots.set_observed(key, Some(observed));
    executions::note(generator.slots.get_or_add(key), &mut cx.ledgers);
    has_changed
}
