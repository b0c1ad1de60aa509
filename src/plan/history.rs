//! Tells from an object alone whether it was created or changed after some moment.

use serde::{Deserialize, Serialize};

use crate::{
    api::{identity::Version, raw::Raw},
    policy::Operations,
};

/// A moment in the cluster's history. Times have one-second steps, so the resourceVersion decides. Ledgers store it.
///
/// The default is before everything.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment {
    pub version: Version,
    pub time: i64,
}

/// This is how a ledger stores a moment of which only the time is known.
const AFTER_EVERY_VERSION: Version = Version::new(u64::MAX);

impl Moment {
    /// Nothing has happened since.
    pub const NEVER: Self = Self { version: AFTER_EVERY_VERSION, time: i64::MAX };

    /// The moment at which we take a policy over. Whatever exists by then has been served, by Kyverno or by us.
    pub fn takeover(time: i64) -> Self {
        Self { version: AFTER_EVERY_VERSION, time }
    }

    pub fn is_takeover(self) -> bool {
        self.version == AFTER_EVERY_VERSION
    }

    pub fn is_beginning(self) -> bool {
        self == Self::default()
    }
}

/// Where Kyverno's work ends and ours begins. What it had left to do in between is in its UpdateRequests.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Handover {
    /// When its background controller was last known to be at work, in seconds since the epoch.
    pub kyverno_until: i64,
    /// When this term began to lead.
    pub moment: Moment,
}

impl Handover {
    /// How long Kyverno may go on writing after it last renewed its Lease.
    const LAST_WRITES_SECONDS: i64 = 13;

    /// Kyverno can have made only objects that are no younger.
    pub fn last_creation(self) -> i64 {
        self.kyverno_until.saturating_add(Self::LAST_WRITES_SECONDS)
    }
}

/// What an object's metadata says about its past.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct History {
    pub version: Version,
    /// An aggregated API gave it its version, so only times tell its place in the cluster's history.
    pub has_foreign_version: bool,
    pub created: i64,
    /// The last write to anything but its status.
    pub touched: i64,
    edited: bool,
    /// The last write to its status, or the epoch if there was none.
    status_touched: i64,
}

impl History {
    pub fn of(raw: &Raw) -> Self {
        let times = |of_status: bool| {
            let writers = raw
                .writers()
                .iter()
                .filter(move |writer| (writer.subresource.as_deref() == Some("status")) == of_status);
            writers.filter_map(|writer| Some(writer.time.as_ref()?.0.as_second()))
        };
        let created = raw.created();
        let touched = times(false).fold(created, i64::max);
        Self {
            version: raw.version(),
            has_foreign_version: false,
            created,
            touched,
            edited: touched > created || times(false).count() > 1 || raw.generation() > 1,
            status_touched: times(true).fold(0, i64::max),
        }
    }

    /// Whether the last write that left a time was to its status. One that only removes fields leaves none.
    pub fn ends_with_status(self) -> bool {
        self.status_touched >= self.touched
    }

    /// What may have happened to the object after the moment.
    pub fn since(self, moment: Moment) -> Operations {
        // The write that gave the object its version may have been to its status.
        let is_status_alone = self.status_touched >= moment.time && self.touched < moment.time;
        let is_later = if self.has_foreign_version || moment.is_takeover() {
            self.touched.max(self.status_touched) > moment.time
        } else {
            self.version > moment.version
        };
        let changed = is_later && !is_status_alone;
        let status = Operations::STATUS.when(is_later && self.status_touched >= moment.time);
        if moment.is_beginning() {
            Operations::ANY_LIVE
        } else if self.created > moment.time || (changed && self.created == moment.time) {
            Operations::CREATE | Operations::UPDATE.when(self.edited) | status
        } else {
            Operations::UPDATE.when(changed) | status
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_what_happened_after_a_moment() {
        let moment = Moment { version: Version::new(100), time: 50 };
        let cases = [
            ("made earlier in the same second", (99, 50, 50, 0), Operations::NONE),
            ("made later in the same second", (101, 50, 50, 0), Operations::CREATE),
            ("made later, before the policy's version last moved", (90, 51, 51, 0), Operations::CREATE),
            ("made later and edited", (120, 51, 60, 0), Operations::CREATE | Operations::UPDATE),
            ("old, and edited since", (120, 10, 60, 0), Operations::UPDATE),
            ("old, with a label removed, which leaves no time", (120, 10, 10, 0), Operations::UPDATE),
            ("old, with a status written before, and a label removed", (120, 10, 10, 20), Operations::UPDATE),
            ("old, and only its status written since", (120, 10, 10, 60), Operations::STATUS),
            ("old, edited since, and then its status", (120, 10, 60, 61), Operations::UPDATE | Operations::STATUS),
        ];
        for (case, (version, created, touched, status_touched), expected) in cases {
            let history = History {
                version: Version::new(version),
                has_foreign_version: false,
                created,
                touched,
                edited: touched > created,
                status_touched,
            };
            assert_eq!(history.since(moment), expected, "{case}");
        }
    }

    #[test]
    fn times_decide_where_versions_cannot() {
        let old = History { version: Version::new(900), created: 10, touched: 10, ..History::default() };
        let cases = [
            (History { has_foreign_version: true, ..old }, Moment { version: Version::new(100), time: 50 }),
            (History { has_foreign_version: true, ..old }, Moment { version: Version::new(1000), time: 50 }),
            (old, Moment::takeover(50)),
        ];
        for (history, moment) in cases {
            assert_eq!(history.since(moment), Operations::NONE);
            assert_eq!(History { touched: 60, edited: true, ..history }.since(moment), Operations::UPDATE);
        }
    }
}
