//! Whether the task that gives out the work is still moving. Other threads ask, since it cannot tell them itself.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

/// Several times as long as an idle task sleeps, or as the costliest item takes to evaluate.
pub const STUCK_AFTER: Duration = Duration::from_secs(45);
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// The time of the last beat. Before the first there is no work that could be stuck.
#[derive(Default)]
pub struct Heartbeat(Mutex<Option<Instant>>);

impl Heartbeat {
    pub fn beat(&self) {
        *self.0.lock() = Some(Instant::now());
    }

    fn deadline(&self) -> Instant {
        self.0.lock().unwrap_or_else(Instant::now) + STUCK_AFTER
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
