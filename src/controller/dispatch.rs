//! Hands downstreams to workers, and wakes those whose time has come.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use kube::runtime::scheduler;
use tokio::time::{interval, sleep};

use super::{
    queue::Timers,
    reads::Grace,
    reconcile::reconcile,
    state::{Role, Shared, State},
};

const SWEEP_EVERY: Duration = Duration::from_secs(10);

pub async fn run(shared: Arc<Shared>, timers: Timers) {
    let (mut timers, mut sweeps) = (pin!(scheduler(timers)), interval(SWEEP_EVERY));
    let mut workers = FuturesUnordered::new();
    loop {
        let more_to_evaluate = {
            let mut state = shared.state.lock();
            let free = state.options.workers - workers.len();
            let work = state.take_work(free);
            workers.extend(work.into_iter().map(|(key, lane, since)| reconcile(shared.clone(), key, lane, since)));
            state.role == Role::Leader && state.has_work_in_hand()
        };
        // Work that needs no call never waits, and would otherwise starve the watches.
        tokio::task::consume_budget().await;
        tokio::select! {
            biased;
            _ = sweeps.tick() => {
                shared.state.lock().sweep();
                shared.live.sweep();
            }
            Some(key) = timers.next() => shared.state.lock().timer_fired(&key),
            Some(()) = workers.next() => {}
            () = shared.signals.work.notified() => {}
            () = tokio::task::yield_now(), if more_to_evaluate => {}
        }
    }
}

/// Starts no more work, and waits for the calls under way.
pub async fn drain(shared: &Shared) {
    {
        let mut state = shared.state.lock();
        if state.role == Role::Leader {
            state.role = Role::Stopping;
        }
    }
    while shared.state.lock().queue.running > 0 {
        sleep(Duration::from_millis(5)).await;
    }
}

impl State {
    fn has_work_in_hand(&self) -> bool {
        self.queue.has_items() || self.watches_stale || self.readiness_stale
    }

    /// Gives back the memory of what is gone.
    fn sweep(&mut self) {
        self.sweep_reads(Grace::OneSweep);
        self.sweep_patches();
        self.sweep_unreported();
        self.drop_expired_exceptions();
        self.slots.forget_renderings();
        self.queue.forget_held(|key| self.slots.get(key).is_some());
        self.queue.items.shrink();
        self.queue.slots.shrink();
        self.patches.queue.lanes.shrink();
        self.events.sweep();
        self.admissions.sweep();
        self.policies.values_mut().for_each(|policy| policy.cycles.sweep());
        self.sweep_last_settings();
        self.rule_ids.sweep();
        self.trigger_kinds.sweep();
        self.names.sweep();
    }
}
