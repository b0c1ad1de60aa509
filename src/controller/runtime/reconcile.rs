//! One turn of one downstream: it asks for the next step, has it carried out, and records the result, until none is left.

use tracing::Instrument;

use super::{confirm::confirm, executor::Executor, shared::Shared, writes};
use crate::{
    api::resource::ObjectKey,
    cluster::ApiError,
    controller::{
        context::Outcome,
        engine::Engine,
        generate::{
            outcomes::{self, Written},
            steps::{self, RemoveRequest, Step, WriteRequest},
            turns::{self, Turn},
        },
    },
    message::{Draft, Message, Secrecy, draft},
    plan::{Attempt, Check, ItemId},
    policy::Scope,
};

/// Enough for a read, a confirmation and a write that each meet one surprise.
const MAX_STEPS: usize = 8;

/// Each has the item to report it for, if that is known, and the message.
enum Failure {
    /// A cache is behind, or the object keeps changing. That is reported only if it lasts.
    Behind(Option<ItemId>, Message),
    Call(Option<ItemId>, Message),
}

impl Failure {
    fn of_call(
        item: Option<&ItemId>,
        action: &'static str,
        key: &ObjectKey,
        error: &ApiError,
        secrecy: &Secrecy,
    ) -> Self {
        Self::Call(item.cloned(), secrecy.clear(draft!["cannot ", action, " ", key, ": ", error]))
    }
}

/// A lookup's name can have come from a Secret that is not among the checks, such as one that a call read.
fn secrecy_of_checks(checks: &[Check]) -> Secrecy {
    if checks.iter().any(|check| matches!(check, Check::Objects(_))) { Secrecy::full() } else { Secrecy::NONE }
}

#[derive(PartialEq)]
enum Next {
    Step,
    Stop,
}

pub async fn take_turn(shared: &Shared, executor: &Executor, turn: Turn) {
    let key = &turn.key;
    let mut worker =
        Worker { shared, executor, turn: &turn, attempt: Attempt::default(), outcome: None, has_planned: false };
    let result = worker.take_steps().instrument(tracing::debug_span!("downstream", object = %key)).await;
    if let Some(dry_run) = executor.dry_run().filter(|_| !worker.has_planned) {
        dry_run.cancel(key);
    }
    shared.update(|Engine { cx, work, .. }| {
        let (generator, mut outcome) = (&mut work.generator, worker.outcome);
        match result {
            Ok(()) => {}
            Err(Failure::Behind(item, message)) => outcomes::fell_behind(generator, cx, key, item, message),
            Err(Failure::Call(item, message)) => {
                outcomes::failed(generator, cx, key, item, message);
                outcome = Some(Outcome::Failed);
            }
        }
        turns::end(generator, cx, &turn, outcome);
    });
}

struct Worker<'a> {
    shared: &'a Shared,
    executor: &'a Executor,
    turn: &'a Turn,
    attempt: Attempt,
    outcome: Option<Outcome>,
    /// A dry run has put a write on its list in this turn.
    has_planned: bool,
}

