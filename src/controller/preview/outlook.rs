//! What the controller makes of one policy, once a dry run has settled.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    api::resource::{ObjectKey, Resource, Text},
    controller::{
        engine::Engine,
        generate::brake,
        queue::Alarm,
        runtime::{Action, DryRun, PlannedWrite},
        staging::namespace_of,
        status,
        work::survey,
    },
    policy::{self, Account, BrakeSettings, PolicyId, Rights, WavePause},
};

#[derive(Default)]
pub struct Outlook {
    /// Why it is not ready.
    pub obstacles: Vec<String>,
    /// What else its author should know.
    pub notices: Vec<String>,
    /// Why it is not ready by the status that the controller wrote.
    pub reported_obstacle: Option<String>,
    pub suspended: bool,
    /// The trigger and the cause, for each item that fails.
    pub failures: Vec<(String, String)>,
    pub writes: Vec<(ObjectKey, PlannedWrite)>,
    /// How many of its deletions count towards the brake.
    pub braked_deletions: usize,
    pub brake: BrakeSettings,
    pub downstreams: usize,
    /// The waves in which its writes would be made. Empty if it has none, or nothing to write.
    pub waves: Vec<PlannedWave>,
    pub rights: Vec<Rights>,
    /// The kinds of trigger that it may not list, and serves from admission requests.
    pub unlisted: Vec<Arc<Resource>>,
    pub sees_admission: bool,
    pub account: Option<Account>,
}

pub struct PlannedWave {
    pub namespaces: Vec<Text>,
    /// `None` for the last.
    pub pause: Option<WavePause>,
}

impl Outlook {
    pub(super) fn of(engine: &Engine, dry_run: &DryRun, policy: &PolicyId) -> Self {
        let Engine { cx, work, .. } = engine;
        let writes = dry_run.planned_by(policy);
        let deletions = writes.iter().filter(|(_, write)| write.action == Action::Delete);
        let failures = cx.reports.failures.failing_items(policy);
        let rules = cx.policies.rules_of(policy);
        let reported = cx.policies.live(policy).filter(|live| live.was_reported_not_ready_by_us());
        let findings = status::findings(work, cx, policy, &mut Alarm::default());
        Self {
            obstacles: findings.obstacles.iter().map(ToString::to_string).collect(),
            notices: findings.notices.iter().map(ToString::to_string).collect(),
            reported_obstacle: reported.and_then(|live| live.condition()["message"].as_str()).map(Into::into),
            suspended: cx.policies.is_suspended(policy),
            failures: failures.map(|(_, failure)| (failure.trigger.to_string(), failure.message.to_string())).collect(),
            braked_deletions: deletions.filter(|(key, _)| brake::counts(&work.generator, cx, policy, key)).count(),
            brake: cx.ledgers.get(policy).content().brake_settings,
            downstreams: brake::count_downstreams(&work.generator, policy),
            waves: planned_waves(engine, policy, &writes),
            rights: rules.map(|bound| policy::rights(&bound.rule, cx.cache.kinds.catalog(), &bound.scope)).collect(),
            unlisted: cx.policies.rules_of(policy).flat_map(|bound| bound.binding.unlisted.clone()).collect(),
            sees_admission: cx.sees_admission(policy),
            account: cx.scope_of(policy).account().cloned(),
            writes,
        }
    }
}

fn planned_waves(
    Engine { cx, .. }: &Engine,
    policy: &PolicyId,
    writes: &[(ObjectKey, PlannedWrite)],
) -> Vec<PlannedWave> {
    let Some(waves) = cx.policies.waves(policy).filter(|_| !writes.is_empty()) else { return Vec::new() };
    let mut waiting: BTreeSet<Text> = writes.iter().map(|(key, _)| namespace_of(key).clone()).collect();
    waiting.remove("");
    let (total, mut planned) = (waiting.len(), Vec::new());
    for wave in &waves.listed {
        let namespaces = survey::choose(cx, wave, &waiting, (total - waiting.len(), 0));
        namespaces.iter().for_each(|name| _ = waiting.remove(name));
        planned.push(PlannedWave { namespaces, pause: Some(wave.pause) });
    }
    planned.push(PlannedWave { namespaces: waiting.into_iter().collect(), pause: None });
    planned
}
