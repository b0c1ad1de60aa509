//! Runs a rule that patches for one trigger, and finds its targets. Nothing would correct a wrong patch, so all that it
//! reads is live.

use std::{collections::BTreeSet, sync::Arc};

use tokio::time::Instant;
use tracing::Instrument;

use super::{
    executor::Executor,
    live_lookups,
    patch_run::PatchRun,
    patch_target::{self, Gates},
    shared::Shared,
};
use crate::{
    api::{
        identity::Version,
        raw::Raw,
        resource::{ObjectKey, Text, well_known},
        selection::Selection,
    },
    cluster::{ApiError, Form, Page},
    controller::{
        context::RunResult,
        engine::Engine,
        mutate::{self, Ending, Job, PatchTurn, Round, jobs, keeping},
    },
    message::{Draft, Secrecy, draft},
    policy::{self, Cause, Scope, TargetSearch, TargetSelector},
};

const PAGE_SIZE: usize = 100;
/// Of one page's targets, those past this are read again when their turn comes.
const MAX_BYTES_IN_HAND: usize = 1 << 20;

/// The targets on one page of a list.
#[derive(Default)]
struct Targets {
    in_hand: Vec<Raw>,
    by_name: Vec<ObjectKey>,
    next_page: Option<String>,
}

/// Runs, in order, each of a policy's rules that has work due for one trigger.
pub async fn take_turn(shared: &Shared, executor: &Executor, gates: &Gates, turn: PatchTurn) {
    let mut position = 0;
    while let Some(job) = shared.decide(|Engine { cx, work, .. }| jobs::next(&mut work.mutator, cx, &turn, position)) {
        position = job.inputs.rule.position + 1;
        let span = tracing::debug_span!("patch", rule = %job.id.rule, trigger = %job.trigger.key);
        let ending = Box::pin(run_job(shared, executor, gates, &job).instrument(span)).await;
        shared.update(|Engine { cx, work, .. }| jobs::end(&mut work.mutator, cx, &job, ending));
    }
    shared.update(|engine| jobs::end_turn(&mut engine.work.mutator, &turn));
}

async fn run_job(shared: &Shared, executor: &Executor, gates: &Gates, job: &Job) -> Ending {
    let began = Instant::now();
    let mut patcher =
        Patcher { run: PatchRun::new(shared, executor, job), gates, has_applied: false, absent: BTreeSet::new() };
    let result = patcher.patch_all().await;
    let Patcher { run, has_applied, absent, .. } = patcher;
    let ending = match (result, run.failure()) {
        (Err(ending), _) | (Ok(()), Some(ending)) => ending,
        (Ok(()), None) if absent.is_empty() || job.keeps_targets => Ending::Done,
        (Ok(()), None) => Ending::Absent(absent),
    };
    let counted = RunResult::of(run.failure().is_some() || matches!(ending, Ending::Failed(..)), has_applied);
    shared.read(|engine| engine.cx.count_run(&job.inputs.rule, &job.trigger, run.operations(), counted, began));
    ending
}

struct Patcher<'a> {
    run: PatchRun<'a>,
    gates: &'a Gates,
    has_applied: bool,
    /// The targets that are named, and do not exist.
    absent: BTreeSet<ObjectKey>,
}

