//! Takes each roll-out from wave to wave, and halts, undoes or aborts it.

use tokio::time::Instant;

use super::state::Engine;
use crate::{
    ambient,
    api::waves::{Promotion, RevisionState},
    controller::{
        context::Context,
        ledger::{Phase, WaveProgress},
        policies::Edit,
        queue::Alarm,
        report::Event,
        staging::{CheckOutcome, Checks, Staged},
        status,
        work::{
            Work, revisions,
            survey::{self, WaveSurvey},
        },
    },
    message::Secrecy,
    policy::{PolicyId, Waves},
};

const SELECTS_NOTHING: &str =
    "the wave has none of the namespaces in which the change has work to do: check its namespaceSelector";

pub(super) fn advance(Engine { cx, work, .. }: &mut Engine, alarm: &mut Alarm) {
    for policy in cx.stagings.policies() {
        let (Some(waves), Some(before)) = (cx.policies.waves(&policy).cloned(), cx.ledgers.waves(&policy)) else {
            continue;
        };
        let before = before.clone();
        let mut step = Step { work, cx, policy: &policy, waves: &waves, progress: before.clone() };
        if !step.obey_orders() && step.may_go_on() {
            step.go_on(alarm);
        }
        let progress = step.progress;
        if progress.is_unfinished() && cx.reports.rollouts.get(&policy).is_none_or(|own| own.has_succeeded()) {
            cx.reports.rollouts.begin(&policy, &progress.cause, true);
        }
        if progress != before {
            record(work, cx, &policy, &before, progress);
        }
    }
}

fn record(work: &mut Work, cx: &mut Context, policy: &PolicyId, before: &WaveProgress, progress: WaveProgress) {
    let reach = |progress: &WaveProgress| (progress.revision, progress.wave, progress.is_last, progress.sizes());
    let (has_moved, state) = (reach(before) != reach(&progress), progress.state());
    cx.ledgers.get_mut(policy).set_waves(Some(progress));
    if has_moved {
        let staged = cx.stagings.get_or_add(policy);
        (staged.wave_began, staged.checks) = (None, None);
        revisions::serve_anew(work, cx, policy);
    }
    let (Some(status), Some(live)) = (cx.waves_status(policy), cx.policies.live(policy)) else { return };
    tracing::info!(%policy, "{}", status.message);
    if state.is_stopped() && state != before.state() {
        let reason = if state == RevisionState::Aborted { "RolloutAborted" } else { "RolloutHalted" };
        let note = Secrecy::NONE.clear(format!("policy {policy}: {}", status.message));
        cx.reports.events.emit(&policy.key(), &live.uid, Event::warning(reason, &note));
    }
}

/// One look at one policy's roll-out. It changes a copy of the progress.
struct Step<'a> {
    work: &'a Work,
    cx: &'a mut Context,
    policy: &'a PolicyId,
    waves: &'a Waves,
    progress: WaveProgress,
}

