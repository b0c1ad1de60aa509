//! A simulated cluster with Offshoot installed: its replicas, and what a user can do there.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::{
    sync::oneshot,
    task::JoinHandle,
    time::{Instant, sleep},
};

use super::{
    chance::{EPOCH, millis_up_to},
    network::{Reach, WatchFault, Wire},
    plane::{Actor, Plane},
    server::{Reply, Server, Store},
};
use crate::{
    cluster::RateLimit,
    controller::{self, Inspection, InspectionOptions, Options, Probe},
    plan::BrakeOptions,
    telemetry::{Metrics, server::Health},
};

pub const HOME: &str = "offshoot";
pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub const BRAKE: BrakeOptions = BrakeOptions { limit: 2, wait: Some(Duration::from_secs(10)) };
/// Longer than the controller holds back its bookkeeping.
pub const QUIET_PERIOD: Duration = Duration::from_secs(3);
/// Longer than the longest backoff.
pub const PATIENCE: Duration = Duration::from_secs(400);
/// A replica watches its own Lease and Kyverno's.
const LEASE_WATCHES: usize = 2;

pub fn crd(group: &str, kind: &str, plural: &str, scope: &str, versions: &[&str]) -> Value {
    let version = |name: &&str| json!({"name": name, "served": true, "subresources": {"status": {}}});
    json!({
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": versions.iter().map(version).collect::<Value>(),
        },
    })
}

/// A server that was installed an hour before the simulation starts.
static INSTALLED: LazyLock<Server> = LazyLock::new(|| {
    let mut server = Server::new(EPOCH.as_second() - 3600);
    server.call("POST", "/api/v1/namespaces", &json!({"metadata": {"name": HOME}}));
    let (classic, cel) = ("kyverno.io", "policies.kyverno.io");
    for (group, kind, scope, version) in [
        (classic, "ClusterPolicy", "Cluster", "v1"),
        (classic, "Policy", "Namespaced", "v1"),
        (classic, "PolicyException", "Namespaced", "v2"),
        (classic, "UpdateRequest", "Namespaced", "v2"),
        (cel, "GeneratingPolicy", "Cluster", "v1beta1"),
        (cel, "NamespacedGeneratingPolicy", "Namespaced", "v1beta1"),
        (cel, "MutatingPolicy", "Cluster", "v1beta1"),
        (cel, "NamespacedMutatingPolicy", "Namespaced", "v1beta1"),
        (cel, "PolicyException", "Namespaced", "v1beta1"),
    ] {
        let plural = format!("{}s", kind.to_lowercase()).replace("cys", "cies");
        server.call("POST", CRDS, &crd(group, kind, &plural, scope, &[version]));
    }
    server
});

struct Replica {
    number: usize,
    probe: Arc<Probe>,
    terminate: oneshot::Sender<()>,
    process: JoinHandle<()>,
}

pub struct Cluster {
    plane: Arc<Mutex<Plane>>,
    replicas: Vec<Replica>,
    /// Applies to the replicas that start from now on.
    pub configure: fn(&mut Options),
}

impl Cluster {
    /// No replica runs yet.
    pub fn installed() -> Self {
        let plane = Arc::new(Mutex::new(Plane::new(INSTALLED.clone())));
        tokio::spawn(collect_garbage(plane.clone()));
        Self { plane, replicas: Vec::new(), configure: |_| () }
    }

