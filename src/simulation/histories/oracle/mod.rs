//! Judges what the controller does, from every change to the server's objects.
//!
//! The controller acts on caches, so it may act on any state of the cluster since it last settled. That stretch is
//! the *window*. Where the documentation leaves an outcome open, so does the oracle.

mod deletions;
mod end_state;
mod lives;
mod once;
mod passwords;
mod tenants;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use self::{deletions::Deletions, lives::Lives, once::OnceWork, passwords::Passwords, tenants::Tenants};
use super::{
    model::{self, Item, Maker, Outcome, Policy, is_downstream_key, kind_of_trigger},
    policies::{JOURNAL, Language, PolicyName, SETTINGS, SOURCE},
    steps::TEAMS,
};
use crate::simulation::{
    plane::Actor,
    server::{Change, Key, REVOCATION, Server, Store},
};

/// What has happened since the controller last settled.
#[derive(Clone, Default)]
struct Window {
    /// A fault struck, so the controller may have missed a state of the cluster altogether.
    is_disturbed: bool,
    has_stop: bool,
    /// A watch was held back, so a change may have been seen long after a write that came later.
    has_late_watch: bool,
    has_lost_ledgers: bool,
    /// A user has changed something other than a downstream.
    has_new_input: bool,
    /// The downstreams that users have deleted, each with its maker.
    deleted: BTreeMap<Key, Option<Maker>>,
}

/// The cluster as the model sees it at one moment.
struct View<'a> {
    store: &'a Store,
    policies: &'a BTreeMap<PolicyName, Arc<Policy>>,
    items: &'a [Item],
    lives: &'a Lives,
    window: &'a Window,
    /// The namespaces that refuse writes.
    obstructed: &'a BTreeSet<String>,
}

impl View<'_> {
    fn items_at(&self, key: &Key) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(move |item| item.key == *key)
    }

    /// Whether the work for a deleted trigger may still be waiting to write the object.
    fn may_hold_a_deletions_claim(&self, key: &Key) -> bool {
        let is_held_up =
            self.obstructed.contains(&key.namespace) || self.policies.values().any(|policy| policy.is_suspended());
        is_held_up && model::may_be_wanted_on_delete(self.policies, key)
    }
}

#[derive(Clone, Default)]
pub struct Oracle {
    /// The first thing that must never happen, and did.
    pub violation: Option<String>,
    policies: BTreeMap<PolicyName, Arc<Policy>>,
    items: Vec<Item>,
    obstructed: BTreeSet<String>,
    window: Window,
    lives: Lives,
    deletions: Deletions,
    once: OnceWork,
    passwords: Passwords,
    tenants: Tenants,
}

/// Borrows the fields one by one, so that the others can be changed meanwhile.
macro_rules! view {
    ($oracle:ident, $store:expr) => {
        View {
            store: $store,
            policies: &$oracle.policies,
            items: &$oracle.items,
            lives: &$oracle.lives,
            window: &$oracle.window,
            obstructed: &$oracle.obstructed,
        }
    };
}

impl Oracle {
    pub fn note_disturbance(&mut self) {
        self.window.is_disturbed = true;
    }

    pub fn note_stop(&mut self) {
        self.window.has_stop = true;
    }

    pub fn note_late_watch(&mut self) {
        self.window.has_late_watch = true;
    }

    pub fn note_lost_reply(&mut self) {
        self.once.note_lost_reply();
    }

    /// Goes back to what was known when etcd's snapshot was taken. To the controller, that is a crash.
    pub fn restore(&mut self, snapshot: Self) {
        *self = snapshot;
        self.tenants.restart_clocks();
        self.window.is_disturbed = true;
        self.once.allow_replay();
    }

    pub fn note_changes(&mut self, actor: Actor<'_>, changes: &[Change], server: &Server) {
        let mut cause = None;
        for change in changes {
            let outcome = match actor {
                Actor::Replica(_) => self.note_write(change, false, &server.store),
                Actor::Account(_) => self.note_write(change, true, &server.store),
                Actor::User | Actor::Platform => Ok(self.note_outside_change(change, &server.store)),
            };
            match outcome {
                Ok(matters) => cause = cause.or(matters.then_some(&change.key)),
                Err(violation) => drop(self.violation.get_or_insert(violation)),
            }
        }
        if let Some(cause) = cause {
            let is_input = matches!(cause.name.as_str(), SOURCE | SETTINGS) || cause.resource.contains("polic");
            self.evaluate(server, is_input && changes.len() == 1);
        }
    }

