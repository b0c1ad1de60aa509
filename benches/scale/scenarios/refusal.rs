//! Six rules over many namespaces, one of which refuses every create: only that one is retried, and ever less often.

use std::time::{Duration, Instant};

use super::WRONG;
use crate::clients::Clients;
use crate::fixtures::*;
use crate::meter::Cost;
use crate::report::{Report, time};
use crate::subject;
use crate::tenants::{Downstream, add_tenants, addresses, count_wrong, names};
use crate::writes::time_until_written;

const RULES: usize = 6;
const ATTEMPTS_TO_SEE: usize = 4;
const RETRIED_WITHIN: Duration = Duration::from_secs(120);

pub fn run(size: usize, report: &mut Report) {
    let cluster = subject::started();
    let tenants = names("tenant", 0..size);
    add_tenants(&Clients::administrator(&cluster), &tenants);
    let (closed, open) = tenants.split_at(1);
    let refusal = cluster.refuse_config_maps(&closed[0]);
    let wanted: Vec<_> = names("settings", 0..RULES).iter().map(|name| Downstream::config_map(name)).collect();
    let (refused, accepted) = (addresses(&wanted, closed), addresses(&wanted, open));

    let (mark, start) = (cluster.settle(), Instant::now());
    let submit = || drop(cluster.submit_policy("settings", wanted.iter().map(Downstream::data_rule)));
    let backfill = Cost::amid_calls(&cluster, || time_until_written(&cluster, &accepted, submit));
    report.phase("The others converge", &backfill);
    report.check_none(count_wrong(&cluster.api, &wanted, open), WRONG);
    let policy = CLUSTER_POLICY.named("settings");
    cluster.await_failure(&policy, &[Cluster::REFUSAL]);

    let (early, later) = (cluster.audit().since(mark).in_namespace(&closed[0]), cluster.audit().mark());
    let attempts = || {
        let later = cluster.audit().since(later);
        refused.iter().map(|object| early.on(object).writes().count() + later.on(object).writes().count()).collect()
    };
    let mut counts = Vec::new();
    eventually_within(RETRIED_WITHIN, "every refused create is retried", || {
        counts = attempts();
        counts.iter().all(|count| *count >= ATTEMPTS_TO_SEE)
    });
    let (most, elapsed) = (*counts.iter().max().unwrap(), start.elapsed());
    // Delays that double from 100 ms allow no more.
    let allowed = 1 + (1.0 + elapsed.as_secs_f64() * 10.0).log2() as usize;
    let claim = format!("Attempts per refused object in {}: at most {most}, with {allowed} allowed", time(elapsed));
    report.check(most <= allowed, claim);
    let elsewhere = cluster.audit().since(mark).downstream_writes().matching(|call| call.namespace != closed[0]);
    report.check_none(elsewhere.count() - accepted.len(), "Writes elsewhere beyond one per downstream");

    let recovery = Cost::of(&cluster, || time_until_written(&cluster, &refused, || cluster.api.delete(&refusal)));
    report.phase("The refusal is lifted", &recovery);
    cluster.await_no_failure(&policy);
    report.check_none(count_wrong(&cluster.api, &wanted, &tenants), &format!("{WRONG}, after that"));
}
