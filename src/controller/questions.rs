//! Answers the lookups of an evaluation that can wait for them.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::state::Shared;
use crate::{
    cluster::Client,
    policy::{Answer, PolicyId, Question, Read, Unavailable},
};

const CACHE_POLL: Duration = Duration::from_millis(20);

impl Shared {
    /// `client` has the policy's scope. A read that began after `since` is recent enough to share.
    pub async fn answer(
        &self,
        question: &Question,
        policy: &PolicyId,
        client: &Client,
        since: Instant,
    ) -> Result<Answer, Unavailable> {
        match question {
            Question::Live(Read::Call(call)) => client.answer(call).await.map(Answer::Found),
            Question::Live(Read::Objects(selection)) => {
                let found = self.live.read(client, selection, since).await?;
                let parsed = found.iter().map(|raw| raw.parse(&selection.resource)).collect::<Result<_, _>>();
                parsed
                    .map(Answer::Found)
                    .map_err(|error| Unavailable::Failed(format!("cannot read one of the {selection}: {error}")))
            }
            Question::Cached(read) => loop {
                let answer = self.state.lock().cached_answer(read, policy);
                if answer != Err(Unavailable::Pending) {
                    return answer.map(Answer::Found);
                }
                sleep(CACHE_POLL).await;
            },
            Question::Schemas(resource) => Ok(Answer::Schemas(self.schemas.of(client, resource).await?)),
        }
    }
}
