//! One policy of three synchronized rules through its life, beside a bare client that makes the same writes.

use std::time::{Duration, Instant};

use super::WRONG;
use super::floor::Floor;
use crate::clients::Clients;
use crate::fixtures::*;
use crate::meter::{Cost, median};
use crate::report::{Report, time};
use crate::subject;
use crate::support::wait::poll;
use crate::tenants::{Downstream, PROMPTLY, TENANT, add_tenants, addresses, count_wrong, names, time_to_serve};
use crate::writes::{Awaited, time_until_written};

const SAMPLES: usize = 30;
const IDLE_FOR: Duration = Duration::from_secs(10);
const TOKEN_BYTES: usize = 2048;

/// What the controller and the floor are both asked to do.
pub struct Workload {
    pub tenants: Vec<String>,
    pub newcomers: Vec<String>,
    pub deny: Downstream,
    quota: Downstream,
    token: Downstream,
    pub rotated_token: Downstream,
}

impl Workload {
    fn new(size: usize) -> Self {
        let deny = json!({"spec": {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}});
        let quota = json!({"spec": {"hard": {"requests.cpu": "4", "requests.memory": "16Gi"}}});
        Self {
            tenants: names("tenant", 0..size),
            newcomers: names("newcomer", 0..SAMPLES),
            deny: Downstream::new(NETWORK_POLICY, "deny", deny),
            quota: Downstream::new(QUOTA, "quota", quota),
            token: Downstream::secret("token", TOKEN_BYTES, 1),
            rotated_token: Downstream::secret("token", TOKEN_BYTES, 2),
        }
    }

    pub fn before_rotation(&self) -> [Downstream; 3] {
        [&self.deny, &self.quota, &self.token].map(Clone::clone)
    }

    pub fn after_rotation(&self) -> [Downstream; 3] {
        [&self.deny, &self.quota, &self.rotated_token].map(Clone::clone)
    }

    pub fn drifting(&self) -> impl Iterator<Item = Address> {
        self.tenants.iter().take(SAMPLES).map(|tenant| self.deny.at(tenant))
    }
}

pub fn open_egress(cluster: &Cluster, network_policy: &Address) {
    cluster.api.patch(network_policy, json!({"spec": {"egress": [{}]}}));
}

pub fn run(size: usize, report: &mut Report) {
    run_with(size, report, |cluster, work, source| {
        cluster
            .submit_policy("tenants", [work.deny.data_rule(), work.quota.data_rule(), work.token.clone_rule(source)]);
    });
}

/// The same, from one GeneratingPolicy.
pub fn run_cel(size: usize, report: &mut Report) {
    run_with(size, report, |cluster, work, source| {
        let clone = format!("resource.Get('v1', 'secrets', '{}', '{}')", source.namespace, source.name);
        let mut spec = generating(TENANT, &[&work.deny.as_cel(), &work.quota.as_cel(), &clone]);
        spec["evaluation"]["generateExisting"] = json!({"enabled": true});
        cluster.submit(GENERATING_POLICY.named("tenants"), spec);
    });
}

fn run_with(size: usize, report: &mut Report, submit: fn(&Cluster, &Workload, &Address)) {
    let work = Workload::new(size);
    let floor = Floor::measure(&work);
    let mut cluster = subject::stopped();
    let source = work.token.at("default");
    cluster.api.create(&source, work.token.body.clone());
    add_tenants(&Clients::administrator(&cluster), &work.tenants);
    cluster.start();
    cluster.settle();

    let cost = Cost::of(&cluster, || backfill(&cluster, &work, || submit(&cluster, &work, &source), report));
    report.phase_beside_floor("Backfill", &cost, floor.backfill);

    let idle = Cost::of(&cluster, || {
        let (mark, start) = (cluster.audit().mark(), Instant::now());
        poll(IDLE_FOR, || (cluster.audit().mark() != mark).then_some(()));
        start.elapsed()
    });
    report.phase("Idle", &idle);
    report.check_no_calls(&idle.calls, "Calls while idle");

    let copies = addresses(std::slice::from_ref(&work.token), &work.tenants);
    let rotate = || drop(cluster.api.patch(&source, work.rotated_token.body.clone()));
    let cost = Cost::of(&cluster, || time_until_written(&cluster, &copies, rotate));
    report.phase_beside_floor("Rotate", &cost, floor.rotate);

    let wanted = work.after_rotation();
    let cost = Cost::of(&cluster, || median(work.newcomers.iter().map(|name| time_to_serve(&cluster, &wanted, name))));
    report.phase_beside_floor(&format!("New namespace, median of {SAMPLES}"), &cost, floor.new_namespace);

    let repair = |object: Address| {
        time_until_written(&cluster, std::slice::from_ref(&object), || open_egress(&cluster, &object))
    };
    let cost = Cost::of(&cluster, || median(work.drifting().map(repair)));
    report.phase_beside_floor(&format!("Drift, median of {}", work.drifting().count()), &cost, floor.drift);

    // Before the restart, which would make up for whatever the running controller has missed.
    let everyone = [&work.tenants[..], &work.newcomers, &["latecomer".into()]].concat();
    report.check_none(count_wrong(&cluster.api, &wanted, &everyone), WRONG);

    let restart = Cost::of_restart(&mut cluster);
    report.phase("Restart", &restart);
    report.check_no_calls(&restart.calls.writes(), "Writes on a restart");
    // A controller that had not resumed would have written nothing either.
    let served_in = time_to_serve(&cluster, &wanted, "after-restart");
    report.check(served_in <= PROMPTLY, format!("A namespace made after the restart is served in {}", time(served_in)));
}

fn backfill(cluster: &Cluster, work: &Workload, submit: impl FnOnce(), report: &mut Report) -> Duration {
    let wanted = work.before_rotation();
    let all = addresses(&wanted, &work.tenants);
    let mut awaited = Awaited::new(cluster, &all);
    let start = Instant::now();
    submit();
    awaited.wait_for(all.len() / 10);
    let served_in = time_to_serve(cluster, &wanted, "latecomer");
    let overtaken = all.len() - awaited.written();
    awaited.wait();
    let claim = format!("A namespace made during the backfill is served in {}", time(served_in));
    report.check(served_in <= PROMPTLY, format!("{claim}, ahead of {overtaken} downstreams"));
    start.elapsed()
}
