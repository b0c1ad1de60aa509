//! Follows policies: compiles them, and replaces their rules when they or the cluster's kinds change.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{
    brake::Deletions,
    failures::Failures,
    last_settings::LastSettings,
    ledger::Ledger,
    marks::{History, Mark},
    pace::Pace,
    repetition::Cycles,
    rollout::Rollout,
    rules::RuleState,
    state::{Role, State},
};
use crate::{
    ambient,
    api::{
        labels,
        object::Digest,
        policy::RuleCount,
        raw::Raw,
        resource::{ObjectKey, Text},
    },
    plan::MANAGER,
    policy::{self, Binding, Exception, Policy, PolicyId, Problem, Rule, Scope},
};

/// Outlives its policy for as long as there is something to clean up.
#[derive(Default)]
pub struct PolicyState {
    pub live: Option<LivePolicy>,
    /// Why none of its rules runs.
    pub invalid: Option<Problem>,
    pub rules: BTreeMap<Text, RuleState>,
    pub ledger: Ledger,
    pub failures: Failures,
    pub rollout: Option<Rollout>,
    pub deletions: Deletions,
    pub cycles: Cycles,
    pub last_settings: LastSettings,
    /// What Events have said of it while its status is not ours to write.
    pub announced: Vec<String>,
    pub status_pace: Pace,
    pub records_pace: Pace,
    pub retirement_pace: Pace,
}

pub struct LivePolicy {
    pub uid: Text,
    pub generation: i64,
    pub version: u64,
    pub created: i64,
    /// When the spec became what it is.
    pub edited: Mark,
    pub delete_stateful: bool,
    pub suspended: bool,
    retry: String,
    /// A digest of the annotations that it was compiled with.
    annotations: u64,
    pub compiled: Result<Arc<Policy>, Problem>,
    pub counts: RuleCount,
    pub status: Value,
    /// Its status says that Kyverno has run it, and we have not.
    pub served_by_kyverno: bool,
}

impl LivePolicy {
    /// The `Ready` condition as it is stored.
    pub fn condition(&self) -> &Value {
        &self.status.get("conditionStatus").unwrap_or(&self.status)["conditions"][0]
    }
}

impl LivePolicy {
    /// Whether its status shows that we have run rules of it, which we do only with a stored ledger.
    pub fn was_run_by_us(&self) -> bool {
        let (condition, counts) = (self.condition(), &self.status["rulecount"]);
        let had_rules = counts.is_null() || counts["generate"] != 0 || counts["mutate"] != 0;
        let was_run = if condition["observedGeneration"] == self.generation {
            self.compiled.as_ref().is_ok_and(|policy| !policy.rules.is_empty())
        } else {
            had_rules
        };
        was_run && condition["status"] == "True" && !self.served_by_kyverno
    }

    pub fn was_reported_not_ready_by_us(&self) -> bool {
        let condition = self.condition();
        condition["status"] == "False" && condition["observedGeneration"] == self.generation && !self.served_by_kyverno
    }
}

impl PolicyState {
    pub fn needs_admission(&self) -> bool {
        self.rules.values().any(|state| state.rule.admission.is_some())
    }

    pub fn only_patches(&self) -> bool {
        !self.rules.is_empty() && self.rules.values().all(|state| state.rule.patches())
    }

    /// Whether a rule of this name is in the policy, or may be because the policy cannot be read.
    pub fn may_have_rule(&self, name: &str) -> bool {
        let compiled = self.live.as_ref().and_then(|live| live.compiled.as_ref().ok());
        self.invalid.is_some()
            || self.rules.contains_key(name)
            || compiled.is_some_and(|policy| policy.rules.iter().any(|rule| *rule.id.name == *name))
    }
}

