//! Tells our own patches from others' changes when they come back on a trigger's watch.
//!
//! They are known by the versions that they replaced and made. A field manager's name could be forged.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{patches::Change, queue::Lane, rules::ItemId, state::State, triggers::Trigger};
use crate::{
    ambient::HashMap,
    api::{
        object::Digest,
        resource::{Resource, Text},
    },
    policy::{Rule, RuleId},
};

/// For a write that no watch shows, because none selects its object.
const REMEMBER_FOR: Duration = Duration::from_secs(600);
const SHORTEST_MEMORY: Duration = Duration::from_secs(10);

/// By the target's UID.
#[derive(Default)]
pub struct OwnWrites(HashMap<Text, Vec<OwnWrite>>);

pub struct OwnWrite {
    resource: Arc<Resource>,
    rule: Arc<RuleId>,
    /// How many of our patches led to this one, itself included.
    depth: u8,
    before: u64,
    result: WriteResult,
    at: Instant,
    /// Changes that the watch showed before the reply came.
    held: Vec<Sighting>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WriteResult {
    InFlight,
    Version(u64),
    /// The reply was lost. If it took effect, the object has this change digest.
    Unknown(u64),
    Refused,
}

/// A change to a trigger whose author is not known yet.
pub struct Sighting {
    pub id: ItemId,
    pub trigger: Arc<Trigger>,
    /// The version that was seen before it. Nothing if the watch showed no other in between.
    pub previous: Option<u64>,
    pub change: Change,
    pub lane: Lane,
}

impl OwnWrite {
    /// What a tenant's policy wrote is the tenant's doing, and exempts nothing from a cluster policy.
    fn is_ignored_by(&self, rule: &Rule) -> bool {
        let of_tenant = self.rule.policy.is_namespaced() && !rule.id.policy.is_namespaced();
        self.rule == rule.id || (rule.skip_generated_triggers && !of_tenant)
    }
}

pub fn write_mark(uid: &str, version: u64) -> u64 {
    Digest::of(&(uid, version)).short()
}

impl OwnWrites {
    pub fn has_touched(&self, uid: &str) -> bool {
        self.0.get(uid).is_some_and(|writes| writes.iter().any(|write| write.at.elapsed() < SHORTEST_MEMORY))
    }

    pub fn held(&self) -> impl Iterator<Item = &Sighting> {
        self.0.values().flatten().flat_map(|write| &write.held)
    }

    /// Marks for the writes that a rule ignores, where nothing else lies between them and a watch at version `seen`.
    pub fn ahead_of<'a>(&'a self, rule: &'a Rule, kind: &'a Resource, seen: u64) -> impl Iterator<Item = u64> {
        self.0.iter().filter_map(move |(uid, writes)| {
            let ignored = |write: &&OwnWrite| write.resource.is(&kind.group, &kind.kind) && write.is_ignored_by(rule);
            let last = writes.iter().filter(ignored).fold(seen, |reached, write| match write.result {
                WriteResult::Version(after) if write.before <= reached => after.max(reached),
                _ => reached,
            });
            (last > seen).then(|| write_mark(uid, last))
        })
    }

    /// Nothing if the rule ignores the change; otherwise how many of our patches led to it.
    fn depth_of(&self, rule: &Rule, sighting: &Sighting) -> Option<u8> {
        let Sighting { trigger, previous, .. } = sighting;
        let (mut version, mut depth) = (trigger.history.version, 0);
        for write in self.0.get(&trigger.uid).into_iter().flatten().rev() {
            let made_it = match write.result {
                WriteResult::Version(after) => after == version,
                WriteResult::Unknown(digest) => digest == trigger.digest && *previous == Some(write.before),
                WriteResult::InFlight | WriteResult::Refused => false,
            };
            if !made_it {
                continue;
            }
            if !write.is_ignored_by(rule) {
                depth = write.depth;
                break;
            }
            if previous.is_none_or(|previous| previous >= write.before) {
                return None;
            }
            version = write.before;
        }
        Some(depth)
    }
}

impl State {
    pub fn begin_own_write(&mut self, id: &ItemId, resource: &Arc<Resource>, uid: &str, before: u64, depth: u8) {
        let mut watched = self.rules().filter(|rule| rule.rule.patches()).flat_map(|rule| &rule.binding.triggers);
        let is_watched = watched.any(|selection| selection.resource.is(&resource.group, &resource.kind));
        drop(watched);
        if is_watched {
            self.patches.own_writes.0.entry(uid.into()).or_default().push(OwnWrite {
                resource: resource.clone(),
                rule: id.rule.clone(),
                depth,
                before,
                result: WriteResult::InFlight,
                at: Instant::now(),
                held: Vec::new(),
            });
        }
    }

    /// Writes to one object are made one at a time, so this ends the last that began.
    pub fn end_own_write(&mut self, uid: &str, result: WriteResult) {
        let Some(writes) = self.patches.own_writes.0.get_mut(uid) else { return };
        let Some(mut write) = writes.pop_if(|write| write.result == WriteResult::InFlight) else { return };
        let held = std::mem::take(&mut write.held);
        // The server stores nothing when an update changes nothing.
        if result != WriteResult::Refused && result != WriteResult::Version(write.before) {
            writes.push(OwnWrite { result, ..write });
        }
        held.into_iter().for_each(|sighting| self.attribute(sighting));
        // A clean stop then stores that the write was ours.
        for policy in self.policies.values_mut().filter(|policy| policy.rules.values().any(|r| r.rule.patches())) {
            policy.ledger.behind = true;
        }
    }

    /// Gives a change to its rule, unless the rule ignores whoever made it.
    pub fn attribute(&mut self, mut sighting: Sighting) {
        let last = self.patches.own_writes.0.get_mut(&sighting.trigger.uid).and_then(|writes| writes.last_mut());
        let may_be_it = |write: &&mut OwnWrite| {
            write.result == WriteResult::InFlight && write.before < sighting.trigger.history.version
        };
        if let Some(write) = last.filter(may_be_it) {
            return write.held.push(sighting);
        }
        let Some(rule) = self.rule(&sighting.id.rule) else { return };
        match self.patches.own_writes.depth_of(&rule.rule, &sighting) {
            Some(depth) => {
                sighting.change.depth = depth;
                self.note_change(&sighting.id, sighting.change, sighting.lane);
            }
            None => self.note_finished(&sighting.id.rule),
        }
    }

    pub fn sweep_own_writes(&mut self) {
        let is_awaited = |write: &OwnWrite| match write.result {
            WriteResult::InFlight => true,
            WriteResult::Version(after) if write.at.elapsed() > SHORTEST_MEMORY => {
                let mut of_kind = self.triggers.iter().filter(|(selection, _)| selection.resource == write.resource);
                write.at.elapsed() < REMEMBER_FOR && of_kind.any(|(_, watch)| watch.version < after)
            }
            _ => write.at.elapsed() < REMEMBER_FOR,
        };
        self.patches.own_writes.0.retain(|_, writes| {
            writes.retain(is_awaited);
            !writes.is_empty()
        });
    }
}
