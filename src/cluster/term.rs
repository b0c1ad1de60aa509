//! Whether this replica may write: the election announces it, and the transport tests it before each write.

use tokio::{sync::watch, time::Instant};

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Standing {
    /// How many terms have ended.
    losses: u64,
    /// While we hold the Lease: until when we may write without renewing it.
    pub write_until: Option<Instant>,
}

impl Standing {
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
    standing: watch::Receiver<Standing>,
    losses: u64,
}

impl Term {
    pub(super) fn current(standing: &watch::Receiver<Standing>) -> Self {
        Self { losses: standing.borrow().losses, standing: standing.clone() }
    }

    pub fn may_write(&self) -> bool {
        self.allows(&self.standing.borrow())
    }

    fn allows(&self, standing: &Standing) -> bool {
        standing.losses == self.losses && standing.write_until.is_some_and(|until| Instant::now() < until)
    }

    /// Waits until we hold the Lease and have renewed it lately; for ever if the term is over.
    pub async fn writable(&self) {
        if self.standing.clone().wait_for(|standing| self.allows(standing)).await.is_err() {
            std::future::pending().await
        }
    }

    pub async fn ended(&self) {
        let _ = self.standing.clone().wait_for(|standing| standing.losses != self.losses).await;
    }
}
