//! One lane of a work queue, in which the party that has had the least work done goes next.

use std::{
    collections::{BTreeSet, VecDeque},
    hash::Hash,
};

use super::party::Party;
use crate::ambient::HashMap;

/// `T` is an entry. A party's entries are kept apart by their group `G`, so that one group can wait while others run.
pub struct FairLane<T, G> {
    parties: HashMap<Party, Backlog<T, G>>,
    /// By the work that each has had done.
    order: BTreeSet<(u64, Party)>,
    /// The most that a party had had done when it was served. Each counts from here at least, so none can save up.
    level: u64,
    /// How many parties have each group.
    party_counts: HashMap<G, usize>,
}

struct Backlog<T, G> {
    done: u64,
    groups: Vec<(G, VecDeque<T>)>,
}

impl<T, G> Default for FairLane<T, G> {
    fn default() -> Self {
        Self { parties: HashMap::default(), order: BTreeSet::new(), level: 0, party_counts: HashMap::default() }
    }
}

impl<T: Clone, G: Clone + Eq + Hash> FairLane<T, G> {
    /// Where the entries of one of a party's groups go.
    pub fn backlog(&mut self, party: Party, group: G) -> &mut VecDeque<T> {
        let Backlog { groups, .. } = self.parties.entry(party).or_insert_with_key(|party| {
            self.order.insert((self.level, party.clone()));
            Backlog { done: self.level, groups: Vec::new() }
        });
        let place = groups.iter().position(|(known, _)| *known == group).unwrap_or(groups.len());
        if place == groups.len() {
            *self.party_counts.entry(group.clone()).or_default() += 1;
            groups.push((group, VecDeque::new()));
        }
        &mut groups[place].1
    }

    /// Every group that may have an entry.
    pub fn groups(&self) -> impl Iterator<Item = &G> {
        self.party_counts.keys()
    }

    /// The first entry that may run. It stays in the lane for as long as it is current.
    pub fn front(
        &mut self,
        is_current: impl Fn(&T) -> bool,
        may_run: impl Fn(&Party, &G, &T) -> bool,
    ) -> Option<(Party, G, T)> {
        let mut drained = Vec::new();
        let found = self.order.iter().find_map(|(done, party)| {
            let Backlog { groups, .. } = self.parties.get_mut(party)?;
            groups.retain_mut(|(group, entries)| {
                while entries.pop_front_if(|entry| !is_current(entry)).is_some() {}
                if entries.is_empty()
                    && let Some(others) =
                        self.party_counts.remove(group).map(|count| count - 1).filter(|left| *left > 0)
                {
                    self.party_counts.insert(group.clone(), others);
                }
                !entries.is_empty()
            });
            drained.extend(groups.is_empty().then(|| (*done, party.clone())));
            let mut fronts = groups.iter().filter_map(|(group, entries)| Some((group, entries.front()?)));
            let (group, entry) = fronts.find(|(group, entry)| may_run(party, group, entry))?;
            Some((party.clone(), group.clone(), entry.clone()))
        });
        for place in drained {
            self.parties.remove(&place.1);
            self.order.remove(&place);
        }
        found
    }

    /// Counts work that was done for a party, and puts the group behind the party's others.
    pub fn charge(&mut self, party: &Party, group: &G, work: usize) {
        let Some(Backlog { done, groups }) = self.parties.get_mut(party) else { return };
        self.order.remove(&(*done, party.clone()));
        self.level = self.level.max(*done);
        *done = self.level.saturating_add(work as u64);
        self.order.insert((*done, party.clone()));
        if let Some(place) = groups.iter().position(|(known, _)| known == group) {
            groups[place..].rotate_left(1);
        }
    }

    /// The entries of each group, oldest first.
    pub fn backlogs(&self) -> impl Iterator<Item = &VecDeque<T>> {
        self.parties.values().flat_map(|backlog| &backlog.groups).map(|(_, entries)| entries)
    }

    pub fn backlogs_mut(&mut self) -> impl Iterator<Item = &mut VecDeque<T>> {
        self.parties.values_mut().flat_map(|backlog| &mut backlog.groups).map(|(_, entries)| entries)
    }
}
