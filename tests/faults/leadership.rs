//! Two replicas, one Lease. Each has its own proxy, which tells whose write is whose.

use std::time::{Duration, Instant};

use crate::fixtures::*;
use crate::support::controller::{Controller, Launch};
use crate::support::proxy::{Proxy, Scope};

const LEASE_DURATION: Duration = Duration::from_secs(4);
/// For this test's own polling, and for a busy machine to schedule it.
const SLACK: Duration = Duration::from_millis(500);
/// So slow that the writes of [`flood`] wait for several times the Lease's duration.
const TRICKLE: [&str; 4] = ["--qps", "4", "--burst", "30"];
const BURST: usize = 30;
const FLOOD: usize = 95;

struct Replica {
    controller: Controller,
    proxy: Proxy,
}

impl Replica {
    /// Returns once it is ready.
    fn start(cluster: &Cluster, name: &str, lease_duration: Duration, flags: &[&str]) -> Self {
        let proxy = Proxy::start(&cluster.plane).unwrap();
        let duration = format!("--lease-duration={}", lease_duration.as_secs());
        let flags = flags.iter().map(ToString::to_string).chain([duration]).collect();
        let launch = Launch { program: cluster.launch.program.clone(), kubeconfig: proxy.kubeconfig.clone(), flags };
        let log = cluster.plane.directory().join(format!("{name}.log"));
        Self { controller: Controller::start(&launch, log).unwrap(), proxy }
    }

    fn leads(&self) -> bool {
        self.controller.metric("offshoot_leader", &[]).expect("the gauge exists") == 1.0
    }

    #[track_caller]
    fn await_lead(&self) {
        eventually("the replica leads", || self.leads());
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- log of {}\n{}", self.controller.url, self.controller.process.log_tail(40));
        }
    }
}

fn leader_and_standby(cluster: &Cluster, lease_duration: Duration, flags: &[&str]) -> (Replica, Replica) {
    let leader = Replica::start(cluster, "leader", lease_duration, flags);
    leader.await_lead();
    (leader, Replica::start(cluster, "standby", lease_duration, flags))
}

fn settings_policy(cluster: &Cluster) {
    cluster.policy("settings", [Rule::for_namespaces("settings", "team").config_map("settings", "ours")]);
}

fn add_tenant(cluster: &Cluster, name: &str) {
    cluster.namespace(name, &["team"]);
    cluster.await_value(&CONFIG_MAP.at(name, "settings"), "ours");
}

/// Asks for [`FLOOD`] ConfigMaps at once.
fn flood(cluster: &Cluster) {
    let each = json!({
        "list": "split(request.object.metadata.annotations.items, ',')",
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "namespace": "flooded",
        "name": "item-{{ element }}",
        "data": {"data": {"value": "{{ element }}"}},
    });
    cluster.policy("flood", [Rule::for_namespaces("flood", "flood").generate("foreach", json!([each]))]);
    let items: Vec<_> = (0..FLOOD).map(|item| item.to_string()).collect();
    let metadata = json!({"labels": {"flood": "true"}, "annotations": {"items": items.join(",")}});
    cluster.api.create(&NAMESPACE.named("flooded"), json!({"metadata": metadata}));
    eventually("the flood has begun", || flooded(cluster) > 0);
}

fn flooded(cluster: &Cluster) -> usize {
    cluster.api.list(CONFIG_MAP, "flooded").len()
}

fn lease(cluster: &Cluster, field: &str) -> Value {
    cluster.api.field(&LEASE.at(OWN_NAMESPACE, "offshoot"), &format!("/spec/{field}"))
}

#[test]
fn only_the_leader_writes_and_the_standby_takes_over_after_a_crash() {
    let cluster = installed();
    let (mut leader, standby) = leader_and_standby(&cluster, LEASE_DURATION, &[]);
    settings_policy(&cluster);
    add_tenant(&cluster, "before");
    for replica in [&leader, &standby] {
        replica.controller.get("/readyz").expect("both are ready");
    }
    assert!(leader.leads() && !standby.leads());
    assert!(standby.proxy.writes().is_empty(), "the standby wrote: {:#?}", standby.proxy.writes());

    leader.controller.process.kill();
    let killed = Instant::now();
    cluster.namespace("between", &["team"]);

    standby.await_lead();
    assert!(killed.elapsed() < LEASE_DURATION + SLACK, "took over after {:?}", killed.elapsed());
    cluster.await_value(&CONFIG_MAP.at("between", "settings"), "ours");
    add_tenant(&cluster, "after");
    assert_eq!(cluster.audit().all().downstream_writes().in_namespace("before").verbs(), ["create"]);
}

