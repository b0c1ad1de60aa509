//! Slows down what keeps happening to one object, such as a repair that is undone.

use std::time::Duration;

use tokio::time::Instant;

/// So many repeats, each soon after the last, are not slowed down.
const QUICK_REPEATS: u32 = 5;
const ENDS_AFTER: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy)]
pub struct Repetition {
    count: u32,
    last: Instant,
}

impl Repetition {
    /// Counts one more time. One that comes long after the last starts the count anew.
    pub fn after(earlier: Option<Self>) -> Self {
        Self::again(earlier.filter(|earlier| !earlier.is_over()))
    }

    /// Counts one more time, however late it comes.
    pub fn again(earlier: Option<Self>) -> Self {
        Self { count: earlier.map_or(0, |earlier| earlier.count).saturating_add(1), last: Instant::now() }
    }

    pub fn is_slowed(self) -> bool {
        self.count >= QUICK_REPEATS
    }

    pub fn next_allowed(self) -> Instant {
        let pause = self.count.checked_sub(QUICK_REPEATS).map(|extra| Duration::from_secs(1 << extra.min(8)));
        self.last + pause.unwrap_or_default().min(LONGEST_PAUSE)
    }

    /// When it is over, unless it happens again before.
    pub fn end(self) -> Instant {
        self.next_allowed() + ENDS_AFTER
    }

    pub fn is_over(self) -> bool {
        self.end() <= Instant::now()
    }
}
