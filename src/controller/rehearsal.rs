//! A dry run: the controller as it is, with each write noted in a journal instead of sent.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use serde_json::Value;
use tokio::sync::OnceCell;

use super::state::{Role, Shared, State};
use crate::{
    api::{object::Digest, resource::ObjectKey},
    policy::{PolicyId, RuleId},
};

/// Work that is done once stays in the journal, so a long trial needs a bound.
const MAX_ENTRIES: usize = 200_000;
const SUMMARY_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Create,
    Update,
    Patch,
    Delete,
    Release,
}

impl Action {
    /// Those that count as creating, changing and deleting.
    pub const SORTS: [&[Self]; 3] = [&[Self::Create], &[Self::Update, Self::Patch, Self::Release], &[Self::Delete]];
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::Release => "release",
        })
    }
}

#[derive(Clone)]
pub struct Entry {
    pub action: Action,
    pub rule: Arc<RuleId>,
    /// The object as it is, and as it would be sent. Null where there is none, or bodies are not kept.
    pub before: Value,
    pub after: Value,
}

/// The writes that would be made if the controller took over now.
#[derive(Default)]
pub struct Journal {
    pub entries: BTreeMap<ObjectKey, Entry>,
    pub keeps_bodies: bool,
    /// Policies that are taken to be other than the cluster has them.
    pub proposed: BTreeSet<PolicyId>,
    /// For each shape of object, the server's complaint about a field that its kind lacks.
    pub unknown_fields: BTreeMap<Digest, Arc<OnceCell<Option<String>>>>,
}

impl Journal {
    pub fn note(&mut self, key: &ObjectKey, mut entry: Entry) {
        let earlier = self.entries.remove(key);
        if earlier.as_ref().is_none_or(|earlier| earlier.action != entry.action) {
            tracing::info!(rule = %entry.rule, "would {} {key}", entry.action);
        }
        match earlier.filter(|earlier| earlier.action == Action::Patch) {
            _ if !self.keeps_bodies => (entry.before, entry.after) = Default::default(),
            Some(earlier) => entry.before = earlier.before,
            None => {}
        }
        if self.entries.len() < MAX_ENTRIES {
            self.entries.insert(key.clone(), entry);
        }
    }

    /// The object as earlier patches would have left it.
    pub fn patched(&self, key: &ObjectKey) -> Option<&Value> {
        self.entries
            .get(key)
            .filter(|entry| entry.action == Action::Patch && self.keeps_bodies)
            .map(|entry| &entry.after)
    }

    fn count(&self, actions: &[Action]) -> usize {
        self.entries.values().filter(|entry| actions.contains(&entry.action)).count()
    }
}

impl State {
    /// For when what was noted of an object may no longer hold. Its next turn notes it anew.
    pub fn strike_from_journal(&mut self, key: &ObjectKey) {
        self.journal.as_mut().map(|journal| journal.entries.remove(key));
    }

    pub fn is_proposed(&self, id: &PolicyId) -> bool {
        self.journal.as_ref().is_some_and(|journal| journal.proposed.contains(id))
    }

    /// Everything that can be decided has been.
    pub fn is_at_rest(&mut self) -> bool {
        self.catch_up();
        self.role == Role::Leader
            && self.rules().all(|rule| rule.running && rule.pending.is_empty())
            && self.slots.feeds.values().all(|feed| feed.is_settled())
            && self.queue.is_idle()
            && self.patches.queue.is_idle()
            && !self.policies.values().any(|policy| policy.ledger.is_being_stored() || policy.failures.has_young())
    }

    fn summary(&mut self) -> Option<String> {
        self.announce_failures();
        self.announce_findings();
        let journal = self.is_at_rest().then_some(self.journal.as_ref())??;
        let failing: usize = self.policies.values().map(|policy| policy.failures.items().count()).sum();
        let [created, changed, deleted] = Action::SORTS.map(|actions| journal.count(actions));
        Some(format!("dry run: would create {created}, change {changed} and delete {deleted}; {failing} would fail"))
    }
}

/// Logs the totals whenever they have changed.
pub async fn summarise(shared: Arc<Shared>) {
    let mut last = String::new();
    loop {
        tokio::time::sleep(SUMMARY_EVERY).await;
        if let Some(summary) = shared.state.lock().summary().filter(|summary| *summary != last) {
            tracing::info!("{summary}");
            last = summary;
        }
    }
}
