//! What generating and patching both work with. Functions take it as `cx`.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    cache::{Cache, CoreWatch, Trigger, Watcher},
    ledger::Ledgers,
    options::Options,
    policies::{BoundRule, Policies},
    queue::{Alarm, Pace},
    registration::Registration,
    report::{Event, Events, Failures, Reports, Rollouts, TenantEvents},
    staging::{self, Stagings, Standing},
};
use crate::{
    api::{policy::Operation, selection::Selection, waves::WavesStatus},
    cluster::kyverno_lease::KYVERNO_LEASE,
    plan::{BrakeOptions, Check, Handover, ItemId, SigningKey},
    policy::{Family, Operations, PolicyId, Rule, RuleId, Scope},
    telemetry::{Metrics, kyverno::Run},
};

const LONGEST_WARM_UP: Duration = Duration::from_secs(20);

/// The parts, each of which keeps its own state private.
pub struct Context {
    pub options: Arc<Options>,
    pub signing_key: SigningKey,
    pub metrics: Arc<Metrics>,
    pub leadership: Leadership,
    /// When this term began to lead, in seconds since the epoch.
    pub took_the_lead: i64,
    pub began_to_lead: Instant,
    /// Known from the moment that this term leads, if Kyverno's background controller has ever been at work.
    pub handover: Option<Handover>,
    pub cache: Cache,
    pub policies: Policies,
    pub ledgers: Ledgers,
    pub stagings: Stagings,
    pub reports: Reports,
    pub registration: Registration,
    pub pace: Pace,
}

impl Context {
    pub fn new(options: Arc<Options>, signing_key: SigningKey, metrics: Arc<Metrics>, watcher: &Watcher) -> Self {
        let events = Events::new(!options.dry_run, metrics.clone());
        Self {
            leadership: Leadership::default(),
            took_the_lead: 0,
            began_to_lead: Instant::now(),
            handover: None,
            cache: Cache::new(watcher, &options.namespace, options.cache_bytes),
            policies: Policies::new(options.tenancy.clone()),
            ledgers: Ledgers::new(&options.namespace),
            stagings: Stagings::default(),
            reports: Reports {
                failures: Failures::default(),
                rollouts: Rollouts::default(),
                events,
                tenant_events: TenantEvents::default(),
            },
            registration: Registration::new(options.clone()),
            pace: Pace::default(),
            options,
            signing_key,
            metrics,
        }
    }

    /// Whether Kyverno's admission controller writes the policy's status, and makes UpdateRequests for it.
    pub fn is_kyvernos(&self, policy: &PolicyId) -> bool {
        self.cache.kyverno.has_webhooks() && !self.is_supplied(policy)
    }

    fn is_supplied(&self, policy: &PolicyId) -> bool {
        self.cache.kinds.is_supplied(policy.family.resource(policy.is_namespaced()))
    }

    /// Whether anything tells us of a policy's admission requests.
    pub fn sees_admission(&self, policy: &PolicyId) -> bool {
        let is_beside_kyverno = self.cache.kyverno.has_webhooks() || self.options.lease_name == KYVERNO_LEASE;
        self.options.webhook.is_some() || (is_beside_kyverno && !self.is_supplied(policy))
    }

    /// The rules whose requests our own webhook has to see. For the others, Kyverno's UpdateRequests tell of them.
    pub fn admitted(&self) -> impl Iterator<Item = &BoundRule> {
        let rules = self.policies.rules().filter(|bound| !bound.binding.admitted.is_empty());
        rules.filter(|bound| !self.is_kyvernos(&bound.id().policy))
    }

    /// The exceptions that count for a family's policies: where our flag says, or else where Kyverno's do.
    pub fn exceptions_of(&self, family: Family) -> Option<Selection> {
        let kyvernos = || self.cache.kyverno.admission_controller()?.exception_namespace(family.is_classic());
        let namespace = self.options.exception_namespace.as_deref().or_else(kyvernos)?;
        let kind = self.cache.kinds.catalog().current(CoreWatch::of_exceptions(family).1)?;
        Some(Selection::all(kind).within(namespace.trim_matches('*')))
    }

    /// What work that is done once has to confirm while its trigger's watch is broken. After an outage the watches come
    /// back one by one, so a namespace's new label can reach a trigger that is long gone.
    pub fn check_of_trigger(&self, id: &ItemId) -> Option<Check> {
        let watches = self.cache.triggers.of(self.policies.rule(&id.rule)?.watches()).map(|(_, watch)| watch);
        let trigger = watches.filter(|watch| watch.watch().is_failing()).find_map(|watch| watch.get(&id.trigger))?;
        Some(Check::Exists(trigger.key.clone(), trigger.uid.clone()))
    }

    /// Whose rights a policy's work is done with. Once the policy is gone, its ledger says.
    pub fn scope_of(&self, policy: &PolicyId) -> Scope {
        let recorded = self.ledgers.get(policy).content().account.as_ref();
        self.policies.scope_of(policy).unwrap_or_else(|| self.options.tenancy.scope_of(policy, recorded))
    }

