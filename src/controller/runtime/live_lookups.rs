//! Answers the lookups of an evaluation that can wait for them, as a patch's can.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::shared::Shared;
use crate::{
    cluster::Client,
    controller::cache::CacheLookups,
    policy::{Answer, PolicyId, Question, Read, Unavailable},
};

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(20);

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
            let parsed = found.iter().map(|raw| raw.parse(&selection.resource)).collect::<Result<_, _>>();
            parsed
                .map(Answer::Found)
                .map_err(|error| Unavailable::Failed(format!("cannot read one of the {selection}: {error}")))
        }
        Question::Cached(read) => loop {
            match shared.update(|engine| CacheLookups::read_and_keep(&mut engine.cx.cache.lookups, read, policy)) {
                Err(Unavailable::Pending) => sleep(LOOK_AGAIN_AFTER).await,
                answer => return answer.map(Answer::Found),
            }
        },
        Question::Schemas(resource) => Ok(Answer::Schemas(shared.schemas.of(client, resource).await?)),
    }
}
