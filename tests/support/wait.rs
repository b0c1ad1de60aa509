//! Waiting on conditions.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Far longer than anything should take, so that a busy machine fails no test.
pub const PATIENCE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The first value that `probe` gives, or `None` once `timeout` has passed.
pub fn poll<T>(timeout: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + timeout;
    loop {
        let value = probe();
        if value.is_some() || Instant::now() >= deadline {
            return value;
        }
        sleep(POLL_INTERVAL);
    }
}

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    eventually_within(PATIENCE, what, holds);
}

#[track_caller]
pub fn eventually_within(timeout: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    assert!(poll(timeout, || holds().then_some(())).is_some(), "not within {timeout:?}: {what}");
}
