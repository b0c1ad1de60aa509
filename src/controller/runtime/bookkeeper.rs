//! The task that writes everything but downstreams and patches. It sleeps until something changes or falls due.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{self, BoxFuture},
    stream::FuturesUnordered,
};
use tokio::time::{Instant, sleep_until};

use super::{bookkeeping_calls as calls, executor::Executor, shared::Shared, wave_calls};
use crate::controller::{
    cache::CoreWatch,
    context::Leadership,
    engine::{
        Engine,
        upkeep::{self, Pass},
    },
    queue::Alarm,
    update_requests::{incoming, publish},
    work::{checkpoints, retirement},
};

/// Under a stream of changes, passes are this far apart unless one is urgent.
const SPACING: Duration = Duration::from_millis(100);
/// A pass costs in proportion to the number of policies, so for each 25 even the urgent ones are a millisecond apart.
const POLICIES_PER_MS: usize = 25;
/// Working out a status and records costs far more, so many policies get theirs only in some passes.
const FULL_PASS_PER_POLICY: Duration = Duration::from_millis(1);

/// Each has its own calls in flight, so that one which hangs holds up no other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Duty {
    IncomingRequests,
    Retirement,
    Registration,
    Revisions,
    WaveChecks,
    Statuses,
    Records,
    SourceLabels,
    Events,
    Ledgers,
}

impl Duty {
    /// A duty comes after those that can give it something to do.
    const ALL: [Self; 10] = [
        Self::IncomingRequests,
        Self::Retirement,
        Self::Registration,
        Self::Revisions,
        Self::WaveChecks,
        Self::Statuses,
        Self::Records,
        Self::SourceLabels,
        Self::Events,
        Self::Ledgers,
    ];

    /// Whether other work may be waiting for its next calls.
    fn is_urgent(self) -> bool {
        matches!(self, Self::IncomingRequests | Self::Ledgers)
    }
}

pub async fn run(shared: Arc<Shared>, executor: Executor) {
    let (mut in_flight, mut busy, mut next_full_pass) = (FuturesUnordered::new(), BTreeSet::new(), Instant::now());
    loop {
        let mut alarm = Alarm::default();
        let pass = if alarm.has_come(next_full_pass) { Pass::Full } else { Pass::Brief };
        let policies = shared.poll(|engine| {
            upkeep::tend(engine, pass, &mut alarm);
            for duty in Duty::ALL {
                if !busy.contains(&duty)
                    && let Some(calls) = begin(duty, pass, &shared, &executor, engine, &mut alarm)
                {
                    busy.insert(duty);
                    in_flight.push(calls.map(move |()| duty));
                }
            }
            engine.cx.policies.count()
        });
        // A pass can queue work: a brake lets go, or an UpdateRequest is started.
        shared.signals.workers.notify_one();

        let (now, pause) = (Instant::now(), FULL_PASS_PER_POLICY * u32::try_from(policies).unwrap_or(u32::MAX));
        if pass == Pass::Full && pause > SPACING {
            next_full_pass = now + pause;
        }
        let if_urgent = now + Duration::from_millis((policies / POLICIES_PER_MS) as u64);
        let (if_changed, mut next_pass) = (if_urgent.max(now + SPACING), alarm.moment().map(|at| at.max(if_urgent)));
        loop {
            let is_coming_by = |time| next_pass.is_some_and(|next| next <= time);
            tokio::select! {
                biased;
                Some(duty) = in_flight.next() => {
                    busy.remove(&duty);
                    if duty.is_urgent() {
                        next_pass = Some(if_urgent);
                    } else {
                        shared.signals.changed.notify_one();
                    }
                }
                () = shared.signals.urgent.notified(), if !is_coming_by(if_urgent) => next_pass = Some(if_urgent),
                () = sleep_until(next_pass.unwrap_or(now)), if next_pass.is_some() => break,
                () = shared.signals.changed.notified(), if !is_coming_by(if_changed) => next_pass = Some(if_changed),
            }
            // A timer would make an urgent pass wait for the next millisecond.
            if next_pass.is_some_and(|next| next <= Instant::now()) {
                break;
            }
        }
    }
}

/// The calls that a duty has to make now, if there are any.
fn begin<'a>(
    duty: Duty,
    pass: Pass,
    shared: &'a Shared,
    executor: &'a Executor,
    engine: &mut Engine,
    alarm: &mut Alarm,
) -> Option<BoxFuture<'a, ()>> {
    let may_publish = upkeep::may_publish(engine);
    let Engine { cx, work, requests, healths, statuses, .. } = engine;
    // The stored revisions are read before the lead is taken.
    let may_act = cx.leadership.leads() || (cx.leadership == Leadership::Promoted && duty == Duty::Revisions);
    // Work waits for its ledger in a dry run too, so that duty alone goes through the executor.
    if !may_act || (cx.options.dry_run && duty != Duty::Ledgers) {
        return None;
    }
    Some(match duty {
        Duty::IncomingRequests if cx.cache.core.is_synced(CoreWatch::UpdateRequests) => {
            calls::serve_requests(shared, some(incoming::serve(requests, work, cx, alarm))?).boxed()
        }
        Duty::Retirement => calls::search_and_retire(shared, some(retirement::searches_due(work, cx, alarm))?).boxed(),
        Duty::Registration if cx.cache.core.is_synced(CoreWatch::Registration) => {
            let (how, body) = cx.registration.write_due(cx.admitted(), alarm)?;
            calls::register(shared, how, body).boxed()
        }
        Duty::Revisions => {
            wave_calls::make_revision_calls(shared, some(wave_calls::revision_calls_due(cx, alarm))?).boxed()
        }
        Duty::WaveChecks => wave_calls::make_check_calls(shared, some(wave_calls::check_calls_due(cx))?).boxed(),
        Duty::Statuses => {
            let writes = match pass {
                Pass::Full => statuses.writes_due(healths, cx, alarm),
                Pass::Brief => statuses.first_writes_due(healths, cx, alarm),
            };
            calls::write_statuses(shared, some(writes)?).boxed()
        }
        Duty::Records if may_publish && pass == Pass::Full => {
            calls::write_records(shared, some(publish::batches_due(requests, healths, work, cx, alarm))?).boxed()
        }
        Duty::SourceLabels => calls::label_sources(shared, work.generator.next_source_to_label()?).boxed(),
        Duty::Events if cx.reports.has_events() => calls::send_events(shared).boxed(),
        Duty::Ledgers => {
            calls::store_ledgers(shared, executor, some(checkpoints::begin_writes(work, cx, alarm))?).boxed()
        }
        Duty::IncomingRequests | Duty::Registration | Duty::Records | Duty::Events => return None,
    })
}

fn some<T>(calls: Vec<T>) -> Option<Vec<T>> {
    (!calls.is_empty()).then_some(calls)
}

/// For a leader that is stopping. It stores its checkpoints, and the work that only it knows of.
pub async fn flush(shared: &Shared) {
    let due = shared.update(|Engine { cx, work, requests, .. }| {
        (cx.leadership == Leadership::Stopping).then(|| {
            (checkpoints::begin_writes(work, cx, &mut Alarm::default()), publish::batches_at_stop(requests, work, cx))
        })
    });
    if let Some((ledgers, records)) = due {
        future::join(calls::store_ledgers(shared, &Executor::Live, ledgers), calls::write_records(shared, records))
            .await;
    }
}
