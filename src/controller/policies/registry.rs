//! Every policy that exists, or that has something left to clean up.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    bound_rule::BoundRule,
    edit::{Edit, NewRule},
    live::{Controls, LivePolicy},
};
use crate::{
    api::{raw::Raw, resource::Text, selection::Selection},
    controller::cache::Configuration,
    policy::{self, Catalog, CleanUp, Family, Policy, PolicyId, Problem, Rule, RuleId, Scope, Tenancy, Waves},
};

pub struct Policies {
    by_id: BTreeMap<PolicyId, Entry>,
    /// Their rules have to be bound anew. They are collected, so that a burst of changes costs one pass.
    stale: BTreeSet<PolicyId>,
    tenancy: Tenancy,
}

#[derive(Default)]
struct Entry {
    live: Option<LivePolicy>,
    /// Why none of its rules runs.
    invalid: Option<Problem>,
    /// Boxed, because a map sets aside room for eleven, and most policies have one.
    rules: BTreeMap<Text, Box<BoundRule>>,
}

impl Entry {
    fn rules(&self) -> impl Iterator<Item = &BoundRule> + Clone {
        self.rules.values().map(Box::as_ref)
    }
}

/// What a watch event on a policy calls for.
#[derive(Default)]
pub struct PolicyChange {
    /// `created` or `updated`, if it was compiled anew.
    pub loaded: Option<&'static str>,
    /// What its rules say about clean-up, if that may have changed.
    pub clean_up: Option<Vec<(Text, CleanUp)>>,
    pub asks_for_retry: bool,
}

/// The rules that a policy has now, or why it has none.
pub type Bindings = Result<Vec<NewRule>, Problem>;

impl Policies {
    pub fn new(tenancy: Tenancy) -> Self {
        Self { by_id: BTreeMap::new(), stale: BTreeSet::new(), tenancy }
    }

    pub fn ids(&self) -> impl Iterator<Item = &PolicyId> {
        self.by_id.keys()
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn contains(&self, id: &PolicyId) -> bool {
        self.by_id.contains_key(id)
    }

    pub fn live(&self, id: &PolicyId) -> Option<&LivePolicy> {
        self.by_id.get(id)?.live.as_ref()
    }

    pub fn all_live(&self) -> impl Iterator<Item = (&PolicyId, &LivePolicy)> {
        self.by_id.iter().filter_map(|(id, entry)| Some((id, entry.live.as_ref()?)))
    }

    pub fn invalid(&self, id: &PolicyId) -> Option<&Problem> {
        self.by_id.get(id)?.invalid.as_ref()
    }

    pub fn rule(&self, id: &RuleId) -> Option<&BoundRule> {
        self.by_id.get(&id.policy)?.rules.get(&id.name).map(Box::as_ref)
    }

    pub fn rules(&self) -> impl Iterator<Item = &BoundRule> {
        self.by_id.values().flat_map(Entry::rules)
    }

    pub fn rules_of(&self, id: &PolicyId) -> impl Iterator<Item = &BoundRule> + Clone + use<'_> {
        self.by_id.get(id).into_iter().flat_map(Entry::rules)
    }

    /// The rules of the cluster-wide policies, and of the policies in a namespace.
    pub fn rules_reaching<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a BoundRule> {
        let homes = [""].into_iter().chain((!namespace.is_empty()).then_some(namespace));
        let entries = homes.flat_map(|home| {
            // Ids are in order of namespace.
            let from = self.by_id.range(PolicyId::new(Family::Classic, home, "")..);
            from.take_while(move |(id, _)| *id.namespace == *home)
        });
        entries.flat_map(|(_, entry)| entry.rules())
    }

    pub fn has_rules(&self, id: &PolicyId) -> bool {
        self.rules_of(id).next().is_some()
    }