impl Step<'_> {
    fn staged(&mut self) -> &mut Staged {
        self.cx.stagings.get_or_add(self.policy)
    }

    fn survey(&self) -> WaveSurvey<'_> {
        WaveSurvey { work: self.work, cx: self.cx, policy: self.policy, progress: &self.progress }
    }

    /// Returns whether there was an order. One that comes at the wrong moment is used up all the same.
    fn obey_orders(&mut self) -> bool {
        // Until the latest revision is known, it is not known what an order is about.
        let is_known = self.staged().latest.is_some() && self.staged().being_stored.is_none();
        let Some(controls) = self.cx.policies.live(self.policy).filter(|_| is_known).map(|live| &live.controls) else {
            return false;
        };
        let ((promote, abort), progress) = (controls.orders(), &mut self.progress);
        let (is_promoted, is_aborted) =
            (promote != 0 && promote != progress.orders.0, abort != 0 && abort != progress.orders.1);
        progress.orders = (promote, abort);
        let Promotion { is_full, revision, wave } = controls.promotion();
        let is_promoted = is_promoted
            && revision.is_none_or(|revision| revision == progress.revision)
            && wave.is_none_or(|wave| wave == progress.wave_number(self.waves.count()));
        match progress.phase {
            Phase::Complete | Phase::Dropped => {}
            _ if is_aborted => progress.abort(),
            _ if !is_promoted => {}
            Phase::Undone(_) | Phase::Aborted => {
                let cause = format!("revision {} was started again", progress.revision);
                progress.begin(cause, self.waves.listed.first(), ambient::now().as_second());
                if is_full {
                    progress.enter_last_wave(self.waves.listed.len());
                }
            }
            _ if is_full && !progress.is_last => progress.enter_last_wave(self.waves.listed.len()),
            Phase::Waiting { .. } | Phase::AwaitingApproval | Phase::Halted(_) => progress.leave_wave(),
            Phase::Choosing | Phase::Writing | Phase::Checking { .. } | Phase::Storing => {}
        }
        is_promoted || is_aborted
    }

    fn may_go_on(&self) -> bool {
        let Self { work, cx, policy, progress, .. } = self;
        matches!(progress.state(), RevisionState::Progressing | RevisionState::Paused)
            && progress.phase != Phase::Storing
            && cx.stagings.get(policy).is_some_and(|staged| staged.latest.is_some())
            && cx.ledgers.get(policy).is_stored()
            && cx.policies.is_running(policy)
            && !cx.policies.is_suspended(policy)
            && status::obstacles(work, cx, policy).is_empty()
    }

    fn go_on(&mut self, alarm: &mut Alarm) {
        if self.progress.phase == Phase::Choosing {
            return self.choose();
        }
        let (began, now) = (*self.staged().wave_began.get_or_insert_with(Instant::now), ambient::now().as_second());
        if let Some(why) = self.survey().lasting_failure(began, alarm) {
            return self.progress.halt(why, self.waves.undoes_on_halt);
        }
        match self.progress.phase {
            Phase::Writing if self.survey().is_written() => self.end_writing(now),
            Phase::Checking { deadline } => self.check(deadline, now, alarm),
            // The wait began somewhere within a second, so its last second has to be over.
            Phase::Waiting { until } if now <= until => alarm.set_at_second(until.saturating_add(1)),
            Phase::Waiting { .. } if self.survey().is_written() => self.progress.leave_wave(),
            _ => {}
        }
    }

    fn choose(&mut self) {
        let Self { work, cx, policy, waves, progress } = self;
        if !survey::is_evaluated(work, cx, policy) {
            return;
        }
        let mut waiting = survey::concerned_namespaces(work, cx, policy);
        waiting.retain(|name| !progress.has_reached(name));
        // The first wave may come from an unfinished roll-out, and a namespace that has gone since then tries nothing.
        let taken = cx.cache.namespaces.live().filter(|name| progress.is_in_wave(name)).count();
        let sizes = (progress.sizes().0, taken);
        let is_first = sizes == (0, 0);
        if waiting.is_empty() && cx.policies.rules_of(policy).any(|bound| bound.edit != Edit::None) {
            // The edit changes nothing yet, but it will for the next trigger in any namespace.
            waiting = cx.cache.namespaces.live().filter(|name| !progress.has_reached(name)).cloned().collect();
        }
        let Some(wave) = waves.listed.get(progress.wave).filter(|_| !(waiting.is_empty() && is_first)) else {
            return progress.enter_last_wave(waves.listed.len());
        };
        let chosen = survey::choose(cx, wave, &waiting, sizes);
        progress.enter_wave(wave, chosen.iter().map(|name| &**name));
        // The change would otherwise go on to every namespace without having been tried in any.
        if chosen.is_empty() && is_first {
            progress.halt(SELECTS_NOTHING.into(), false);
        }
    }

    fn end_writing(&mut self, now: i64) {
        let is_ahead = |namespace: &str| !namespace.is_empty() && !self.progress.has_reached(namespace);
        let has_written_ahead = self.survey().downstreams().iter().any(|key| is_ahead(&key.namespace));
        self.staged().has_written_ahead |= has_written_ahead;
        match &self.waves.check {
            Some(check) => {
                self.progress.phase =
                    Phase::Checking { deadline: now.saturating_add_unsigned(check.deadline.as_secs()) }
            }
            None => self.pass(now),
        }
    }

    fn check(&mut self, deadline: i64, now: i64, alarm: &mut Alarm) {
        if self.waves.check.is_none() {
            return self.pass(now);
        }
        if self.staged().checks.is_none() && self.survey().is_written() {
            self.staged().checks = Some(Checks::of(self.survey().downstreams()));
        }
        match self.staged().checks.as_mut().map(|checks| checks.outcome(now > deadline, alarm)) {
            Some(CheckOutcome::Passed) => self.pass(now),
            Some(CheckOutcome::Failed(why)) => self.progress.halt(why, self.waves.undoes_on_halt),
            Some(CheckOutcome::Open) | None => {}
        }
    }

    fn pass(&mut self, now: i64) {
        self.progress.pause(self.waves.listed.get(self.progress.wave).map(|wave| wave.pause), now);
    }
}