#[test]
fn the_standby_takes_over_within_two_seconds_of_sigterm() {
    let cluster = installed();
    // Long, so that only a release can explain the take-over.
    let (mut leader, standby) = leader_and_standby(&cluster, Duration::from_secs(15), &[]);
    settings_policy(&cluster);
    add_tenant(&cluster, "before");

    let signalled = Instant::now();
    assert!(leader.controller.process.terminate().unwrap().success());

    standby.await_lead();
    assert!(signalled.elapsed() < Duration::from_secs(2), "took over after {:?}", signalled.elapsed());
    add_tenant(&cluster, "after");
    assert_eq!(cluster.audit().all().downstream_writes().in_namespace("before").verbs(), ["create"]);
}

#[test]
fn a_leader_that_is_cut_off_stops_writing_before_another_starts() {
    assert_writes_never_overlap(Scope::Everything);
}

/// Here a late write would even be applied.
#[test]
fn a_leader_that_cannot_reach_its_lease_stops_writing_before_another_starts() {
    assert_writes_never_overlap(Scope::Resource("leases"));
}

fn assert_writes_never_overlap(unreachable: Scope) {
    let cluster = installed();
    let (leader, standby) = leader_and_standby(&cluster, LEASE_DURATION, &TRICKLE);
    flood(&cluster);
    eventually("the burst is used up", || flooded(&cluster) >= BURST);

    leader.proxy.cut_off(unreachable);
    let cut = Instant::now();
    standby.await_lead();
    let taken_over = Instant::now();
    assert!(!leader.leads(), "both lead");
    // Time enough for the writes that wait in the old leader to show, if they are going to.
    eventually("the new leader is past its burst", || standby.proxy.writes().len() >= BURST + 4);
    leader.proxy.heal();
    eventually("the new leader finishes the work", || flooded(&cluster) == FLOOD);

    let (last_write, first_write) = (leader.proxy.writes().pop().unwrap(), standby.proxy.writes().remove(0));
    assert!(last_write.at > cut, "no write was waiting when the leader was cut off");
    assert!(last_write.at < first_write.at.min(taken_over), "sent too late: {}", last_write.request);
    assert!(standby.leads() && !leader.leads());
    leader.controller.get("/healthz").expect("the old leader is alive");
}

#[test]
fn a_leader_without_a_rival_goes_on_once_it_can_renew() {
    let cluster = installed();
    let leader = Replica::start(&cluster, "leader", LEASE_DURATION, &[]);
    settings_policy(&cluster);

    leader.proxy.cut_off(Scope::Resource("leases"));
    eventually("it stops leading", || !leader.leads());
    cluster.namespace("meanwhile", &["team"]);
    leader.proxy.heal();

    cluster.await_value(&CONFIG_MAP.at("meanwhile", "settings"), "ours");
    assert!(leader.leads());
}

#[test]
fn a_flood_of_work_does_not_cost_the_lease() {
    let cluster = installed();
    let (leader, standby) = leader_and_standby(&cluster, LEASE_DURATION, &TRICKLE);
    let holder = lease(&cluster, "holderIdentity");

    flood(&cluster);
    let begun = Instant::now();
    eventually("the flood has lasted for two of the Lease's durations", || {
        assert!(leader.leads(), "the leader stepped down after {:?}", begun.elapsed());
        begun.elapsed() > 2 * LEASE_DURATION
    });

    assert!(flooded(&cluster) < FLOOD, "the flood ended too soon to show anything");
    assert_eq!(lease(&cluster, "holderIdentity"), holder);
    assert!(standby.proxy.writes().is_empty(), "the standby wrote: {:#?}", standby.proxy.writes());
}
