//! Hands patches to workers, one rule and trigger at a time, and records how each job ends.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    changes, keeping,
    mutator::Mutator,
    own_writes::WriteResult,
    queue::PatchTurn,
    waves,
    work::{Change, PatchWork, Pause},
};
use crate::{
    api::{
        identity::{Uid, Version},
        resource::ObjectKey,
        selection::Selection,
        update_request::Reference,
    },
    controller::{
        cache::{Permission, Trigger},
        context::Context,
        policies::Edit,
        queue::Lane,
        report::{Event, NewFailure, nameless_reference, reference},
        staging::namespace_of,
    },
    message::{Draft, Message, Secrecy, draft},
    plan::{Inputs, ItemId, Presence},
    policy::{PolicyId, Problem, Read, RuleId},
};

/// How often a failed patch is tried again after our own patch has made its trigger stop matching.
const TRIES_AFTER_LEAVING: u32 = 5;
/// A named target is patched if it appears this soon after the change to the trigger.
const WAIT_FOR_TARGET: Duration = Duration::from_secs(120);

/// Everything that one rule needs to run for one trigger, so that it can do so without the controller's state.
pub struct Job {
    pub id: ItemId,
    pub inputs: Inputs,
    pub trigger: Arc<Trigger>,
    /// `None` if there is only an unfinished round to go on with.
    pub change: Option<Change>,
    pub tests_namespace_labels: bool,
    /// What the policy's account must be allowed before the rule sees its inputs.
    pub permissions: Vec<Permission>,
    /// Its rule is being rolled out in waves.
    pub is_edited: bool,
    /// Its targets are followed, and patched again when they change.
    pub keeps_targets: bool,
    identity: Arc<()>,
}

/// How a job ended.
pub enum Ending {
    Done,
    /// Its rule or its trigger changed, or we are stopping. Whatever did that queues it again.
    Interrupted,
    /// All is done but for these named targets, which may be about to appear.
    Absent(BTreeSet<ObjectKey>),
    /// A cache is behind. The message is reported only if that lasts.
    Behind(Message),
    /// The policy's account may not read the trigger.
    Denied(Message),
    /// With the first target that failed, if the failure is a target's.
    Failed(Option<ObjectKey>, Message),
}

impl Ending {
    /// For a failure of the whole job that quotes nothing which its rule has rendered.
    pub fn failed(draft: Draft) -> Self {
        Self::Failed(None, Secrecy::NONE.clear(draft))
    }
}

/// Returns whether any timer fired, and a turn for each free worker.
pub fn start_turns(mutator: &mut Mutator, cx: &mut Context) -> (bool, Vec<PatchTurn>) {
    let mut has_fired = false;
    while let Some(id) = mutator.queue.timers().pop_due() {
        has_fired = true;
        if mutator.works.get(&id).is_some_and(PatchWork::awaits_targets) {
            finish_round(mutator, cx, &id);
        } else {
            changes::run_now(mutator, &id, Lane::Bulk);
        }
    }
    let workers = if cx.leadership.leads() { cx.options.workers } else { 0 };
    (has_fired, mutator.queue.start(workers, |policy| cx.ledgers.get(policy).is_stored()))
}

pub fn end_turn(mutator: &mut Mutator, turn: &PatchTurn) {
    mutator.queue.finish(turn);
}

pub fn ledger_stored(mutator: &mut Mutator, policy: &PolicyId) {
    mutator.queue.ledger_stored(policy);
}

/// The job of the first rule from `position` on that has work due for the turn's trigger.
pub fn next(mutator: &mut Mutator, cx: &Context, turn: &PatchTurn, position: usize) -> Option<Job> {
    let policy = &turn.of.policy;
    if !cx.leadership.leads() || cx.policies.is_suspended(policy) {
        return None;
    }
    let rules = cx.policies.rules_of(policy).filter(|bound| bound.is_running() && bound.rule.position >= position);
    let due = rules.filter_map(|bound| {
        let id = ItemId::new(bound.id(), &turn.of.trigger);
        let item = mutator.items.get(&id)?;
        (mutator.works.get(&id)?.pause() == Pause::None).then_some((id, bound, item))
    });
    let (id, bound, item) = due.min_by_key(|(_, bound, _)| bound.rule.position)?;
    let (trigger, admission) =
        (item.trigger().clone(), item.as_one_off().and_then(|one_off| one_off.admission.as_ref()));
    let keeps_targets = keeping::is_kept(mutator, cx, &id);
    let work = mutator.works.get_mut(&id)?;
    Some(Job {
        keeps_targets,
        is_edited: bound.edit != Edit::None,
        inputs: bound.inputs(&cx.cache, &trigger, None, admission),
        change: work.begin_examining(),
        tests_namespace_labels: bound.tests_namespace_labels(),
        permissions: bound.permissions_for(&trigger.key),
        identity: work.identity().clone(),
        trigger,
        id,
    })
}

