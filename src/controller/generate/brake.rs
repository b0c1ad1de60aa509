//! Runs each policy's brake on mass deletion: which downstreams wait, and which have been let through.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    generator::Generator,
    removal_facts::{counts_towards_brake, is_spared_for_now},
    stage::{self, Part, Stage},
};
use crate::{
    ambient::{self, HashSet},
    api::resource::{ObjectKey, Resource},
    controller::{
        cache::Watch,
        context::Context,
        queue::{Alarm, Lane},
        report::Event,
    },
    message::Secrecy,
    plan::{Brake, BrakeAnswer, BrakeDecision, BrakeOptions, BrakeState},
    policy::{DeletionLimit, PolicyId},
};

/// As long as the longest backoff, after which a lookup that failed for a moment has answered.
const COUNT_TOGETHER_FOR: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Brakes(BTreeMap<PolicyId, Deletions>);

/// One policy's downstreams that are to be deleted.
#[derive(Default)]
struct Deletions {
    waiting: HashSet<ObjectKey>,
    cleared: HashSet<ObjectKey>,
    /// How many may yet come to wait for a person, once their fate is known.
    spared_for_now: usize,
    /// How many were let through while the fate of others was open, when, and in which revision's waves. Those count
    /// together with these.
    passed_in_part: Option<(usize, Instant, Option<u64>)>,
}

impl Brakes {
    pub fn waiting(&self) -> usize {
        self.0.values().map(|deletions| deletions.waiting.len()).sum()
    }

    pub fn waiting_of(&self, policy: &PolicyId) -> usize {
        self.0.get(policy).map_or(0, |deletions| deletions.waiting.len())
    }

    /// The object is wanted again, so leave to delete it must not carry over to a later change.
    pub(super) fn forget(&mut self, policy: &PolicyId, key: &ObjectKey) {
        if let Some(deletions) = self.0.get_mut(policy) {
            deletions.waiting.remove(key);
            deletions.cleared.remove(key);
        }
    }

    pub(super) fn retain(&mut self, exists: impl Fn(&PolicyId) -> bool) {
        self.0.retain(|policy, _| exists(policy));
    }

    fn is_cleared(&self, policy: &PolicyId, key: &ObjectKey) -> bool {
        self.0.get(policy).is_some_and(|deletions| deletions.cleared.contains(key))
    }
}

pub(super) fn state(generator: &Generator, cx: &Context, policy: &PolicyId, key: &ObjectKey) -> BrakeState {
    // A dry run deletes nothing, and has to show all that would go.
    if cx.options.dry_run || !counts_towards_brake(generator, cx, policy, key) {
        return BrakeState::Passes;
    }
    let is_counted =
        |kind: &Arc<Resource>| stage::is_past(generator, cx, Part::Kind(kind, &policy.namespace), Stage::Listing);
    if generator.items.has_queued_of(policy) || !recorded_kinds(cx, policy).all(is_counted) {
        BrakeState::Uncountable
    } else if generator.brakes.is_cleared(policy, key) {
        BrakeState::Passes
    } else if generator.brakes.0.get(policy).is_some_and(|deletions| deletions.waiting.contains(key)) {
        BrakeState::Waiting
    } else {
        BrakeState::Uncounted
    }
}

fn recorded_kinds<'a>(cx: &'a Context, policy: &PolicyId) -> impl Iterator<Item = &'a Arc<Resource>> + use<'a> {
    let recorded = cx.ledgers.get(policy).content().rules.values().flat_map(|entry| &entry.kinds);
    recorded.filter_map(|kind| cx.cache.kinds.catalog().current(kind))
}

