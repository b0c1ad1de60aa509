//! Random histories in which the work goes from Kyverno to us and back, at any moment and any number of times.
//!
//! Kyverno's admission controller queues every change. No work may be lost, none repeated, and no password redrawn by us.

mod background;
mod expected;

use std::time::Duration;

use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng, seq::IndexedRandom};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use self::expected::Expected;
use crate::simulation::{
    chance::simulate,
    cluster::Cluster,
    kubectl::Kubectl,
    kyverno::{self, Candidate},
    server::Key,
};

const TEAM: &str = "team-a";
const NAMES: [&str; 3] = ["api", "db", "web"];
const STEPS: usize = 24;
const TICK: Duration = Duration::from_millis(250);
/// Longer than the wait for a dead holder's Lease, a brake and the work together.
const SETTLES_WITHIN: Duration = Duration::from_secs(45);

fn trigger(name: &str) -> Key {
    Key::new("serviceaccounts", TEAM, name)
}

fn config_map(prefix: &str, name: &str) -> Key {
    Key::new("configmaps", TEAM, &format!("{prefix}-{name}"))
}

fn password(name: &str) -> Key {
    Key::new("secrets", TEAM, &format!("password-{name}"))
}

#[derive(Debug, Clone, Copy)]
enum Step {
    /// Creates or changes a trigger.
    Touch(&'static str),
    Delete(&'static str),
    /// Settles, and deletes what was made once.
    DeleteOnce(&'static str),
    /// Stops the controller that is running, and starts the other.
    Switch,
    /// With `true`, by a crash.
    Restart(bool),
    Wait(u64),
    Settle,
}

fn steps(seed: u64) -> Vec<Step> {
    let mut dice = ChaCha8Rng::seed_from_u64(seed);
    let step = |_| {
        let name = *NAMES.choose(&mut dice).unwrap();
        match dice.random_range(0..20) {
            0..6 => Step::Touch(name),
            6..8 => Step::Delete(name),
            8 => Step::DeleteOnce(name),
            9..12 => Step::Switch,
            12..14 => Step::Restart(dice.random()),
            14..18 => Step::Wait(*[20, 300, 2_000, 14_000, 20_000].choose(&mut dice).unwrap()),
            _ => Step::Settle,
        }
    };
    (0..STEPS).map(step).chain([Step::Settle]).collect()
}

/// If the history fails, the error says why, after all that happened in it.
pub fn run(seed: u64) -> Result<(), String> {
    simulate(seed, async {
        let mut cluster = Cluster::installed();
        cluster.plane().trace = Some(Vec::new());
        cluster.configure =
            if seed.is_multiple_of(3) { kyverno::with_a_lease_of_our_own } else { kyverno::in_its_place };
        kyverno::install(&cluster, &[], json!({}));
        let kubectl = Kubectl(&cluster);
        kubectl.create(&Key::new("namespaces", "", TEAM), json!({}));
        for name in NAMES {
            kubectl.create(&config_map("journal", name), json!({"data": {"value": "-"}}));
        }
        for (name, rule) in background::policies() {
            kubectl.create(&Key::new("clusterpolicies.kyverno.io", "", name), json!({"spec": {"rules": [rule]}}));
        }
        let mut runner = Runner { cluster, kyverno: Some(Candidate::default()), expected: Expected::default() };
        let outcome = runner.play(&[&[Step::Wait(3_000)], &*steps(seed)].concat()).await;
        outcome.map_err(|why| format!("{}\n{why}", runner.cluster.plane().trace.take().unwrap_or_default().join("\n")))
    })
}

struct Runner {
    cluster: Cluster,
    /// While its background controller is running.
    kyverno: Option<Candidate>,
    expected: Expected,
}

impl Runner {
    async fn play(&mut self, steps: &[Step]) -> Result<(), String> {
        for step in steps {
            self.cluster.plane().note(format_args!("--- {step:?}"));
            match *step {
                Step::Touch(name) => {
                    let change = json!({"metadata": {"labels": {"at": format!("v{}", self.cluster.plane().server.store.version)}}});
                    self.admit(name, |kubectl| drop(kubectl.create_or_patch(&trigger(name), change)));
                }
                Step::Delete(name) => self.admit(name, |kubectl| drop(kubectl.delete(&trigger(name)))),
                Step::DeleteOnce(name) => {
                    self.settle().await?;
                    Kubectl(&self.cluster).delete(&config_map("once", name));
                    self.expected.note_once_deleted(name);
                    self.pass(Duration::from_secs(3)).await?;
                }
                Step::Switch if self.kyverno.take().is_some() => self.cluster.start_replica(),
                Step::Switch => {
                    self.stop(false).await;
                    self.kyverno = Some(Candidate::default());
                }
                Step::Restart(crashes) if self.kyverno.is_none() => {
                    self.stop(crashes).await;
                    self.cluster.start_replica();
                }
                Step::Restart(_) => {}
                Step::Wait(milliseconds) => self.pass(Duration::from_millis(milliseconds)).await?,
                Step::Settle => self.settle().await?,
            }
        }
        Ok(())
    }

    /// Makes a user's change, and the UpdateRequests for it.
    fn admit(&mut self, name: &'static str, change: impl FnOnce(Kubectl<'_>)) {
        let look = || kyverno::admitted(&self.cluster, "ServiceAccount", &trigger(name));
        let old = look();
        change(Kubectl(&self.cluster));
        let new: Value = look();
        if old == new {
            return;
        }
        for policy in background::GENERATING.into_iter().filter(|policy| !new.is_null() || *policy != "once") {
            kyverno::request(&self.cluster, ("generate", policy, policy), &old, &new);
        }
        if !old.is_null() && !new.is_null() {
            kyverno::request(&self.cluster, ("mutate", background::PATCHING, background::PATCHING), &old, &new);
        }
        self.expected.note_change(name, !old.is_null(), !new.is_null());
    }

    async fn stop(&mut self, crashes: bool) {
        if crashes {
            self.cluster.crash_leader();
        } else {
            self.cluster.stop_leader().await;
        }
        self.expected.note_stop(&self.cluster);
    }

    async fn pass(&mut self, time: Duration) -> Result<(), String> {
        let end = Instant::now() + time;
        while Instant::now() < end {
            let calls = self.cluster.plane().calls.len();
            if let Some(kyverno) = &mut self.kyverno {
                let has_led = kyverno.leads();
                kyverno.campaign(&self.cluster);
                if kyverno.leads() {
                    if !has_led {
                        background::start(&self.cluster);
                        self.expected.note_kyvernos_start();
                    }
                    background::drain(&self.cluster);
                }
            }
            sleep(TICK.min(end - Instant::now())).await;
            let is_kyvernos_turn = self.kyverno.as_ref().is_some_and(Candidate::leads);
            if is_kyvernos_turn && self.cluster.plane().calls[calls..].iter().any(|call| call.method != "GET") {
                return Err("a replica wrote while Kyverno held its Lease".into());
            }
        }
        Ok(())
    }

    async fn settle(&mut self) -> Result<(), String> {
        self.pass(SETTLES_WITHIN).await?;
        self.cluster.check_indexes()?;
        self.expected.judge(&self.cluster)
    }
}
