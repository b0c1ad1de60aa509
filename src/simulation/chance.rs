//! One seed and one virtual clock for everything on this thread.

use std::{cell::RefCell, time::Duration};

use jiff::Timestamp;
use rand::{
    RngExt, SeedableRng,
    distr::{Distribution, StandardUniform},
    rngs::ChaCha8Rng,
};
use tokio::time::Instant;

/// When every simulation starts.
pub const EPOCH: Timestamp = Timestamp::constant(1_800_000_000, 0);

thread_local! {
    static CURRENT: RefCell<Option<(ChaCha8Rng, Instant)>> = const { RefCell::new(None) };
}

/// Runs a future on a clock that jumps ahead whenever every task is waiting.
pub fn simulate<T>(seed: u64, future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let result = runtime.block_on(async {
        CURRENT.set(Some((ChaCha8Rng::seed_from_u64(seed), Instant::now())));
        future.await
    });
    drop(runtime);
    CURRENT.set(None);
    result
}

pub fn elapsed() -> Duration {
    CURRENT.with_borrow(|current| current.as_ref().map(|(_, start)| start.elapsed())).unwrap_or_default()
}

/// `None` outside a simulation.
pub fn now() -> Option<Timestamp> {
    CURRENT.with_borrow(|current| current.as_ref().map(|(_, start)| EPOCH + start.elapsed()))
}

/// `None` outside a simulation.
pub fn random<T>() -> Option<T>
where
    StandardUniform: Distribution<T>,
{
    CURRENT.with_borrow_mut(|current| current.as_mut().map(|(rng, _)| rng.random()))
}

pub fn millis_up_to(most: u64) -> Duration {
    Duration::from_millis(1 + random::<u64>().unwrap_or_default() % most)
}

pub fn below(limit: usize) -> usize {
    random::<u32>().unwrap_or_default() as usize % limit
}

pub fn one_of<T: Clone>(choices: &[T]) -> T {
    choices[below(choices.len())].clone()
}
