//! A rule together with what the cluster makes of it: its kinds, its exceptions, and whether it has started.

use std::sync::Arc;

use serde_json::Value;

use super::edit::{Edit, NewRule};
use crate::{
    api::{
        resource::{ObjectKey, Resource, well_known},
        selection::Selection,
    },
    controller::cache::{Cache, Permission, Trigger},
    plan::Inputs,
    policy::{Admission, Binding, Exception, PolicyId, Read, Rule, RuleId, Scope},
};

pub struct BoundRule {
    pub rule: Arc<Rule>,
    /// While the rule is edited in waves, it covers both revisions.
    pub binding: Binding,
    pub edit: Edit,
    pub exceptions: Vec<Arc<Exception>>,
    pub scope: Scope,
    phase: Phase,
    /// An edit changed what it matches, and the ledger has not been told yet.
    is_rematched: bool,
}

enum Phase {
    /// It waits for its watches for the first time.
    New,
    /// It has been edited, and waits for its watches again. Its items and their claims stay meanwhile.
    Revised,
    /// It has been given the objects of these trigger watches.
    Running(Vec<Selection>),
}

impl BoundRule {
    pub(super) fn new(NewRule { rule, binding, edit }: NewRule, exceptions: Vec<Arc<Exception>>, scope: Scope) -> Self {
        Self { rule, binding, edit, exceptions, scope, phase: Phase::New, is_rematched: false }
    }

    pub(super) fn revise(
        &mut self,
        NewRule { rule, binding, edit }: NewRule,
        exceptions: Vec<Arc<Exception>>,
        scope: Scope,
    ) {
        let has_same_exceptions = self.exceptions.iter().map(Arc::as_ptr).eq(exceptions.iter().map(Arc::as_ptr));
        if Arc::ptr_eq(&self.rule, &rule) && self.binding == binding && self.edit == edit && has_same_exceptions {
            return;
        }
        if !matches!(self.phase, Phase::New) {
            self.is_rematched |= self.rule.matcher != rule.matcher;
            self.phase = Phase::Revised;
        }
        self.rule = rule;
        self.binding = binding;
        self.edit = edit;
        self.exceptions = exceptions;
        self.scope = scope;
    }

    /// Returns whether this is its first start.
    pub(super) fn start(&mut self, watches: Vec<Selection>) -> bool {
        matches!(std::mem::replace(&mut self.phase, Phase::Running(watches)), Phase::New)
    }

    pub(super) fn take_rematched(&mut self) -> bool {
        std::mem::take(&mut self.is_rematched)
    }

    pub fn id(&self) -> &Arc<RuleId> {
        &self.rule.id
    }

    /// The rule, and its previous revision if that still serves some namespaces.
    pub fn revisions(&self) -> impl Iterator<Item = &Rule> + Clone {
        let previous = if let Edit::Changed(previous) = &self.edit { Some(&**previous) } else { None };
        [&*self.rule].into_iter().chain(previous)
    }

    pub fn could_match(&self, resource: &Resource, object: &Value) -> bool {
        self.revisions().any(|rule| rule.matcher.could_match(resource, object))
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running(_))
    }

    /// The trigger watches whose objects it has been given.
    pub fn watches(&self) -> &[Selection] {
        if let Phase::Running(watches) = &self.phase { watches } else { &[] }
    }

    /// Whether a trigger that has no item is one that the rule does not match.
    pub fn sees_every_trigger(&self) -> bool {
        self.is_running()
            && self.binding.unknown_triggers.is_empty()
            && self.watches().len() == self.binding.triggers.len()
    }

    pub fn tests_namespace_labels(&self) -> bool {
        self.revisions().any(Rule::tests_namespace_labels)
            || self.exceptions.iter().any(|exception| exception.tests_namespace_labels())
    }

    /// What it reads whatever its trigger, each with its policy.
    pub fn fixed_reads(&self) -> impl Iterator<Item = (&PolicyId, &Read)> {
        self.binding.reads.iter().map(|read| (&self.id().policy, read))
    }

    pub fn lacks_a_kind(&self) -> bool {
        !self.binding.unknown_triggers.is_empty() || !self.binding.unknown_targets.is_empty()
    }

    pub fn may_make(&self, resource: &Resource) -> bool {
        self.binding.has_open_targets
            || self.binding.targets.iter().any(|kind| kind.is(&resource.group, &resource.kind))
    }

    /// What its account must be allowed, to be given the [`Self::inputs`] for a trigger.
    pub fn permissions_for(&self, trigger: &ObjectKey) -> Vec<Permission> {
        if self.scope.account().is_none() || self.rule.is_scan(&trigger.resource) {
            return Vec::new();
        }
        let namespace = Selection::all(&well_known::NAMESPACE).named(trigger.namespace.clone());
        let reads_namespace = self.revisions().any(Rule::tests_namespace_labels) && !trigger.namespace.is_empty();
        let of_namespace = reads_namespace.then(|| Permission::to_read(&namespace));
        [Permission::to_list(&trigger.resource, &trigger.namespace)].into_iter().chain(of_namespace).collect()
    }

    /// Gathers what the rule reads for a trigger. Generating, patching and `explain` all start from this.
    pub fn inputs(
        &self,
        cache: &Cache,
        trigger: &Trigger,
        old: Option<&Trigger>,
        admission: Option<&Arc<Admission>>,
    ) -> Inputs {
        let namespace = cache.namespaces.get(&trigger.key.namespace);
        Inputs {
            rule: self.rule.clone(),
            trigger: trigger.key.clone(),
            object: trigger.object(),
            old_object: old.map(Trigger::object),
            namespace_labels: namespace.map(|namespace| namespace.labels.clone()).unwrap_or_default(),
            admission: admission.cloned(),
            catalog: cache.kinds.catalog().clone(),
            scope: self.scope.clone(),
            settings: cache.configuration.settings().clone(),
            exceptions: self.exceptions.clone(),
        }
    }
}
