//! When a failed write of a downstream, or a failed patch, is tried again.
//!
//! The pause starts at 250 ms and doubles up to 150 s, and jitter adds up to as much again. A change to the work's inputs
//! cuts it short. Only a patch whose trigger no longer matches is ever given up: see `mutate/jobs.rs`. Ledgers, statuses
//! and records are retried by `throttle.rs`.

use tokio::time::Instant;

use super::Lane;
use crate::cluster::backoff;

/// Early retries skip the bulk lane, because a RoleBinding is often only a moment ahead of its Role.
const FRESH_RETRIES: u32 = 3;
/// A cache that is still behind after so many tries, which take 8 to 16 seconds, is reported.
const TRIES_WHILE_BEHIND: u32 = 5;

/// The failures in a row of one piece of work, and the time of its next try.
#[derive(Debug, Clone, Copy, Default)]
pub struct Retry {
    failures: u32,
    at: Option<Instant>,
}

impl Retry {
    /// Counts a failure, and returns the time of the next try. [`backoff::WORK`] has the curve.
    pub fn fail(&mut self) -> Instant {
        let at = Instant::now() + backoff::WORK.delay(self.failures);
        self.failures = self.failures.saturating_add(1);
        self.at = Some(at);
        at
    }

    /// Any change to the work's inputs is a reason to try at once. The count of failures stays.
    pub fn cut_short(&mut self) {
        self.at = None;
    }

    pub fn failures(self) -> u32 {
        self.failures
    }

    pub fn at(self) -> Option<Instant> {
        self.at
    }

    pub fn lane(self) -> Lane {
        if self.failures <= FRESH_RETRIES { Lane::Fresh } else { Lane::Bulk }
    }

    /// Whether a cache that is behind has had its time to catch up.
    pub fn has_waited_for_caches(self) -> bool {
        self.failures >= TRIES_WHILE_BEHIND
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_pauses_double_up_to_a_cap() {
        let mut retry = Retry::default();
        for least_ms in [250, 500, 1_000, 2_000, 4_000, 8_000, 16_000, 32_000, 64_000, 128_000, 150_000, 150_000] {
            let pause = (retry.fail() - Instant::now()).as_millis();
            assert!((least_ms..=2 * least_ms).contains(&pause), "{pause} ms where {least_ms} is the least");
            assert_eq!(retry.lane() == Lane::Fresh, least_ms <= 1_000);
        }
        retry.cut_short();
        assert_eq!((retry.at(), retry.failures()), (None, 12));
    }
}
