//! Keeps costly evaluations to about a third of the one thread.
//!
//! An evaluation cannot be interrupted, so taking turns is not enough: every call of a healthy policy would wait for one.
//! After a costly evaluation, all parties that have had one lately rest together. Cost is counted in steps and not timed,
//! so that the simulation stays deterministic.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{party::Party, work_queue::Lane};

/// About four milliseconds.
pub const COSTLY_STEPS: usize = 100_000;
/// About twice as long as a step takes.
const REST_PER_STEP: Duration = Duration::from_nanos(80);
const COUNTS_AS_COSTLY_FOR: Duration = Duration::from_secs(30);
/// Each purpose's rest ends this long after that of the one before it.
const HEAD_START: Duration = Duration::from_millis(2);

/// What an evaluation is for. They take turns at ending their rest first, so that none can starve another.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    Queued(Lane),
    /// A write needs content that is no longer in memory.
    Write,
    Patch,
}

const PURPOSES: [Purpose; 4] =
    [Purpose::Queued(Lane::Fresh), Purpose::Queued(Lane::Bulk), Purpose::Write, Purpose::Patch];

#[derive(Default)]
pub struct Pace {
    /// Until when each counts as costly.
    costly: BTreeMap<Party, Instant>,
    /// When the rest after the last costly evaluation first ends, and what that evaluation was for.
    last: Option<(Instant, Purpose)>,
}

impl Pace {
    pub fn note_evaluation(&mut self, party: Party, purpose: Purpose, steps: usize) {
        if steps >= COSTLY_STEPS {
            let start = self.next_rest_end().unwrap_or_else(Instant::now);
            let end = start + REST_PER_STEP.saturating_mul(steps.try_into().unwrap_or(u32::MAX));
            self.last = Some((end, purpose));
            self.costly.insert(party, end + COUNTS_AS_COSTLY_FOR);
        }
    }

    pub fn is_costly(&self, party: &Party) -> bool {
        self.costly.get(party).is_some_and(|until| *until > Instant::now())
    }

    /// Those that are still to come, in order.
    fn rest_ends(&self) -> impl Iterator<Item = (Purpose, Instant)> {
        let ends = self.last.into_iter().flat_map(|(first_end, last)| {
            let following = PURPOSES.into_iter().cycle().skip_while(move |purpose| *purpose != last).skip(1);
            following.take(PURPOSES.len()).zip((0..).map(move |place: u32| first_end + HEAD_START * place))
        });
        ends.filter(|(_, end)| *end > Instant::now())
    }

    pub fn next_rest_end(&self) -> Option<Instant> {
        self.rest_ends().next().map(|(_, end)| end)
    }

    /// Until when nothing may be evaluated for a costly party.
    pub fn rest_end(&self, purpose: Purpose) -> Option<Instant> {
        self.rest_ends().find(|(resting, _)| *resting == purpose).map(|(_, end)| end)
    }

    pub fn rest_of(&self, party: &Party, purpose: Purpose) -> Option<Instant> {
        self.rest_end(purpose).filter(|_| self.is_costly(party))
    }

    pub fn sweep(&mut self) {
        self.costly.retain(|_, until| *until > Instant::now());
    }
}