    pub fn plane(&self) -> MutexGuard<'_, Plane> {
        self.plane.lock()
    }

    pub fn call(&self, method: &str, uri: &str, body: &Value) -> Reply {
        self.plane().call(Actor::User, method, uri, body)
    }

    fn options(&self) -> Options {
        let mut options = Options {
            exception_namespace: Some("*".into()),
            rate_limit: RateLimit { per_second: 2000, burst: 1000 },
            workers: 4,
            brake: BRAKE,
            ..Options::for_tests()
        };
        (self.configure)(&mut options);
        options
    }

    /// Starts a dry run, as `offshoot plan` does.
    pub async fn inspect(&self) -> Inspection {
        let replica = self.plane().network.replicas.len();
        self.plane().network.replicas.push(Reach::default());
        let own = InspectionOptions { keeps_bodies: true, ..InspectionOptions::default() };
        Inspection::start(Wire { plane: self.plane.clone(), replica }, self.options(), own).await.unwrap()
    }

    pub fn start_replica(&mut self) {
        let options = self.options();
        let (reach, number) = (Reach::default(), self.plane().network.replicas.len());
        let crash = reach.crash.clone();
        self.plane().network.replicas.push(reach);
        self.plane().note(format_args!("replica {number} starts"));
        let probe = Arc::new(Probe::new(Arc::new(Metrics::new().unwrap())));
        let (terminate, terminated) = oneshot::channel();
        let wire = Wire { plane: self.plane.clone(), replica: number };
        let run = controller::run_on(wire, options, probe.clone(), async { drop(terminated.await) });
        let process = tokio::spawn(async move {
            tokio::select! { biased; () = crash.notified() => {}, result = run => result.unwrap() }
        });
        self.replicas.push(Replica { number, probe, terminate, process });
    }

    /// How many have neither crashed nor been stopped.
    pub fn running(&mut self) -> usize {
        let plane = self.plane.lock();
        self.replicas.retain(|replica| !plane.network.replicas[replica.number].has_crashed);
        self.replicas.len()
    }

    /// The place of the leader among the running replicas, or else of the oldest.
    fn foremost(&mut self) -> Option<usize> {
        (self.running() > 0).then(|| self.replicas.iter().position(|replica| replica.probe.leads()).unwrap_or(0))
    }

    pub fn leader(&self) -> Option<Arc<Probe>> {
        self.replicas.iter().map(|replica| &replica.probe).find(|probe| probe.leads()).cloned()
    }

    pub fn crash_leader(&mut self) {
        if let Some(place) = self.foremost() {
            self.plane().crash(self.replicas[place].number);
        }
    }

    /// Sends SIGTERM, and waits for the exit.
    pub async fn stop_leader(&mut self) {
        let Some(place) = self.foremost() else { return };
        let Replica { number, terminate, process, .. } = self.replicas.remove(place);
        self.plane().note(format_args!("replica {number} gets SIGTERM"));
        drop(terminate);
        process.await.unwrap();
        self.plane().network.replicas[number].has_crashed = true;
    }

    pub fn cut_off_leader(&mut self) {
        let Some(place) = self.foremost() else { return };
        let (number, mut plane) = (self.replicas[place].number, self.plane());
        plane.note_fault(format_args!("replica {number} is cut off"));
        plane.network.replicas[number].is_cut_off = true;
        let watches = plane.network.watches.values_mut();
        watches.filter(|watch| watch.replica == number).for_each(|watch| watch.strike(WatchFault::Stall));
    }

    /// Ends every fault that would otherwise last.
    pub fn heal(&self) {
        let network = &mut self.plane().network;
        network.faults.clear();
        network.replicas.iter_mut().for_each(|reach| reach.is_cut_off = false);
    }

    /// Stops the API server for a while. With a snapshot, it comes back on an etcd that was restored from that.
    pub async fn restart_server(&self, outage: Duration, snapshot: Option<Store>) {
        self.plane().network.is_down = true;
        self.plane().strike_watches("", WatchFault::Break);
        sleep(outage).await;
        let mut plane = self.plane();
        snapshot.into_iter().for_each(|snapshot| plane.server.restore(snapshot));
        plane.server.store.compact();
        plane.network.is_down = false;
        plane.deletions.notify_one();
        plane.note(format_args!("the API server is back"));
    }

    pub fn check_indexes(&self) -> Result<(), String> {
        self.replicas.iter().try_for_each(|replica| replica.probe.check_indexes())
    }

    /// Why it is too early to judge the cluster, if it is. With `may_retry`, work that is reported as failing
    /// may go on being tried.
    pub fn unsettled(&self, may_retry: bool) -> Option<String> {
        let Some(leader) = self.leader() else { return Some("no replica leads".into()) };
        if !self.replicas.iter().all(|replica| replica.probe.is_ready()) {
            return Some("a replica is not ready".into());
        }
        let expected: usize = self.replicas.iter().map(|replica| replica.probe.watches() + LEASE_WATCHES).sum();
        let plane = self.plane();
        if let Some(call) = plane.calls.last().filter(|call| call.at + QUIET_PERIOD > Instant::now() && !may_retry) {
            return Some(format!("it still makes calls, such as {} {}", call.method, call.uri));
        }
        if plane.network.last_slow_reply.is_some_and(|arrival| arrival + QUIET_PERIOD > Instant::now()) {
            return Some("a reply is still on its way".into());
        }
        let sound = plane.network.watches.values().filter(|watch| !watch.is_faulty()).count();
        if sound != expected {
            return Some(format!("{sound} of {expected} watches are sound"));
        }
        drop(plane);
        leader.work_in_hand(may_retry)
    }
}

async fn collect_garbage(plane: Arc<Mutex<Plane>>) {
    let deletions = plane.lock().deletions.clone();
    loop {
        deletions.notified().await;
        sleep(millis_up_to(1_500)).await;
        let mut plane = plane.lock();
        if !plane.network.is_down {
            plane.change(Actor::Platform, Server::collect_garbage);
        }
    }
}