    /// Whether a rule of this name is in the policy, or may be because the policy cannot be read.
    pub fn may_have_rule(&self, id: &PolicyId, name: &str) -> bool {
        let Some(entry) = self.by_id.get(id) else { return false };
        let compiled = entry.live.as_ref().and_then(|live| live.compiled.as_ref().ok());
        entry.invalid.is_some()
            || entry.rules.contains_key(name)
            || compiled.is_some_and(|policy| policy.rules.iter().any(|rule| *rule.id.name == *name))
    }

    pub fn is_running(&self, id: &PolicyId) -> bool {
        self.by_id.get(id).is_some_and(|entry| entry.invalid.is_none() && entry.rules().all(BoundRule::is_running))
    }

    pub fn is_suspended(&self, id: &PolicyId) -> bool {
        self.live(id).is_some_and(|live| live.controls.is_suspended)
    }

    pub fn waves(&self, id: &PolicyId) -> Option<&Arc<Waves>> {
        self.live(id)?.compiled.as_ref().ok()?.waves.as_ref()
    }

    pub fn patches(&self, id: &RuleId) -> bool {
        self.rule(id).is_some_and(|bound| bound.rule.patches())
    }

    pub fn only_patches(&self, id: &PolicyId) -> bool {
        self.has_rules(id) && self.rules_of(id).all(|bound| bound.rule.patches())
    }

    pub fn needs_admission(&self, id: &PolicyId) -> bool {
        self.rules_of(id).any(|bound| bound.rule.admission.is_some())
    }

    /// `None` if the policy is gone or cannot be read, so that it does not say whom it acts as.
    pub fn scope_of(&self, id: &PolicyId) -> Option<Scope> {
        let policy = self.live(id)?.compiled.as_ref().ok()?;
        Some(self.tenancy.scope_of(id, policy.account.as_ref()))
    }

    pub fn note_seen(&mut self, id: &PolicyId, raw: &Raw) -> PolicyChange {
        let object =
            raw.parse(&id.key().resource).map_err(|error| Problem::at("", format!("cannot read the policy: {error}")));
        let clean_up = object.as_ref().map(policy::clean_up_settings).unwrap_or_default();
        let (controls, entry) = (Controls::of(raw), self.by_id.entry(id.clone()).or_default());
        let asks_for_retry = entry.live.as_ref().is_some_and(|old| controls.ask_for_retry(&old.controls));
        let mut change = PolicyChange { asks_for_retry, ..PolicyChange::default() };
        let is_stale = match &mut entry.live {
            Some(live) if live.would_compile_the_same(raw, &controls) => {
                live.note_status(raw);
                let old = std::mem::replace(&mut live.controls, controls);
                old.deletes_stateful != live.controls.deletes_stateful
            }
            live => {
                tracing::info!(policy = %id, generation = raw.generation(), "policy loaded");
                change.loaded = Some(if live.is_some() { "updated" } else { "created" });
                *live = Some(LivePolicy::compile(raw, object, controls));
                true
            }
        };
        if is_stale {
            change.clean_up = Some(clean_up);
            self.mark_stale(id);
        }
        change
    }

    pub fn note_deleted(&mut self, id: &PolicyId) {
        tracing::info!(policy = %id, "policy deleted");
        if let Some(entry) = self.by_id.get_mut(id) {
            entry.live = None;
            self.mark_stale(id);
        }
    }

    pub fn note_status(&mut self, id: &PolicyId, raw: &Raw) {
        if let Some(live) = self.by_id.get_mut(id).and_then(|entry| entry.live.as_mut()) {
            live.note_status(raw);
        }
    }

    /// For a policy of which a ledger tells, and which may have been deleted while we were down.
    pub fn note_recorded(&mut self, id: &PolicyId) {
        self.by_id.entry(id.clone()).or_default();
    }

    /// Forgets the deleted policies that have nothing left to clean up, and returns them.
    pub fn forget_deleted(&mut self, is_cleaned_up: impl Fn(&PolicyId) -> bool) -> Vec<PolicyId> {
        let is_over =
            |id: &PolicyId, entry: &mut Entry| entry.live.is_none() && entry.rules.is_empty() && is_cleaned_up(id);
        self.by_id.extract_if(.., is_over).map(|(id, _)| id).collect()
    }

