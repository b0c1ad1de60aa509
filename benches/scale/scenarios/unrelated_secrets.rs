//! Sixty policies beside large Secrets that none of them concerns: watches are shared and memory stays level.

use std::ops::Range;

use super::WRONG;
use crate::clients::Clients;
use crate::fixtures::*;
use crate::meter::{Cost, MEMORY_NOISE};
use crate::report::Report;
use crate::subject;
use crate::support::wait::{PATIENCE, poll};
use crate::tenants::{Downstream, add_tenants, addresses, count_wrong, names};
use crate::writes::time_until_written;

const POLICIES: usize = 60;
const SHAPES: usize = 3;
const TENANTS: usize = 10;
const UNRELATED_BYTES: usize = 100 * 1024;
const WATCHED: [Kind; 3] = [NAMESPACE, SECRET, CONFIG_MAP];

pub fn run(size: usize, report: &mut Report) {
    let mut cluster = subject::started();
    let (clients, tenants) = (Clients::administrator(&cluster), names("tenant", 0..TENANTS));
    add_tenants(&clients, &tenants);
    cluster.api.create(&source(), token("source").body);
    for tenant in &tenants {
        cluster.api.create(&SECRET.at(tenant, "trigger"), json!({"metadata": {"labels": {"trigger": "true"}}}));
    }
    let (wanted, rules): (Vec<_>, Vec<_>) = (0..POLICIES).map(policy).unzip();
    let apply = |policies: Range<usize>| {
        let objects = addresses(&wanted[policies.clone()], &tenants);
        let submit = |index: usize| drop(cluster.submit_policy(&wanted[index].name, [rules[index].clone()]));
        Cost::of(&cluster, || time_until_written(&cluster, &objects, || policies.for_each(submit)))
    };

    report.phase("One policy of each shape", &apply(0..SHAPES));
    let watches_of_few = open_watches(&cluster);
    report.phase(&format!("Up to {POLICIES} policies"), &apply(SHAPES..POLICIES));
    let watches_of_all = open_watches(&cluster);
    let total = cluster.controller().metric("offshoot_watches", &[]).unwrap();
    let without = Cost::of_restart(&mut cluster);
    report.phase("Restart without the Secrets", &without);

    // Beside the source and the triggers, where a watch by namespace alone would see them.
    let homes = tenants.iter().map(String::as_str).chain(["default"]).cycle();
    let unrelated: Vec<_> =
        names("unrelated", 0..size).iter().zip(homes).map(|(name, at)| SECRET.at(at, name)).collect();
    let body = Downstream::secret("", UNRELATED_BYTES, 1).body;
    let arrival = Cost::of(&cluster, || {
        let start = std::time::Instant::now();
        clients.each(&unrelated, |api, secret| drop(api.create(secret, body.clone())));
        start.elapsed()
    });
    report.phase("The Secrets arrive", &arrival);
    let with = Cost::of_restart(&mut cluster);
    report.phase("Restart with them", &with);

    let others = watches_without_controller(&mut cluster);
    let ours = |open: [u64; 3]| {
        let count = |at: usize| format!("{} on {}", open[at].saturating_sub(others[at]), WATCHED[at].plural);
        (0..WATCHED.len()).map(count).collect::<Vec<_>>().join(", ")
    };
    let (few, all) = (ours(watches_of_few), ours(watches_of_all));
    report.note(format!("Watches on all kinds, with {POLICIES} policies: {total}"));
    report.check(watches_of_all == watches_of_few, format!("Watches for {SHAPES} policies: {few}; for all: {all}"));
    report.check_no_calls(&arrival.calls, "Calls that the Secrets cause");
    let peak = arrival.memory.peak.max(with.memory.peak);
    report.check_growth("Peak memory once the Secrets exist", without.memory.peak, peak, MEMORY_NOISE);
    report.check_none(count_wrong(&cluster.api, &wanted, &tenants), WRONG);
}

fn source() -> Address {
    SECRET.at("default", "source")
}

fn token(name: &str) -> Downstream {
    Downstream::secret(name, 64, 1)
}

/// Secrets are sources and downstreams in one shape, and triggers in another.
fn policy(index: usize) -> (Downstream, Rule) {
    let name = format!("policy-{index}");
    let (copy, config_map) = (token(&name), Downstream::config_map(&name));
    let triggers = json!({"kinds": ["Secret"], "selector": {"matchLabels": {"trigger": "true"}}});
    match index % SHAPES {
        0 => (copy.clone(), copy.clone_rule(&source())),
        1 => (config_map.clone(), config_map.data_rule()),
        _ => (config_map, Rule::for_objects("rule", triggers).config_map(&name, &name).generate_existing()),
    }
}

/// Everyone's, as the API server counts them.
fn open_watches(cluster: &Cluster) -> [u64; 3] {
    let page = cluster.api.send("GET", "/metrics", None).accepted();
    let series = page.as_str().unwrap().lines().filter(|line| line.starts_with("apiserver_longrunning_requests{"));
    WATCHED.map(|kind| {
        let resource = format!(",resource=\"{}\"", kind.plural);
        let watches = series.clone().filter(|line| line.contains("verb=\"WATCH\"") && line.contains(&resource));
        watches.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    })
}

/// Stops the controller, to count the watches of the control plane itself.
fn watches_without_controller(cluster: &mut Cluster) -> [u64; 3] {
    let running = open_watches(cluster);
    cluster.stop();
    let mut previous = running;
    let steady = poll(PATIENCE, || {
        let open = open_watches(cluster);
        (std::mem::replace(&mut previous, open) == open && open != running).then_some(open)
    });
    steady.expect("the API server's count of watches falls when the controller stops")
}
