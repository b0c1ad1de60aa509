//! One rule that patches, together with one trigger that it could match.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    ambient::HashMap,
    api::identity::{Uid, Version},
    controller::{
        cache::{OneOff, Trigger},
        ledger::Eligibility,
    },
    plan::ItemId,
    policy::RuleId,
};

pub enum PatchItem {
    Watched(Watched),
    OneOff(OneOff),
}

pub struct Watched {
    pub trigger: Arc<Trigger>,
    /// The version of the last change that we saw happen.
    pub changed_at: Option<Version>,
    pub eligibility: Eligibility,
    /// The version of the namespace by whose labels its eligibility was decided.
    pub namespace_version: Version,
}

impl PatchItem {
    pub fn trigger(&self) -> &Arc<Trigger> {
        match self {
            Self::Watched(Watched { trigger, .. }) | Self::OneOff(OneOff { trigger, .. }) => trigger,
        }
    }

    pub fn as_watched(&self) -> Option<&Watched> {
        if let Self::Watched(watched) = self { Some(watched) } else { None }
    }

    pub fn as_one_off(&self) -> Option<&OneOff> {
        if let Self::OneOff(one_off) = self { Some(one_off) } else { None }
    }
}

#[derive(Default)]
pub struct PatchItems(BTreeMap<Arc<RuleId>, OfRule>);

#[derive(Default)]
struct OfRule {
    items: HashMap<Uid, PatchItem>,
    one_offs: usize,
}

impl PatchItems {
    pub fn get(&self, id: &ItemId) -> Option<&PatchItem> {
        self.0.get(&id.rule)?.items.get(&id.trigger)
    }

    pub fn of_rule(&self, rule: &RuleId) -> impl Iterator<Item = (&Uid, &PatchItem)> + use<'_> {
        self.0.get(rule).into_iter().flat_map(|of_rule| &of_rule.items)
    }

    pub fn one_offs(&self, rule: &RuleId) -> usize {
        self.0.get(rule).map_or(0, |of_rule| of_rule.one_offs)
    }

    pub(super) fn watched_mut(&mut self, id: &ItemId) -> Option<&mut Watched> {
        let item = self.0.get_mut(&id.rule)?.items.get_mut(&id.trigger)?;
        if let PatchItem::Watched(watched) = item { Some(watched) } else { None }
    }

    /// An item that is there already stays.
    pub(super) fn add(&mut self, id: &ItemId, new: impl FnOnce() -> PatchItem) {
        let OfRule { items, one_offs } = self.0.entry(id.rule.clone()).or_default();
        items.entry(id.trigger.clone()).or_insert_with(|| {
            let item = new();
            *one_offs += usize::from(item.as_one_off().is_some());
            item
        });
    }

    pub(super) fn remove(&mut self, id: &ItemId) -> Option<PatchItem> {
        let of_rule = self.0.get_mut(&id.rule)?;
        let item = of_rule.items.remove(&id.trigger)?;
        of_rule.one_offs -= usize::from(item.as_one_off().is_some());
        if of_rule.items.is_empty() {
            self.0.remove(&id.rule);
        }
        Some(item)
    }

    /// A trigger that an edit makes match has not changed, and neither has its namespace, so it is owed no run.
    pub(super) fn forget_matches(&mut self, rule: &RuleId) {
        for item in self.0.get_mut(rule).into_iter().flat_map(|of_rule| of_rule.items.values_mut()) {
            if let PatchItem::Watched(watched) = item {
                watched.eligibility.forget_decision();
            }
        }
    }
}