    /// `is_one_input` says that one change to a policy, an exception, a source or a lookup is behind what is new.
    pub fn evaluate(&mut self, server: &Server, is_one_input: bool) {
        // A restored quota has no status, and is not in force.
        let quotas = server
            .store
            .all("resourcequotas")
            .filter(|quota| quota.value["status"].is_object())
            .map(|quota| quota.key.namespace.clone());
        self.obstructed = server.refusing.iter().cloned().chain(quotas).collect();
        let earlier = std::mem::replace(&mut self.items, model::items(&self.policies, &server.store));
        self.lives.note_holders(&server.store);
        let view = view!(self, &server.store);
        self.deletions.evaluate(&view, is_one_input);
        self.once.evaluate(&view, &earlier);
    }

    /// Returns whether the model's view may have changed.
    fn note_write(&mut self, change: &Change, as_account: bool, store: &Store) -> Result<bool, String> {
        let key = &change.key;
        let is_release = change.after.as_deref().is_some_and(|after| Maker::stamp_of(after).is_none());
        match (&change.before, &change.after) {
            (Some(before), Some(after)) if key.resource.starts_with("leases") => {
                let [old, new] = [before, after].map(|lease| &lease.value["spec"]["holderIdentity"]);
                if old != new && new.is_string() && (old.is_string() || self.window.is_disturbed) {
                    self.window.is_disturbed = true;
                    self.once.allow_replay();
                }
            }
            (_, Some(after)) if after.label("offshoot.dev/ledger").is_some() => self.once.note_ledger(after),
            // A status that says that the ledger cannot be written no longer shows that the policy has run.
            _ if self.window.has_lost_ledgers && key.resource.contains("policies") => {
                self.once.note_lost_ledgers(&view!(self, store))
            }
            (_, Some(after)) if key.name == JOURNAL => self.once.check_patch(after, as_account)?,
            (before, after) if is_downstream_key(key) => {
                let view = view!(self, store);
                let is_held = after.as_ref().is_some_and(|after| after.is_terminating());
                let is_deletion =
                    after.is_none() || (is_held && before.as_ref().is_some_and(|before| !before.is_terminating()));
                // Whichever rule wants an immutable object's name replaces it.
                let removed =
                    before.as_deref().filter(|before| is_release || (is_deletion && before.value["immutable"] != true));
                if let Some(maker) = removed.and_then(Maker::of) {
                    tenants::check_identity(&maker.policy, as_account, change)?;
                }
                match (before, after) {
                    (Some(before), _) if is_deletion => self.deletions.check(before, &view)?,
                    (before, Some(after)) if !is_release => {
                        let maker = Maker::of(after).ok_or(format!("{key} has a stamp that cannot be read"))?;
                        if maker.policy.is_tenants() && maker.policy.namespace != key.namespace {
                            return Err(format!("{:?} wrote {key}, outside its namespace", maker.policy));
                        }
                        self.tenants.check_write(change, &maker, as_account, store)?;
                        self.passwords.check(before.as_deref(), after, &maker, &view)?;
                        if before.is_none() {
                            self.once.check_create(after, &maker, &view)?;
                        }
                    }
                    _ => {}
                }
                self.deletions.note_change(change, true);
                return Ok(true);
            }
            _ if kind_of_trigger(key).is_some() || matches!(key.name.as_str(), SOURCE | SETTINGS | JOURNAL) => {
                return Err(format!("{key} was written, and is only to be read"));
            }
            _ => {}
        }
        Ok(false)
    }

