//! Tells our own patches from others' changes when they come back on a trigger's watch.
//!
//! They are known by the versions that they replaced and made, because a field manager's name could be forged.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::work::Change;
use crate::{
    ambient::HashMap,
    api::{
        identity::{Uid, Version},
        resource::Resource,
    },
    controller::{
        cache::{Trigger, Triggers},
        ledger::own_write_digest,
        queue::Lane,
    },
    plan::ItemId,
    policy::{Rule, RuleId},
};

/// For a write that no watch shows, because none selects its object.
const REMEMBER_FOR: Duration = Duration::from_secs(600);
const SHORTEST_MEMORY: Duration = Duration::from_secs(10);

/// By the target's UID.
#[derive(Default)]
pub struct OwnWrites(HashMap<Uid, Vec<OwnWrite>>);

struct OwnWrite {
    resource: Arc<Resource>,
    rule: Arc<RuleId>,
    /// How many of our patches led to this one, itself included.
    depth: u8,
    replaced: Version,
    result: WriteResult,
    at: Instant,
    /// Changes that the watch showed before the reply came.
    held: Vec<Unattributed>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WriteResult {
    InFlight,
    Stored(Version),
    /// The reply was lost. If the write took effect, the object has this change digest.
    Unknown(u64),
    Refused,
}

/// A change to a trigger whose author is not known yet.
pub struct Unattributed {
    pub id: ItemId,
    pub trigger: Arc<Trigger>,
    /// The version that was seen before it. `None` if the watch is sure to have skipped no other.
    pub previous: Option<Version>,
    pub change: Change,
    pub lane: Lane,
}

impl OwnWrite {
    fn is_ignored_by(&self, rule: &Rule) -> bool {
        self.rule == rule.id || (rule.skip_generated_triggers && !rule.id.policy.distrusts(&self.rule.policy))
    }
}

impl OwnWrites {
    pub fn begin(&mut self, rule: &Arc<RuleId>, resource: &Arc<Resource>, target: &Uid, replaced: Version, depth: u8) {
        let (resource, rule) = (resource.clone(), rule.clone());
        let write = OwnWrite {
            resource,
            rule,
            depth,
            replaced,
            result: WriteResult::InFlight,
            at: Instant::now(),
            held: Vec::new(),
        };
        self.0.entry(target.clone()).or_default().push(write);
    }

    /// Writes to one object are made one at a time, so this ends the last that began. It returns the changes that were
    /// held for it, or `None` if no write was recorded.
    pub fn end(&mut self, target: &Uid, result: WriteResult) -> Option<Vec<Unattributed>> {
        let writes = self.0.get_mut(target)?;
        let mut write = writes.pop_if(|write| write.result == WriteResult::InFlight)?;
        let held = std::mem::take(&mut write.held);
        // The server stores nothing when an update changes nothing.
        if result != WriteResult::Refused && result != WriteResult::Stored(write.replaced) {
            writes.push(OwnWrite { result, ..write });
        }
        Some(held)
    }

    /// Holds a change that may be the write that is in flight. Any other is handed back.
    pub fn hold(&mut self, seen: Unattributed) -> Option<Unattributed> {
        let last = self.0.get_mut(&seen.trigger.uid).and_then(|writes| writes.last_mut());
        match last
            .filter(|write| write.result == WriteResult::InFlight && write.replaced < seen.trigger.history.version)
        {
            Some(write) => {
                write.held.push(seen);
                None
            }
            None => Some(seen),
        }
    }

    pub fn held(&self) -> impl Iterator<Item = &Unattributed> {
        self.0.values().flatten().flat_map(|write| &write.held)
    }

    pub fn has_just_patched(&self, target: &Uid) -> bool {
        self.0.get(target).is_some_and(|writes| writes.iter().any(|write| write.at.elapsed() < SHORTEST_MEMORY))
    }

    /// How many of our patches led to a change, or `None` if it consists of patches that the rule ignores.
    pub fn depth_of(&self, rule: &Rule, seen: &Unattributed) -> Option<u8> {
        let Unattributed { trigger, previous, .. } = seen;
        let mut version = trigger.history.version;
        for write in self.0.get(&trigger.uid).into_iter().flatten().rev() {
            let made_it = match write.result {
                WriteResult::Stored(stored) => stored == version,
                WriteResult::Unknown(digest) => digest == trigger.digest && *previous == Some(write.replaced),
                WriteResult::InFlight | WriteResult::Refused => false,
            };
            if !made_it {
                continue;
            }
            if !write.is_ignored_by(rule) {
                return Some(rule.chain_length(write.depth, write.rule.policy.is_namespaced()));
            }
            if previous.is_none_or(|previous| previous >= write.replaced) {
                return None;
            }
            version = write.replaced;
        }
        Some(0)
    }

    /// Digests of the writes that a watch at version `seen` has yet to show, and that the rule will then ignore. A write
    /// counts only if nobody else's lies between it and the watch.
    pub fn ahead_of<'a>(&'a self, rule: &'a Rule, kind: &'a Resource, seen: Version) -> impl Iterator<Item = u64> {
        self.0.iter().filter_map(move |(target, writes)| {
            let is_ignored =
                |write: &&OwnWrite| write.resource.is(&kind.group, &kind.kind) && write.is_ignored_by(rule);
            let last = writes.iter().filter(is_ignored).fold(seen, |reached, write| match write.result {
                WriteResult::Stored(stored) if write.replaced <= reached => stored.max(reached),
                _ => reached,
            });
            (last > seen).then(|| own_write_digest(target, last))
        })
    }

    /// Forgets the writes that every watch has passed.
    pub fn sweep(&mut self, triggers: &Triggers) {
        let is_awaited = |write: &OwnWrite| match write.result {
            WriteResult::InFlight => true,
            WriteResult::Stored(stored) if write.at.elapsed() > SHORTEST_MEMORY => {
                let mut of_kind = triggers.iter().filter(|(selection, _)| selection.resource == write.resource);
                write.at.elapsed() < REMEMBER_FOR && of_kind.any(|(_, watch)| watch.version() < stored)
            }
            _ => write.at.elapsed() < REMEMBER_FOR,
        };
        self.0.retain(|_, writes| {
            writes.retain(is_awaited);
            !writes.is_empty()
        });
    }
}
