//! A background task that lives as long as its handle.

use tokio::task::AbortHandle;

/// Stops its task when dropped.
#[derive(Debug)]
pub struct Task(AbortHandle);

impl Task {
    pub fn spawn(future: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(future).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
