//! The brake on mass deletion: when it engages, and when it lets go.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::policy::{BrakeSettings, DeletionLimit};

/// For a policy that wants no approval and names no wait, under a controller that requires approval.
const WAIT_WITHOUT_APPROVAL: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy)]
pub struct BrakeOptions {
    /// So many deletions go at once.
    pub limit: usize,
    /// Without it, they wait for approval.
    pub wait: Option<Duration>,
}

impl BrakeOptions {
    /// The controller's options as a policy overrides them. `downstreams` counts the policy's.
    pub fn for_policy(self, own: BrakeSettings, downstreams: impl FnOnce() -> usize) -> Self {
        let limit = match own.limit {
            None => self.limit,
            Some(DeletionLimit::Count(count)) => count,
            Some(DeletionLimit::Percent(percent)) => downstreams().saturating_mul(percent) / 100,
        };
        let wait = own.wait_seconds.map(Duration::from_secs).or(self.wait).unwrap_or(WAIT_WITHOUT_APPROVAL);
        Self { limit, wait: (!own.requires_approval.unwrap_or(self.wait.is_none())).then_some(wait) }
    }
}

/// A mass deletion that waits, or is under way. Ledgers store it. Times are in seconds since the epoch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Brake {
    pub engaged: i64,
    pub count: usize,
    /// When its clock last started. `None` while a user holds it.
    pub running_since: Option<i64>,
    /// The seconds that the clock ran before that.
    pub waited: i64,
    pub released: bool,
}

/// What a user has said on the UpdateRequest of a mass deletion.
#[derive(Debug, Clone, Copy, Default)]
pub struct BrakeAnswer {
    pub is_held: bool,
    pub is_approved: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum BrakeDecision {
    Pass,
    /// They wait with those that are waiting already, on the same clock.
    Join,
    /// They wait, and the clock starts anew.
    Engage,
}

impl Brake {
    pub fn engage(count: usize, now: i64) -> Self {
        Self { engaged: now, count, running_since: Some(now), waited: 0, released: false }
    }

    /// For a policy that is about to delete `count` objects, after `earlier` ones that the same change let through.
    /// `is_starting` says that we have only just taken the lead.
    pub fn decide(
        stored: Option<&Self>,
        count: usize,
        earlier: usize,
        options: BrakeOptions,
        is_starting: bool,
    ) -> BrakeDecision {
        match stored {
            // The last leader had let them go, and did not get to the end.
            Some(brake) if brake.released && is_starting && count <= brake.count => BrakeDecision::Pass,
            Some(brake) if !brake.released && count <= brake.count.saturating_add(options.limit) => BrakeDecision::Join,
            _ if earlier + count <= options.limit => BrakeDecision::Pass,
            _ => BrakeDecision::Engage,
        }
    }

    /// The last second of the wait, if the clock is running and there is no need for approval.
    pub fn release_time(&self, options: BrakeOptions) -> Option<i64> {
        Some(self.running_since?.saturating_add_unsigned(options.wait?.as_secs()) - self.waited)
    }

    /// The brake as it stands at `now`. `answer` is `None` while its UpdateRequest is not there.
    pub fn at(&self, now: i64, answer: Option<BrakeAnswer>, options: BrakeOptions) -> Self {
        let mut brake = self.clone();
        match (answer.map(|answer| answer.is_held), brake.running_since) {
            (Some(true), Some(since)) => {
                brake.waited += now - since;
                brake.running_since = None;
            }
            (Some(false), None) => brake.running_since = Some(now),
            _ => {}
        }
        let is_approved = answer.is_some_and(|answer| answer.is_approved);
        brake.released = is_approved || brake.release_time(options).is_some_and(|time| time < now);
        brake
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPTIONS: BrakeOptions = BrakeOptions { limit: 100, wait: Some(Duration::from_secs(300)) };
    const HELD: Option<BrakeAnswer> = Some(BrakeAnswer { is_held: true, is_approved: false });

    #[test]
    fn it_engages_past_the_limit_and_anew_when_the_count_grows_by_as_much() {
        let waiting = Brake::engage(150, 0);
        let released = Brake { released: true, ..waiting.clone() };
        let cases = [
            (None, 100, false, BrakeDecision::Pass),
            (None, 101, false, BrakeDecision::Engage),
            (Some(&waiting), 1, false, BrakeDecision::Join),
            (Some(&waiting), 250, false, BrakeDecision::Join),
            (Some(&waiting), 251, false, BrakeDecision::Engage),
            (Some(&released), 150, true, BrakeDecision::Pass),
            (Some(&released), 151, true, BrakeDecision::Engage),
            (Some(&released), 150, false, BrakeDecision::Engage),
        ];
        for (stored, count, is_starting, expected) in cases {
            assert_eq!(Brake::decide(stored, count, 0, OPTIONS, is_starting), expected, "{stored:?}, {count}");
        }
        assert_eq!(Brake::decide(None, 1, 100, OPTIONS, false), BrakeDecision::Engage);
    }

    #[test]
    fn a_policy_overrides_only_what_it_sets() {
        let (unset, approving) = (BrakeSettings::default(), BrakeOptions { wait: None, ..OPTIONS });
        let cases = [
            (OPTIONS, unset, (100, Some(300))),
            (OPTIONS, BrakeSettings { limit: Some(DeletionLimit::Count(0)), ..unset }, (0, Some(300))),
            (OPTIONS, BrakeSettings { limit: Some(DeletionLimit::Percent(5)), ..unset }, (2, Some(300))),
            (OPTIONS, BrakeSettings { wait_seconds: Some(9), ..unset }, (100, Some(9))),
            (OPTIONS, BrakeSettings { requires_approval: Some(true), ..unset }, (100, None)),
            (approving, BrakeSettings { wait_seconds: Some(9), ..unset }, (100, None)),
            (approving, BrakeSettings { requires_approval: Some(false), ..unset }, (100, Some(300))),
        ];
        for (flags, own, expected) in cases {
            let options = flags.for_policy(own, || 50);
            assert_eq!((options.limit, options.wait.map(|wait| wait.as_secs())), expected, "{own:?}");
        }
    }

    #[test]
    fn it_lets_go_after_the_wait_or_on_approval() {
        let (brake, approved) = (Brake::engage(150, 0), Some(BrakeAnswer { is_held: true, is_approved: true }));
        let without_wait = BrakeOptions { wait: None, ..OPTIONS };
        let cases = [
            (300, None, OPTIONS, false),
            (301, None, OPTIONS, true),
            (9_000, HELD, OPTIONS, false),
            (9_000, None, without_wait, false),
            (1, approved, without_wait, true),
        ];
        for (now, answer, options, is_released) in cases {
            assert_eq!(brake.at(now, answer, options).released, is_released, "{now}, {answer:?}");
        }
    }

    #[test]
    fn a_hold_stops_the_clock_and_keeps_what_has_been_waited() {
        let resumed = Brake::engage(150, 0).at(100, HELD, OPTIONS).at(5_000, Some(BrakeAnswer::default()), OPTIONS);
        assert_eq!(resumed.release_time(OPTIONS), Some(5_200));
    }
}
