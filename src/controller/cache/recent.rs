//! What has lately happened to triggers, against which admission requests are checked.

use std::time::Duration;

use tokio::time::Instant;

use super::trigger::Trigger;
use crate::{
    ambient::{self, HashMap},
    api::identity::{Uid, Version},
    plan::ItemId,
};

const UPDATES_KEPT_FOR: Duration = Duration::from_secs(60);
const HANDLED_KEPT_FOR: Duration = Duration::from_secs(600);
const MAX_REMEMBERED: usize = 50_000;

pub struct RecentEvents {
    /// The digest that each update gave its trigger, by the trigger's UID and the version that the update replaced.
    updates: HashMap<(Uid, Version), (u64, Instant)>,
    /// One-off work that has been started, so that a second report of the same event starts none.
    handled: HashMap<ItemId, Instant>,
    watching_since: i64,
}

impl Default for RecentEvents {
    fn default() -> Self {
        Self { updates: HashMap::default(), handled: HashMap::default(), watching_since: ambient::now().as_second() }
    }
}

impl RecentEvents {
    pub fn note_update(&mut self, old: &Trigger, new: &Trigger) {
        if self.updates.len() < MAX_REMEMBERED {
            self.updates.insert((old.uid.clone(), old.history.version), (new.digest, Instant::now()));
        }
    }

    pub fn digest_after(&self, trigger: &Uid, replaced: Version) -> Option<u64> {
        self.updates.get(&(trigger.clone(), replaced)).map(|(digest, _)| *digest)
    }

    /// In seconds since the epoch.
    pub fn watching_since(&self) -> i64 {
        self.watching_since
    }

    pub fn note_handled(&mut self, id: &ItemId) {
        if self.handled.len() < MAX_REMEMBERED {
            self.handled.insert(id.clone(), Instant::now());
        }
    }

    pub fn was_handled(&self, id: &ItemId) -> bool {
        self.handled.contains_key(id)
    }

    pub fn sweep(&mut self) {
        self.updates.retain(|_, (_, at)| at.elapsed() < UPDATES_KEPT_FOR);
        self.handled.retain(|_, at| at.elapsed() < HANDLED_KEPT_FOR);
        self.updates.shrink_to_fit();
    }
}
