//! Runs one history, and shrinks one that fails.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    Oracle,
    actions::User,
    policies::{HUB, SETTINGS},
    steps::{History, Obstacle, Step, TEAMS},
};
use crate::simulation::{
    chance::simulate,
    cluster::{Cluster, PATIENCE, QUIET_PERIOD},
    network::WatchFault,
    server::{Key, Store},
};

/// Longer than a watch lasts, and than any timer that a settled controller may still have.
const FINAL_SILENCE: Duration = Duration::from_secs(70);
/// The ledger is written once more when a patch stops waiting for its target.
const WAIT_FOR_TARGET: Duration = Duration::from_secs(120);
/// With time for the status to be written.
const STALL_AFTER: Duration = Duration::from_secs(23);
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Longer than a leader waits between renewals, so that the snapshot holds an older Lease.
const SNAPSHOT_AGE: Duration = Duration::from_secs(4);
const MOST_REPLICAS: usize = 2;
const ROUNDS_OF_CLEARING: usize = 3;

pub struct Outcome {
    pub violation: Option<String>,
    /// Empty unless it was asked for.
    pub trace: Vec<String>,
}

pub fn run(history: &History, keeps_trace: bool) -> Outcome {
    simulate(history.seed, async {
        let cluster = Cluster::installed();
        cluster.call("POST", "/api/v1/namespaces", &json!({"metadata": {"name": HUB}}));
        cluster.plane().oracle = Some(Oracle::default());
        cluster.plane().trace = keeps_trace.then(Vec::new);
        let mut runner = Runner { cluster, snapshot: None };
        let violation = runner.play(&history.steps).await.err();
        Outcome { violation, trace: runner.cluster.plane().trace.take().unwrap_or_default() }
    })
}

/// Leaves out steps, and rules, for as long as the history still fails.
pub fn shrink(mut history: History) -> History {
    let fails = |candidate: &History| run(candidate, false).violation.is_some();
    let mut chunk = history.steps.len().div_ceil(4);
    while chunk > 0 {
        let before = history.clone();
        for start in (0..history.steps.len()).step_by(chunk).rev() {
            let mut shorter = history.clone();
            shorter.steps.drain(start..(start + chunk).min(history.steps.len()));
            if fails(&shorter) {
                history = shorter;
            }
        }
        for (step, rule) in (0..history.steps.len()).flat_map(|step| [(step, 2), (step, 1), (step, 0)]) {
            let mut simpler = history.clone();
            if let Step::Apply(_, spec) = &mut simpler.steps[step]
                && chunk == 1
                && spec.rules.len() > rule.max(1)
            {
                spec.rules.remove(rule);
                history = if fails(&simpler) { simpler } else { history };
            }
        }
        chunk = if chunk == 1 && history != before { 1 } else { chunk / 2 };
    }
    history
}

struct Runner {
    cluster: Cluster,
    snapshot: Option<(Store, Oracle)>,
}

impl Runner {
    async fn play(&mut self, steps: &[Step]) -> Result<(), String> {
        for step in steps {
            self.cluster.plane().note(format_args!("--- {}", json!(step)));
            self.take(step).await?;
            self.check()?;
        }
        self.settle().await?;
        // The work that was held up can leave a new obstacle behind, such as an immutable object that it took over.
        for _ in 0..ROUNDS_OF_CLEARING {
            if !self.oracle(|oracle| oracle.has_obstacles()) {
                break;
            }
            let user = User(&self.cluster);
            TEAMS.iter().for_each(|team| user.obstruct(team, Obstacle::None));
            TEAMS.iter().for_each(|team| user.revoke(team, None));
            if self.oracle(|oracle| oracle.has_failing_patches()) {
                TEAMS.iter().for_each(|team| user.put(&Key::new("configmaps", team, SETTINGS), 0, true));
            }
            self.cluster.plane().reconsider();
            self.oracle(|oracle| oracle.objects_in_the_way()).iter().for_each(|key| user.delete(key));
            self.settle().await?;
        }
        let store = self.cluster.plane().server.store.clone();
        if self.oracle(|oracle| oracle.lacks_a_target(&store)) {
            sleep(WAIT_FOR_TARGET).await;
        }
        if self.has_young_failures() {
            sleep(STALL_AFTER).await;
        }
        if self.has_young_failures() {
            return Err("a policy goes on failing, and does not stall".into());
        }
        let calls = self.cluster.plane().calls.len();
        sleep(FINAL_SILENCE).await;
        let plane = self.cluster.plane();
        // An aggregated API arrives without a CRD to announce it, so a missing kind is looked for now and then.
        // A discovery that an outage cut short is tried again, too.
        let may_discover = plane.oracle.as_ref().is_some_and(|oracle| oracle.lacks_a_kind(&plane.server.store))
            || steps.iter().any(|step| matches!(step, Step::CutOffLeader | Step::RestartServer(_)));
        let late = plane.calls[calls..].iter().find(|call| !(may_discover && matches!(&*call.uri, "/api" | "/apis")));
        late.map_or(Ok(()), |call| Err(format!("{} {} came after it had settled", call.method, call.uri)))
    }

