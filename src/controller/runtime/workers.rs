//! The task that evaluates the backlog, gives downstreams and patches their turns, and fires their timers.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, interval, sleep, sleep_until};

use super::{executor::Executor, patch_target::Gates, patcher, reconcile, shared::Shared};
use crate::{
    controller::{
        engine::{Engine, upkeep},
        generate::turns::{self, Turn},
        mutate::{PatchTurn, jobs},
    },
    telemetry::heartbeat::Heartbeat,
};

const SWEEP_EVERY: Duration = Duration::from_secs(10);
const LOOK_AGAIN_WHILE_DRAINING: Duration = Duration::from_millis(5);

/// What one look at the engine has found.
struct Due {
    turns: Vec<Turn>,
    patch_turns: Vec<PatchTurn>,
    has_changed_anything: bool,
    has_more_to_evaluate: bool,
    next_timer: Option<Instant>,
}

pub async fn run(shared: Arc<Shared>, executor: Executor, heartbeat: Arc<Heartbeat>) {
    let (gates, mut sweeps) = (Gates::default(), interval(SWEEP_EVERY));
    let (mut reconciling, mut patching) = (FuturesUnordered::new(), FuturesUnordered::new());
    let mut awaited_ledger = false;
    loop {
        heartbeat.beat();
        let due = shared.poll(|engine| {
            let due = take_due(engine);
            wake_other_tasks(&shared, engine, &due, &mut awaited_ledger);
            due
        });
        reconciling.extend(due.turns.into_iter().map(|turn| reconcile::take_turn(&shared, &executor, turn)));
        patching.extend(due.patch_turns.into_iter().map(|turn| patcher::take_turn(&shared, &executor, &gates, turn)));
        // Work that needs no call never waits, and would otherwise starve the watches.
        tokio::task::consume_budget().await;
        tokio::select! {
            biased;
            _ = sweeps.tick() => {
                shared.update(upkeep::sweep);
                shared.live_reads.sweep();
                shared.live_lookups.sweep();
            }
            () = sleep_until(due.next_timer.unwrap_or_else(Instant::now)), if due.next_timer.is_some() => {}
            // Patches come first because they are fewer, so that a backlog of downstreams cannot starve them.
            Some(()) = patching.next() => {}
            Some(()) = reconciling.next() => {}
            () = shared.signals.workers.notified() => {}
            () = tokio::task::yield_now(), if due.has_more_to_evaluate => {}
        }
    }
}

fn take_due(Engine { cx, work, .. }: &mut Engine) -> Due {
    // It is read first, so that a rest which ends during this look brings another.
    let rest_end = cx.pace.next_rest_end();
    let (has_fired, patch_turns) = jobs::start_turns(&mut work.mutator, cx);
    let (has_evaluated, turns) = turns::start(&mut work.generator, cx);
    let timers = [work.generator.slots().next_timer(), work.mutator.queue().next_timer(), rest_end];
    Due {
        turns,
        patch_turns,
        has_changed_anything: has_fired || has_evaluated,
        has_more_to_evaluate: has_evaluated,
        next_timer: timers.into_iter().flatten().min(),
    }
}

/// `awaited_ledger` says whether writes were waiting for a ledger at the last look.
fn wake_other_tasks(shared: &Shared, engine: &mut Engine, due: &Due, awaited_ledger: &mut bool) {
    engine.cx.ledgers.skip_stored();
    let awaits_ledger = engine.cx.leadership.leads() && engine.cx.ledgers.is_any_being_stored();
    let has_begun_to_wait = !std::mem::replace(awaited_ledger, awaits_ledger) && awaits_ledger;
    if engine.take_urgency() || has_begun_to_wait {
        shared.signals.urgent.notify_one();
    }
    if due.has_changed_anything {
        shared.signals.changed.notify_one();
    }
    if engine.cx.cache.kinds.take_wish_for_discovery() {
        shared.signals.discovery.notify_one();
    }
}

/// Starts no more work, and waits for the turns that are under way.
pub async fn drain(shared: &Shared) {
    shared.update(|engine| engine.cx.leadership.stop());
    while shared.read(|engine| engine.work.has_running_turns()) {
        sleep(LOOK_AGAIN_WHILE_DRAINING).await;
    }
}
