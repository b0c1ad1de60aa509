//! Gives each trigger that is owed patches a turn, in which a policy's rules run for it in order.

use std::{collections::BTreeSet, sync::Arc};

use tokio::time::Instant;

use super::{
    events::Event,
    namespaces::Presence,
    outcomes::TRIES_WHILE_BEHIND,
    patches::{Change, Work},
    queue::{Lane, Lanes},
    rules::ItemId,
    slots::{ClaimEnd, Turn},
    state::{Role, State},
    triggers::Trigger,
};
use crate::{
    ambient::HashMap,
    api::resource::{ObjectKey, Text},
    cluster::backoff,
    policy::{Admission, Catalog, Exception, PolicyId, Rule, Scope, Settings},
};

/// How often a failed patch is tried again after our own patch has made its trigger stop matching.
const TRIES_AFTER_LEAVING: u32 = 5;

/// A policy, and the UID of a trigger.
pub type Pair = (PolicyId, Text);

#[derive(Default)]
pub struct PatchQueue {
    pub lanes: Lanes<Pair>,
    turns: HashMap<Pair, Turn>,
    /// These wait for their policy's ledger.
    parked: Vec<(Pair, Lane)>,
    retries: BTreeSet<(Instant, ItemId)>,
    bulk_running: usize,
}

/// Everything that one rule needs to run for one trigger, so that it can do so without the state.
pub struct Job {
    pub id: ItemId,
    identity: Arc<()>,
    pub rule: Arc<Rule>,
    pub trigger: Arc<Trigger>,
    pub admission: Option<Arc<Admission>>,
    pub change: Option<Change>,
    pub tests_namespace_labels: bool,
    pub scope: Scope,
    pub exceptions: Vec<Arc<Exception>>,
    pub catalog: Arc<Catalog>,
    pub settings: Arc<Settings>,
}

/// How a job ended.
pub enum Ending {
    Done,
    /// Its rule or its trigger changed, or we are stopping. Whatever did that queues it again.
    Interrupted,
    /// All is done but for these named targets, which may be about to appear.
    Absent(BTreeSet<ObjectKey>),
    /// A cache is behind. The message is reported only if that lasts.
    Behind(String),
    Failed(Option<ObjectKey>, String),
}

impl PatchQueue {
    pub fn next_retry(&self) -> Option<Instant> {
        self.retries.first().map(|(at, _)| *at)
    }

    pub fn wake_at(&mut self, at: Instant, id: &ItemId) {
        self.retries.insert((at, id.clone()));
    }

    pub fn is_idle(&self) -> bool {
        self.turns.is_empty() && self.parked.is_empty()
    }

    fn push(&mut self, pair: Pair, lane: Lane) {
        let turn = self.turns.entry(pair.clone()).or_default();
        match *turn {
            Turn::Queued(queued) if queued <= lane => {}
            Turn::Running(again) => *turn = Turn::Running(Some(again.map_or(lane, |again| again.min(lane)))),
            Turn::Idle | Turn::Queued(_) => {
                *turn = Turn::Queued(lane);
                self.lanes.of(lane).push_back(pair);
            }
        }
    }
}

impl State {
    /// Cuts short any backoff.
    pub fn queue_patch(&mut self, id: &ItemId, lane: Lane) {
        let Some(work) = self.patches.works.get_mut(id) else { return };
        work.awaits_targets = false;
        if let Some(at) = work.retry_at.take() {
            self.patches.queue.retries.remove(&(at, id.clone()));
        }
        self.patches.queue.push((id.rule.policy.clone(), id.trigger.clone()), lane);
        self.signals.patches.notify_one();
    }

    pub fn unpark_patches(&mut self) {
        let queue = &mut self.patches.queue;
        std::mem::take(&mut queue.parked).into_iter().for_each(|(pair, lane)| queue.push(pair, lane));
        self.signals.patches.notify_one();
    }

    pub fn take_patch_turns(&mut self, running: usize) -> Vec<(Pair, Lane)> {
        self.catch_up();
        while self.patches.queue.next_retry().is_some_and(|at| at <= Instant::now())
            && let Some((at, id)) = self.patches.queue.retries.pop_first()
        {
            match self.patches.works.get(&id).filter(|work| work.retry_at == Some(at)) {
                Some(work) if work.awaits_targets => self.finish_round(&id),
                Some(_) => self.queue_patch(&id, Lane::Bulk),
                None => {}
            }
        }
        let (queue, workers, mut taken) = (&mut self.patches.queue, self.options.workers, Vec::new());
        for lane in [Lane::Fresh, Lane::Bulk].into_iter().filter(|_| self.role == Role::Leader) {
            // A turn can be long, so some workers are kept for fresh triggers.
            while running + taken.len() < workers
                && (lane == Lane::Fresh || queue.bulk_running < workers.div_ceil(2))
                && let Some(pair) = queue.lanes.of(lane).pop_front()
            {
                let Some(turn) = queue.turns.get_mut(&pair).filter(|turn| **turn == Turn::Queued(lane)) else {
                    continue;
                };
                if self.policies.get(&pair.0).is_some_and(|policy| !policy.ledger.is_stored()) {
                    queue.turns.remove(&pair);
                    queue.parked.push((pair, lane));
                    continue;
                }
                *turn = Turn::Running(None);
                queue.bulk_running += usize::from(lane == Lane::Bulk);
                taken.push((pair, lane));
            }
        }
        self.queue.running += taken.len();
        taken
    }

