//! Spaces out one kind of bookkeeping write for one policy, and backs it off when it fails.

use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::backoff;

/// How often bookkeeping looks for something to write.
pub const TICK: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub struct Pace {
    last: Option<Instant>,
    retry_at: Option<Instant>,
    failures: u32,
}

impl Pace {
    pub fn allows(&self, interval: Duration) -> bool {
        let now = Instant::now();
        self.retry_at.is_none_or(|at| at <= now) && self.last.is_none_or(|last| last + interval <= now)
    }

    #[cfg(test)]
    pub fn is_idle(&self) -> bool {
        self.allows(Duration::ZERO)
    }

    pub fn note(&mut self, succeeded: bool) {
        if succeeded {
            *self = Self { last: Some(Instant::now()), ..Self::default() };
        } else {
            self.retry_at = Some(Instant::now() + backoff::PLUMBING.delay(self.failures));
            self.failures = self.failures.saturating_add(1);
        }
    }
}