    /// Which of the policy's revisions a namespace is to have.
    pub fn standing(&self, policy: &PolicyId, namespace: &str) -> Standing<'_> {
        let staged = self.stagings.get(policy).filter(|_| self.policies.waves(policy).is_some());
        match staged.and_then(|staged| Some((staged, self.ledgers.waves(policy)?))) {
            Some((staged, progress)) => staged.standing(progress, namespace, self.cache.namespaces.get(namespace)),
            None => Standing::Unstaged,
        }
    }

    /// `None` unless the policy has waves, and a revision has been made of it.
    pub fn waves_status(&self, policy: &PolicyId) -> Option<WavesStatus> {
        let (staged, waves) = (self.stagings.get(policy)?, self.policies.waves(policy)?);
        let progress = self.ledgers.waves(policy).filter(|progress| progress.revision > 0)?;
        Some(staging::describe(
            progress,
            staged,
            waves,
            self.policies.is_suspended(policy),
            self.policies.rules_of(policy),
        ))
    }

    /// Whether some namespace lacks the policy's latest revision, or may, because that is not known yet.
    pub fn has_waves_to_go(&self, policy: &PolicyId) -> bool {
        let staged = self.stagings.get(policy).filter(|_| self.policies.waves(policy).is_some());
        staged
            .zip(self.ledgers.waves(policy))
            .is_some_and(|(staged, own)| own.is_unfinished() || staged.latest.is_none())
    }

    /// `downstreams` counts the policy's, for a limit that is a percentage.
    pub fn brake_options(&self, policy: &PolicyId, downstreams: impl FnOnce() -> usize) -> BrakeOptions {
        self.options.brake.for_policy(self.ledgers.get(policy).content().brake_settings, downstreams)
    }

    /// Emits an Event on a rule's policy.
    pub fn emit(&mut self, rule: &RuleId, event: Event) {
        self.reports.events.emit_for(&self.policies, rule, event);
    }

    pub fn count_dropped(&self, reason: &str) {
        self.metrics.work_dropped.with_label_values(&[reason]).inc();
    }

    /// Counts one run of a rule in the series that Kyverno's dashboards read.
    pub fn count_run(&self, rule: &Rule, trigger: &Trigger, operations: Operations, result: RunResult, began: Instant) {
        // A patch can end after its policy has gone, and would bring back series that nothing then removes.
        if self.policies.live(&rule.id.policy).is_none() {
            return;
        }
        let operation = match operations.causes().next().and_then(|cause| cause.operation) {
            Some(Operation::Create) => "create",
            Some(Operation::Delete) => "delete",
            _ => "update",
        };
        let result = match result {
            RunResult::Failed => "error",
            RunResult::Refused => "fail",
            RunResult::Applied => "pass",
            RunResult::Skipped => "skip",
        };
        self.metrics.kyverno.count(Run {
            rule,
            kind: &trigger.key.resource.kind,
            operation,
            result,
            took: began.elapsed(),
        });
    }

    pub fn count_outcome(&self, outcome: Outcome, since: Instant) {
        self.metrics.reconciles.with_label_values(&[outcome.label()]).inc();
        self.metrics.reconcile_seconds.observe(since.elapsed().as_secs_f64());
        self.metrics.writes_skipped.inc_by(u64::from(outcome == Outcome::Unchanged));
    }
}

#[derive(Clone, Copy)]
pub enum RunResult {
    Failed,
    /// The rule was evaluated, and a downstream could not be written.
    Refused,
    Applied,
    Skipped,
}

impl RunResult {
    pub fn of(has_failed: bool, has_applied: bool) -> Self {
        match (has_failed, has_applied) {
            (true, _) => Self::Failed,
            (false, true) => Self::Applied,
            (false, false) => Self::Skipped,
        }
    }
}

/// What became of one downstream or target.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    Created,
    Updated,
    Replaced,
    Patched,
    Deleted,
    Released,
    Unchanged,
    Failed,
}

impl Outcome {
    pub fn label(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Replaced => "replaced",
            Self::Patched => "patched",
            Self::Deleted => "deleted",
            Self::Released => "released",
            Self::Unchanged => "unchanged",
            Self::Failed => "failed",
        }
    }
}

/// How far this replica has come in one term.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Leadership {
    /// It keeps its caches warm, and evaluates nothing.
    #[default]
    Standby,
    /// It holds the Lease, and is reading what the last leader stored.
    Promoted,
    /// It has led since this moment. What the last leader reported stands, until its failures have had time to recur.
    WarmingUp(Instant),
    Warm,
    /// It starts no more work.
    Stopping,
}

impl Leadership {
    pub fn leads(self) -> bool {
        matches!(self, Self::WarmingUp(_) | Self::Warm)
    }

    pub fn is_warm(self) -> bool {
        self == Self::Warm
    }

    pub fn promote(&mut self) {
        *self = Self::Promoted;
    }

    pub fn take_the_lead(&mut self) {
        *self = Self::WarmingUp(Instant::now());
    }

    /// A replica that does not lead has nothing to finish or store, and stays as it is.
    pub fn stop(&mut self) {
        if self.leads() {
            *self = Self::Stopping;
        }
    }

    pub fn end_warm_up(&mut self, is_settled: bool, alarm: &mut Alarm) {
        if let Self::WarmingUp(since) = *self
            && (is_settled || alarm.has_come(since + LONGEST_WARM_UP))
        {
            *self = Self::Warm;
        }
    }
}