/// Counts what the policy is about to delete, and either lets all of it through or has all of it wait.
pub(super) fn count(generator: &mut Generator, cx: &mut Context, policy: &PolicyId) {
    let is_doomed =
        |key: &ObjectKey| counts_towards_brake(generator, cx, policy, key) && !generator.brakes.is_cleared(policy, key);
    let doomed = generator.slots.keys_where(|key, _| is_doomed(key));
    let in_waves =
        cx.ledgers.waves(policy).filter(|progress| progress.is_unfinished()).map(|progress| progress.revision);
    let is_partial = in_waves.is_some()
        || cx.policies.rules_of(policy).any(|bound| generator.items.undecided(bound.id()).is_some())
        || generator.slots.unordered().any(|(key, slot)| is_spared_for_now(generator, cx, policy, key, slot));
    let options = cx.brake_options(policy, || count_downstreams(generator, policy));
    let deletions = generator.brakes.0.entry(policy.clone()).or_default();
    let earlier = deletions
        .passed_in_part
        .take()
        .filter(|(_, at, revision)| at.elapsed() < COUNT_TOGETHER_FOR || (in_waves.is_some() && *revision == in_waves))
        .map_or(0, |(passed, ..)| passed);
    let stored = cx.ledgers.get(policy).content().brake.as_ref();
    match Brake::decide(stored, doomed.len(), earlier, options, !cx.leadership.is_warm()) {
        BrakeDecision::Pass => {
            deletions.passed_in_part = is_partial.then(|| (earlier + doomed.len(), Instant::now(), in_waves));
            deletions.cleared.extend(doomed);
        }
        BrakeDecision::Join => deletions.waiting = doomed.into_iter().collect(),
        BrakeDecision::Engage => {
            engage(cx, policy, doomed.len());
            deletions.waiting = doomed.into_iter().collect();
        }
    }
}

pub fn count_downstreams(generator: &Generator, policy: &PolicyId) -> usize {
    let owners = generator.slots.values().filter_map(|slot| Some(slot.removable()?.1));
    owners.filter(|owner| owner.rule.policy == *policy).count()
}

/// The policy's options, for all but their limit.
fn timing(cx: &Context, policy: &PolicyId) -> BrakeOptions {
    cx.brake_options(policy, || 0)
}

/// Whether the policy would delete the object, and lets no deletion through without a wait. Until then any rule that
/// renders the object for the same trigger may have it, so that a policy can be split in two steps.
pub(super) fn is_on_offer(generator: &Generator, cx: &Context, policy: &PolicyId, key: &ObjectKey) -> bool {
    let limit = cx.ledgers.get(policy).content().brake_settings.limit;
    matches!(limit, Some(DeletionLimit::Count(0) | DeletionLimit::Percent(0)))
        && counts_towards_brake(generator, cx, policy, key)
}

fn engage(cx: &mut Context, policy: &PolicyId, count: usize) {
    let note = format!("policy {policy} would delete {count} downstreams, so they wait: see its UpdateRequest");
    tracing::warn!("{note}");
    if let Some(live) = cx.policies.live(policy) {
        cx.reports.events.emit(&policy.key(), &live.uid, Event::warning("MassDeletion", &Secrecy::NONE.clear(note)));
    }
    cx.ledgers.get_mut(policy).set_brake(Some(Brake::engage(count, ambient::now().as_second())));
}

/// Whether the deletion of an object is one of those that the limit is for.
pub fn counts(generator: &Generator, cx: &Context, policy: &PolicyId, key: &ObjectKey) -> bool {
    counts_towards_brake(generator, cx, policy, key)
}

/// Whether the stored brake holds the object back. A dry run, which lets everything through, asks this of the leader's.
pub fn holds(generator: &Generator, cx: &Context, policy: &PolicyId, key: &ObjectKey) -> bool {
    cx.ledgers.get(policy).engaged_brake().is_some() && counts_towards_brake(generator, cx, policy, key)
}

/// What the status and the UpdateRequest say while deletions wait.
pub fn message(generator: &Generator, cx: &Context, policy: &PolicyId) -> Option<String> {
    let brake = cx.ledgers.get(policy).engaged_brake()?;
    let waiting =
        generator.brakes.0.get(policy).map_or(0, |deletions| deletions.waiting.len() + deletions.spared_for_now);
    let count = if waiting > 0 { waiting } else { brake.count };
    let approve = "`offshoot approve`, or offshoot.dev/approve=true on their UpdateRequest, deletes them now";
    Some(match brake.release_time(timing(cx, policy)).and_then(|time| Timestamp::from_second(time).ok()) {
        Some(time) => format!(
            "{count} downstreams will be deleted at {time}; {approve}; `offshoot hold`, or offshoot.dev/hold=true, stops the clock"
        ),
        None => format!("{count} downstreams wait to be deleted; {approve}"),
    })
}

