//! The checks of one wave's downstreams. Each is read again and again, until it has passed once.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{api::resource::ObjectKey, controller::queue::Alarm};

const READ_AGAIN_AFTER: Duration = Duration::from_secs(5);
/// The policies' checks take turns, so a large wave must not keep the others waiting.
const MOST_AT_A_TIME: usize = 100;

pub struct Checks {
    /// Tells the results of an earlier wave's reads.
    identity: Arc<()>,
    unread: Vec<ObjectKey>,
    is_reading: bool,
    /// Each with why it has not passed.
    failed: Vec<(ObjectKey, String)>,
    last_read: Instant,
}

pub enum CheckOutcome {
    Open,
    Passed,
    Failed(String),
}

impl Checks {
    pub fn of(downstreams: Vec<ObjectKey>) -> Self {
        let (identity, last_read) = (Arc::default(), Instant::now());
        Self { identity, unread: downstreams, is_reading: false, failed: Vec::new(), last_read }
    }

    pub fn begin_reads(&mut self) -> Option<(Arc<()>, Vec<ObjectKey>)> {
        let keys = self.unread.split_off(self.unread.len().saturating_sub(MOST_AT_A_TIME));
        self.is_reading = !keys.is_empty();
        self.is_reading.then(|| (self.identity.clone(), keys))
    }

    pub fn end_reads(&mut self, identity: &Arc<()>, failed: Vec<(ObjectKey, String)>) {
        if Arc::ptr_eq(identity, &self.identity) {
            self.failed.extend(failed);
            (self.is_reading, self.last_read) = (false, Instant::now());
        }
    }

    pub fn outcome(&mut self, is_overdue: bool, alarm: &mut Alarm) -> CheckOutcome {
        if self.is_reading || !self.unread.is_empty() {
            return CheckOutcome::Open;
        }
        let Some((key, why)) = self.failed.iter().min() else { return CheckOutcome::Passed };
        if is_overdue {
            let count = self.failed.len();
            return CheckOutcome::Failed(format!(
                "{count} of the wave's downstreams did not pass the check in time, such as {key}: {why}"
            ));
        }
        if alarm.has_come(self.last_read + READ_AGAIN_AFTER) {
            self.unread = self.failed.drain(..).map(|(key, _)| key).collect();
        }
        CheckOutcome::Open
    }
}
