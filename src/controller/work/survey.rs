//! What a policy's work says about its waves: which namespaces it concerns, and how the present wave is doing.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

use super::state::Work;
use crate::{
    api::resource::{ObjectKey, Text},
    controller::{
        context::Context,
        generate::{
            self, Slot,
            stage::{self, Part, Stage},
        },
        ledger::WaveProgress,
        mutate::{self, PatchWork},
        policies::Edit,
        queue::Alarm,
        report::Failure,
        staging::{namespace_of, namespace_of_owner},
    },
    plan::{ItemId, Presence},
    policy::{PolicyId, Wave},
};

/// A failure that the first retries cure halts nothing.
const HALT_AFTER: Duration = Duration::from_secs(5);

/// Whether every rule has said what it wants, and every edited patch has found its targets.
pub fn is_evaluated(work: &Work, cx: &Context, policy: &PolicyId) -> bool {
    stage::is_past(&work.generator, cx, Part::Policy(policy), Stage::Evaluating)
        && !mutate::waves::has_turns(&work.mutator, cx, policy)
}

/// The namespaces in which a wave would change anything, in order of name. The empty name is cluster scope.
pub fn concerned_namespaces(work: &Work, cx: &Context, policy: &PolicyId) -> BTreeSet<Text> {
    let items = cx.policies.rules_of(policy).flat_map(|bound| work.generator.items().of_rule(bound.id()));
    let served = items.filter(|(_, item)| item.awaits_wave());
    let of_patches = work.mutator.works_of(policy).flat_map(|(_, work)| PatchWork::held(work));
    let all = served.map(|(_, item)| namespace_of(&item.trigger().key)).chain(of_patches);
    all.filter(|name| cx.cache.namespaces.presence(name) == Presence::Live).cloned().collect()
}

/// The namespaces that a wave takes of those that are waiting. `sizes` are those of the earlier waves and of this one.
pub fn choose(cx: &Context, wave: &Wave, waiting: &BTreeSet<Text>, (earlier, taken): (usize, usize)) -> Vec<Text> {
    let labelled = waiting.iter().filter_map(|name| Some((name, &*cx.cache.namespaces.get(name)?.labels)));
    wave.choose(labelled.clone(), earlier + taken + labelled.count(), taken).into_iter().cloned().collect()
}

pub struct WaveSurvey<'a> {
    pub work: &'a Work,
    pub cx: &'a Context,
    pub policy: &'a PolicyId,
    pub progress: &'a WaveProgress,
}

impl WaveSurvey<'_> {
    fn failures(&self) -> impl Iterator<Item = (&ItemId, &Failure)> {
        let is_in_wave = |id: &ItemId, object: Option<&ObjectKey>| {
            let patch = self.cx.policies.rule(&id.rule).filter(|bound| bound.rule.patches());
            let key = match patch {
                Some(bound) if bound.edit == Edit::None => return false,
                Some(_) => object,
                None => self.work.generator.items().get(id).map(|item| &item.trigger().key).or(object),
            };
            // A patch that fails before it has a target would fail in any wave.
            key.is_none_or(|key| self.progress.is_in_wave(namespace_of(key)))
        };
        let all = self.cx.reports.failures.all_of(self.policy);
        all.filter(move |(id, object, _)| is_in_wave(id, *object)).map(|(id, _, failure)| (id, failure))
    }

    /// Why the wave has to halt, if it does. A failure counts once it has had a try since the wave began.
    pub fn lasting_failure(&self, began: Instant, alarm: &mut Alarm) -> Option<String> {
        let has_lasted = |(id, failure): &(&ItemId, &Failure)| {
            alarm.has_come(failure.first_seen.max(began) + HALT_AFTER)
                && !self.work.generator.is_working_on(id)
                && !self.work.mutator.work(id).is_some_and(PatchWork::has_a_turn)
        };
        let (id, failure) = self.failures().find(has_lasted)?;
        Some(format!("rule {} failed for {}: {}", id.rule.name, failure.trigger, failure.message))
    }

    /// Whether all of the wave's writes and deletions have been made.
    pub fn is_written(&self) -> bool {
        let Self { work, cx, policy, progress } = *self;
        let (generator, slots) = (&work.generator, work.generator.slots());
        let is_paused = |key: &ObjectKey| slots.get(key).and_then(Slot::paused_until).is_some();
        let has_writes = || {
            cx.policies.rules_of(policy).any(|bound| {
                let items = generator.items().of_rule(bound.id());
                items.filter(|(_, item)| progress.is_in_wave(namespace_of(&item.trigger().key))).any(|(uid, item)| {
                    generator.is_working_on(&ItemId::new(bound.id(), uid))
                        || item.claims().iter().any(|key| is_paused(key))
                })
            })
        };
        let has_removals = || {
            let mut unclaimed = slots.unordered().filter(|(_, slot)| !slot.has_active_claim() && self.is_of_wave(slot));
            unclaimed.any(|(key, slot)| generate::is_to_be_removed(generator, cx, key, slot))
        };
        is_evaluated(work, cx, policy)
            && stage::is_past(generator, cx, Part::Policy(policy), Stage::Listing)
            && self.failures().next().is_none()
            && !has_writes()
            && !has_removals()
    }

    fn is_of_wave(&self, slot: &Slot) -> bool {
        let owner = slot.removable().map(|(_, owner)| owner).filter(|owner| owner.rule.policy == *self.policy);
        owner.is_some_and(|owner| self.progress.is_in_wave(namespace_of_owner(owner)))
    }

    /// The wave's downstreams, but for those that their rule has left behind.
    pub fn downstreams(&self) -> Vec<ObjectKey> {
        let is_made_once = |slot: &Slot| {
            slot.owner()
                .and_then(|owner| self.cx.policies.rule(&owner.rule))
                .is_some_and(|bound| !bound.rule.synchronize)
        };
        self.work.generator.slots().keys_where(|key, slot| {
            self.is_of_wave(slot)
                && (slot.has_active_claim() || is_made_once(slot))
                && self.cx.cache.namespaces.presence(&key.namespace) == Presence::Live
        })
    }
}
