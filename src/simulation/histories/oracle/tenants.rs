//! What a tenant gains nothing by: a policy that acts as an account, and an object with our labels on it.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::simulation::{
    histories::{model::Maker, policies::PolicyName},
    server::{Change, Object, Store},
};

/// A minute for the last answer to run out, and half a minute for the calls that were under way.
const RIGHT_IS_GONE_AFTER: Duration = Duration::from_secs(90);

#[derive(Clone, Default)]
pub struct Tenants {
    /// Since when each namespace's accounts have been unable to read.
    revoked: BTreeMap<String, Instant>,
}

impl Tenants {
    pub fn note_revocation(&mut self, change: &Change) {
        let team = change.key.namespace.clone();
        if change.after.is_some() {
            self.revoked.entry(team).or_insert_with(Instant::now);
        } else {
            self.revoked.remove(&team);
        }
    }

    pub fn has_revocations(&self) -> bool {
        !self.revoked.is_empty()
    }

    /// After a restore of etcd, rights are lost anew.
    pub fn restart_clocks(&mut self) {
        self.revoked.values_mut().for_each(|since| *since = Instant::now());
    }

    /// For a create or an update of a downstream.
    pub fn check_write(&self, change: &Change, maker: &Maker, as_account: bool, store: &Store) -> Result<(), String> {
        let (key, policy) = (&change.key, &maker.policy);
        check_identity(policy, as_account, change)?;
        let is_blind = self.revoked.get(&policy.namespace).is_some_and(|since| since.elapsed() > RIGHT_IS_GONE_AFTER);
        if policy.acts_as_account() && is_blind {
            return Err(format!("{policy:?} wrote {key} from what its account may no longer read"));
        }
        let is_impostor = change.before.as_deref().is_some_and(|before| is_impostor(before, policy, store));
        if is_impostor && (maker.is_pinned || !maker.is_taken) {
            return Err(format!("{key} was taken for ours by its labels alone"));
        }
        Ok(())
    }
}

pub fn check_identity(policy: &PolicyName, as_account: bool, change: &Change) -> Result<(), String> {
    match (policy.acts_as_account(), as_account) {
        (true, false) => Err(format!("{policy:?} changed {} with the controller's rights", change.key)),
        (false, true) => Err(format!("{policy:?} changed {} with an account's rights", change.key)),
        _ => Ok(()),
    }
}

/// Whether an object without a stamp is younger than every ledger of the policy's name, so that Kyverno did not make it.
fn is_impostor(object: &Object, policy: &PolicyName, store: &Store) -> bool {
    let created = |object: &Object| object.value["metadata"]["creationTimestamp"].to_string();
    let reference = format!("{}/{}", policy.namespace, policy.name);
    let mut ledgers = store
        .all("configmaps")
        .filter(|ledger| ledger.value["data"]["policy"] == reference.trim_start_matches('/'))
        .peekable();
    Maker::stamp_of(object).is_none()
        && ledgers.peek().is_some()
        && ledgers.all(|ledger| created(ledger) < created(object))
}
