//! A policy's last word on clean-up, for when it is deleted before the ledger has caught up with its last edit.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::format::Content;
use crate::{
    api::{
        identity::{Uid, Version},
        labels,
        raw::Raw,
        resource::Text,
    },
    policy::{BrakeSettings, CleanUp},
};

/// A standby keeps what it saw for this long. By then a leader has stored it, or the standby leads.
const KEEP_FOR: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct LastSettings {
    by_rule: BTreeMap<Text, Seen>,
}

struct Seen {
    policy: Uid,
    generation: i64,
    version: Version,
    at: Instant,
    clean_up: CleanUp,
    deletes_stateful: bool,
    /// `None` if its annotations are not valid.
    brake: Option<BrakeSettings>,
}

impl LastSettings {
    pub fn note(&mut self, policy: &Raw, settings: Vec<(Text, CleanUp)>) {
        let brake = BrakeSettings::read(&policy.outline()).ok();
        for (rule, clean_up) in settings {
            let seen = Seen {
                policy: policy.uid().into(),
                generation: policy.generation(),
                version: policy.version(),
                at: Instant::now(),
                clean_up,
                brake,
                deletes_stateful: policy.annotation(labels::DELETE_STATEFUL) == Some("true"),
            };
            self.by_rule.insert(rule, seen);
        }
    }

    /// Moves the settings of the rules that are not bound into the ledger, and returns whether that changed it. A
    /// bound rule's settings are recorded from the rule itself.
    pub fn move_into(&mut self, content: &mut Content, is_bound: impl Fn(&Text) -> bool) -> bool {
        let mut all: Vec<_> =
            std::mem::take(&mut self.by_rule).into_iter().filter(|(name, _)| !is_bound(name)).collect();
        all.sort_by_key(|(_, seen)| seen.version);
        let mut has_changed = false;
        for (name, seen) in all {
            // A standby's watch may be behind what the last leader stored.
            let is_newer = if seen.policy == content.uid {
                seen.generation >= content.generation
            } else {
                seen.version > content.first_seen
            };
            let Some(entry) = content.rules.get_mut(&name).filter(|_| is_newer) else { continue };
            let before = (entry.orphan, entry.synchronize, content.delete_stateful, content.brake_settings);
            entry.orphan = seen.clean_up.orphan;
            // Objects that were never kept in step are not deleted for a setting that never took effect.
            entry.synchronize &= seen.clean_up.synchronize;
            content.delete_stateful = seen.deletes_stateful;
            content.brake_settings = seen.brake.unwrap_or(content.brake_settings);
            has_changed |= before != (entry.orphan, entry.synchronize, content.delete_stateful, content.brake_settings);
        }
        has_changed
    }

    pub fn sweep(&mut self) {
        self.by_rule.retain(|_, seen| seen.at.elapsed() < KEEP_FOR);
    }

    pub fn is_empty(&self) -> bool {
        self.by_rule.is_empty()
    }
}
