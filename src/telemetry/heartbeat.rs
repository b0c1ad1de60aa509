//! Whether the task that gives out the work is still moving. Other threads ask, since it cannot tell them itself.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

/// Several times as long as an idle task sleeps, or as the costliest item takes to evaluate.
pub const STUCK_AFTER: Duration = Duration::from_secs(45);
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Heartbeat {
    /// Before the first beat there is no work that could be stuck.
    last: Mutex<Option<Instant>>,
    #[cfg(test)]
    frozen_at: std::sync::OnceLock<Instant>,
}

impl Heartbeat {
    pub fn beat(&self) {
        let now = Instant::now();
        #[cfg(test)]
        let now = self.frozen_at.get().copied().unwrap_or(now);
        *self.last.lock() = Some(now);
    }

    /// The simulation has one thread, so it cannot block the work and go on. It stops the beats instead.
    #[cfg(test)]
    pub fn freeze(&self) {
        self.frozen_at.get_or_init(Instant::now);
    }

    fn deadline(&self) -> Instant {
        self.last.lock().unwrap_or_else(Instant::now) + STUCK_AFTER
    }

    pub fn is_stuck(&self) -> bool {
        self.deadline() <= Instant::now()
    }

    pub async fn until_stuck(&self) {
        while !self.is_stuck() {
            sleep_until(self.deadline()).await;
        }
    }

    pub async fn until_moving(&self) {
        while self.is_stuck() {
            sleep(LOOK_AGAIN_AFTER).await;
        }
    }
}