fn work_of<'a>(mutator: &'a mut Mutator, job: &Job) -> Option<&'a mut PatchWork> {
    mutator.works.get_mut(&job.id).filter(|work| Arc::ptr_eq(work.identity(), &job.identity))
}

/// The job's work, unless the job has to stop because its rule, its item or our role has changed.
pub fn current_work<'a>(mutator: &'a mut Mutator, cx: &Context, job: &Job) -> Option<&'a mut PatchWork> {
    let is_same_rule = cx
        .policies
        .rule(&job.id.rule)
        .is_some_and(|bound| bound.is_running() && Arc::ptr_eq(&bound.rule, &job.inputs.rule));
    let may_go_on = is_same_rule && cx.leadership.leads() && !cx.policies.is_suspended(&job.id.rule.policy);
    if may_go_on { work_of(mutator, job) } else { None }
}

/// Whether the deletion of its namespace is about to take the job's trigger with it.
pub fn is_vanishing(mutator: &Mutator, cx: &Context, job: &Job) -> bool {
    mutator.items.get(&job.id).is_some_and(|item| item.as_watched().is_some())
        && cx.cache.namespaces.is_taking_with_it(&job.trigger.key.namespace, job.trigger.history.created)
}

/// Returns whether the target has to wait for its wave, which the work then remembers.
pub fn hold_for_wave(mutator: &mut Mutator, cx: &Context, job: &Job, target: &ObjectKey) -> bool {
    let must_wait = waves::must_wait(cx, &job.id.rule, namespace_of(target));
    if let Some(work) = work_of(mutator, job).filter(|_| must_wait) {
        work.hold(namespace_of(target));
    }
    must_wait
}

/// A write that ends while we stop, or after an edit to the rule, counts too.
pub fn note_target_done(mutator: &mut Mutator, job: &Job, target: u64) {
    if let Some(round) = mutator.works.get_mut(&job.id).and_then(PatchWork::round_mut) {
        round.note_done(target);
    }
}

pub fn note_target_skipped(cx: &mut Context, rule: &RuleId, target: &ObjectKey, problem: Problem) {
    let notice = draft!["rule ", Draft::words(&rule.name), ": targets such as ", target, " are skipped: ", problem];
    cx.ledgers.get_mut(&rule.policy).add_notice(&rule.name, &Secrecy::NONE.clear(notice));
}

/// Records a patch that is about to be sent, if a rule that patches may see it come back.
pub fn begin_write(
    mutator: &mut Mutator,
    cx: &Context,
    job: &Job,
    target: &ObjectKey,
    uid: &Uid,
    replaced: Version,
    depth: u8,
) {
    let mut watched =
        cx.policies.rules().filter(|bound| bound.rule.patches()).flat_map(|bound| &bound.binding.triggers);
    if watched.any(|selection| selection.resource.is(&target.resource.group, &target.resource.kind)) {
        mutator.own_writes.begin(&job.id.rule, &target.resource, uid, replaced, depth);
    }
}

pub fn end_write(mutator: &mut Mutator, cx: &mut Context, uid: &Uid, result: WriteResult) {
    let Some(held) = mutator.own_writes.end(uid, result) else { return };
    held.into_iter().for_each(|seen| changes::attribute(mutator, cx, seen));
    // The next start must know that the write was ours.
    for bound in cx.policies.rules().filter(|bound| bound.rule.patches()) {
        cx.ledgers.get_mut(&bound.id().policy).save_at_stop();
    }
}