    pub fn end_patch_turn(&mut self, pair: Pair, lane: Lane) {
        let queue = &mut self.patches.queue;
        self.queue.running -= 1;
        queue.bulk_running -= usize::from(lane == Lane::Bulk);
        if let Some(Turn::Running(Some(again))) = queue.turns.remove(&pair) {
            queue.push(pair, again);
        }
    }

    /// The first rule from `position` on that has work due for the trigger.
    pub fn next_patch_job(&mut self, (policy, trigger): &Pair, position: usize) -> Option<Job> {
        self.catch_up();
        let rules = self
            .policies
            .get(policy)
            .filter(|_| self.role == Role::Leader && !self.is_suspended(policy))?
            .rules
            .values();
        let with_work = rules.filter(|state| state.running && state.rule.position >= position).filter_map(|state| {
            let id = ItemId { trigger: trigger.clone(), rule: state.rule.id.clone() };
            let (work, item) = (self.patches.works.get(&id)?, state.items.get(trigger)?);
            work.retry_at.is_none().then_some((id, state, item))
        });
        let (id, state, item) = with_work.min_by_key(|(_, state, _)| state.rule.position)?;
        let mut job = Job {
            id,
            identity: Arc::default(),
            rule: state.rule.clone(),
            trigger: item.trigger.clone(),
            admission: item.admission.clone(),
            change: None,
            tests_namespace_labels: state.tests_namespace_labels(),
            scope: state.scope.clone(),
            exceptions: state.exceptions.clone(),
            catalog: self.kinds.catalog.clone(),
            settings: self.foundation.settings.clone(),
        };
        let work = self.patches.works.get_mut(&job.id)?;
        work.examined = Change::join(work.examined.take(), work.waiting.take());
        (job.identity, job.change) = (work.identity.clone(), work.examined.clone());
        Some(job)
    }

    fn owns_its_work(&self, job: &Job) -> bool {
        self.patches.works.get(&job.id).is_some_and(|work| Arc::ptr_eq(&work.identity, &job.identity))
    }

    pub fn is_current(&self, job: &Job) -> bool {
        let same_rule =
            self.rule(&job.id.rule).is_some_and(|state| state.running && Arc::ptr_eq(&state.rule, &job.rule));
        self.role == Role::Leader && same_rule && !self.is_suspended(&job.id.rule.policy) && self.owns_its_work(job)
    }

    /// The namespace's deletion will take the trigger with it.
    pub fn is_vanishing(&self, job: &Job) -> bool {
        self.item(&job.id).is_some_and(|item| !item.one_off)
            && self.namespaces.presence(&job.trigger.key.namespace) == Presence::Terminating
    }

    /// Ends the work that has been examined. A change that came meanwhile stays, and has its turn queued.
    pub fn finish_round(&mut self, id: &ItemId) {
        let is_one_off = self.item(id).is_some_and(|item| item.one_off);
        let Some(work) = self.patches.works.get_mut(id) else { return };
        if is_one_off || (work.leaving && work.waiting.is_none()) {
            return self.end_item(id, ClaimEnd::TriggerLeft);
        }
        let next =
            Work { waiting: work.waiting.take(), ticket: work.ticket.take(), leaving: work.leaving, ..Work::default() };
        self.drop_patch(id);
        if next.waiting.is_some() {
            self.patches.works.insert(id.clone(), next);
        } else {
            self.run_if_namespace_now_matches(id, Lane::Fresh);
        }
    }

    /// No watch shows the trigger any more, so nothing would end the retries if it were deleted.
    fn give_up_patch(&mut self, id: &ItemId, message: &str) {
        let trigger = self.item(id).map(|item| item.trigger.key.to_string()).unwrap_or_default();
        let note = format!("policy {} gave up on a patch, because {trigger} no longer matches: {message}", id.rule);
        tracing::warn!("{note}");
        self.emit_for(id, |policy, uid| Event::warning(policy, uid, note));
        self.metrics.work_dropped.with_label_values(&["trigger_gone"]).inc();
        self.end_item(id, ClaimEnd::TriggerLeft);
    }

    pub fn end_patch_job(&mut self, job: &Job, ending: Ending) {
        let id = &job.id;
        if !self.owns_its_work(job) {
            return;
        }
        let Some(work) = self.patches.works.get(id) else { return };
        let failure = match ending {
            Ending::Interrupted => return,
            Ending::Done => return self.finish_round(id),
            Ending::Absent(targets) => return self.await_targets(id, targets),
            Ending::Behind(_) if work.failures < TRIES_WHILE_BEHIND => None,
            Ending::Behind(message) => Some((None, message)),
            Ending::Failed(target, message) => Some((target, message)),
        };
        if let Some((_, message)) = failure.as_ref().filter(|_| work.leaving && work.failures >= TRIES_AFTER_LEAVING) {
            return self.give_up_patch(id, message);
        }
        let Some(work) = self.patches.works.get_mut(id) else { return };
        work.ticket = None;
        if work.waiting.is_none() {
            let at = Instant::now() + backoff::WORK.delay(work.failures);
            work.retry_at = Some(at);
            self.patches.queue.retries.insert((at, id.clone()));
        }
        work.failures = work.failures.saturating_add(1);
        self.metrics.retries.inc();
        if let Some((target, message)) = failure {
            let earlier = std::mem::replace(&mut work.blamed, target.clone());
            if earlier != target {
                self.set_failure(id, earlier.as_ref(), None);
            }
            self.set_failure(id, target.as_ref(), Some(message));
        }
    }
}
