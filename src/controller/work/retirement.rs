//! Drops a deleted rule from its ledger once nothing of it is left to clean up.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::state::Work;
use crate::{
    api::{
        labels,
        raw::Raw,
        resource::{ObjectKey, Resource},
        selection::Selection,
    },
    cluster::ApiError,
    controller::{cache::Watch, context::Context, generate, ledger::RuleEntry, queue::Alarm},
    policy::{PolicyId, RuleId},
};

/// Long enough for a role to be aggregated. After it, what we may not list is left where it is.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);

/// The live lists that would show a downstream which no watch has shown yet, such as one whose reply was lost.
pub struct Search {
    pub rule: RuleId,
    pub selections: Vec<Selection>,
}

/// For when a policy's rules, or those in its ledger, have changed.
pub(super) fn note_deleted_rules(cx: &mut Context, policy: &PolicyId) {
    let mut recorded = cx.ledgers.get(policy).content().rules.keys();
    let has_deleted_rules = recorded.any(|name| !cx.policies.may_have_rule(policy, name));
    cx.ledgers.set_retiring(policy, has_deleted_rules);
}

/// One for each deleted rule for which the caches show nothing left to do.
pub fn searches_due(work: &Work, cx: &Context, alarm: &mut Alarm) -> Vec<Search> {
    let ledgers = cx.ledgers.retiring().filter(|(_, ledger)| ledger.may_search(alarm));
    let rules = ledgers.flat_map(|(policy, ledger)| {
        ledger.content().rules.keys().map(|name| RuleId { policy: policy.clone(), name: name.clone() })
    });
    let rules = rules.collect();
    let search = |rule: RuleId| Some(Search { selections: selections(work, cx, &rule, cx.ledgers.rule(&rule)?), rule });
    looking_cleaned_up(work, cx, rules, alarm).into_iter().filter_map(search).collect()
}

/// Records what a search has found. Each such object gets a turn. Returns whether the search succeeded.
pub fn note_found(work: &mut Work, cx: &mut Context, search: &Search, found: Result<Vec<Vec<Raw>>, ApiError>) -> bool {
    cx.ledgers.get_mut(&search.rule.policy).note_searched(found.is_ok());
    let found = match found {
        Ok(found) => found,
        Err(error) => {
            tracing::warn!(rule = %search.rule, %error, "cannot look for the rule's last downstreams");
            return false;
        }
    };
    for (selection, objects) in search.selections.iter().zip(found) {
        for raw in objects {
            let key = ObjectKey::new(&selection.resource, raw.namespace(), raw.name());
            generate::downstreams::found(&mut work.generator, cx, &key, &raw);
        }
    }
    true
}

/// For after a search that succeeded.
pub fn retire_if_cleaned_up(work: &Work, cx: &mut Context, rule: &RuleId) {
    if !looking_cleaned_up(work, cx, [rule.clone()].into(), &mut Alarm::default()).is_empty() {
        cx.ledgers.forget_rule(rule);
        note_deleted_rules(cx, &rule.policy);
    }
}

/// The kinds in which a deleted rule may have something to delete.
fn kinds_to_search<'a>(cx: &'a Context, entry: &'a RuleEntry) -> impl Iterator<Item = &'a Arc<Resource>> {
    let deletes = entry.synchronize && entry.orphan != Some(true);
    let recorded = deletes.then_some(&entry.kinds).into_iter().flatten();
    recorded.filter_map(|kind| cx.cache.kinds.catalog().current(kind))
}

/// Those of the rules that are deleted, and of which the caches show nothing left. It takes one pass over the slots.
fn looking_cleaned_up(work: &Work, cx: &Context, mut rules: BTreeSet<RuleId>, alarm: &mut Alarm) -> BTreeSet<RuleId> {
    let (generator, slots) = (&work.generator, work.generator.slots());
    let mut is_searched = |kind: &Arc<Resource>| {
        let watch = generator.watches().get(kind);
        watch.is_some_and(|watch| {
            watch.is_synced() || watch.denied_since().is_some_and(|since| alarm.has_come(since + GIVE_UP_AFTER))
        })
    };
    rules.retain(|rule| {
        !cx.policies.may_have_rule(&rule.policy, &rule.name)
            && cx.ledgers.rule(rule).is_some_and(|entry| kinds_to_search(cx, entry).all(&mut is_searched))
    });
    for (key, slot) in slots.iter() {
        if rules.is_empty() {
            break;
        }
        // A write that is under way, and that nothing claims any more, may be that of any rule which reaches it.
        if !slot.has_active_claim() && slots.queue().is_running(key) {
            rules.retain(|rule| rule.policy.is_namespaced() && rule.policy.namespace != key.namespace);
        } else if let Some((_, owner)) = slot.removable()
            && rules.contains(&*owner.rule)
            && generate::awaits_clean_up(generator, cx, key, slot)
        {
            rules.remove(&*owner.rule);
        }
    }
    rules
}

fn selections(work: &Work, cx: &Context, rule: &RuleId, entry: &RuleEntry) -> Vec<Selection> {
    let mut terms = vec![format!("{}={}", labels::POLICY_NAME, rule.policy.name)];
    if rule.policy.family.is_classic() {
        terms.push(format!("{}={}", labels::POLICY_NAMESPACE, rule.policy.namespace));
        terms.push(format!("{}={}", labels::RULE_NAME, rule.name));
    } else {
        terms.push(format!("!{}", labels::RULE_NAME));
    }
    // Clones stay unless the policy says otherwise.
    if entry.orphan.is_none() {
        terms.push(format!("!{}", labels::SOURCE_UID));
    }
    let listable =
        kinds_to_search(cx, entry).filter(|kind| work.generator.watches().get(kind).is_some_and(Watch::is_synced));
    listable.map(|kind| Selection::all(kind).within(rule.policy.namespace.clone()).labelled(terms.join(","))).collect()
}
