//! Makes sure by live reads that the caches are not behind, before something is done that cannot be undone.

use tokio::time::Instant;

use super::shared::Shared;
use crate::{
    api::selection::Selection,
    cluster::ApiError,
    controller::{engine::Engine, work::confirmation},
    message::{Draft, draft},
    plan::Check,
    policy::Scope,
};

/// A cache that a live read does not bear out.
pub struct Stale(Selection);

impl From<Stale> for Draft {
    fn from(Stale(selection): Stale) -> Self {
        let remedy = "check for a stalled watch or a constant writer";
        draft!["what is cached of the ", &selection, " differs from the API server's answer; ", remedy]
    }
}

/// The first cache that disagrees with a read that began after `since`, if any does.
pub async fn confirm(shared: &Shared, checks: &[Check], since: Instant) -> Result<Option<Stale>, ApiError> {
    // What is read is only compared with the caches, and no rule gets to see it.
    let client = shared.client(&Scope::CONTROLLER);
    for check in checks {
        let selection = check.selection();
        let agrees_since = async |since| {
            let live = shared.live_reads.read(&client, &selection, since).await?;
            Ok::<_, ApiError>(shared.read(|Engine { cx, work, .. }| confirmation::agrees(work, cx, check, &live)))
        };
        // The cache may be ahead of a shared read, rather than behind the server.
        if !agrees_since(since).await? && !agrees_since(Instant::now()).await? {
            return Ok(Some(Stale(selection)));
        }
    }
    Ok(None)
}
