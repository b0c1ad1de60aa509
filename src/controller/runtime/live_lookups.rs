//! Answers the lookups of an evaluation that can wait for them, as a patch's can.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::shared::Shared;
use crate::{
    cluster::Client,
    controller::cache::{Cache, Permission, read_and_keep},
    message::{Draft, draft},
    policy::{Answer, LookupMemory, PolicyId, Projection, Question, Read, Scope, Unavailable},
};

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(20);

/// Whether the policy's account may be given what the caches hold of a trigger.
pub async fn permit(shared: &Shared, scope: &Scope, permissions: &[Permission]) -> Result<(), Unavailable> {
    for wanted in permissions {
        until_answered(shared, |cache| cache.permissions.check_or_ask(scope, wanted.clone())).await?;
    }
    Ok(())
}

async fn until_answered<T>(
    shared: &Shared,
    ask: impl Fn(&mut Cache) -> Result<T, Unavailable>,
) -> Result<T, Unavailable> {
    loop {
        match shared.update(|engine| ask(&mut engine.cx.cache)) {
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
    match question {
        Question::Live(Read::Call(call)) => client.answer(call).await.map(Answer::Found),
        Question::Live(Read::Objects(selection)) => {
            let found = shared.live_reads.read(client, selection, since).await?;
            let (mut objects, mut memory) = (Vec::new(), LookupMemory::default());
            for raw in found.iter() {
                let object = raw.parse(&selection.resource).map_err(|error| {
                    Unavailable::Failed(draft!["cannot read one of the ", selection, ": ", Draft::words(error)])
                })?;
                objects.push(memory.admit(Projection::keep_parts(selection, object))?);
            }
            Ok(Answer::Found(objects))
        }
        Question::Cached(read) => {
            let ask = |cache: &mut Cache| {
                read_and_keep(&mut cache.lookups, &mut cache.permissions, (policy, client.scope()), read)
            };
            until_answered(shared, ask).await.map(Answer::Found)
        }
        Question::Schemas(resource) => Ok(Answer::Schemas(shared.schemas.of(client, resource).await?)),
    }
}
