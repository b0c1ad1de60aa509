//! Runs one history, waits for the controller to settle, and judges the outcome.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};

use super::history::{Change, Slot, Step};
use super::model::Model;
use super::stage::Stage;
use super::{checks, generator};
use crate::fixtures::*;
use crate::support::audit::{Mark, QUIET_PERIOD};
use crate::support::proxy::{Proxy, Scope};
use crate::support::wait::poll;

/// A short watch timeout, so that a stall is noticed within seconds.
const FLAGS: [&str; 4] = ["--watch-timeout", "2", "--log-level", "debug"];
/// More than the longest backoff of a watch, with its jitter.
const SETTLING_TIME: Duration = Duration::from_secs(60);
/// How long a settled controller is watched for calls.
const SILENCE: Duration = Duration::from_millis(1500);
/// A comparison takes several lists, and the processor is shared.
const COMPARISON_INTERVAL: Duration = Duration::from_millis(200);

/// Gives the names of the faults that fired, or a report. After a failure the cluster is not fit for another seed.
pub fn run(cluster: &mut Cluster, seed: u64) -> Result<Vec<String>, String> {
    let proxy = Proxy::start(&cluster.plane).unwrap();
    cluster.launch.kubeconfig = proxy.kubeconfig.clone();
    cluster.launch.flags = FLAGS.map(String::from).into();
    let mut run = Run {
        stage: Stage::set(cluster, seed),
        model: Model::default(),
        uids: BTreeMap::new(),
        journal: Vec::new(),
        start: cluster.audit().mark(),
        earlier_log: cluster.log().len(),
        is_running: false,
        proxy,
        cluster,
    };
    let history = generator::history(seed);
    let outcome = catch_unwind(AssertUnwindSafe(|| run.play(&history)));
    match outcome.unwrap_or_else(|_| Err(anyhow!("a step panicked; its message is above"))) {
        Ok(()) => Ok(run.fired(&history)),
        Err(error) => Err(run.report(seed, &error)),
    }
}

struct Run<'a> {
    cluster: &'a mut Cluster,
    proxy: Proxy,
    stage: Stage,
    model: Model,
    uids: BTreeMap<Slot, Value>,
    journal: Vec<String>,
    start: Mark,
    earlier_log: usize,
    is_running: bool,
}

