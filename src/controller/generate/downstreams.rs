//! Watches on downstreams, by label, one for each kind that a rule generates or has generated.

use std::sync::Arc;

use super::{adoption, executions, generator::Generator, item::Changed, observation::observe};
use crate::{
    ambient::{HashMap, HashSet},
    api::{
        identity::Version,
        labels::{DOWNSTREAM_SELECTOR, STAMP},
        raw::Raw,
        resource::{ObjectKey, Resource},
        selection::Selection,
    },
    cluster::watch::Update,
    controller::{
        cache::{Watch, WatchId, Watcher},
        context::Context,
        ledger::recall,
        queue::Lane,
    },
    plan::{ItemId, Presence, Stamp},
    policy::Operations,
};

pub struct DownstreamWatches {
    watcher: Watcher,
    by_kind: HashMap<Arc<Resource>, Watch>,
}

impl DownstreamWatches {
    pub fn new(watcher: Watcher) -> Self {
        Self { watcher, by_kind: HashMap::default() }
    }

    pub fn get(&self, kind: &Resource) -> Option<&Watch> {
        self.by_kind.get(kind)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Watch> {
        self.by_kind.values()
    }

    /// Returns the kinds whose watch it has stopped.
    fn align(&mut self, wanted: HashSet<Arc<Resource>>) -> Vec<Arc<Resource>> {
        let stopped = self.by_kind.extract_if(|kind, _| !wanted.contains(kind)).map(|(kind, _)| kind).collect();
        wanted.iter().for_each(|kind| self.add(kind));
        stopped
    }

    fn add(&mut self, kind: &Arc<Resource>) {
        let (id, selection) = (WatchId::Downstreams(kind.clone()), Selection::all(kind).labelled(DOWNSTREAM_SELECTOR));
        self.by_kind.entry(kind.clone()).or_insert_with(|| self.watcher.watch(id, selection));
    }
}

pub fn add_watches(generator: &mut Generator, kinds: &[Arc<Resource>]) {
    kinds.iter().for_each(|kind| generator.watches.add(kind));
}

pub fn align_watches(generator: &mut Generator, cx: &Context) {
    let recorded = cx.ledgers.kinds().filter_map(|kind| cx.cache.kinds.catalog().current(kind));
    let wanted = cx.policies.rules().flat_map(|bound| &bound.binding.targets).chain(recorded).cloned().collect();
    let slots = &mut generator.slots;
    for kind in generator.watches.align(wanted) {
        for key in slots.keys_where(|key, _| key.resource == kind) {
            slots.set_observed(&key, None);
            slots.get_or_add(&key).forget_version();
            slots.push(&key, Lane::Bulk);
        }
    }
}

/// For when the ledgers have been read, and so it is known which objects were adopted.
pub fn take_the_lead(generator: &mut Generator, cx: &Context) {
    for key in generator.slots.keys_where(|_, _| true) {
        adoption::recognise_at(&mut generator.slots, &cx.ledgers, &key);
    }
    generator.slots.start_queueing();
}

/// Returns whether the update changes how far the watch can be trusted.
pub fn on_update(generator: &mut Generator, cx: &mut Context, kind: &Arc<Resource>, update: Update) -> bool {
    let Some(watch) = generator.watches.by_kind.get_mut(kind) else { return false };
    let has_new_trust = watch.note(&update);
    let (is_listing, is_usable) = (watch.is_listing(), watch.error().is_none());
    match update {
        Update::Listing => generator.slots.begin_list(kind),
        Update::Seen(raw) => {
            if let Some(key) = key_if_news(generator, cx, kind, &raw, is_listing)
                && observe(generator, cx, &key, &raw)
            {
                generator.slots.push_without_backoff(&key, if is_listing { Lane::Bulk } else { Lane::Fresh });
            }
        }
        Update::Gone(raw) => {
            if let Some(key) = key_if_news(generator, cx, kind, &raw, is_listing) {
                note_gone(generator, cx, &key, Some(raw.version()));
                // If we deleted it, its slot has just been made anew, and knows nothing of what to hide.
                if let Some((stamp, true)) =
                    raw.annotation(STAMP).and_then(|text| Stamp::read(text, &key, &cx.signing_key))
                {
                    generator.slots.hide(&key, stamp.hidden);
                }
            }
        }
        Update::Listed => generator.slots.unlisted(kind).iter().for_each(|key| note_gone(generator, cx, key, None)),
        Update::Health(_) => {}
    }
    let slots = &mut generator.slots;
    if has_new_trust && is_usable {
        // New rights, or a server that is back, are a reason to try again at once.
        for key in slots.keys_where(|key, slot| key.resource == *kind && slot.is_unusual()) {
            slots.push_without_backoff(&key, Lane::Bulk);
        }
    } else if has_new_trust {
        slots.keys_where(|key, _| key.resource == *kind).iter().for_each(|key| slots.push(key, Lane::Bulk));
    }
    has_new_trust
}

/// The object's key, unless we know a later state of it, or follow it at another API version.
fn key_if_news(
    generator: &mut Generator,
    cx: &mut Context,
    kind: &Arc<Resource>,
    raw: &Raw,
    is_listing: bool,
) -> Option<ObjectKey> {
    let (names, slots) = (&mut cx.cache.names, &mut generator.slots);
    let key = ObjectKey::new(kind, names.text(raw.namespace()), names.text(raw.name()));
    let Some(stored) = slots.stored_key(&key) else { return Some(key) };
    if stored.resource != *kind {
        return None;
    }
    let was_listed = slots.note_listed(&key);
    let slot = slots.get_mut(&key)?;
    let is_news =
        raw.version() > slot.version() || !raw.version().is_known() || (is_listing && slot.observed().is_none());
    // etcd may have been restored, so a list counts even with a lower version, unless we have written since it began.
    let overrules = is_listing && !was_listed && raw.version() < slot.version();
    (is_news || overrules).then(|| {
        slot.forget_version();
        key
    })
}

/// `deleted_at` is `None` where a list has only shown the object missing.
fn note_gone(generator: &mut Generator, cx: &mut Context, key: &ObjectKey, deleted_at: Option<Version>) {
    let slots = &mut generator.slots;
    executions::note_gone(slots.get_or_add(key), &mut cx.ledgers, deleted_at.is_some());
    let old = slots.set_observed(key, None);
    let slot = slots.get_or_add(key);
    if let Some(version) = deleted_at {
        slot.set_version(version);
    }
    if old.is_some() && !slot.claims().is_empty() {
        slot.pause_after_deletion();
    }
    let claimant = slot.claims().iter().find(|claim| claim.is_active()).map(|claim| claim.item.rule.clone());
    slots.push(key, Lane::Fresh);
    if let Some((rule, old)) = claimant.zip(old.as_ref())
        && cx.ledgers.get(&rule.policy).content().carried.has_any_of(&old.uid)
        && cx.cache.namespaces.presence(&key.namespace) == Presence::Live
    {
        adoption::announce_new_values(cx, &rule, key, &old.uid);
    }

    let Some(id) = old.and_then(|old| old.owner).map(|owner| ItemId::of_owner(&owner)) else { return };
    if !cx.leadership.leads() || cx.policies.rule(&id.rule).is_none_or(|bound| bound.rule.synchronize) {
        return;
    }
    // The object must stay deleted after a restart, so the checkpoint has to cover the trigger as it is now.
    if may_be_replayed(generator, cx, &id) {
        cx.ledgers.get_mut(&id.rule.policy).save_soon();
    }
    // The trigger may have changed after this deletion, with its watch only quicker than this one.
    if let Some(item) =
        generator.items.get_mut(&id).filter(|item| deleted_at.is_some() && item.changed_at() > deleted_at)
    {
        item.add_operations(Operations::UPDATE);
        generator.items.push(id, Changed::Nothing, Lane::Fresh);
    }
}

/// Whether a start from the stored ledger may run the rule for this trigger again.
fn may_be_replayed(generator: &Generator, cx: &Context, id: &ItemId) -> bool {
    let (Some(item), Some(bound), Some(entry)) =
        (generator.items.get(id), cx.policies.rule(&id.rule), cx.ledgers.rule(&id.rule))
    else {
        return false;
    };
    let (trigger, namespaces) = (item.trigger(), &cx.cache.namespaces);
    namespaces.presence(&trigger.key.namespace) != Presence::Terminating
        && (cx.ledgers.get(&id.rule.policy).has_unstored_progress()
            || recall::was_unmatched(entry, &id.trigger)
            || recall::for_generating(entry, &bound.rule, trigger, false, namespaces).operations != Operations::NONE)
}

/// For a downstream that a live list has found.
pub fn found(generator: &mut Generator, cx: &mut Context, key: &ObjectKey, raw: &Raw) {
    if observe(generator, cx, key, raw) {
        generator.slots.push(key, Lane::Bulk);
    }
}