    pub fn mark_stale(&mut self, id: &PolicyId) {
        self.stale.insert(id.clone());
    }

    pub fn mark_stale_where(&mut self, which: impl Fn(&PolicyId) -> bool) {
        self.stale.extend(self.by_id.keys().filter(|id| which(id)).cloned());
    }

    pub fn has_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    pub fn pop_stale(&mut self) -> Option<PolicyId> {
        self.stale.pop_first()
    }

    /// Without a source of admission requests, the rules that need them are left out.
    pub fn bind(&self, id: &PolicyId, catalog: &Catalog, sees_admission: bool) -> Bindings {
        let Some(live) = self.live(id) else { return Ok(Vec::new()) };
        self.bind_rules(id, live.compiled.as_ref().map_err(Clone::clone)?, catalog, sees_admission)
    }

    /// The same for any revision of the policy. Each has the scope that the policy has now.
    pub fn bind_rules(&self, id: &PolicyId, policy: &Policy, catalog: &Catalog, sees_admission: bool) -> Bindings {
        let Some(scope) = self.scope_of(id) else { return Ok(Vec::new()) };
        let bind = |rule: &Arc<Rule>| {
            let binding = policy::bind(rule, catalog, &scope).map_err(|problem| problem.in_rule(&rule.id.name))?;
            Ok(NewRule { rule: rule.clone(), binding, edit: Edit::None })
        };
        policy.rules.iter().filter(|rule| rule.admission.is_none() || sees_admission).map(bind).collect()
    }

    pub fn remove_rule(&mut self, id: &RuleId) {
        if let Some(entry) = self.by_id.get_mut(&id.policy) {
            entry.rules.remove(&id.name);
        }
    }

    /// Adds and revises a policy's rules. Returns whether a new or edited one names a kind that is not known.
    pub fn set_rules(&mut self, id: &PolicyId, bindings: Bindings, configuration: &Configuration) -> bool {
        let scope = self.scope_of(id);
        let Some(entry) = self.by_id.get_mut(id) else { return false };
        let invalid = bindings.as_ref().err();
        if let Some(problem) = invalid.filter(|problem| entry.invalid.as_ref() != Some(problem)) {
            tracing::warn!(policy = %id, "invalid policy: {problem}");
        }
        entry.invalid = invalid.cloned();
        let (Some(scope), Ok(bindings)) = (scope, bindings) else { return false };
        let mut lacks_a_kind = false;
        for new in bindings {
            let rule = &new.rule;
            let (name, exceptions) = (rule.id.name.clone(), configuration.exceptions_for(&rule.id));
            let is_edited = entry.rules.get(&name).is_none_or(|old| !Arc::ptr_eq(&old.rule, rule));
            if let Some(old) = entry.rules.get_mut(&name) {
                old.revise(new, exceptions, scope.clone());
            } else {
                entry.rules.insert(name.clone(), Box::new(BoundRule::new(new, exceptions, scope.clone())));
            }
            lacks_a_kind |= is_edited && entry.rules.get(&name).is_some_and(|bound| bound.lacks_a_kind());
        }
        lacks_a_kind
    }

    /// The rules that patch and whose `match` has been edited since the last call.
    pub fn take_rematched_patches(&mut self, id: &PolicyId) -> Vec<Arc<RuleId>> {
        let rules = self.by_id.get_mut(id).into_iter().flat_map(|entry| entry.rules.values_mut());
        rules.filter_map(|bound| (bound.take_rematched() && bound.rule.patches()).then(|| bound.id().clone())).collect()
    }

    /// Returns whether this is the rule's first start.
    pub fn start_rule(&mut self, id: &RuleId, watches: Vec<Selection>) -> bool {
        let rule = self.by_id.get_mut(&id.policy).and_then(|entry| entry.rules.get_mut(&id.name));
        rule.is_some_and(|rule| rule.start(watches))
    }
}
