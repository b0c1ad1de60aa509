//! Tells from an object alone whether it was created or changed after some moment.

use serde::{Deserialize, Serialize};

use crate::{ambient, api::raw::Raw, policy::Operations};

/// A moment in the cluster's history. Times have one-second steps, so the resourceVersion decides.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark {
    pub version: u64,
    pub time: i64,
}

impl Mark {
    /// Everything that exists now was Kyverno's to serve.
    pub fn takeover() -> Self {
        Self { version: u64::MAX, time: ambient::now().as_second() }
    }

    pub fn is_takeover(self) -> bool {
        self.version == u64::MAX
    }
}

/// What an object's metadata says about its past.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct History {
    pub version: u64,
    pub created: i64,
    /// The last write to anything but its status.
    pub touched: i64,
    edited: bool,
    /// The last write to its status, or zero.
    status_touched: i64,
}

impl History {
    pub fn of(raw: &Raw) -> Self {
        let times = |of_status: bool| {
            let writers =
                raw.writers().iter().filter(move |w| (w.subresource.as_deref() == Some("status")) == of_status);
            writers.filter_map(|writer| Some(writer.time.as_ref()?.0.as_second()))
        };
        let created = raw.created();
        let touched = times(false).fold(created, i64::max);
        Self {
            version: raw.version(),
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

    /// What may have happened to the object after the mark. The default mark is before everything.
    pub fn since(self, mark: Mark) -> Operations {
        // The write that gave it its version may have been to its status.
        let is_status_alone = self.status_touched >= mark.time && self.touched < mark.time;
        let changed = self.version > mark.version && !is_status_alone;
        let status = Operations::STATUS.when(self.version > mark.version && self.status_touched >= mark.time);
        if mark == Mark::default() {
            Operations::ANY_LIVE
        } else if self.created > mark.time || (changed && self.created == mark.time) {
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
    fn tells_what_happened_after_a_mark() {
        let mark = Mark { version: 100, time: 50 };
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
            let history = History { version, created, touched, edited: touched > created, status_touched };
            assert_eq!(history.since(mark), expected, "{case}");
        }
    }
}
