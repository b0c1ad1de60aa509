//! Spaces out one kind of bookkeeping write, and backs it off when it fails.

use std::time::Duration;

use tokio::time::Instant;

use super::Alarm;
use crate::cluster::backoff;

#[derive(Debug, Default)]
pub struct Throttle {
    last_success: Option<Instant>,
    retry_at: Option<Instant>,
    failures: u32,
}

impl Throttle {
    /// Whether any backoff is over, and `interval` has passed since the last write that succeeded.
    pub fn allows(&self, interval: Duration, alarm: &mut Alarm) -> bool {
        let next = self.retry_at.max(self.last_success.map(|last| last + interval));
        next.is_none_or(|next| alarm.has_come(next))
    }

    pub fn is_clear(&self, alarm: &mut Alarm) -> bool {
        self.allows(Duration::ZERO, alarm)
    }

    pub fn note(&mut self, succeeded: bool) {
        if succeeded {
            *self = Self { last_success: Some(Instant::now()), ..Self::default() };
        } else {
            self.retry_at = Some(Instant::now() + backoff::PLUMBING.delay(self.failures));
            self.failures = self.failures.saturating_add(1);
        }
    }
}