pub fn end(mutator: &mut Mutator, cx: &mut Context, job: &Job, ending: Ending) {
    let Some(work) = work_of(mutator, job) else { return };
    let trigger = match ending {
        Ending::Denied(_) => nameless_reference(&job.trigger.key),
        _ => reference(&job.trigger.key, &job.trigger.uid),
    };
    let failure = match ending {
        Ending::Interrupted => return,
        Ending::Done | Ending::Absent(_) if work.held().next().is_some() => return await_wave(mutator, cx, &job.id),
        Ending::Done => {
            cx.reports.failures.note_success(&job.id, work.failing_target());
            return finish_round(mutator, cx, &job.id);
        }
        Ending::Absent(targets) => return await_targets(mutator, cx, &job.id, targets),
        Ending::Behind(message) => work.retry().has_waited_for_caches().then_some((None, message)),
        Ending::Denied(message) => Some((None, message)),
        Ending::Failed(target, message) => Some((target, message)),
    };
    if let Some((_, message)) = &failure
        && work.is_leaving()
        && work.retry().failures() >= TRIES_AFTER_LEAVING
    {
        return give_up(mutator, cx, job, &trigger, message);
    }
    // Until its failure is reported, only this keeps the roll-out from passing for a success.
    if failure.is_some() {
        work.leave_rollout();
    }
    let retry_at = work.fail();
    cx.metrics.retries.inc();
    if let Some((target, message)) = failure {
        let earlier = work.replace_failing_target(target.clone());
        if earlier != target {
            cx.reports.failures.clear(&job.id, earlier.as_ref());
        }
        let related = target.as_ref().map(|key| reference(key, ""));
        cx.reports.failures.set(
            &job.id,
            target.as_ref(),
            NewFailure { trigger, related, message, retries: work.retry().failures() },
        );
    }
    // A change that came meanwhile has queued its turn, and is not kept waiting.
    if !work.has_waiting_change() {
        work.set_pause(Pause::Backoff);
        mutator.queue.timers().set(&job.id, retry_at);
    }
}

/// Ends the work that has been examined. A change that came meanwhile stays, and has its turn queued.
fn finish_round(mutator: &mut Mutator, cx: &mut Context, id: &ItemId) {
    let is_one_off = mutator.items.get(id).is_some_and(|item| item.as_one_off().is_some());
    let Some(work) = mutator.works.get_mut(id) else { return };
    if is_one_off || (work.is_leaving() && !work.has_waiting_change()) {
        return changes::end_item(mutator, cx, id);
    }
    let rest = work.take_rest();
    changes::drop_work(mutator, cx, id);
    if let Some(rest) = rest {
        mutator.works.insert(id.clone(), rest);
    } else {
        changes::run_if_namespace_now_matches(mutator, cx, id, Lane::Fresh);
    }
}

/// No watch shows the trigger any more, so nothing would end the retries if it were deleted.
fn give_up(mutator: &mut Mutator, cx: &mut Context, job: &Job, trigger: &Reference, message: &Message) {
    let start = format!("policy {} gave up on a patch, because {trigger} no longer matches: ", job.id.rule);
    let note = Secrecy::NONE.clear(draft![start, message.clone()]);
    tracing::warn!("{note}");
    cx.emit(&job.id.rule, Event::error(&note));
    cx.count_dropped("trigger_gone");
    changes::end_item(mutator, cx, &job.id);
}

/// Keeps the round open until a wave reaches one of the targets that it has held back.
fn await_wave(mutator: &mut Mutator, cx: &mut Context, id: &ItemId) {
    let Some(work) = mutator.works.get_mut(id) else { return };
    work.leave_rollout();
    work.reset_retries();
    cx.reports.failures.clear(id, work.replace_failing_target(None).as_ref());
    if work.has_waiting_change() || work.held().any(|namespace| !waves::must_wait(cx, &id.rule, namespace)) {
        changes::run_now(mutator, id, Lane::Bulk);
    } else {
        work.set_pause(Pause::Wave);
    }
}

/// Keeps the round open, with a watch on each target. A dry run has to come to rest, so it does not wait.
fn await_targets(mutator: &mut Mutator, cx: &mut Context, id: &ItemId, mut targets: BTreeSet<ObjectKey>) {
    targets.retain(|key| cx.cache.namespaces.presence(&key.namespace) != Presence::Terminating);
    let Some(work) = mutator.works.get_mut(id) else { return };
    let deadline = work.round().map(|round| round.change().seen + WAIT_FOR_TARGET);
    let Some(deadline) =
        deadline.filter(|deadline| *deadline > Instant::now() && !targets.is_empty() && !cx.options.dry_run)
    else {
        return finish_round(mutator, cx, id);
    };
    work.leave_rollout();
    cx.reports.failures.clear(id, work.replace_failing_target(None).as_ref());
    let reads: BTreeSet<Read> = targets.iter().map(|key| Read::Objects(Selection::one(key))).collect();
    cx.cache.lookups.set_reads(id, reads.into_iter().collect());
    if work.has_waiting_change() {
        return;
    }
    // A watch that was open already may have shown the target while we were asking for it.
    let (pause, until) = if cx.cache.lookups.has_found_any(id) {
        (Pause::Backoff, work.fail())
    } else {
        work.reset_retries();
        (Pause::Targets, deadline)
    };
    work.set_pause(pause);
    mutator.queue.timers().set(id, until);
    changes::run_if_namespace_now_matches(mutator, cx, id, Lane::Fresh);
}
