//! Watches on downstreams, by label, one for each kind that a rule generates or has generated.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    queue::Lane,
    rules::ItemId,
    slots::Slot,
    state::{Role, State},
};
use crate::{
    ambient::HashSet,
    api::{
        labels::DOWNSTREAM_SELECTOR,
        raw::Raw,
        resource::{ObjectKey, Resource},
        selection::Selection,
    },
    cluster::watch::Update,
    plan::Observed,
    policy::Operations,
};

/// Lets whoever deleted a downstream see it gone, and a policy or namespace deleted with it be seen too.
const RECREATE_AFTER: Duration = Duration::from_millis(500);

impl State {
    pub fn align_downstream_watches(&mut self) {
        let mut wanted: HashSet<Arc<Resource>> = self.rules().flat_map(|rule| &rule.binding.targets).cloned().collect();
        let recorded =
            self.policies.values().flat_map(|policy| policy.ledger.record.rules.values()).flat_map(|rule| &rule.kinds);
        wanted.extend(recorded.filter_map(|kind| self.kinds.catalog.current(kind)).cloned());

        let stopped: Vec<_> =
            self.slots.feeds.extract_if(|kind, _| !wanted.contains(kind)).map(|(kind, _)| kind).collect();
        for kind in stopped {
            for key in self.keys_of(&kind, |_| true) {
                self.slots.set_observed(&key, None);
                self.slots.get_or_add(&key).version = 0;
                self.queue_slot(&key, Lane::Bulk);
            }
        }
        for kind in wanted {
            self.slots.feeds.entry(kind.clone()).or_insert_with(|| {
                let selection = Selection::all(&kind).labelled(DOWNSTREAM_SELECTOR);
                self.link.feed(selection, move |state, update| state.on_downstream_update(&kind, update))
            });
        }
    }

    fn keys_of(&self, kind: &Resource, which: impl Fn(&Slot) -> bool) -> Vec<ObjectKey> {
        self.slots
            .iter()
            .filter(|(key, slot)| *key.resource == *kind && which(slot))
            .map(|(key, _)| key.clone())
            .collect()
    }

    fn on_downstream_update(&mut self, kind: &Arc<Resource>, update: Update) {
        let Some(feed) = self.slots.feeds.get_mut(kind) else { return };
        let (trust_changed, listing) = (feed.note(&update), feed.listing);
        self.readiness_stale |= trust_changed;
        match update {
            Update::Listing => {
                self.slots
                    .iter_mut()
                    .filter(|(key, _)| key.resource == *kind)
                    .for_each(|(_, slot)| slot.in_this_list = false);
            }
            Update::Seen(raw) => self.on_downstream(kind, &raw, true, listing),
            Update::Gone(raw) => self.on_downstream(kind, &raw, false, listing),
            Update::Listed => {
                for key in self.keys_of(kind, |slot| slot.observed.is_some() && !slot.in_this_list) {
                    self.downstream_gone(&key, u64::MAX);
                }
            }
            Update::Health(_) => {}
        }
        if trust_changed {
            // New rights, or a server that is back, are a reason to try again at once.
            let usable = self.slots.feeds.get(kind).is_some_and(|feed| feed.trouble().is_none());
            for key in self.keys_of(kind, |slot| !usable || slot.trouble.is_some()) {
                if usable {
                    self.slots.get_or_add(&key).cancel_backoff();
                }
                self.queue_slot(&key, Lane::Bulk);
            }
        }
    }

    fn on_downstream(&mut self, kind: &Arc<Resource>, raw: &Raw, present: bool, listing: bool) {
        let key = ObjectKey::new(kind, self.text(raw.namespace()), self.text(raw.name()));
        if let Some((own, slot)) = self.slots.entry_mut(&key) {
            // A list has the last word, even with lower versions, unless we wrote since it began: etcd may be restored.
            let overrules = listing && !slot.in_this_list && raw.version() < slot.version;
            let is_news = raw.version() > slot.version || raw.version() == 0 || (listing && slot.observed.is_none());
            if own.resource != *kind {
                return;
            }
            slot.in_this_list = true;
            if !is_news && !overrules {
                return;
            }
            slot.version = 0;
        }
        if !present {
            return self.downstream_gone(&key, raw.version());
        }
        if self.observe(&key, raw) {
            self.strike_from_journal(&key);
            self.slots.get_or_add(&key).cancel_backoff();
            self.queue_slot(&key, if listing { Lane::Bulk } else { Lane::Fresh });
        }
    }

    /// Records an object from a watch or a reply, and returns whether anything that matters changed.
    pub fn observe(&mut self, key: &ObjectKey, raw: &Raw) -> bool {
        let slot = self.slots.get_or_add(key);
        // The reply to a write and its watch event bring the same version.
        let is_known = slot.observed.as_ref().is_some_and(|known| known.version == raw.version() && known.version > 0);
        if raw.version() < slot.version || (is_known && slot.version > 0) {
            return false;
        }
        (slot.version, slot.in_this_list) = (raw.version(), true);
        let mut observed = Observed::read(raw, key, &self.seal);
        self.recognise(key, &mut observed);
        if let Some(owner) = &mut observed.owner {
            owner.rule = self.rule_ids.share(owner.rule.clone());
            owner.trigger_kind = self.trigger_kinds.share(owner.trigger_kind.clone());
            for text in [&mut owner.trigger_uid, &mut owner.trigger_namespace, &mut owner.trigger_name] {
                *text = self.names.share(text.clone());
            }
        }
        let same =
            self.slots.get(key).and_then(|slot| slot.observed.as_ref()).is_some_and(|old| old.is_like(&observed));
        let foreign_roll = observed.seed().is_some_and(|roll| {
            self.slots.get(key).is_none_or(|slot| slot.claims.iter().all(|claim| claim.roll.as_deref() != Some(roll)))
        });
        if foreign_roll {
            self.slots.forget_renderings();
        }
        self.slots.set_observed(key, Some(observed));
        self.note_execution(key);
        !same
    }

    /// `version` is the deletion's, or the greatest there is when a list showed it missing.
    fn downstream_gone(&mut self, key: &ObjectKey, version: u64) {
        self.strike_from_journal(key);
        self.note_execution_gone(key, version != u64::MAX);
        let old = self.slots.set_observed(key, None);
        let slot = self.slots.get_or_add(key);
        if version != u64::MAX {
            slot.version = version;
        }
        if old.is_some() && !slot.claims.is_empty() {
            let (trouble, soon) = (slot.trouble_mut(), Instant::now() + RECREATE_AFTER);
            (trouble.hold_until, trouble.retry_at) = (trouble.hold_until.max(Some(soon)), None);
        }
        self.queue_slot(key, Lane::Fresh);

        let owner = old.and_then(|old| old.owner).filter(|_| self.role == Role::Leader);
        let Some(owner) = owner.filter(|owner| self.rule(&owner.rule).is_some_and(|rule| !rule.rule.synchronize))
        else {
            return;
        };
        let id = ItemId { trigger: owner.trigger_uid, rule: owner.rule };
        // It must stay deleted after a restart, so the checkpoint has to cover the trigger as it is now.
        if self.may_be_replayed(&id) {
            self.save_progress(&id.rule.policy);
        }
        // The trigger changed after this deletion, and its watch was only quicker than this one.
        if let Some(item) = self.item_mut(&id).filter(|item| item.changed_at > version && !item.one_off) {
            item.operations |= Operations::UPDATE;
            self.queue_item(id, Lane::Fresh);
        }
    }
}
