//! Answers the lookups of an evaluation that can wait for them, as a patch's can.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{live_reads::LiveLookups, shared::Shared};
use crate::{
    api::{raw::Raw, selection::Selection},
    cluster::{Client, Form, Page},
    controller::{
        cache::{HeldJson, Permission, read_and_keep},
        engine::Engine,
        queue::Party,
    },
    message::draft,
    policy::{Answer, PolicyId, Projection, Question, Read, Scope, Unavailable},
};

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(20);

/// Whether the policy's account may be given what the caches hold of a trigger.
pub async fn permit(shared: &Shared, scope: &Scope, permissions: &[Permission]) -> Result<(), Unavailable> {
    for wanted in permissions {
        until_answered(shared, |engine| engine.cx.cache.permissions.check_or_ask(scope, wanted.clone())).await?;
    }
    Ok(())
}

pub async fn until_answered<T>(
    shared: &Shared,
    ask: impl Fn(&mut Engine) -> Result<T, Unavailable>,
) -> Result<T, Unavailable> {
    loop {
        match shared.update(&ask) {
            Err(Unavailable::Pending) => sleep(LOOK_AGAIN_AFTER).await,
            answer => return answer,
        }
    }
}

/// `client` has the policy's scope.
pub async fn answer(
    shared: &Shared,
    question: &Question,
    policy: &PolicyId,
    client: &Client,
    since: Instant,
) -> Result<Answer, Unavailable> {
    let memory = shared.read(|engine| engine.cx.cache.lookups.reply_memory().clone());
    let found = match question {
        Question::Live(Read::Objects(selection)) => {
            let reply =
                Reply { held: memory.begin(Party::of(policy)), shared_reads: Arc::downgrade(&shared.live_lookups) };
            let read = |client, selection| reply.read(client, selection);
            return Ok(Answer::Found(shared.live_lookups.share(client, selection, since, read)?.await?));
        }
        Question::Schemas(resource) => return Ok(Answer::Schemas(shared.schemas.of(client, resource).await?)),
        Question::Live(Read::Call(call)) => client.answer(call).await?,
        Question::Cached(read) => {
            let ask = |engine: &mut Engine| {
                let cache = &mut engine.cx.cache;
                read_and_keep(&mut cache.lookups, &mut cache.permissions, (policy, client.scope()), read)
            };
            until_answered(shared, ask).await?
        }
    };
    let held = memory.hold(Party::of(policy), &found).or_else(|_| {
        shared.live_lookups.forget_finished();
        memory.hold(Party::of(policy), &found)
    });
    Ok(Answer::Found(held?))
}

/// An answer that is being put together.
struct Reply {
    held: HeldJson,
    shared_reads: Weak<LiveLookups>,
}

impl Reply {
    /// The replies that are kept only in case another job asks the same give way to one that is needed.
    fn push(&mut self, value: &Value) -> Result<(), Unavailable> {
        self.held.push(value).or_else(|_| {
            self.shared_reads.upgrade().inspect(|reads| reads.forget_finished());
            self.held.push(value)
        })
    }

    /// Each object of a list is cut down to what its reader needs as it arrives.
    async fn read(mut self, client: Client, selection: Selection) -> Result<Arc<HeldJson>, Unavailable> {
        let (projection, mut kept) = (Projection::of_parts(&selection), Ok(()));
        let mut keep = |raw: Raw| {
            kept = kept.clone().and_then(|()| match raw.parse(&selection.resource) {
                Ok(object) => self.push(&projection.keep(object)),
                Err(error) => Err(Unavailable::Failed(draft!["cannot read one of the ", &selection, ": ", error])),
            });
        };
        match selection.key() {
            Some(key) => client.get(&key).await?.into_iter().for_each(&mut keep),
            None => drop(client.visit_page(&selection, Page { limit: 0, token: "", form: Form::Whole }, keep).await?),
        }
        kept.map(|()| Arc::new(self.held))
    }
}
