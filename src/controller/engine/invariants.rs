//! What the simulation may ask of a controller's insides: whether its indexes agree, and whether it has work in hand.

use tokio::time::Instant;

use super::{gauges, state::Engine};
use crate::{
    controller::{
        generate::{Slot, stage::Part},
        mutate::PatchWork,
    },
    plan::ItemId,
};

macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}

pub fn check_indexes(Engine { cx, work, .. }: &Engine) -> Result<(), String> {
    let (items, slots, lookups) = (work.generator.items(), work.generator.slots(), &cx.cache.lookups);
    items.check_indexes()?;
    for bound in cx.policies.rules() {
        for (uid, item) in items.of_rule(bound.id()) {
            let id = ItemId::new(bound.id(), uid);
            for key in item.claims() {
                let is_mirrored = slots.get(key).is_some_and(|slot| slot.claim_of(&id).is_some());
                ensure!(is_mirrored, "{id:?} claims {key}, whose slot does not know of it");
            }
        }
        for id in work.items_of(bound.id()).map(|item| item.id) {
            for read in lookups.reads_of(&id) {
                ensure!(lookups.readers().any(|reader| reader == (read, &id)), "{id:?} is not woken by {read:?}");
            }
        }
    }
    for (key, slot) in slots.iter() {
        for claim in slot.claims() {
            let is_mirrored =
                items.get(&claim.item).is_some_and(|item| item.claims().iter().any(|claimed| **claimed == *key));
            ensure!(is_mirrored, "{key} has a claim of {:?}, which does not know of it", claim.item);
        }
    }
    for (read, id) in lookups.readers() {
        ensure!(work.item(id).is_some() && lookups.reads_of(id).contains(read), "{id:?} is no reader of {read:?}");
    }
    Ok(())
}

/// How many watches it should have open, the Lease's aside.
pub fn count_watches(engine: &Engine) -> usize {
    engine.cx.cache.triggers.watcher().shared_watches().count_for(gauges::watches(engine).count())
}

/// Something that the leader is still to do by itself. With `may_retry`, what it reports as failing does not count.
pub fn work_in_hand(engine: &Engine, may_retry: bool) -> Option<String> {
    let Engine { cx, work, requests, statuses, .. } = engine;
    let slots = work.generator.slots();
    let slot_waits = |slot: &Slot| {
        let backs_off = slot.retry().at().is_some_and(|at| at > Instant::now());
        (backs_off && (!may_retry || slot.failing().is_empty()))
            || slot.held_until().is_some()
            || slot.reports_a_fight()
    };
    let patch_waits =
        |(id, patch): &(&ItemId, &PatchWork)| patch.is_backing_off() && (!may_retry || !cx.reports.failures.has(id));
    let has_due_writes = cx.ledgers.iter().any(|(_, ledger)| ledger.has_pending_write())
        || statuses.is_backing_off()
        || requests.is_backing_off();
    let reasons = [
        (!cx.leadership.is_warm()).then(|| "it is warming up".to_owned()),
        (!engine.is_settled()).then(|| format!("it is at the stage {:?}", work.stage(cx, Part::All))),
        slots.iter().find(|(key, _)| slots.awaits_progress(key)).map(|(key, _)| format!("{key} is set aside")),
        slots.iter().find(|(_, slot)| slot_waits(slot)).map(|(key, _)| format!("{key} waits for a timer")),
        work.mutator.works().find(patch_waits).map(|(id, _)| format!("a patch of {} waits for a timer", id.rule)),
        slots.next_timer().filter(|at| *at <= Instant::now()).map(|_| "a timer is about to fire".to_owned()),
        (!may_retry && cx.cache.permissions.has_denials()).then(|| "a denial is to be asked about again".to_owned()),
        engine.has_failing_watch().then(|| "a watch is taken to be failing".to_owned()),
        cx.ledgers
            .iter()
            .any(|(_, ledger)| ledger.engaged_brake().is_some())
            .then(|| "the brake is engaged".to_owned()),
        has_due_writes.then(|| "bookkeeping is due".to_owned()),
    ];
    reasons.into_iter().flatten().next()
}
