//! How many workers a party's writes of one kind may hold, so that writes which hang or fail hold up no others.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{party::Party, work_queue::Lane};
use crate::{
    ambient::{HashMap, HashSet},
    api::resource::Resource,
};

/// Half of the time that the API server gives an admission webhook by default.
pub const SLOW_TURN: Duration = Duration::from_secs(5);
/// So many objects in a row show that the fault is not one namespace's.
const FAILURES_IN_A_ROW: u32 = 8;
const REMEMBER_FOR: Duration = Duration::from_secs(3600);

/// The parts into which `--workers` is divided.
#[derive(Clone, Copy)]
pub struct Workers(pub usize);

impl Workers {
    /// What any party may have in each lane.
    pub fn few(self) -> usize {
        (self.0 / 12).max(1)
    }

    /// The rest are kept for the parties that have fewer than [`Self::few`].
    pub fn unreserved(self) -> usize {
        self.0 - self.0 / 4
    }

    fn quarter(self) -> usize {
        (self.0 / 4).max(1)
    }
}

/// What a turn has shown of its party's writes of its kind.
#[derive(Clone, Copy)]
pub enum Finding {
    Works,
    /// The first failure of this object. Its retries say nothing about the others.
    Fails,
    Nothing,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Untried,
    Sound,
    Failing,
    Slow,
}

struct Record {
    standing: Standing,
    failures: u32,
    at: Instant,
}

/// Turns that are counted together.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Group {
    Party(Party, Lane),
    PartyAndKind(Party, Arc<Resource>, Lane),
    Untried(Arc<Resource>),
    Failing,
    Slow,
}

/// One worker, for one turn.
pub struct Seat {
    party: Party,
    kind: Arc<Resource>,
    groups: Vec<Group>,
    began: Instant,
}

#[derive(Default)]
pub struct WorkerShares {
    records: HashMap<Party, HashMap<Arc<Resource>, Record>>,
    /// Those that have been written since a turn for them was last slow.
    sound_kinds: HashSet<Arc<Resource>>,
    /// Those for which some party has another standing than `Untried`, or has had.
    tried_kinds: HashSet<Arc<Resource>>,
    running: HashMap<Group, usize>,
    total: usize,
    /// How many turns have to end before a backlog fills the unreserved workers again.
    ends_until_batch: usize,
}

impl WorkerShares {
    fn standing(&self, party: &Party, kind: &Resource) -> Standing {
        self.records.get(party).and_then(|kinds| kinds.get(kind)).map_or(Standing::Untried, |record| record.standing)
    }

    /// Many parties can have trouble at once, so they are limited together too.
    fn troubled_group(&self, standing: Standing, kind: &Arc<Resource>) -> Option<Group> {
        match standing {
            Standing::Untried if !self.sound_kinds.contains(kind) => Some(Group::Untried(kind.clone())),
            Standing::Untried | Standing::Sound => None,
            Standing::Failing => Some(Group::Failing),
            Standing::Slow => Some(Group::Slow),
        }
    }

    fn count(&self, group: &Group) -> usize {
        self.running.get(group).copied().unwrap_or_default()
    }

    /// Whether it is plain that no party has room, which spares asking for each of thousands.
    pub fn is_full_for_all(&self, workers: Workers, kind: &Arc<Resource>) -> bool {
        !self.tried_kinds.contains(kind) && self.count(&Group::Untried(kind.clone())) >= workers.quarter()
    }

    /// Writes that start together share system calls and warm caches, so the backlog does not refill workers singly.
    pub fn note_batch(&mut self, workers: Workers) {
        let full = workers.unreserved();
        if self.total >= full && self.ends_until_batch == 0 {
            self.ends_until_batch = full.div_ceil(2);
        }
    }

    pub fn has_room(&self, workers: Workers, party: &Party, kind: &Arc<Resource>, lane: Lane) -> bool {
        let has_few = |group: Group| self.count(&group) < workers.few();
        let is_any_unreserved =
            self.total < workers.unreserved() && (lane == Lane::Fresh || self.ends_until_batch == 0);
        if self.total >= workers.0 || !(is_any_unreserved || has_few(Group::Party(party.clone(), lane))) {
            return false;
        }
        let standing = self.standing(party, kind);
        (standing == Standing::Sound || has_few(Group::PartyAndKind(party.clone(), kind.clone(), lane)))
            && self.troubled_group(standing, kind).is_none_or(|group| self.count(&group) < workers.quarter())
    }

