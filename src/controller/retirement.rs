//! Drops a deleted rule from its ledger once nothing of it is left to clean up.

use std::{sync::Arc, time::Duration};

use super::{
    ledger_format::RuleRecord,
    namespaces::Presence,
    pace::TICK,
    queue::Lane,
    slots::{Slot, Turn},
    state::{Role, Shared, State},
};
use crate::{
    api::{
        labels,
        raw::Raw,
        resource::{ObjectKey, Resource},
        selection::Selection,
    },
    cluster::ApiError,
    policy::RuleId,
};

/// Long enough for a role to be aggregated. After it, what we may not list is left where it is.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
const MOST_STRAGGLERS: usize = 100;

pub async fn retire(shared: Arc<Shared>) {
    loop {
        let finished = shared.state.lock().rules_to_retire();
        for (rule, selections) in finished {
            // A create whose reply was lost may not have reached the watch yet.
            let lists = selections.iter().map(|selection| shared.client.list(selection, MOST_STRAGGLERS));
            let found = futures::future::try_join_all(lists).await;
            shared.state.lock().retire_rule(&rule, &selections, found);
            shared.signals.work.notify_one();
        }
        tokio::time::sleep(TICK).await;
    }
}

impl State {
    /// Each with the live reads that would show a straggler.
    fn rules_to_retire(&mut self) -> Vec<(RuleId, Vec<Selection>)> {
        self.catch_up();
        if self.role != Role::Leader {
            return Vec::new();
        }
        self.policies.retain(|_, policy| policy.live.is_some() || !policy.ledger.is_empty());
        let mut finished = Vec::new();
        for (id, policy) in self.policies.iter().filter(|(_, policy)| policy.retirement_pace.allows(Duration::ZERO)) {
            for name in policy.ledger.record.rules.keys() {
                let rule = RuleId { policy: id.clone(), name: name.clone() };
                if let Some(record) = self.cleaned_up(&rule) {
                    let selections = self.stragglers(&rule, record);
                    finished.push((rule, selections));
                }
            }
        }
        finished
    }

    fn served_kinds<'a>(&'a self, record: &'a RuleRecord) -> impl Iterator<Item = &'a Arc<Resource>> {
        let deletes = record.synchronize && record.orphan != Some(true);
        record.kinds.iter().filter(move |_| deletes).filter_map(|kind| self.kinds.catalog.current(kind))
    }

    /// The record of a deleted rule, if the caches show nothing left to do for it.
    fn cleaned_up(&self, rule: &RuleId) -> Option<&RuleRecord> {
        let policy = self.policies.get(&rule.policy).filter(|policy| !policy.may_have_rule(&rule.name))?;
        let record = policy.ledger.record.rules.get(&rule.name)?;
        let is_searched = |kind: &Arc<Resource>| {
            let feed = self.slots.feeds.get(kind);
            feed.is_some_and(|feed| feed.synced || (feed.is_denied() && feed.health_since.elapsed() > GIVE_UP_AFTER))
        };
        let unfinished = |(key, slot): (&ObjectKey, &Slot)| {
            let observed = slot.observed.as_ref().filter(|observed| !observed.terminating);
            let owner = observed.and_then(|observed| observed.proven_owner()).filter(|owner| *owner.rule == *rule);
            // A create that is under way may be this rule's.
            (matches!(slot.turn, Turn::Running(_)) && slot.claims.is_empty() && observed.is_none())
                || owner.is_some_and(|owner| {
                    self.namespaces.presence(&key.namespace) == Presence::Live && self.awaits_clean_up(key, slot, owner)
                })
        };
        (self.served_kinds(record).all(is_searched) && !self.slots.iter().any(unfinished)).then_some(record)
    }

    fn stragglers(&self, rule: &RuleId, record: &RuleRecord) -> Vec<Selection> {
        let mut terms = vec![format!("{}={}", labels::POLICY_NAME, rule.policy.name)];
        if rule.policy.family.is_classic() {
            terms.push(format!("{}={}", labels::POLICY_NAMESPACE, rule.policy.namespace));
            terms.push(format!("{}={}", labels::RULE_NAME, rule.name));
        } else {
            terms.push(format!("!{}", labels::RULE_NAME));
        }
        terms.extend(record.orphan.is_none().then(|| format!("!{}", labels::SOURCE_UID)));
        let listable = self.served_kinds(record).filter(|kind| self.slots.feeds.get(*kind).is_some_and(|f| f.synced));
        listable
            .map(|kind| Selection::all(kind).within(rule.policy.namespace.clone()).labelled(terms.join(",")))
            .collect()
    }

    fn retire_rule(&mut self, rule: &RuleId, selections: &[Selection], found: Result<Vec<Vec<Raw>>, ApiError>) {
        if let Some(policy) = self.policies.get_mut(&rule.policy) {
            policy.retirement_pace.note(found.is_ok());
        }
        let found = match found {
            Ok(found) => found,
            Err(error) => return tracing::warn!(%rule, %error, "cannot look for the rule's last downstreams"),
        };
        for (selection, objects) in selections.iter().zip(found) {
            for raw in objects {
                let key = ObjectKey::new(&selection.resource, raw.namespace(), raw.name());
                if self.observe(&key, &raw) {
                    self.queue_slot(&key, Lane::Bulk);
                }
            }
        }
        self.catch_up();
        if self.cleaned_up(rule).is_some() {
            if let Some(policy) = self.policies.get_mut(&rule.policy) {
                policy.ledger.forget_rule(&rule.name);
            }
            self.watches_stale = true;
        }
    }
}
