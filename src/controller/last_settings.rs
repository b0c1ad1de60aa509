//! Keeps a policy's last word on clean-up, for when it is deleted before the ledger has caught up with its last edit.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::state::{Role, State};
use crate::{
    api::{raw::Raw, resource::Text},
    policy::{CleanUp, PolicyId},
};

/// A standby keeps what it saw for this long. By then a leader has stored it, or the standby leads.
const KEEP_FOR: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct LastSettings {
    by_rule: BTreeMap<Text, Sighting>,
}

struct Sighting {
    policy_uid: Text,
    generation: i64,
    version: u64,
    at: Instant,
    clean_up: CleanUp,
    delete_stateful: bool,
}

impl LastSettings {
    pub fn note(&mut self, policy: &Raw, settings: Vec<(Text, CleanUp)>, delete_stateful: bool) {
        for (rule, clean_up) in settings {
            let (policy_uid, generation, version) = (policy.uid().into(), policy.generation(), policy.version());
            let sighting = Sighting { policy_uid, generation, version, at: Instant::now(), clean_up, delete_stateful };
            self.by_rule.insert(rule, sighting);
        }
    }
}

impl State {
    /// Stores the settings of the rules that are not running. Those of the others are stored as they start.
    pub fn record_last_settings(&mut self, id: &PolicyId) {
        let Some(policy) = self.policies.get_mut(id) else { return };
        let (record, mut changed) = (&mut policy.ledger.record, false);
        let mut sightings: Vec<_> = std::mem::take(&mut policy.last_settings.by_rule).into_iter().collect();
        sightings.sort_by_key(|(_, sighting)| sighting.version);
        for (name, sighting) in sightings.into_iter().filter(|(name, _)| !policy.rules.contains_key(name)) {
            // A standby's watch may be behind what the last leader stored.
            let is_newer = if sighting.policy_uid == record.uid {
                sighting.generation >= record.generation
            } else {
                sighting.version > record.first_seen
            };
            let Some(rule) = record.rules.get_mut(&name).filter(|_| is_newer) else { continue };
            let before = (rule.orphan, rule.synchronize, record.delete_stateful);
            rule.orphan = sighting.clean_up.orphan;
            // Objects that were never kept in step are not deleted for a setting that never took effect.
            rule.synchronize &= sighting.clean_up.synchronize;
            record.delete_stateful = sighting.delete_stateful;
            changed |= before != (rule.orphan, rule.synchronize, record.delete_stateful);
        }
        if changed {
            policy.ledger.demand_saving();
        }
    }

    pub fn sweep_last_settings(&mut self) {
        if self.role == Role::Standby {
            self.policies.retain(|_, policy| {
                policy.last_settings.by_rule.retain(|_, sighting| sighting.at.elapsed() < KEEP_FOR);
                policy.live.is_some() || !policy.last_settings.by_rule.is_empty()
            });
        }
    }
}