impl Worker<'_> {
    async fn take_steps(&mut self) -> Result<(), Failure> {
        for _ in 0..MAX_STEPS {
            let step = self
                .shared
                .decide(|Engine { cx, work, .. }| steps::next(&mut work.generator, cx, self.turn, &self.attempt));
            let next = match step {
                Step::Stop => Next::Stop,
                Step::Done => {
                    self.outcome.get_or_insert(Outcome::Unchanged);
                    Next::Stop
                }
                Step::Fail(item, message) => return Err(Failure::Call(Some(item), message)),
                Step::Read(scope) => self.read(&scope).await?,
                Step::Confirm(item, checks) => self.confirm(item, checks).await?,
                Step::Try(request, receipt) => self.try_out(&request, receipt).await,
                Step::Write(request) => self.write(&request).await?,
                Step::Remove(request) => self.remove(&request).await?,
            };
            if next == Next::Stop {
                return Ok(());
            }
        }
        let message = draft![&self.turn.key, " or its inputs change faster than it can be written"];
        Err(Failure::Behind(None, Secrecy::NONE.clear(message)))
    }

    /// The server's answer to a read quotes nothing of the request but the key.
    async fn read(&mut self, scope: &Scope) -> Result<Next, Failure> {
        let key = &self.turn.key;
        let found = self.shared.client(scope).get(key).await;
        let found = found.map_err(|error| Failure::of_call(None, "read", key, &error, &Secrecy::of_stored(key)))?;
        self.shared.update(|Engine { cx, work, .. }| outcomes::read(&mut work.generator, cx, key, found.as_ref()));
        self.attempt.has_read = true;
        Ok(Next::Step)
    }

    async fn confirm(&mut self, item: ItemId, checks: Vec<Check>) -> Result<Next, Failure> {
        let (key, secrecy) = (&self.turn.key, secrecy_of_checks(&checks));
        let say = |start: Draft, cause: Draft| Secrecy::NONE.clear(start.then(secrecy.clear(cause)));
        match confirm(self.shared, &checks, self.turn.queued_at).await {
            Ok(None) => {
                self.attempt.confirmed = checks;
                Ok(Next::Step)
            }
            Ok(Some(stale)) => Err(Failure::Behind(Some(item), say(draft![key, " has to wait: "], stale.into()))),
            Err(error) => {
                Err(Failure::Call(Some(item), say(draft!["cannot check the inputs of ", key, ": "], (&error).into())))
            }
        }
    }

    async fn try_out(&mut self, request: &WriteRequest, receipt: u64) -> Next {
        if writes::would_change_nothing(self.shared, request).await {
            self.shared.update(|engine| engine.cx.ledgers.get_mut(&request.item.rule.policy).add_receipt(receipt));
        }
        self.attempt.has_tried = true;
        Next::Step
    }

    async fn write(&mut self, request: &WriteRequest) -> Result<Next, Failure> {
        let (key, WriteRequest { item, desired, observed, carryover, .. }) = (&self.turn.key, request);
        // Only a create that fails would show that the name is taken, and a dry run makes none.
        if self.executor.dry_run().is_some() && observed.is_none() && !self.attempt.has_read {
            return self.read(&request.scope).await;
        }
        match self.executor.write(self.shared, request).await {
            Ok(Some((reply, outcome))) => {
                let written = Written {
                    item,
                    desired,
                    replaced: observed.as_ref(),
                    carryover: *carryover,
                    reply: &reply,
                    outcome,
                };
                self.shared.update(|Engine { cx, work, .. }| outcomes::wrote(&mut work.generator, cx, key, written));
                self.outcome = Some(outcome);
            }
            Ok(None) => self.has_planned = true,
            Err(error) if error.is_namespace_gone(&key.namespace) => {
                self.shared.update(|Engine { cx, work, .. }| steps::drop_with_namespace(&mut work.generator, cx, key));
                return Ok(Next::Stop);
            }
            Err(error) if self.calls_for_a_read(&error) => return self.read(&request.scope).await,
            Err(error) => {
                let action = if observed.is_some() { "update" } else { "create" };
                return Err(Failure::of_call(Some(item), action, &desired.key, &error, &desired.secrecy));
            }
        }
        self.attempt.written = Some(desired.fingerprint);
        Ok(Next::Step)
    }

    async fn remove(&mut self, request: &RemoveRequest) -> Result<Next, Failure> {
        let (key, RemoveRequest { item, decision, uid, .. }) = (&self.turn.key, request);
        match self.executor.remove(self.shared, key, request).await {
            Ok(Some(outcome)) => {
                self.shared.update(|Engine { cx, work, .. }| {
                    outcomes::removed(&mut work.generator, cx, key, item, decision, uid)
                });
                self.outcome = Some(outcome);
                Ok(Next::Step)
            }
            Ok(None) => {
                self.has_planned = true;
                Ok(Next::Stop)
            }
            Err(error) if self.calls_for_a_read(&error) => self.read(&request.scope).await,
            Err(error) => Err(Failure::of_call(Some(item), "remove", key, &error, &Secrecy::of_stored(key))),
        }
    }

    /// Whether the error says that the object is not as we thought, and it has not been read in this turn.
    fn calls_for_a_read(&self, error: &ApiError) -> bool {
        let key = &self.turn.key;
        !self.attempt.has_read && (error.is_conflict() || error.is_absence_of(&key.resource.plural, &key.name))
    }
}