    /// Returns whether the model's view may have changed.
    fn note_outside_change(&mut self, change: &Change, store: &Store) -> bool {
        let (key, either) = (&change.key, change.after.as_ref().or(change.before.as_ref()).unwrap());
        self.window.has_new_input |= !is_downstream_key(key);
        if either.label("offshoot.dev/ledger").is_some() {
            self.window.has_lost_ledgers = true;
            self.window.is_disturbed = true;
            self.lives.note_lost_ledgers();
            self.once.note_lost_ledgers(&view!(self, store));
        } else if either.label("offshoot.dev/record").is_some() {
            self.deletions.note_approval();
        } else if let Some(policy) = Policy::read(either).map(Arc::new) {
            let old = self.policies.remove(&policy.name);
            self.deletions.note_policy(&policy);
            if change.after.is_some() {
                self.policies.insert(policy.name.clone(), policy.clone());
                self.lives.note_policy(&policy, old.as_deref());
            }
            self.once.note_policy(&policy, old.as_deref(), &view!(self, store));
        } else if kind_of_trigger(key).is_some() {
            let event = self.lives.note_trigger(change, store);
            self.deletions.note_trigger(either, &self.items);
            self.once.note_trigger(either, event, &view!(self, store));
        } else if is_downstream_key(key) {
            self.window.deleted.extend(change.after.is_none().then(|| (key.clone(), Maker::of(either))));
            self.deletions.note_change(change, false);
        } else if key.name == REVOCATION {
            self.tenants.note_revocation(change);
        } else if key.name == JOURNAL {
            self.once.note_new_journal();
        }
        true
    }

    /// Whether some work may fail again and again, so that there is no silence to wait for.
    pub fn has_obstacles(&self) -> bool {
        !self.obstructed.is_empty()
            || !self.objects_in_the_way().is_empty()
            || self.has_failing_patches()
            || self.tenants.has_revocations()
    }

    /// A patch reads live, so one that fails is tried again, where a generate rule waits for its watches.
    pub fn has_failing_patches(&self) -> bool {
        self.items.iter().any(|item| item.rule().patches() && item.outcome == Outcome::Fails)
    }

    pub fn lacks_a_target(&self, store: &Store) -> bool {
        let rules = || self.policies.values().flat_map(|policy| &policy.spec.rules);
        rules().any(|rule| rule.patches()) && TEAMS.iter().any(|team| store.find("configmaps", team, JOURNAL).is_none())
    }

    pub fn lacks_a_kind(&self, store: &Store) -> bool {
        self.policies.values().any(|policy| policy.lacks_a_kind(store))
    }

    pub fn objects_in_the_way(&self) -> Vec<Key> {
        let is_wanted = |key: &&Key| {
            self.items.iter().any(|item| item.key == **key) || model::may_be_wanted_on_delete(&self.policies, key)
        };
        // A synchronized GeneratingPolicy fails on a name that someone else has taken.
        let is_kept_from = |key: &&Key| {
            let mut items = self.items.iter().filter(|item| item.key == **key && item.rule().synchronize);
            items.any(|item| item.policy.name.language != Language::Classic && item.outcome != Outcome::Skips)
        };
        let taken = self.deletions.unstamped().filter(is_kept_from);
        // A rule that loses a name to such an object has to look again and again.
        let has_a_rival = |(key, maker): &(&Key, &model::Maker)| {
            self.items.iter().any(|item| item.key == **key && item.policy.name != maker.policy)
        };
        let contested = self.deletions.unlabelled().filter(has_a_rival).map(|(key, _)| key);
        self.deletions.unwritable().filter(is_wanted).chain(taken).chain(contested).cloned().collect()
    }

    /// Compares a cluster that has come to rest with the model. If they agree, a new window begins.
    pub fn judge(&mut self, server: &Server) -> Result<(), String> {
        let (view, has_obstacles) = (view!(self, &server.store), self.has_obstacles());
        end_state::check(&view, &self.deletions, has_obstacles)?;
        self.deletions.check_nothing_is_left(&view)?;
        self.once.check_nothing_is_owed(&view)?;
        self.deletions.note_rest(&view);
        // A retry that is still to come may act on what this window held.
        if !has_obstacles {
            self.deletions.settle(&view);
            self.once.settle(&view);
            self.window = Window::default();
        }
        self.lives.settle(&self.policies);
        Ok(())
    }
}
