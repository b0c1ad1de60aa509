//! Keeps a rule's targets patched, where its policy asks for that: each change to one starts a round for it.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

use super::{changes, item::PatchItem, mutator::Mutator, work::Change};
use crate::{
    ambient::HashMap,
    api::{resource::ObjectKey, selection::Selection},
    controller::{
        context::Context,
        ledger::Eligibility,
        queue::{Lane, Repetition},
    },
    plan::ItemId,
    policy::{Operations, Read, RuleId, Unavailable},
};

/// Longer than the backoff of a patch that has been slowed down.
const REMEMBER_REPAIRS_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Keeping {
    /// The items whose targets depend on the labels of their namespaces.
    by_namespace_labels: BTreeSet<ItemId>,
    /// The items whose job is waiting for its watches, and lists the targets after that.
    awaiting_watches: BTreeSet<ItemId>,
    /// The targets that each rule has had to patch again lately.
    repairs: HashMap<(RuleId, ObjectKey), Repetition>,
}

impl Keeping {
    pub(super) fn forget(&mut self, id: &ItemId) {
        self.by_namespace_labels.remove(id);
        self.awaiting_watches.remove(id);
    }

    pub(super) fn sweep(&mut self) {
        self.repairs.retain(|_, repairs| repairs.end() + REMEMBER_REPAIRS_FOR > Instant::now());
    }
}

/// A scan finds every target that any trigger of its rule would, so it alone keeps them.
pub fn is_kept(mutator: &Mutator, cx: &Context, id: &ItemId) -> bool {
    let Some(bound) = cx.policies.rule(&id.rule).filter(|bound| bound.rule.shaping.keeps_patched) else { return false };
    let watched = mutator.items.get(id).and_then(|item| item.as_watched());
    watched.is_some_and(|watched| !bound.rule.scans() || bound.rule.is_scan(&watched.trigger.key.resource))
}

/// Starts a round for one target, or for all, unless the rule leaves the trigger alone for being older than itself.
pub(super) fn look_again(mutator: &mut Mutator, cx: &mut Context, id: &ItemId, target: Option<&ObjectKey>, lane: Lane) {
    let is_served = |item: &PatchItem| item.as_watched().is_some_and(|own| own.eligibility != Eligibility::TooOld);
    let is_covered = mutator.keeping.awaiting_watches.contains(id) && target.is_none();
    if is_covered || !mutator.items.get(id).is_some_and(is_served) {
        return;
    }
    let scans = cx.policies.rule(&id.rule).is_some_and(|bound| bound.rule.scans());
    let operations = if scans { Operations::EXISTING } else { Operations::ANY_LIVE };
    let change = Change { only: target.map(|key| [key.clone()].into()), ..Change::new(operations) };
    changes::add(mutator, cx, id, change, lane);
}

pub fn target_changed(mutator: &mut Mutator, cx: &mut Context, id: &ItemId, target: &ObjectKey, lane: Lane) {
    look_again(mutator, cx, id, Some(target), lane);
}

pub fn namespace_relabelled(mutator: &mut Mutator, cx: &mut Context) {
    for id in mutator.keeping.by_namespace_labels.clone() {
        look_again(mutator, cx, &id, None, Lane::Bulk);
    }
}

/// Opens the watches that show an item's targets. A change after the first answer that is not pending cannot be missed.
pub fn follow(
    mutator: &mut Mutator,
    cx: &mut Context,
    id: &ItemId,
    targets: &BTreeSet<Selection>,
    by_namespace_labels: bool,
) -> Result<(), Unavailable> {
    mutator.keeping.forget(id);
    if !is_kept(mutator, cx, id) {
        return Ok(());
    }
    let (reads, lookups) = (Vec::from_iter(targets.iter().cloned().map(Read::Objects)), &mut cx.cache.lookups);
    lookups.set_reads(id, reads.clone());
    let outcome = reads.iter().try_for_each(|read| lookups.answer(read, &id.rule.policy).map(drop));
    mutator.keeping.by_namespace_labels.extend(by_namespace_labels.then(|| id.clone()));
    mutator.keeping.awaiting_watches.extend((outcome == Err(Unavailable::Pending)).then(|| id.clone()));
    outcome
}

/// Counts a patch of a target that has changed. Returns false if it has to wait, because it keeps being changed back.
pub fn may_repair(mutator: &mut Mutator, id: &ItemId, target: &ObjectKey) -> bool {
    let key = (RuleId::clone(&id.rule), target.clone());
    let earlier = mutator.keeping.repairs.get(&key).copied();
    let may = earlier.is_none_or(|earlier| earlier.next_allowed() <= Instant::now());
    if may {
        // A backoff can outlast the pause, which does not show that the other writer has stopped.
        let has_waited = mutator.works.get(id).is_some_and(|work| work.retry().failures() > 0);
        let repairs = if has_waited { Repetition::again(earlier) } else { Repetition::after(earlier) };
        mutator.keeping.repairs.insert(key, repairs);
    }
    may
}