/// Runs the brakes' clocks, lets go those whose time has come, and ends those that have nothing left to hold.
pub fn advance(
    generator: &mut Generator,
    cx: &mut Context,
    answer: impl Fn(&PolicyId, &Brake) -> Option<BrakeAnswer>,
    alarm: &mut Alarm,
) {
    let is_busy = |policy: &&PolicyId| {
        cx.ledgers.get(policy).content().brake.is_some()
            || generator.brakes.0.get(*policy).is_some_and(|deletions| !deletions.cleared.is_empty())
    };
    for policy in cx.policies.ids().filter(is_busy).cloned().collect::<Vec<_>>() {
        forget_what_is_over(generator, cx, &policy);
        let Some(engaged) = cx.ledgers.get(&policy).engaged_brake() else { continue };
        let mut brake = engaged.at(ambient::now().as_second(), answer(&policy, engaged), timing(cx, &policy));
        if brake.released {
            let deletions = generator.brakes.0.entry(policy.clone()).or_default();
            tracing::info!(%policy, "deleting the {} downstreams that waited", deletions.waiting.len());
            brake.count = brake.count.max(deletions.waiting.len());
            deletions.waiting.iter().for_each(|key| generator.slots.push(key, Lane::Bulk));
            deletions.cleared.extend(deletions.waiting.drain());
        } else if let Some(last_second) = brake.release_time(timing(cx, &policy)) {
            alarm.set_at_second(last_second.saturating_add(1));
        }
        cx.ledgers.get_mut(&policy).set_brake(Some(brake));
    }
}

fn forget_what_is_over(generator: &mut Generator, cx: &mut Context, policy: &PolicyId) {
    // While a policy is being evaluated anew, nothing looks as if it were to be deleted.
    if !cx.policies.is_running(policy) || !stage::is_past(generator, cx, Part::Policy(policy), Stage::Listing) {
        return;
    }
    let mut deletions = generator.brakes.0.remove(policy).unwrap_or_default();
    let is_doomed = |key: &ObjectKey| counts_towards_brake(generator, cx, policy, key);
    let spared: Vec<ObjectKey> = deletions.waiting.extract_if(|key| !is_doomed(key)).collect();
    deletions.cleared.retain(is_doomed);
    let stored = cx.ledgers.get(policy).content().brake.as_ref();
    // A hold must outlast a moment in which nothing is sure to be deleted.
    let awaits_a_person =
        stored.is_some_and(|brake| !brake.released && brake.release_time(timing(cx, policy)).is_none());
    deletions.spared_for_now = if awaits_a_person && deletions.waiting.is_empty() {
        generator.slots.unordered().filter(|(key, slot)| is_spared_for_now(generator, cx, policy, key, slot)).count()
    } else {
        0
    };
    // What may not be listed is not known to be gone, and a hold on it must last.
    let sees_all = || recorded_kinds(cx, policy).all(|kind| generator.watches.get(kind).is_some_and(Watch::is_synced));
    let is_over = stored.is_some_and(|brake| {
        let held = if brake.released { &deletions.cleared } else { &deletions.waiting };
        held.is_empty()
            && (brake.released || sees_all())
            && deletions.spared_for_now == 0
            && !generator.slots.unordered().any(|(key, _)| is_doomed(key))
    });
    generator.brakes.0.insert(policy.clone(), deletions);
    // One may be spared only until some trigger has a verdict, and its turn is what has it wait for that.
    spared.iter().for_each(|key| generator.slots.push(key, Lane::Bulk));
    if is_over {
        cx.ledgers.get_mut(policy).set_brake(None);
    }
}
