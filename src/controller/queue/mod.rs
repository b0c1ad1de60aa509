//! When work runs: the one work queue, timers, backoff, and the spacing of bookkeeping writes.
//!
//! **Owns** nothing of the cluster. These are containers, of which the other folders hold instances.
//!
//! **Guarantees** that a key is queued at most once and has at most one worker, and that fresh work goes first.
//!
//! **Calls** no other folder.

mod alarm;
mod retry;
mod throttle;
mod timers;
mod work_queue;

pub use alarm::Alarm;
pub use retry::Retry;
pub use throttle::Throttle;
pub use timers::Timers;
pub use work_queue::{Lane, WorkQueue};