impl Patcher<'_> {
    async fn patch_all(&mut self) -> Result<(), Ending> {
        let (shared, job) = (self.run.shared, self.run.job);
        if job.inputs.is_filtered_out()
            || shared.read(|Engine { cx, work, .. }| jobs::is_vanishing(&work.mutator, cx, job))
        {
            return Ok(());
        }
        let permitted = live_lookups::permit(shared, &job.inputs.scope, &job.permissions).await;
        permitted.map_err(|denial| Ending::Denied(Secrecy::NONE.clear(draft!["match: ", denial])))?;
        let old = job.change.as_ref().and_then(|change| change.old.as_ref());
        if let Some(obstacle) = [&job.trigger].into_iter().chain(old).find_map(|view| view.obstacle(&job.inputs)) {
            return Err(Ending::failed(obstacle));
        }
        self.read_triggers_namespace()
            .await
            .map_err(|error| Ending::failed(draft!["cannot read its namespace: ", &error]))?;
        let TargetSearch { cause, selectors, errors, secrecy } = self.choose_round().await?;
        errors.into_iter().for_each(|problem| self.run.fail(None, secrecy.clear(problem)));
        let Some(cause) = cause else { return Ok(()) };
        self.has_applied = true;
        if job.keeps_targets {
            self.follow(&selectors, &secrecy).await?;
        } else if selectors.is_empty() {
            // The expression that yields the targets may have looked for one by name.
            self.absent.extend(self.run.answers().absent());
        }
        for selector in &selectors {
            self.patch_selected(cause, selector, &secrecy).await?;
        }
        Ok(())
    }

    /// Waits until watches show the targets, and whatever was looked up to find them.
    async fn follow(&mut self, selectors: &[TargetSelector], secrecy: &Secrecy) -> Result<(), Ending> {
        // What was looked up can name other targets than before, none of which has changed.
        let is_looked_up = |key: &ObjectKey| self.run.answers().selections().any(|own| own.has_place_for(key));
        if self.run.changed_targets().is_some_and(|changed| changed.iter().any(is_looked_up)) {
            self.run.cover_all_targets()?;
        }
        let selected = selectors.iter().map(|selector| &selector.selection);
        let selections = selected.chain(self.run.answers().selections()).cloned().collect();
        let (id, by_labels) = (&self.run.job.id, selectors.iter().any(TargetSelector::tests_namespace_labels));
        let follow =
            |Engine { cx, work, .. }: &mut Engine| keeping::follow(&mut work.mutator, cx, id, &selections, by_labels);
        if let Err(lack) = live_lookups::until_answered(self.run.shared, follow).await {
            self.run.fail(None, secrecy.clear(draft!["cannot watch the targets to keep them patched: ", lack]));
        }
        Ok(())
    }

    async fn read_triggers_namespace(&mut self) -> Result<(), ApiError> {
        let job = self.run.job;
        if job.tests_namespace_labels && !job.trigger.key.namespace.is_empty() {
            let (labels, version) = self.read_labels(&job.trigger.key.namespace).await?;
            self.run.shared.update(|Engine { cx, work, .. }| {
                mutate::note_namespace_labels(&mut work.mutator, cx, &job.id, &labels, version)
            });
            self.run.set_namespace_labels(labels);
        }
        Ok(())
    }

    /// Also returns the namespace's version.
    async fn read_labels(&self, namespace: &str) -> Result<(Arc<[(Text, Text)]>, Version), ApiError> {
        let (shared, selection) = (self.run.shared, Selection::all(&well_known::NAMESPACE).named(namespace));
        // A tenant's scope has no Namespaces in it, but its account's rights count all the same.
        let client = shared.client(&Scope::acting_as(self.run.job.inputs.scope.account().cloned()));
        let found = shared.live_reads.read(&client, &selection, self.run.since()).await?;
        let labels = found.iter().flat_map(Raw::labels).map(|(key, value)| (key.into(), value.into()));
        Ok((labels.collect(), found.first().map(Raw::version).unwrap_or_default()))
    }

    /// A change that the rule applies to starts a new round. Any other leaves an unfinished one to go on.
    async fn choose_round(&mut self) -> Result<TargetSearch, Ending> {
        if let Some(change) = self.run.job.change.clone() {
            let round = Round::new(change, BTreeSet::new());
            self.run.enter_round(round.change().clone(), round.entropy());
            let search = self.find_targets().await;
            let applies = search.cause.is_some() || !search.errors.is_empty();
            self.run.with_work(|work| work.end_examining(applies.then_some(round)))?;
            if applies {
                return Ok(search);
            }
        }
        let unfinished =
            self.run.with_work(|work| work.round().map(|round| (round.change().clone(), round.entropy())))?;
        let Some((change, entropy)) = unfinished else { return Ok(TargetSearch::default()) };
        self.run.enter_round(change, entropy);
        Ok(self.find_targets().await)
    }

    async fn find_targets(&mut self) -> TargetSearch {
        let rule = &self.run.job.inputs.rule;
        self.run
            .evaluate(|request, environment, entropy| policy::find_targets(rule, request, environment, entropy))
            .await
    }

    async fn patch_selected(
        &mut self,
        cause: Cause<'_>,
        selector: &TargetSelector,
        secrecy: &Secrecy,
    ) -> Result<(), Ending> {
        let selection = &selector.selection;
        let mut targets = match (self.run.changed_targets(), selection.key()) {
            (Some(changed), _) => {
                let by_name = changed.iter().filter(|key| selection.has_place_for(key)).cloned().collect();
                Targets { by_name, ..Targets::default() }
            }
            (None, Some(key)) => Targets { by_name: vec![key], ..Targets::default() },
            (None, None) => Targets { next_page: Some(String::new()), ..Targets::default() },
        };
        loop {
            for raw in targets.in_hand {
                self.patch_if_covered(cause, selector, raw).await?;
            }
            for key in targets.by_name {
                match self.run.client().get(&key).await {
                    Ok(Some(raw)) => self.patch_if_covered(cause, selector, raw).await?,
                    Ok(None) => self.absent.extend(selection.key().filter(|key| *key != self.run.job.trigger.key)),
                    Err(error) => self.fail_to_read(selection, secrecy, &error),
                }
            }
            let Some(token) = targets.next_page else { return Ok(()) };
            targets = self.list_targets(selector, &token).await.unwrap_or_else(|error| {
                self.fail_to_read(selection, secrecy, &error);
                Targets::default()
            });
        }
    }

    /// What the selector's globs turn down is dropped as it arrives.
    async fn list_targets(&self, selector: &TargetSelector, token: &str) -> Result<Targets, ApiError> {
        let (selection, mut targets, mut bytes) = (&selector.selection, Targets::default(), 0);
        let sort = |raw: Raw| {
            if !selector.covers(&raw.outline()) {
                return;
            }
            bytes += raw.json().len();
            if bytes <= MAX_BYTES_IN_HAND {
                targets.in_hand.push(raw);
            } else {
                targets.by_name.push(ObjectKey::new(&selection.resource, raw.namespace(), raw.name()));
            }
        };
        let page = Page { limit: PAGE_SIZE, token, form: Form::Whole };
        let (next_page, _) = self.run.client().visit_page(selection, page, sort).await?;
        Ok(Targets { next_page, ..targets })
    }

    fn fail_to_read(&mut self, selection: &Selection, secrecy: &Secrecy, error: &ApiError) {
        let key = selection.key().map(|key| secrecy.hide_parts_of(key));
        self.run.fail(key, secrecy.clear(draft!["cannot read the ", selection, ": ", error]));
    }

    async fn patch_if_covered(&mut self, cause: Cause<'_>, selector: &TargetSelector, raw: Raw) -> Result<(), Ending> {
        if selector.covers(&raw.outline()) && self.is_in_selected_namespace(selector, raw.namespace()).await {
            patch_target::patch(&mut self.run, self.gates, cause, selector, raw).await?;
        }
        tokio::task::consume_budget().await;
        Ok(())
    }

    /// The cache will do, but for an account, and for a namespace that the trigger's own change may have relabelled.
    async fn is_in_selected_namespace(&mut self, selector: &TargetSelector, namespace: &str) -> bool {
        if !selector.tests_namespace_labels() {
            return true;
        }
        let trigger = &self.run.job.trigger.key;
        let triggers_namespace = if trigger.resource.is_namespace() { &trigger.name } else { &trigger.namespace };
        let cached = self
            .run
            .shared
            .read(|engine| engine.cx.cache.namespaces.get(namespace).map(|cached| cached.labels.clone()));
        if let Some(labels) =
            cached.filter(|_| **triggers_namespace != *namespace && self.run.job.inputs.scope.account().is_none())
        {
            return selector.accepts_namespace(&labels);
        }
        match self.read_labels(namespace).await {
            Ok((labels, _)) => selector.accepts_namespace(&labels),
            Err(error) => {
                self.run.fail(
                    None,
                    Secrecy::NONE.clear(draft!["cannot read namespace ", Draft::namespace(namespace), ": ", &error]),
                );
                false
            }
        }
    }
}