    pub fn take(&mut self, party: Party, kind: Arc<Resource>, lane: Lane) -> Seat {
        let mut groups =
            vec![Group::Party(party.clone(), lane), Group::PartyAndKind(party.clone(), kind.clone(), lane)];
        groups.extend(self.troubled_group(self.standing(&party, &kind), &kind));
        groups.iter().for_each(|group| *self.running.entry(group.clone()).or_default() += 1);
        self.total += 1;
        Seat { party, kind, groups, began: Instant::now() }
    }

    pub fn give_back(&mut self, Seat { party, kind, groups, began }: &Seat, finding: Finding) {
        groups.iter().for_each(|group| _ = self.running.entry(group.clone()).and_modify(|count| *count -= 1));
        self.total -= 1;
        self.ends_until_batch = self.ends_until_batch.saturating_sub(1);
        let new = || Record { standing: Standing::Untried, failures: 0, at: Instant::now() };
        let record = self.records.entry(party.clone()).or_default().entry(kind.clone()).or_insert_with(new);
        record.at = Instant::now();
        match finding {
            _ if began.elapsed() >= SLOW_TURN => {
                record.standing = Standing::Slow;
                self.sound_kinds.remove(kind);
            }
            Finding::Works => {
                record.standing = Standing::Sound;
                record.failures = 0;
                self.sound_kinds.insert(kind.clone());
            }
            Finding::Fails => {
                record.failures = record.failures.saturating_add(1);
                if record.failures >= FAILURES_IN_A_ROW {
                    record.standing = Standing::Failing;
                }
            }
            Finding::Nothing => {}
        }
        if record.standing != Standing::Untried {
            self.tried_kinds.insert(kind.clone());
        }
    }

    /// The kinds whose writes are slow for the party, each with whether one is under way.
    pub fn slow_kinds<'a>(&'a self, party: &'a Party) -> impl Iterator<Item = (&'a Arc<Resource>, bool)> {
        let slow =
            self.records.get(party).into_iter().flatten().filter(|(_, record)| record.standing == Standing::Slow);
        slow.map(|(kind, _)| {
            let is_running = |lane| self.count(&Group::PartyAndKind(party.clone(), kind.clone(), lane)) > 0;
            (kind, is_running(Lane::Fresh) || is_running(Lane::Bulk))
        })
    }

    pub fn sweep(&mut self) {
        self.running.retain(|_, count| *count > 0);
        self.records.retain(|_, kinds| {
            kinds.retain(|_, record| record.at.elapsed() < REMEMBER_FOR);
            !kinds.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::resource::well_known;

    #[test]
    fn a_backlog_refills_its_workers_once_half_are_free_and_nothing_else_waits_for_that() {
        let (mut shares, workers, kind) = (WorkerShares::default(), Workers(48), &*well_known::NAMESPACE);
        let [busy, other] = ["busy", "other"].map(|name| Party::Tenant(name.into()));
        let mut seats: Vec<_> = (0..36).map(|_| shares.take(busy.clone(), kind.clone(), Lane::Bulk)).collect();
        shares.note_batch(workers);
        for finished in 1..=18 {
            shares.give_back(&seats.pop().unwrap(), Finding::Works);
            shares.note_batch(workers);
            assert_eq!(shares.has_room(workers, &busy, kind, Lane::Bulk), finished == 18);
            assert!(shares.has_room(workers, &busy, kind, Lane::Fresh));
            assert!(shares.has_room(workers, &other, kind, Lane::Bulk));
        }
    }

    #[test]
    fn turns_that_hang_do_not_put_off_the_next_batch() {
        let (mut shares, workers, kind) = (WorkerShares::default(), Workers(48), &*well_known::NAMESPACE);
        let [healthy, hung] = ["healthy", "hung"].map(|name| Party::Tenant(name.into()));
        let _never_given_back: Vec<_> = (0..20).map(|_| shares.take(hung.clone(), kind.clone(), Lane::Bulk)).collect();
        let mut seats: Vec<_> = (0..16).map(|_| shares.take(healthy.clone(), kind.clone(), Lane::Bulk)).collect();
        shares.note_batch(workers);
        for _ in 0..18 {
            shares.give_back(&seats.pop().unwrap(), Finding::Works);
            while shares.has_room(workers, &healthy, kind, Lane::Bulk) {
                seats.push(shares.take(healthy.clone(), kind.clone(), Lane::Bulk));
            }
            shares.note_batch(workers);
        }
        assert_eq!(seats.len(), 16);
    }
}
