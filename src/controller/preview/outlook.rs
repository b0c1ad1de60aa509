//! What the controller makes of one policy, once a dry run has settled.

use std::{collections::BTreeMap, sync::Arc};

use super::downstream_state::DownstreamState;
use crate::{
    api::resource::{ObjectKey, Resource},
    controller::{
        engine::Engine,
        queue::Alarm,
        runtime::{Action, DryRun, PlannedWrite},
        status,
    },
    policy::{self, Account, PolicyId, Rights},
};

pub struct Outlook {
    /// Why it is not ready.
    pub obstacles: Vec<String>,
    /// What else its author should know.
    pub notices: Vec<String>,
    /// Why it is not ready by the status that the controller wrote.
    pub reported_obstacle: Option<String>,
    pub suspended: bool,
    pub wanted: usize,
    pub in_sync: usize,
    /// Downstreams that have yet to be written or deleted, and targets yet to be patched.
    pub pending: usize,
    /// The trigger and the cause, for each item that fails.
    pub failures: Vec<(String, String)>,
    pub writes: Vec<(ObjectKey, PlannedWrite)>,
    pub rights: Vec<Rights>,
    /// The kinds of trigger that it may not list, and serves from admission requests.
    pub unlisted: Vec<Arc<Resource>>,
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
        let reported = cx.policies.live(policy).filter(|live| live.was_reported_not_ready_by_us());
        let findings = status::findings(work, cx, policy, &mut Alarm::default());
        Self {
            obstacles: findings.obstacles.iter().map(ToString::to_string).collect(),
            notices: findings.notices.iter().map(ToString::to_string).collect(),
            reported_obstacle: reported.and_then(|live| live.condition()["message"].as_str()).map(Into::into),
            suspended: cx.policies.is_suspended(policy),
            wanted: wanted.len(),
            in_sync: count(DownstreamState::InSync),
            pending: writes.len() + count(DownstreamState::Suspended),
            failures: failures.map(|(_, failure)| (failure.trigger.to_string(), failure.message.to_string())).collect(),
            rights: rules.map(|bound| policy::rights(&bound.rule, cx.cache.kinds.catalog(), &bound.scope)).collect(),
            unlisted: cx.policies.rules_of(policy).flat_map(|bound| bound.binding.unlisted.clone()).collect(),
            account: cx.scope_of(policy).account().cloned(),
            writes,
        }
    }
}
