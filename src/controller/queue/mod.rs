//! When work runs: the one work queue, fair shares, timers, backoff, and the spacing of bookkeeping writes.
//!
//! **Owns** nothing of the cluster. These are containers, of which the other folders hold instances.
//!
//! **Guarantees** that a key is queued at most once and has at most one worker, that fresh work goes first, and that
//! parties take turns by the work that is done for them.
//!
//! **Calls** no other folder.

mod alarm;
mod fair_lane;
mod pace;
mod party;
mod repetition;
mod retry;
mod throttle;
mod timers;
mod work_queue;
mod worker_shares;

pub use alarm::Alarm;
pub use pace::{COSTLY_STEPS, Pace, Purpose};
pub use party::Party;
pub use repetition::Repetition;
pub use retry::Retry;
pub use throttle::Throttle;
pub use timers::Timers;
pub use work_queue::{Lane, Next, WorkQueue};
pub use worker_shares::{Finding, SLOW_TURN, Seat, WorkerShares, Workers};
