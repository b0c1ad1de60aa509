//! The delays between retries.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

#[derive(Debug, Clone, Copy)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

/// For a downstream that cannot be written.
pub const WORK: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(150) };
/// For watches and bookkeeping, on which other work waits.
pub const PLUMBING: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(15) };

impl Backoff {
    /// Doubles with each earlier failure up to the longest; jitter then adds up to as much again.
    pub fn delay(self, earlier_failures: u32) -> Duration {
        let delays =
            ExponentialBuilder::new().with_min_delay(self.first).with_max_delay(self.longest).without_max_times();
        delays
            .with_jitter()
            .with_jitter_seed(crate::ambient::random())
            .build()
            .nth(earlier_failures.min(32) as usize)
            .unwrap_or(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_a_cap_and_never_end() {
        for (failures, least_ms) in [(0, 250), (1, 500), (2, 1_000), (9, 128_000), (10, 150_000), (u32::MAX, 150_000)] {
            let delays: Vec<u128> = (0..50).map(|_| WORK.delay(failures).as_millis()).collect();
            assert!(delays.iter().all(|ms| (least_ms..=2 * least_ms).contains(ms)), "{failures}: {delays:?}");
            assert!(delays.iter().any(|ms| *ms != delays[0]), "no jitter after {failures} failures");
        }
    }
}
