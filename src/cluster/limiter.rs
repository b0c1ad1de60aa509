//! The rate limit that all calls share.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::ambient::HashMap;

/// A server that asks for a longer pause gets this one.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A call's method and path.
type Call = (http::Method, String);

/// A token bucket, kept as the time at which it will be full again.
pub struct Limiter {
    interval: Duration,
    tolerance: Duration,
    times: Mutex<Times>,
    delayed_until: Mutex<HashMap<Call, Instant>>,
}

struct Times {
    full_at: Instant,
    paused_until: Instant,
}

impl Limiter {
    pub fn new(per_second: u32, burst: u32) -> Self {
        let (interval, now) = (Duration::from_secs(1) / per_second.max(1), Instant::now());
        let times = Mutex::new(Times { full_at: now, paused_until: now });
        Self { interval, tolerance: interval * burst.saturating_sub(1), times, delayed_until: Mutex::default() }
    }

    pub async fn acquire(&self) {
        let mut turn = {
            let (mut times, now) = (self.times.lock(), Instant::now());
            let start = times.full_at.max(now).max(times.paused_until);
            times.full_at = start + self.interval;
            now + start.saturating_duration_since(now).saturating_sub(self.tolerance)
        };
        loop {
            turn = turn.max(self.times.lock().paused_until);
            if turn <= Instant::now() {
                return;
            }
            sleep_until(turn).await;
        }
    }

    pub async fn wait_if_delayed(&self, call: &Call) {
        let until = self.delayed_until.lock().get(call).copied();
        if let Some(until) = until {
            sleep_until(until).await;
        }
    }

    /// Holds back the call that got a `Retry-After`, and no other.
    pub fn delay(&self, call: Call, duration: Duration) {
        let (mut delayed, now) = (self.delayed_until.lock(), Instant::now());
        delayed.retain(|_, until| *until > now);
        delayed.insert(call, now + duration.min(LONGEST_PAUSE));
    }

    /// Holds every call back, as flow control's `Retry-After` asks.
    pub fn pause(&self, duration: Duration) {
        let mut times = self.times.lock();
        times.paused_until = times.paused_until.max(Instant::now() + duration.min(LONGEST_PAUSE));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn turns_ms(limiter: &Limiter, calls: usize) -> Vec<u128> {
        let start = Instant::now();
        let call = || async {
            limiter.acquire().await;
            start.elapsed().as_millis()
        };
        futures::future::join_all((0..calls).map(|_| call())).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_and_the_rest_at_the_rate() {
        let limiter = Limiter::new(10, 3);
        assert_eq!(turns_ms(&limiter, 6).await, [0, 0, 0, 100, 200, 300]);
        tokio::time::sleep(Duration::from_secs(60)).await;
        assert_eq!(turns_ms(&limiter, 4).await, [0, 0, 0, 100], "idle time saves up no more than one burst");
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_holds_back_every_call() {
        let limiter = Limiter::new(10, 2);
        limiter.pause(Duration::from_secs(2));
        assert_eq!(turns_ms(&limiter, 3).await, [2000, 2000, 2100]);
    }
}
