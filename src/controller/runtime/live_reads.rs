//! Reads from the API server, shared by the many deletions or patches that one change causes.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{self, BoxFuture},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    ambient::HashMap,
    api::{raw::Raw, selection::Selection},
    cluster::{ApiError, Client},
    policy::Account,
};

const REUSE_FOR: Duration = Duration::from_secs(2);

type LiveRead = future::Shared<BoxFuture<'static, Result<Arc<[Raw]>, ApiError>>>;

/// Each read with the time at which it began.
#[derive(Default)]
pub struct LiveReads(Mutex<HashMap<Wanted, (Instant, LiveRead)>>);

/// No account is given what was read with another's rights.
type Wanted = (Option<Account>, Selection);

impl LiveReads {
    /// A read that began after `since` is recent enough to share.
    pub async fn read(&self, client: &Client, selection: &Selection, since: Instant) -> Result<Arc<[Raw]>, ApiError> {
        // The read may be one that another policy began, with a wider scope.
        client.permit_reading(selection)?;
        self.share(client, selection, since).await
    }

    fn share(&self, client: &Client, selection: &Selection, since: Instant) -> LiveRead {
        let (mut reads, now) = (self.0.lock(), Instant::now());
        let key = (client.scope().account().cloned(), selection.clone());
        if let Some((_, read)) = reads.get(&key).filter(|(began, _)| *began >= since && now < *began + REUSE_FOR) {
            return read.clone();
        }
        let (client, wanted) = (client.clone(), selection.clone());
        let read = async move { client.read(&wanted).await.map(Arc::from) }.boxed().shared();
        reads.insert(key, (now, read.clone()));
        read
    }

    pub fn sweep(&self) {
        self.0.lock().retain(|_, (began, _)| began.elapsed() < REUSE_FOR);
    }
}
