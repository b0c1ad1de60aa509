//! Runs a rule that patches for one trigger. Nothing would correct a wrong patch, so all that it reads is live.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::{
    confirm::Check,
    patch_queue::{Ending, Job, Pair},
    patch_target::Gates,
    patches::{Change, Round},
    queue::Lane,
    state::Shared,
};
use crate::{
    api::{
        raw::{Raw, TooDeep},
        resource::{ObjectKey, Text, well_known},
        selection::Selection,
    },
    cluster::{ApiError, Client},
    policy::{self, Answers, Candidate, Cause, Entropy, Environment, Request, TargetSearch, TargetSelector},
};

/// Rules whose patches trigger each other would otherwise never end.
const MAX_CHAIN: u8 = 8;

pub async fn run(shared: Arc<Shared>) {
    let (gates, mut turns) = (Gates::default(), FuturesUnordered::new());
    loop {
        let next_retry = {
            let mut state = shared.state.lock();
            let taken = state.take_patch_turns(turns.len());
            turns.extend(taken.into_iter().map(|(pair, lane)| take_turn(&shared, &gates, pair, lane)));
            state.patches.queue.next_retry()
        };
        // A turn that needs no call never waits, and would otherwise starve the watches.
        tokio::task::consume_budget().await;
        tokio::select! {
            biased;
            Some(()) = turns.next() => {}
            () = shared.signals.patches.notified() => {}
            () = sleep_until(next_retry.unwrap_or_else(Instant::now)), if next_retry.is_some() => {}
        }
    }
}

async fn take_turn(shared: &Shared, gates: &Gates, pair: Pair, lane: Lane) {
    let mut position = 0;
    loop {
        let Some(job) = shared.state.lock().next_patch_job(&pair, position) else { break };
        position = job.rule.position + 1;
        let ending = Box::pin(Patcher::new(shared, gates, &job).run()).await;
        shared.state.lock().end_patch_job(&job, ending);
    }
    shared.state.lock().end_patch_turn(pair, lane);
}

pub struct Patcher<'a> {
    pub shared: &'a Shared,
    pub gates: &'a Gates,
    pub job: &'a Job,
    pub client: Client,
    pub answers: Answers,
    /// A read that began after this is recent enough to share.
    pub since: Instant,
    pub depth: u8,
    pub entropy: Entropy,
    change: Change,
    object: Value,
    namespace_labels: Vec<(Text, Text)>,
    applied: bool,
    confirmed: bool,
    /// The targets that are named, and do not exist.
    absent: BTreeSet<ObjectKey>,
    /// The first failure, and how many followed.
    failure: Option<(Option<ObjectKey>, String, usize)>,
}

impl<'a> Patcher<'a> {
    fn new(shared: &'a Shared, gates: &'a Gates, job: &'a Job) -> Self {
        let Round { change, entropy, .. } = Round::new(Change::new(Default::default()));
        Self {
            shared,
            gates,
            job,
            client: shared.client.scoped(job.scope.clone()),
            answers: Answers::default(),
            since: job.change.as_ref().map_or_else(Instant::now, |change| change.seen),
            depth: 0,
            entropy,
            change,
            object: job.trigger.object(),
            namespace_labels: Vec::new(),
            applied: false,
            confirmed: false,
            absent: BTreeSet::new(),
            failure: None,
        }
    }

    async fn run(mut self) -> Ending {
        let (began, outcome) = (Instant::now(), self.patch_all().await);
        let failed = self.failure.is_some() || matches!(outcome, Err(Ending::Failed(..)));
        let (job, applied) = (self.job, self.applied);
        self.shared.state.lock().count_run(&job.rule, &job.trigger, self.change.operations, failed, applied, began);
        if let Err(ending) = outcome {
            return ending;
        }
        match self.failure {
            None if self.absent.is_empty() => Ending::Done,
            None => Ending::Absent(self.absent),
            Some((target, message, 0)) => Ending::Failed(target, message),
            Some((target, message, more)) => Ending::Failed(target, format!("{message} (and {more} more)")),
        }
    }

