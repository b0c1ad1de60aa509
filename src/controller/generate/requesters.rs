//! Works out who asked for a trigger in Kyverno's time, from the name that Kyverno put into its downstream.

use std::sync::Arc;

use super::{generator::Generator, item::Item, provenance, rendering, triggers};
use crate::{
    ambient::HashMap,
    api::{raw::Raw, resource::ObjectKey},
    controller::context::Context,
    plan::{self, ItemId, Observed},
    policy::Admission,
};

/// Rendered in the place of the user's name, to see where that goes.
const STAND_IN: &str = "offshoot-stand-in-for-the-requester";
const MAX_CANDIDATES: usize = 8;
const MAX_BYTES: usize = 8 << 20;

/// Kyverno's downstreams of the rules that read the requester's name, until their items have been evaluated.
#[derive(Default)]
pub struct Unattributed {
    by_item: HashMap<ItemId, (ObjectKey, Raw)>,
    bytes: usize,
}

impl Unattributed {
    pub(super) fn note(&mut self, cx: &Context, key: &ObjectKey, observed: &Observed, raw: &Raw) {
        let Some(owner) = observed.owner.as_ref().filter(|_| observed.unstamped && observed.proven_owner().is_none())
        else {
            return;
        };
        let rule = cx.policies.rule(&owner.rule).map(|bound| &bound.rule).filter(|rule| rule.synchronize);
        if rule.and_then(|rule| rule.admission.as_ref()).is_some_and(|need| need.is_of_username_alone) {
            let id = ItemId::of_owner(owner);
            self.take(&id);
            if self.bytes + raw.json().len() <= MAX_BYTES {
                self.bytes += raw.json().len();
                self.by_item.insert(id, (key.clone(), raw.clone()));
            }
        }
    }

    fn take(&mut self, id: &ItemId) -> Option<(ObjectKey, Raw)> {
        self.by_item.remove(id).inspect(|(_, raw)| self.bytes -= raw.json().len())
    }
}

/// Gives an item that knows of no requester the one that its downstream names.
pub(super) fn recover(generator: &mut Generator, cx: &mut Context, id: &ItemId) {
    if let Some((key, raw)) = generator.unattributed.take(id)
        && let Some(admission) = named_in(generator, cx, id, &key, &raw)
    {
        triggers::offer_requester(generator, cx, id, admission);
    }
}

fn named_in(generator: &Generator, cx: &Context, id: &ItemId, key: &ObjectKey, raw: &Raw) -> Option<Admission> {
    let (bound, slot) = (cx.policies.rule(&id.rule)?, generator.slots.get(key)?);
    if !plan::has_credible_labels(slot.observed()?, slot.former_stamp(), provenance::takeover(cx, &id.rule.policy)) {
        return None;
    }
    let (trigger, object) = (generator.items.get(id)?.trigger(), raw.parse(&key.resource).ok()?);
    let render_for = |username: &str| {
        let trial = Item::requested(trigger.clone(), Some(Arc::new(Admission::of_creator(username))));
        let desired = rendering::render(&generator.slots, cx, id, bound, &trial).rendering.desired;
        desired.into_iter().find(|desired| desired.key == *key)
    };
    // A rule may also derive text from the name, as for a label, so the name is the text that renders the object again.
    let candidates = render_for(STAND_IN)?.texts_in_place_of(STAND_IN, &object);
    let mut candidates = candidates.into_iter().take(MAX_CANDIDATES);
    let username = candidates.find(|name| render_for(name).is_some_and(|desired| desired.is_within(&object)))?;
    Some(bound.rule.admission.as_ref()?.trim(&Admission::of_creator(username)))
}
