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
    controller::cache::HeldJson,
    policy::{Account, Unavailable},
};

const REUSE_FOR: Duration = Duration::from_secs(2);

/// No account is given what was read with another's rights.
type Wanted = (Option<Account>, Selection);

/// With the time at which it began.
type LiveRead<T> = (Instant, future::Shared<BoxFuture<'static, T>>);

/// `T` is what a read comes to.
pub struct LiveReads<T = Result<Arc<[Raw]>, ApiError>>(Mutex<HashMap<Wanted, LiveRead<T>>>);

pub type LiveLookups = LiveReads<Result<Arc<HeldJson>, Unavailable>>;

impl<T> Default for LiveReads<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl LiveReads {
    pub async fn read(&self, client: &Client, selection: &Selection, since: Instant) -> Result<Arc<[Raw]>, ApiError> {
        let read = |client: Client, selection| async move { client.read(&selection).await.map(Arc::from) };
        self.share(client, selection, since, read)?.await
    }
}

impl<T: Clone + Send + Sync + 'static> LiveReads<T> {
    /// A read that began after `since` is recent enough to share. If there is none, `read` makes one.
    pub fn share<F: Future<Output = T> + Send + 'static>(
        &self,
        client: &Client,
        selection: &Selection,
        since: Instant,
        read: impl FnOnce(Client, Selection) -> F,
    ) -> Result<future::Shared<BoxFuture<'static, T>>, ApiError> {
        // The read may be one that another policy began, with a wider scope.
        client.permit_reading(selection)?;
        let (mut reads, now) = (self.0.lock(), Instant::now());
        let key = (client.scope().account().cloned(), selection.clone());
        if let Some((_, read)) = reads.get(&key).filter(|(began, _)| *began >= since && now < *began + REUSE_FOR) {
            return Ok(read.clone());
        }
        let read = read(client.clone(), selection.clone()).boxed().shared();
        reads.insert(key, (now, read.clone()));
        Ok(read)
    }

    /// Frees the replies that nobody holds any more.
    pub fn forget_finished(&self) {
        self.0.lock().retain(|_, (_, read)| read.peek().is_none());
    }

    pub fn sweep(&self) {
        self.0.lock().retain(|_, (began, _)| began.elapsed() < REUSE_FOR);
    }
}