    async fn patch_all(&mut self) -> Result<(), Ending> {
        let job = self.job;
        let part = job.admission.as_ref().map_or("", |admission| admission.cause().subresource);
        if job.settings.filters_out(&job.trigger.key, part) || self.shared.state.lock().is_vanishing(job) {
            return Ok(());
        }
        if job.trigger.too_deep {
            return Err(Ending::Failed(None, format!("cannot read the trigger: {TooDeep}")));
        }
        self.read_namespace()
            .await
            .map_err(|error| Ending::Failed(None, format!("cannot read its namespace: {error}")))?;
        let TargetSearch { cause, selectors: aims, errors } = self.choose_round().await?;
        errors.into_iter().for_each(|problem| self.fail(None, problem.to_string()));
        let Some(cause) = cause else { return Ok(()) };
        self.applied = true;
        if aims.is_empty() {
            // The expression that yields the targets may have looked for one by name.
            self.absent.extend(self.answers.absent());
        }
        for aim in &aims {
            self.patch_aim(cause, aim).await?;
        }
        Ok(())
    }

    async fn read_namespace(&mut self) -> Result<(), ApiError> {
        let name = &self.job.trigger.key.namespace;
        if self.job.tests_namespace_labels && !name.is_empty() {
            let (labels, version) = self.live_labels(name).await?;
            self.shared.state.lock().note_namespace_labels(&self.job.id, &labels, version);
            self.namespace_labels = labels;
        }
        Ok(())
    }

    /// Also returns the namespace's version.
    async fn live_labels(&self, namespace: &str) -> Result<(Vec<(Text, Text)>, u64), ApiError> {
        let selection = Selection::all(&well_known::NAMESPACE).named(namespace);
        let found = self.shared.live.read(&self.shared.client, &selection, self.since).await?;
        let labels = found.iter().flat_map(Raw::labels).map(|(key, value)| (key.into(), value.into()));
        Ok((labels.collect(), found.first().map_or(0, Raw::version)))
    }

    /// The cache will do, but for a namespace that the trigger's own change may have relabelled.
    async fn is_in_chosen_namespace(&mut self, aim: &TargetSelector, namespace: &str) -> bool {
        if !aim.tests_namespace_labels() {
            return true;
        }
        let ObjectKey { resource, namespace: home, name } = &self.job.trigger.key;
        let cached = self.shared.state.lock().namespaces.get(namespace).map(|own| aim.accepts_namespace(&own.labels));
        if let Some(accepted) = cached.filter(|_| **if resource.is_namespace() { name } else { home } != *namespace) {
            return accepted;
        }
        let labels = self.live_labels(namespace).await;
        let accepted = labels.map(|(labels, _)| aim.accepts_namespace(&labels));
        accepted
            .map_err(|error| self.fail(None, format!("cannot read namespace {namespace}: {error}")))
            .unwrap_or(false)
    }

    /// A change that the rule applies to starts a new round. Any other leaves an unfinished one to go on.
    async fn choose_round(&mut self) -> Result<TargetSearch, Ending> {
        if let Some(change) = self.job.change.clone() {
            let round = Round::new(change);
            let aiming = self.aim(&round.change.clone(), round.entropy).await;
            let applies = aiming.cause.is_some() || !aiming.errors.is_empty();
            self.with_work(|work| {
                work.examined = None;
                work.round = if applies { Some(round.into()) } else { work.round.take() };
            })?;
            if applies {
                return Ok(aiming);
            }
        }
        match self.with_work(|work| work.round.as_ref().map(|round| (round.change.clone(), round.entropy)))? {
            Some((change, entropy)) => Ok(self.aim(&change, entropy).await),
            None => Ok(TargetSearch::default()),
        }
    }

