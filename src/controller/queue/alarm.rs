//! Lets a pass over the state sleep until the next moment at which its result would differ.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::ambient;

/// The earliest moment that the pass asked about and that has not come yet.
#[derive(Debug, Default)]
pub struct Alarm(Option<Instant>);

impl Alarm {
    /// Whether the moment has come. If it has not, the alarm goes off no later than that.
    pub fn has_come(&mut self, moment: Instant) -> bool {
        let has_come = moment <= Instant::now();
        if !has_come {
            self.go_off_by(moment);
        }
        has_come
    }

    pub fn set(&mut self, moment: Option<Instant>) {
        if let Some(moment) = moment {
            self.has_come(moment);
        }
    }

    /// For the start of a second on the wall clock. If that has just passed, the alarm goes off at once.
    pub fn set_at_second(&mut self, second: i64) {
        let Ok(time) = Timestamp::from_second(second) else { return };
        let left = Duration::try_from(time.duration_since(ambient::now())).unwrap_or_default();
        if let Some(moment) = Instant::now().checked_add(left) {
            self.go_off_by(moment);
        }
    }

    fn go_off_by(&mut self, moment: Instant) {
        self.0 = Some(self.0.map_or(moment, |earliest| earliest.min(moment)));
    }

    pub fn moment(&self) -> Option<Instant> {
        self.0
    }
}