impl Run<'_> {
    fn play(&mut self, history: &[Step]) -> Result<()> {
        for (now, step) in history.iter().enumerate() {
            self.journal.push(format!("{now:3} {:.3} {step:?}", jiff::Timestamp::now()));
            self.take(now, *step)?;
        }
        self.kill();
        self.stage.clear();
        Ok(())
    }

    fn judge(&self) -> Result<()> {
        self.proxy.heal();
        self.settle_for_good()?;
        let calls = self.cluster.audit().since(self.start);
        let lost = checks::nothing_wanted_was_lost(&self.stage, &self.model, &self.uids, &calls);
        ensure!(lost.is_empty(), "{}", lost.join("\n"));
        ensure!(!self.proxy.fired().is_empty(), "no fault fired");
        ensure!(self.cluster.controller().get("/healthz").is_ok(), "the controller has died");
        Ok(())
    }

    fn take(&mut self, now: usize, step: Step) -> Result<()> {
        match step {
            Step::Change(change) if self.stage.perform(self.cluster, &self.model, now, change) => {
                self.model.apply(now, change);
                if let Change::DeleteDownstream(slot) = change {
                    self.uids.remove(&slot);
                }
            }
            Step::Change(_) => self.journal.push("    (it was not there)".into()),
            Step::Pause(duration) => sleep(duration),
            Step::Inject(fault, scope, times) => self.proxy.inject(fault, scope, times),
            Step::Start => {
                self.kill();
                self.cluster.try_start()?;
                self.is_running = true;
            }
            Step::Kill => self.kill(),
            Step::KillAfterWrite(nth) => {
                self.proxy.kill_after_write(nth, Scope::Work, self.cluster.controller().process.id());
            }
            Step::RestartApiServer => self.cluster.plane.restart_apiserver()?,
            Step::Baseline { settled } => {
                if settled { self.settle().map(drop) } else { self.await_model() }?;
                self.model.reach_baseline();
                let slots = self.model.slots().into_iter();
                self.uids = slots.filter_map(|slot| Some((slot, checks::uid_of(&self.stage, slot)?))).collect();
            }
            Step::Judgement => self.judge()?,
            Step::AwaitModel => self.await_model()?,
        }
        Ok(())
    }

    fn kill(&mut self) {
        self.proxy.spare();
        if std::mem::take(&mut self.is_running) {
            self.cluster.kill();
        }
    }

    fn differences(&self) -> Vec<String> {
        [checks::end_state(&self.stage, &self.model), checks::reports(&self.stage)].concat()
    }

    fn await_model(&self) -> Result<()> {
        let deadline = Instant::now() + SETTLING_TIME;
        loop {
            let differences = self.differences();
            if differences.is_empty() {
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "after {SETTLING_TIME:?}:\n{}", differences.join("\n"));
            sleep(COMPARISON_INTERVAL);
        }
    }

    /// Waits until the model holds, no watch is held back, and there has been neither a call nor a retry. Returns the
    /// position in the audit log and the count of retries at that moment.
    fn settle(&self) -> Result<(Mark, usize)> {
        let deadline = Instant::now() + SETTLING_TIME;
        // A watch that comes back is not in the audit log, but can bring news.
        let activity = || (self.cluster.audit().mark(), self.proxy.retries());
        let (mut last, mut quiet_since) = (activity(), Instant::now());
        loop {
            let is_quiet = poll(deadline.saturating_duration_since(Instant::now()), || {
                let latest = activity();
                if latest != last || self.proxy.held_watches() > 0 {
                    (last, quiet_since) = (latest, Instant::now());
                }
                (quiet_since.elapsed() >= QUIET_PERIOD).then_some(())
            });
            ensure!(is_quiet.is_some(), "calls go on, or a watch is still stalled, after {SETTLING_TIME:?}");
            if self.differences().is_empty() && activity() == last {
                return Ok(last);
            }
            self.await_model()?;
            quiet_since = Instant::now();
        }
    }

    fn settle_for_good(&self) -> Result<()> {
        loop {
            let (mark, retries) = self.settle()?;
            let spoke = poll(SILENCE, || (self.cluster.audit().mark() != mark).then_some(())).is_some();
            if !spoke {
                return Ok(());
            }
            // A backoff can outlast the quiet period. Each failure excuses one retry, so this ends.
            if self.proxy.retries() == retries {
                bail!("calls after it had settled: {:#?}", self.cluster.audit().since(mark).0);
            }
        }
    }

    fn fired(&self, history: &[Step]) -> Vec<String> {
        let injected = self.proxy.fired().into_iter().map(|(fault, _)| format!("{fault:?}"));
        let outages = history.iter().filter(|step| matches!(step, Step::Kill | Step::RestartApiServer));
        let all = injected.chain(outages.map(|step| format!("{step:?}")));
        let names = all.map(|text| text.split('(').next().unwrap_or_default().to_owned());
        names.chain(self.proxy.has_killed().then(|| "KillAfterWrite".to_owned())).collect()
    }

    fn report(&self, seed: u64, error: &anyhow::Error) -> String {
        let fired = self.proxy.fired().into_iter().map(|(fault, request)| format!("{fault:?}: {request}\n"));
        let calls = self.cluster.audit().since(self.start).0.into_iter().map(|call| format!("{call:?}\n"));
        format!(
            "=== seed {seed} FAILED: {error:#}\n--- history\n{}\n--- faults that fired\n{}--- calls\n{}--- log\n{}",
            self.journal.join("\n"),
            fired.collect::<String>(),
            calls.collect::<String>(),
            self.cluster.log().get(self.earlier_log..).unwrap_or_default(),
        )
    }
}
