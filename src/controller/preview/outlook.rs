//! What the controller makes of one policy, once a dry run has settled.

use std::collections::BTreeMap;

use super::downstream_state::DownstreamState;
use crate::{
    api::resource::ObjectKey,
    controller::{
        engine::Engine,
        runtime::{Action, DryRun, PlannedWrite},
        status,
    },
    policy::{self, Account, PolicyId, Rights},
};

pub struct Outlook {
    /// Why it is not ready.
    pub obstacles: Vec<String>,
    pub suspended: bool,
    pub wanted: usize,
    pub in_sync: usize,
    /// Downstreams that have yet to be written or deleted, and targets yet to be patched.
    pub pending: usize,
    /// The trigger and the cause, for each item that fails.
    pub failures: Vec<(String, String)>,
    pub writes: Vec<(ObjectKey, PlannedWrite)>,
    pub rights: Vec<Rights>,
    pub account: Option<Account>,
}

impl Outlook {
    pub(super) fn of(engine: &Engine, dry_run: &DryRun, policy: &PolicyId) -> Self {
        let (Engine { cx, work, .. }, writes) = (engine, dry_run.planned_by(policy));
        // Work that is done once leaves no claim, only its planned write.
        let made = writes.iter().filter(|(_, write)| matches!(write.action, Action::Create | Action::Update));
        let mut wanted: BTreeMap<_, _> = made.map(|(key, _)| (key, DownstreamState::Missing)).collect();
        for (key, slot) in work.generator.slots().iter() {
            if let Some(claim) =
                slot.claims().iter().find(|claim| claim.is_active() && claim.item.rule.policy == *policy)
            {
                wanted.insert(key, DownstreamState::of(engine, dry_run, key, &claim.item));
            }
        }
        let count = |state| wanted.values().filter(|found| **found == state).count();
        let failures = cx.reports.failures.failing_items(policy);
        let rules = cx.policies.rules_of(policy);
        Self {
            obstacles: status::obstacles(work, cx, policy),
            suspended: cx.policies.is_suspended(policy),
            wanted: wanted.len(),
            in_sync: count(DownstreamState::InSync),
            pending: writes.len() + count(DownstreamState::Suspended),
            failures: failures.map(|(_, failure)| (failure.trigger.to_string(), failure.message.to_string())).collect(),
            rights: rules.map(|bound| policy::rights(&bound.rule, cx.cache.kinds.catalog(), &bound.scope)).collect(),
            account: cx.scope_of(policy).account().cloned(),
            writes,
        }
    }
}
