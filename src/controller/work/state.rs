//! The two halves of the work, and the questions about an item that either can answer.

use std::sync::Arc;

use crate::{
    controller::{
        cache::{OneOff, Trigger, Watcher},
        context::Context,
        generate::{
            Generator,
            stage::{self, Part, Stage},
        },
        mutate::Mutator,
    },
    plan::ItemId,
    policy::RuleId,
};

pub struct Work {
    pub generator: Generator,
    pub mutator: Mutator,
}

/// What both sorts of item have.
pub struct ItemView<'a> {
    pub id: ItemId,
    pub trigger: &'a Arc<Trigger>,
    pub is_one_off: bool,
    /// We have seen its trigger change under the rule.
    pub has_seen_a_change: bool,
}

impl Work {
    pub fn new(watcher: Watcher) -> Self {
        Self { generator: Generator::new(watcher), mutator: Mutator::default() }
    }

    pub fn item(&self, id: &ItemId) -> Option<ItemView<'_>> {
        let (trigger, is_one_off, changed_at) = if let Some(item) = self.generator.items().get(id) {
            (item.trigger(), item.is_one_off(), item.changed_at())
        } else {
            let item = self.mutator.items().get(id)?;
            (item.trigger(), item.as_one_off().is_some(), item.as_watched().and_then(|watched| watched.changed_at))
        };
        Some(ItemView { id: id.clone(), trigger, is_one_off, has_seen_a_change: changed_at.is_some() })
    }

    pub fn items_of<'a>(&'a self, rule: &'a Arc<RuleId>) -> impl Iterator<Item = ItemView<'a>> {
        let view = |uid, trigger, is_one_off, has_seen_a_change| ItemView {
            id: ItemId::new(rule, uid),
            trigger,
            is_one_off,
            has_seen_a_change,
        };
        let generating = self
            .generator
            .items()
            .of_rule(rule)
            .map(move |(uid, item)| view(uid, item.trigger(), item.is_one_off(), item.changed_at().is_some()));
        let patching = self.mutator.items().of_rule(rule).map(move |(uid, item)| {
            let watched = item.as_watched();
            view(uid, item.trigger(), watched.is_none(), watched.is_some_and(|watched| watched.changed_at.is_some()))
        });
        generating.chain(patching)
    }

    pub fn one_offs_of<'a>(&'a self, rule: &'a Arc<RuleId>) -> impl Iterator<Item = ItemView<'a>> {
        self.items_of(rule).filter(|item| item.is_one_off).take(self.count_one_offs(rule))
    }

    pub fn one_off(&self, id: &ItemId) -> Option<OneOff> {
        match self.generator.items().get(id) {
            Some(item) => item.as_one_off(),
            None => self.mutator.items().get(id)?.as_one_off().cloned(),
        }
    }

    pub fn count_one_offs(&self, rule: &RuleId) -> usize {
        self.generator.items().one_offs(rule) + self.mutator.items().one_offs(rule)
    }

    /// Whether something is still to happen for an item without anything else changing.
    pub fn is_working_on(&self, id: &ItemId) -> bool {
        self.generator.is_working_on(id) || self.mutator.is_working_on(id)
    }

    pub fn has_running_turns(&self) -> bool {
        self.generator.slots().queue().running() + self.mutator.queue().running() > 0
    }

    pub fn stage(&self, cx: &Context, part: Part<'_>) -> Stage {
        stage::stage(&self.generator, cx, part, !self.mutator.queue().is_idle())
    }

    pub fn is_settled(&self, cx: &Context) -> bool {
        cx.leadership.leads() && self.stage(cx, Part::All) == Stage::Settled
    }
}
