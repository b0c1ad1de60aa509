//! A point in time that remembers the UTC offset it was written with.

use std::fmt;

use jiff::civil::{DateTime, date};
use jiff::{SignedDuration, Timestamp};

use super::duration::Duration;

const UNIX_EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
/// Go truncates relative to this, which shows for steps such as a week.
const YEAR_ONE: DateTime = date(1, 1, 1).at(0, 0, 0, 0);

/// Held as local time because a `Timestamp` cannot reach `9999-12-31T23:59:59Z`, which certificates use for "never".
#[derive(Debug, Clone, Copy)]
pub(super) struct Moment {
    pub local: DateTime,
    pub offset_seconds: i32,
}

impl Moment {
    pub fn from_timestamp(timestamp: Timestamp) -> Self {
        Self { local: jiff::tz::Offset::UTC.to_datetime(timestamp), offset_seconds: 0 }
    }

    pub fn from_unix_seconds(seconds: i64) -> Option<Self> {
        Self { local: UNIX_EPOCH, offset_seconds: 0 }.shifted(SignedDuration::from_secs(seconds))
    }

    /// Nanoseconds since the start of year 1 in UTC.
    pub fn instant(self) -> i128 {
        self.local.duration_since(YEAR_ONE).as_nanos()
            - SignedDuration::from_secs(self.offset_seconds.into()).as_nanos()
    }

    pub fn plus(self, duration: Duration) -> Option<Self> {
        self.shifted(SignedDuration::from_nanos(duration.nanos))
    }

    /// Saturates at about 292 years, as in Go.
    pub fn since(self, earlier: Self) -> Duration {
        Duration { nanos: (self.instant() - earlier.instant()).clamp(i64::MIN.into(), i64::MAX.into()) as i64 }
    }

    pub fn truncated(self, step: Duration) -> Option<Self> {
        if step.nanos <= 0 {
            return Some(self);
        }
        self.plus(Duration::from_nanos(-self.instant().rem_euclid(step.nanos.into()))?)
    }

    pub fn in_utc(self) -> Option<Self> {
        Self { offset_seconds: 0, ..self }.shifted(SignedDuration::from_secs(-i64::from(self.offset_seconds)))
    }

    /// RFC 3339 cannot write a year before 0.
    fn shifted(self, by: SignedDuration) -> Option<Self> {
        Some(Self { local: self.local.checked_add(by).ok().filter(|local| local.year() >= 0)?, ..self })
    }
}

/// RFC 3339 in whole seconds.
impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}", self.local)?;
        let minutes = self.offset_seconds.unsigned_abs() / 60;
        match self.offset_seconds.signum() {
            0 => f.write_str("Z"),
            sign => write!(f, "{}{:02}:{:02}", if sign < 0 { '-' } else { '+' }, minutes / 60, minutes % 60),
        }
    }
}
