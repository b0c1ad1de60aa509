//! What each policy's ServiceAccount may read. The caches are filled with the controller's rights and shared, so the
//! API server is asked before a policy that acts as an account gets anything from them.
//!
//! It is asked only when a rule is evaluated, so that a settled controller stays silent.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    permission::{GRANT_LASTS, Permission, Review},
    watch::Watcher,
};
use crate::{
    cluster::Task,
    message::{Draft, draft},
    plan::ItemId,
    policy::{Account, PolicyId, Scope, Unavailable},
};

/// After this, the next sweep has those that were refused ask again.
const DENIAL_LASTS: Duration = Duration::from_secs(20);

pub struct Permissions {
    watcher: Watcher,
    by_account: BTreeMap<Account, OfAccount>,
}

#[derive(Default)]
struct OfAccount {
    /// With the time of each answer.
    granted: BTreeMap<Permission, Instant>,
    denied: BTreeMap<Permission, Denial>,
    /// With the items that wait for each answer.
    asked: BTreeMap<Permission, BTreeSet<ItemId>>,
    /// One at a time, so that no account can flood the server.
    review: Option<Task>,
}

struct Denial {
    why: Draft,
    at: Instant,
    refused: BTreeSet<ItemId>,
}

impl OfAccount {
    fn check(&self, wanted: &Permission) -> Result<(), Unavailable> {
        let is_granted = |wider: &Permission| self.granted.get(wider).is_some_and(|at| at.elapsed() < GRANT_LASTS);
        if wanted.widenings().iter().any(is_granted) {
            return Ok(());
        }
        Err(self.denied.get(wanted).map_or(Unavailable::Pending, |denial| Unavailable::Failed(denial.why.clone())))
    }
}

impl Permissions {
    pub fn new(watcher: Watcher) -> Self {
        Self { watcher, by_account: BTreeMap::new() }
    }

    /// After an error, the caller has to [`Self::ask`].
    pub fn check(&self, scope: &Scope, wanted: &Permission) -> Result<(), Unavailable> {
        let Some(account) = scope.account() else { return Ok(()) };
        self.by_account.get(account).ok_or(Unavailable::Pending)?.check(wanted)
    }

    /// For a permission that was lacking. `waiting` is woken when the answer comes, or a denial is due to be asked again.
    pub fn ask(&mut self, scope: &Scope, wanted: Permission, waiting: Option<&ItemId>) {
        let Some(account) = scope.account() else { return };
        let state = self.by_account.entry(account.clone()).or_default();
        if let Some(denial) = state.denied.get_mut(&wanted) {
            return denial.refused.extend(waiting.cloned());
        }
        state.review.get_or_insert_with(|| self.watcher.review(account.clone(), wanted.clone()));
        state.asked.entry(wanted).or_default().extend(waiting.cloned());
    }

    /// For a reader that has no item to be woken through, and so asks again while the answer is pending.
    pub fn check_or_ask(&mut self, scope: &Scope, wanted: Permission) -> Result<(), Unavailable> {
        self.check(scope, &wanted).inspect_err(|_| self.ask(scope, wanted, None))
    }

    /// Starts the account's next review, and returns the items that have their answer now.
    pub fn note_review(&mut self, account: &Account, wanted: Permission, review: Review) -> BTreeSet<ItemId> {
        let Some(state) = self.by_account.get_mut(account) else { return BTreeSet::new() };
        let mut answered = state.asked.remove(&wanted).unwrap_or_default();
        let subject = Draft::words(account);
        let mut deny = |why| {
            state.denied.insert(wanted.clone(), Denial { why, at: Instant::now(), refused: BTreeSet::new() });
        };
        match review {
            Ok(Some(granted)) => drop(state.granted.insert(granted, Instant::now())),
            Ok(None) => {
                deny(draft![subject, " may not ", wanted.describe(), ": grant that to the policy's ServiceAccount"])
            }
            Err(error) => deny(draft!["cannot act as ", subject, ": ", &error]),
        }
        state.review = None;
        while let Some((next, _)) = state.asked.first_key_value() {
            if state.check(next) == Err(Unavailable::Pending) {
                state.review = Some(self.watcher.review(account.clone(), next.clone()));
                break;
            }
            answered.extend(state.asked.pop_first().into_iter().flat_map(|(_, waiting)| waiting));
        }
        answered
    }

    /// Forgets the answers that are out of date, and returns the items that were refused by one.
    pub fn sweep(&mut self) -> BTreeSet<ItemId> {
        let refused = self.forget_denials(|denial| denial.at.elapsed() >= DENIAL_LASTS);
        self.by_account.retain(|_, state| {
            state.granted.retain(|_, at| at.elapsed() < GRANT_LASTS);
            !state.granted.is_empty() || !state.denied.is_empty() || state.review.is_some()
        });
        refused
    }

    /// Returns the items that are to ask again now.
    pub fn retry(&mut self, policy: &PolicyId) -> BTreeSet<ItemId> {
        self.forget_denials(|denial| {
            denial.refused.is_empty() || denial.refused.iter().any(|id| id.rule.policy == *policy)
        })
    }

    fn forget_denials(&mut self, which: impl Fn(&Denial) -> bool) -> BTreeSet<ItemId> {
        let mut refused = BTreeSet::new();
        for state in self.by_account.values_mut() {
            refused
                .extend(state.denied.extract_if(.., |_, denial| which(denial)).flat_map(|(_, denial)| denial.refused));
        }
        refused
    }

    #[cfg(test)]
    pub fn has_denials(&self) -> bool {
        self.by_account.values().any(|state| !state.denied.is_empty())
    }
}
