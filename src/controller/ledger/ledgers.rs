//! The ledgers of all policies, and which ConfigMap is whose.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    format::{Content, RuleEntry, Unreadable, key_of},
    policy_ledger::{Ledger, LedgerWrite},
    wave_progress::WaveProgress,
};
use crate::{
    api::{
        raw::Raw,
        resource::{ObjectKey, Resource, Text},
    },
    controller::queue::Alarm,
    policy::{Family, PolicyId, Problem, RuleId},
};

pub struct Ledgers {
    namespace: Text,
    by_policy: BTreeMap<PolicyId, Ledger>,
    /// By the name of the ConfigMap.
    policies: BTreeMap<Text, PolicyId>,
    /// Stands in for the ledger of a policy that has none.
    empty: Ledger,
    has_other_kinds: bool,
    /// Every policy whose ledger may be owed a write, so that the many settled ones need not be looked at.
    touched: BTreeSet<PolicyId>,
    /// Those of them whose ledger may be one that writes wait for.
    maybe_awaited: BTreeSet<PolicyId>,
    /// Every policy whose ledger holds a rule that has been deleted.
    retiring: BTreeSet<PolicyId>,
}

impl Ledgers {
    pub fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            by_policy: BTreeMap::new(),
            policies: BTreeMap::new(),
            empty: Ledger::default(),
            has_other_kinds: false,
            touched: BTreeSet::new(),
            maybe_awaited: BTreeSet::new(),
            retiring: BTreeSet::new(),
        }
    }

    pub fn get(&self, policy: &PolicyId) -> &Ledger {
        self.by_policy.get(policy).unwrap_or(&self.empty)
    }

    pub fn get_mut(&mut self, policy: &PolicyId) -> &mut Ledger {
        if !self.by_policy.contains_key(policy) {
            self.policies.insert(key_of(&self.namespace, policy).name, policy.clone());
        }
        self.touched.insert(policy.clone());
        self.maybe_awaited.insert(policy.clone());
        self.by_policy.entry(policy.clone()).or_default()
    }

    #[cfg(test)]
    pub fn iter(&self) -> impl Iterator<Item = (&PolicyId, &Ledger)> {
        self.by_policy.iter()
    }

    pub fn rule(&self, rule: &RuleId) -> Option<&RuleEntry> {
        self.get(&rule.policy).content().rules.get(&rule.name).map(Box::as_ref)
    }

    pub fn waves(&self, policy: &PolicyId) -> Option<&WaveProgress> {
        self.get(policy).content().waves.as_deref()
    }

    pub fn is_any_being_stored(&self) -> bool {
        self.maybe_awaited.iter().any(|policy| self.get(policy).is_being_stored())
    }

    /// Keeps [`Self::is_any_being_stored`] from looking at the same stored ledgers again and again.
    pub fn skip_stored(&mut self) {
        while self.maybe_awaited.first().is_some_and(|policy| !self.get(policy).is_being_stored()) {
            self.maybe_awaited.pop_first();
        }
    }

    /// The policies whose ledgers are to be written now.
    pub fn due(&mut self, is_stopping: bool, alarm: &mut Alarm) -> Vec<PolicyId> {
        self.touched.retain(|policy| self.by_policy.get(policy).is_some_and(Ledger::has_news));
        // What is stored only at a stop does not keep a ledger among the touched ones.
        let candidates: Vec<&PolicyId> =
            if is_stopping { self.by_policy.keys().collect() } else { self.touched.iter().collect() };
        candidates.into_iter().filter(|policy| self.get(policy).is_due(is_stopping, alarm)).cloned().collect()
    }

    pub fn retiring(&self) -> impl Iterator<Item = (&PolicyId, &Ledger)> {
        self.retiring.iter().map(|policy| (policy, self.get(policy)))
    }

    pub fn set_retiring(&mut self, policy: &PolicyId, is_retiring: bool) {
        if is_retiring {
            self.retiring.insert(policy.clone());
        } else {
            self.retiring.remove(policy);
        }
    }

    /// Every kind that some rule has generated.
    pub fn kinds(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.by_policy.values().flat_map(|ledger| ledger.content().rules.values()).flat_map(|entry| &entry.kinds)
    }

    /// Notes a kind that an expression named, so that it is watched, and searched when the rule goes.
    pub fn add_kind(&mut self, rule: &RuleId, kind: &Arc<Resource>) {
        self.has_other_kinds |= self.get_mut(&rule.policy).add_kind(&rule.name, kind);
    }

    pub fn forget_rule(&mut self, rule: &RuleId) {
        self.get_mut(&rule.policy).forget_rule(&rule.name);
        self.has_other_kinds = true;
    }

    /// Whether [`Self::kinds`] may have changed since the last call, other than by an edit to a policy.
    pub fn take_change_of_kinds(&mut self) -> bool {
        std::mem::take(&mut self.has_other_kinds)
    }

    /// Reads what the last leader stored. Returns the policy that the ConfigMap is of, if it is a ledger.
    pub fn load(&mut self, key: &ObjectKey, raw: &Raw) -> Option<PolicyId> {
        match Content::from_config_map(&raw.parse(&key.resource).unwrap_or_default()) {
            Ok(content) if key_of(&key.namespace, &content.policy) == *key => {
                let policy = content.policy.clone();
                self.get_mut(&policy).load(content, raw);
                Some(policy)
            }
            Err(Unreadable::Newer(reference)) => {
                let mut candidates = Family::ALL.into_iter().map(|family| PolicyId::from_reference(family, &reference));
                let policy = candidates.find(|policy| key_of(&key.namespace, policy) == *key)?;
                let message = format!("{key} was written by a later release: upgrade again, or delete it");
                self.get_mut(&policy).set_unreadable(Problem::at("", message));
                Some(policy)
            }
            Ok(_) | Err(Unreadable::Damaged) => {
                tracing::warn!("{key} is not a readable ledger, and is ignored");
                None
            }
        }
    }

    /// While we lead, the ledger in memory is the newer one. A ConfigMap that someone else has changed is overwritten.
    pub fn note_seen(&mut self, key: &ObjectKey, raw: &Raw) {
        if let Some(policy) = self.policies.get(&key.name).cloned() {
            self.get_mut(&policy).note_seen(raw);
        }
    }

    /// Returns the policy, if the ConfigMap has kept it from running.
    pub fn note_gone(&mut self, key: &ObjectKey) -> Option<PolicyId> {
        let policy = self.policies.get(&key.name)?.clone();
        self.get_mut(&policy).note_gone().then_some(policy)
    }

    pub fn begin_write(&mut self, policy: &PolicyId) -> LedgerWrite {
        let key = key_of(&self.namespace, policy);
        self.get_mut(policy).begin_write(policy, key)
    }

    pub fn retain(&mut self, exists: impl Fn(&PolicyId) -> bool) {
        self.by_policy.retain(|policy, _| exists(policy));
        self.policies.retain(|_, policy| exists(policy));
        self.retiring.retain(&exists);
    }

    pub fn sweep(&mut self) {
        self.by_policy.values_mut().for_each(Ledger::sweep);
    }
}
