//! The items that may concern an object although they have no claim on it: those that fail, and those that patch.

use crate::{
    api::resource::ObjectKey,
    controller::{engine::Engine, policies::BoundRule},
    plan::ItemId,
    policy::{self, Purpose},
};

/// For each rule. Each costs a read and an evaluation.
const MAX_TRIGGERS: usize = 50;

/// The items that could not be evaluated or lack a source, of the rules that may make such an object.
pub fn failing(engine: &Engine, key: &ObjectKey) -> Vec<Vec<(ItemId, ObjectKey)>> {
    let (failures, items) = (&engine.cx.reports.failures, engine.work.generator.items());
    let rules = engine.cx.policies.rules().filter(|bound| !bound.rule.patches() && bound.may_make(&key.resource));
    let of_rule = |bound: &BoundRule| {
        let may_want_it = |id: &ItemId| {
            items.has_verdict(id) == Some(true)
                || items.undecided(bound.id()).is_none_or(|undecided| undecided.might_want_by(&id.trigger, key))
        };
        nearest(engine, bound, key, |id| failures.message(id, None).is_some() && may_want_it(id))
    };
    rules.map(of_rule).collect()
}

/// The items of the rules that may patch such an object.
pub fn patching(engine: &Engine, key: &ObjectKey) -> Vec<Vec<(ItemId, ObjectKey)>> {
    let may_patch_it = |bound: &&BoundRule| {
        let rights = policy::rights(&bound.rule, engine.cx.cache.kinds.catalog(), &bound.scope);
        let mut targets = rights.needs.iter().filter(|need| need.purpose == Purpose::Target);
        rights.writes_unnamed_kinds || targets.any(|need| need.resource.is(&key.resource.group, &key.resource.kind))
    };
    let rules = engine.cx.policies.rules_reaching(&key.namespace).filter(|bound| bound.rule.patches());
    rules.filter(may_patch_it).map(|bound| nearest(engine, bound, key, |_| true)).collect()
}

/// Each with its trigger. The object itself comes first, and then its namespace and what is in that.
fn nearest(
    Engine { work, .. }: &Engine,
    bound: &BoundRule,
    key: &ObjectKey,
    which: impl Fn(&ItemId) -> bool,
) -> Vec<(ItemId, ObjectKey)> {
    let items = work.items_of(bound.id()).filter(|item| !item.is_one_off && which(&item.id));
    let mut items: Vec<_> = items.map(|item| (item.id, item.trigger.key.clone())).collect();
    items.sort_by_cached_key(|(_, trigger)| {
        let place = if trigger.resource.is_namespace() { &trigger.name } else { &trigger.namespace };
        (trigger != key, *place != key.namespace, trigger.name != key.name, trigger.clone())
    });
    items.truncate(MAX_TRIGGERS);
    items
}