    fn has_young_failures(&self) -> bool {
        let is_young = |status: &Value| {
            status["counts"]["failing"].as_u64() > Some(0) && status["conditions"][1]["type"] != "Stalled"
        };
        self.cluster.plane().server.store.everything().any(|object| is_young(&object.value["status"]))
    }

    fn oracle<T>(&self, act: impl FnOnce(&mut Oracle) -> T) -> T {
        act(self.cluster.plane().oracle.as_mut().unwrap())
    }

    fn check(&self) -> Result<(), String> {
        self.oracle(|oracle| oracle.violation.clone()).map_or_else(|| self.cluster.check_indexes(), Err)
    }

    async fn take(&mut self, step: &Step) -> Result<(), String> {
        let user = User(&self.cluster);
        match step {
            Step::Apply(policy, spec) => user.apply(policy, spec),
            Step::Suspend(policy, suspended) => user.suspend(policy, *suspended),
            Step::Except(policy, team, excepted) => user.except(policy, team, *excepted),
            Step::Approve => user.approve(),
            Step::Touch(trigger, labels) => user.touch(&trigger.into(), labels),
            Step::Unlabel(trigger, label) => user.unlabel(&trigger.into(), label),
            Step::WriteStatus(trigger) => user.write_status(&trigger.into()),
            Step::Put(object, value, enabled) => user.put(&object.into(), *value, *enabled),
            Step::Delete(object) => user.delete(&object.into()),
            Step::Hold(trigger) => user.hold(&trigger.into()),
            Step::Revoke(team, loss) => user.revoke(team, *loss),
            Step::Plant(object) => user.plant(&object.into()),
            Step::Tamper(nth, how) => user.tamper(*nth, *how),
            Step::DefineWidgets(group, versions) => user.define_widgets(group, versions),
            Step::Obstruct(team, obstacle) => {
                user.obstruct(team, *obstacle);
                self.cluster.plane().reconsider();
            }
            Step::RestoreNamespace(team, order) => user.restore_namespace(team, *order).await,
            Step::DeleteLedgers => user.lose_ledgers(false),
            Step::CorruptLedgers => user.lose_ledgers(true),
            Step::StartReplica if self.cluster.running() < MOST_REPLICAS => self.cluster.start_replica(),
            Step::StartReplica => {}
            Step::StopLeader => {
                self.oracle(Oracle::note_stop);
                self.cluster.stop_leader().await;
            }
            Step::CrashLeader => self.cluster.crash_leader(),
            Step::CutOffLeader => {
                self.oracle(Oracle::note_late_watch);
                self.cluster.cut_off_leader();
            }
            Step::FailCall(fault, spared) => self.cluster.plane().network.faults.push((*fault, *spared)),
            Step::FailWatches(resource, fault) => {
                if !matches!(fault, WatchFault::Break) {
                    self.oracle(Oracle::note_late_watch);
                }
                self.cluster.plane().strike_watches(resource, *fault);
            }
            Step::RestartServer(seconds) => self.cluster.restart_server(Duration::from_secs(*seconds), None).await,
            Step::Snapshot => {
                self.settle().await?;
                let store = self.cluster.plane().server.store.clone();
                self.snapshot = Some((store, self.oracle(|oracle| oracle.clone())));
                sleep(SNAPSHOT_AGE).await;
            }
            Step::RestoreEtcd(raises_revision) => self.restore_etcd(*raises_revision).await?,
            Step::Wait(milliseconds) => sleep(Duration::from_millis(*milliseconds)).await,
            Step::Settle => self.settle().await?,
        }
        Ok(())
    }

    async fn restore_etcd(&mut self, raises_revision: bool) -> Result<(), String> {
        let Some((mut store, oracle)) = self.snapshot.clone() else { return Ok(()) };
        if raises_revision {
            store.version = self.cluster.plane().server.store.version + 1_000;
        }
        self.cluster.restart_server(Duration::from_secs(3), Some(store)).await;
        self.check()?;
        self.oracle(|current| current.restore(oracle));
        self.cluster.plane().reconsider();
        Ok(())
    }

    async fn settle(&mut self) -> Result<(), String> {
        // The faults that are armed get the work of the last steps to strike.
        sleep(LOOK_EVERY).await;
        self.cluster.heal();
        if self.cluster.running() == 0 {
            self.cluster.start_replica();
        }
        sleep(QUIET_PERIOD).await;
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.check()?;
            let has_obstacles = self.oracle(|oracle| oracle.has_obstacles());
            let judged = self.cluster.unsettled(has_obstacles).map_or_else(|| self.cluster.plane().judge(), Err);
            match judged {
                Ok(()) => return Ok(()),
                Err(why) if Instant::now() >= deadline => return Err(format!("it does not settle: {why}")),
                Err(_) => sleep(LOOK_EVERY).await,
            }
        }
    }
}