impl State {
    pub fn on_policy(&mut self, key: &ObjectKey, raw: Option<&Raw>) {
        let id = PolicyId::of(key);
        if self.is_proposed(&id) {
            return;
        }
        let known = self.policies.get_mut(&id).and_then(|policy| policy.live.as_mut());
        let Some(raw) = raw else {
            tracing::info!(policy = %id, "policy deleted");
            self.metrics.kyverno.forget(&id);
            if let Some(policy) = self.policies.get_mut(&id) {
                policy.live = None;
            }
            self.stale_policies.insert(id);
            return;
        };
        let object =
            raw.parse(&key.resource).map_err(|error| Problem::at("", format!("cannot read the policy: {error}")));
        let (status, delete_stateful) =
            (raw.status().unwrap_or_default(), raw.annotation(labels::DELETE_STATEFUL) == Some("true"));
        let settings = object.as_ref().map(policy::clean_up_settings).unwrap_or_default();
        let mut writers =
            raw.writers().iter().filter(|writer| writer.subresource.as_deref() == Some("status")).peekable();
        let served_by_kyverno =
            writers.peek().is_some() && writers.all(|writer| writer.manager.as_deref() != Some(MANAGER));
        let change = if known.is_some() { "updated" } else { "created" };
        let (suspended, retry) =
            (raw.annotation(labels::SUSPEND) == Some("true"), raw.annotation(labels::RETRY).unwrap_or_default());
        let annotations = Digest::of(&policy::compiled_annotations(&raw.outline())).short();
        let is_nudged = known.as_ref().is_some_and(|live| {
            (live.suspended && !suspended) || live.retry != retry || live.annotations != annotations
        });
        let is_same = |live: &&mut LivePolicy| {
            (&*live.uid, live.generation, live.annotations) == (raw.uid(), raw.generation(), annotations)
        };
        let is_stale = match known.filter(is_same) {
            Some(live) => {
                // The reply to our status write can overtake the watch.
                if raw.version() >= live.version {
                    (live.version, live.status, live.served_by_kyverno) = (raw.version(), status, served_by_kyverno);
                }
                (live.suspended, live.retry) = (suspended, retry.into());
                std::mem::replace(&mut live.delete_stateful, delete_stateful) != delete_stateful
            }
            None => {
                tracing::info!(policy = %id, generation = raw.generation(), "policy loaded");
                self.metrics.kyverno.count_change(&id, change);
                let live = LivePolicy {
                    uid: raw.uid().into(),
                    generation: raw.generation(),
                    version: raw.version(),
                    created: raw.created(),
                    edited: Mark { version: raw.version(), time: History::of(raw).touched },
                    counts: object.as_ref().map(policy::count_rules).unwrap_or_default(),
                    compiled: object.and_then(|object| policy::compile(&object)).map(Arc::new),
                    retry: retry.into(),
                    served_by_kyverno,
                    delete_stateful,
                    suspended,
                    annotations,
                    status,
                };
                self.policies.entry(id.clone()).or_default().live = Some(live);
                true
            }
        };
        if let Some(policy) = self.policies.get_mut(&id).filter(|_| is_stale) {
            policy.last_settings.note(raw, settings, delete_stateful);
        }
        if is_nudged {
            self.retry_now(&id);
        }
        self.stale_policies.extend(is_stale.then_some(id));
    }

    pub fn rebuild_policy(&mut self, id: &PolicyId) {
        let Some(policy) = self.policies.get(id) else { return };
        let scope = self.scope_of(id);
        let bound = match policy.ledger.unreadable.clone().or_else(|| self.unread_kind(id)) {
            Some(problem) => Err(problem),
            None => policy.live.as_ref().map_or(Ok(Vec::new()), |live| self.bind_rules(live, &scope)),
        };
        let (rules, invalid) = bound.map_or_else(|problem| (Vec::new(), Some(problem)), |rules| (rules, None));
        if let Some(problem) = invalid.as_ref().filter(|problem| policy.invalid.as_ref() != Some(problem)) {
            tracing::warn!(policy = %id, "invalid policy: {problem}");
        }

        // The items of a policy that was deleted and made again are not the new one's.
        let reborn =
            policy.live.as_ref().is_none_or(|live| live.uid != policy.ledger.record.uid) && self.role == Role::Leader;
        let continues = |old: &RuleState| {
            let sort = |rule: &Rule| (rule.id.clone(), rule.synchronize, rule.patches());
            !reborn && rules.iter().any(|(rule, _)| sort(rule) == sort(&old.rule))
        };
        let ended: Vec<_> =
            policy.rules.values().filter(|old| !continues(old)).map(|old| old.rule.id.clone()).collect();
        self.note_progress(id);
        self.reads.stop_keeping(id);
        ended.iter().for_each(|rule| self.end_rule(rule));
        if !ended.is_empty() {
            self.wake_heirs(id);
        }

        for (rule, binding) in rules {
            let exceptions = self.exceptions_for(&rule);
            let Some(policy) = self.policies.get_mut(id) else { return };
            let unknown = !binding.unknown_triggers.is_empty() || !binding.unknown_targets.is_empty();
            if unknown && policy.rules.get(&rule.id.name).is_none_or(|old| !Arc::ptr_eq(&old.rule, &rule)) {
                self.signals.discovery.notify_one();
            }
            match policy.rules.get_mut(&rule.id.name) {
                Some(old) => old.revise(rule, binding, exceptions),
                None => drop(
                    policy.rules.insert(rule.id.name.clone(), RuleState::new(rule, binding, exceptions, scope.clone())),
                ),
            }
        }
        if let Some(policy) = self.policies.get_mut(id) {
            policy.invalid = invalid;
        }
        if self.role == Role::Leader {
            self.record_last_settings(id);
            self.record_policy(id);
        }
        (self.watches_stale, self.readiness_stale) = (true, true);
    }

    pub fn scope_of(&self, id: &PolicyId) -> Scope {
        Scope::of(id, &self.options.namespaced_deny_kinds)
    }

    fn bind_rules(&self, live: &LivePolicy, scope: &Scope) -> Result<Vec<(Arc<Rule>, Binding)>, Problem> {
        let bind = |rule: &Arc<Rule>| {
            let binding =
                policy::bind(rule, &self.kinds.catalog, scope).map_err(|problem| problem.in_rule(&rule.id.name))?;
            Ok((rule.clone(), binding))
        };
        let rules = live.compiled.as_ref().map_err(Clone::clone)?.rules.iter();
        rules.filter(|rule| rule.admission.is_none() || self.sees_admission()).map(bind).collect()
    }

    fn exceptions_for(&self, rule: &Rule) -> Vec<Arc<Exception>> {
        let valid = self.foundation.exceptions.values().filter_map(|known| known.compiled.as_ref().ok());
        let now = ambient::now();
        valid.filter(|exception| exception.names(&rule.id) && !exception.has_expired(now)).cloned().collect()
    }
}
