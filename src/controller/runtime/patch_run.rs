//! What one job of a patch carries from target to target: its inputs, the answers to its lookups, and its failures.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;
use tokio::time::Instant;

use super::{confirm::confirm, executor::Executor, live_lookups, shared::Shared};
use crate::{
    ambient,
    api::resource::{ObjectKey, Resource, Text},
    cluster::Client,
    controller::{
        engine::Engine,
        ledger::WaveProgress,
        mutate::{Change, Ending, Job, PatchWork, Round, jobs},
        queue::{COSTLY_STEPS, Party, Purpose},
        report::and_more,
        staging::namespace_of,
    },
    message::{Message, Secrecy, draft},
    plan::{Check, Inputs},
    policy::{Answers, Entropy, Environment, Operations, Request, Rule},
};

pub struct PatchRun<'a> {
    pub shared: &'a Shared,
    pub executor: &'a Executor,
    pub job: &'a Job,
    /// It has the policy's scope.
    client: Client,
    /// The job's, with what has been read live since.
    inputs: Inputs,
    answers: Answers,
    /// A read that began after this is recent enough to share.
    since: Instant,
    change: Change,
    entropy: Entropy,
    is_confirmed: bool,
    failure: Option<Failure>,
}

struct Failure {
    target: Option<ObjectKey>,
    message: Message,
    /// How many failures followed this one.
    more: usize,
}

impl<'a> PatchRun<'a> {
    pub fn new(shared: &'a Shared, executor: &'a Executor, job: &'a Job) -> Self {
        Self {
            shared,
            executor,
            job,
            client: shared.client(&job.inputs.scope),
            inputs: job.inputs.clone(),
            answers: Answers::default(),
            since: job.change.as_ref().map_or_else(Instant::now, |change| change.seen),
            change: Change::new(Operations::NONE),
            entropy: Entropy { seed: Default::default(), now: ambient::now() },
            is_confirmed: false,
            failure: None,
        }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn answers(&self) -> &Answers {
        &self.answers
    }

    pub fn since(&self) -> Instant {
        self.since
    }

    pub fn operations(&self) -> Operations {
        self.change.operations
    }

    /// The targets that have changed, if the round is for them alone.
    pub fn changed_targets(&self) -> Option<&BTreeSet<ObjectKey>> {
        self.change.only.as_ref()
    }

    pub fn cover_all_targets(&mut self) -> Result<(), Ending> {
        self.change.only = None;
        self.with_round(Round::cover_all_targets)
    }

    /// How many of our own patches led to the change.
    pub fn depth(&self) -> u8 {
        self.change.depth
    }

    pub fn set_namespace_labels(&mut self, labels: Arc<[(Text, Text)]>) {
        self.inputs.namespace_labels = labels;
    }

    pub fn enter_round(&mut self, change: Change, entropy: Entropy) {
        self.inputs.old_object = change.old.as_ref().map(|old| old.object());
        self.change = change;
        self.entropy = entropy;
    }

    pub fn begin_target(&mut self) {
        self.answers.make_room();
    }

    /// For when a target has changed, because what its patch looks up may have changed with it.
    pub fn read_afresh(&mut self) {
        self.answers.forget_reads();
        self.since = Instant::now();
    }

    /// What may be said of the job so far, and of the target that it has in hand.
    pub fn secrecy(&self, target: Option<(&Resource, &Value)>) -> Secrecy {
        let trigger = (&*self.inputs.trigger.resource, &self.inputs.object);
        let objects: Vec<_> = [trigger].into_iter().chain(target).collect();
        self.answers.exposure().secrecy(&self.inputs.rule.vocabulary, &objects)
    }

    pub fn fail(&mut self, target: Option<ObjectKey>, message: Message) {
        // One failure is kept. In a roll-out it must be the present wave's, or one that was accepted would hide that.
        let (shared, policy) = (self.shared, &self.job.id.rule.policy);
        let is_in_wave = |target: &Option<ObjectKey>| {
            let holds =
                |progress: &WaveProgress| target.as_ref().is_none_or(|key| progress.is_in_wave(namespace_of(key)));
            shared.read(|engine| engine.cx.ledgers.waves(policy).is_none_or(holds))
        };
        match &mut self.failure {
            Some(first) if is_in_wave(&first.target) || !is_in_wave(&target) => first.more += 1,
            earlier => *earlier = Some(Failure { target, message, more: earlier.as_ref().map_or(0, |it| it.more + 1) }),
        }
    }

    /// How the job ends if anything has failed.
    pub fn failure(&self) -> Option<Ending> {
        let Failure { target, message, more } = self.failure.as_ref()?;
        Some(Ending::Failed(target.clone(), Secrecy::NONE.clear(draft![message.clone(), and_more(*more)])))
    }

    /// Fails if the job has been overtaken by a change to its rule or its item.
    pub fn with_work<T>(&self, act: impl FnOnce(&mut PatchWork) -> T) -> Result<T, Ending> {
        let acted =
            self.shared.decide(|Engine { cx, work, .. }| jobs::current_work(&mut work.mutator, cx, self.job).map(act));
        acted.ok_or(Ending::Interrupted)
    }

    pub fn with_round<T>(&self, act: impl FnOnce(&mut Round) -> T) -> Result<T, Ending> {
        self.with_work(|work| work.round_mut().map(act))?.ok_or(Ending::Interrupted)
    }

    /// Checks what must hold before a write. The caches are confirmed by live reads before the job's first.
    pub async fn clear_to_write(&mut self) -> Result<(), Ending> {
        if self.change.depth >= Rule::MAX_CHAIN {
            let (lead, depth) = ("skipBackgroundRequests: stopped a chain of ", usize::from(Rule::MAX_CHAIN));
            return Err(Ending::failed(draft![lead, depth, " patches that each trigger the next: narrow match"]));
        }
        if !self.is_confirmed {
            let mut checks = vec![Check::Policy(self.job.id.rule.policy.clone())];
            checks.extend(self.shared.read(|engine| engine.cx.check_of_trigger(&self.job.id)));
            match confirm(self.shared, &checks, self.since).await {
                Ok(None) => self.is_confirmed = true,
                Ok(Some(stale)) => {
                    return Err(Ending::Behind(Secrecy::NONE.clear(draft!["the patch has to wait: ", stale])));
                }
                Err(error) => return Err(Ending::failed(draft!["cannot read the policy or the trigger: ", &error])),
            }
        }
        self.with_work(|_| ())
    }

    /// Evaluates again after each lookup, until nothing more is asked for.
    pub async fn evaluate<T>(&mut self, evaluate: impl Fn(Request<'_>, Environment<'_>, Entropy) -> T) -> T {
        let party = Party::of(&self.job.id.rule.policy);
        loop {
            while let Some(end) = self.shared.read(|engine| engine.cx.pace.rest_of(&party, Purpose::Patch)) {
                tokio::time::sleep_until(end).await;
            }
            let question = {
                let result = evaluate(
                    self.inputs.request(self.change.operations),
                    self.inputs.environment(&self.answers),
                    self.entropy,
                );
                let steps = self.answers.take_steps();
                if steps >= COSTLY_STEPS {
                    self.shared.update(|engine| engine.cx.pace.note_evaluation(party.clone(), Purpose::Patch, steps));
                }
                let Some(question) = self.answers.take_question() else { return result };
                question
            };
            let answer =
                live_lookups::answer(self.shared, &question, &self.job.id.rule.policy, &self.client, self.since).await;
            self.answers.add(question, answer);
        }
    }
}