    async fn aim(&mut self, change: &Change, entropy: Entropy) -> TargetSearch {
        (self.change, self.entropy, self.depth) = (change.clone(), entropy, change.depth);
        let rule = &self.job.rule;
        self.evaluate(|request, environment| policy::find_targets(rule, request, environment, entropy)).await
    }

    async fn patch_aim(&mut self, cause: Cause<'_>, aim: &TargetSelector) -> Result<(), Ending> {
        let mut next_page = Some(String::new());
        while let Some(token) = next_page.take() {
            let found = match self.client.page(&aim.selection, &token).await {
                Ok((found, rest)) => {
                    next_page = rest;
                    self.absent
                        .extend(aim.selection.key().filter(|key| found.is_empty() && *key != self.job.trigger.key));
                    found
                }
                Err(error) => {
                    self.fail(aim.selection.key(), format!("cannot read the {}: {error}", aim.selection));
                    Vec::new()
                }
            };
            for raw in found {
                if aim.covers(&raw.outline()) && self.is_in_chosen_namespace(aim, raw.namespace()).await {
                    self.patch_target(cause, aim, raw).await?;
                }
                tokio::task::consume_budget().await;
            }
        }
        Ok(())
    }

    pub fn fail(&mut self, target: Option<ObjectKey>, message: String) {
        match &mut self.failure {
            Some((.., more)) => *more += 1,
            None => self.failure = Some((target, message, 0)),
        }
    }

    pub fn with_work<T>(&self, act: impl FnOnce(&mut super::patches::Work) -> T) -> Result<T, Ending> {
        let mut state = self.shared.state.lock();
        let current = state.is_current(self.job);
        state.patches.works.get_mut(&self.job.id).filter(|_| current).map(act).ok_or(Ending::Interrupted)
    }

    /// What must hold before the job's first write.
    pub async fn clear_to_write(&mut self) -> Result<(), Ending> {
        if self.depth >= MAX_CHAIN {
            let message = format!(
                "skipBackgroundRequests: stopped a chain of {MAX_CHAIN} patches that each trigger the next: narrow match"
            );
            return Err(Ending::Failed(None, message));
        }
        if !self.confirmed {
            let checks = [Check::Policy(self.job.id.rule.policy.clone())];
            let stale = self.shared.live.confirm(self.shared, &checks, self.since).await;
            if let Some(stale) =
                stale.map_err(|error| Ending::Failed(None, format!("cannot read the policy: {error}")))?
            {
                return Err(Ending::Behind(format!("the patch has to wait: {stale}")));
            }
            self.confirmed = true;
            // The cache that agreed may hold a new version of the policy, whose rules are not yet in place.
            self.shared.state.lock().catch_up();
        }
        self.with_work(|_| ())
    }

    /// Evaluates again after each lookup, until nothing more is asked for.
    pub async fn evaluate<T>(&mut self, evaluate: impl Fn(Request<'_>, Environment<'_>) -> T) -> T {
        let (job, old_object) = (self.job, self.change.old.as_ref().map(|old| old.object()));
        loop {
            let question = {
                let (object, namespace_labels) = (&self.object, self.namespace_labels.as_slice());
                let trigger = Candidate {
                    resource: &job.trigger.key.resource,
                    object,
                    namespace_labels,
                    admission: job.admission.as_deref(),
                };
                let request = Request { trigger, old_object: old_object.as_ref(), operations: self.change.operations };
                let environment = Environment {
                    catalog: &job.catalog,
                    scope: &job.scope,
                    settings: &job.settings,
                    exceptions: &job.exceptions,
                    lookups: &self.answers,
                };
                let result = evaluate(request, environment);
                let Some(question) = self.answers.take_question() else { return result };
                question
            };
            let answer = self.shared.answer(&question, &job.id.rule.policy, &self.client, self.since).await;
            self.answers.add(question, answer);
        }
    }
}
