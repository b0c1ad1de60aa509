//! Whether this replica may write: the election announces it, and the transport tests it before each write.

use tokio::{sync::watch, time::Instant};

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Leadership {
    /// How many terms have ended.
    losses: u64,
    /// While we hold the Lease: until when we may write without renewing it.
    pub write_until: Option<Instant>,
}

impl Leadership {
    pub fn lose(&mut self) {
        self.losses += u64::from(self.write_until.take().is_some());
    }

    /// Ends a standby's term too, so that it builds its caches anew.
    pub fn start_over(&mut self) {
        self.write_until = None;
        self.losses += 1;
    }

    /// A server that was away may come back with etcd restored. The next renewal shows whether it did.
    pub fn stop_writing(&mut self) {
        self.write_until = self.write_until.map(|_| Instant::now());
    }
}

/// One spell of waiting for the Lease and then holding it. It ends when another replica takes over, or etcd is restored.
#[derive(Clone)]
pub struct Term {
    leadership: watch::Receiver<Leadership>,
    losses: u64,
}

impl Term {
    pub(super) fn current(leadership: &watch::Receiver<Leadership>) -> Self {
        Self { losses: leadership.borrow().losses, leadership: leadership.clone() }
    }

    pub fn may_write(&self) -> bool {
        self.allows(&self.leadership.borrow())
    }

    fn allows(&self, leadership: &Leadership) -> bool {
        leadership.losses == self.losses && leadership.write_until.is_some_and(|until| Instant::now() < until)
    }

    /// Waits until we hold the Lease and have renewed it lately; for ever if the term is over.
    pub async fn writable(&self) {
        if self.leadership.clone().wait_for(|leadership| self.allows(leadership)).await.is_err() {
            std::future::pending().await
        }
    }

    pub async fn ended(&self) {
        let _ = self.leadership.clone().wait_for(|leadership| leadership.losses != self.losses).await;
    }
}
