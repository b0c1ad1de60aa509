//! A start on UpdateRequests that Kyverno left behind: they go in bounded memory while new triggers are served.

use std::slice::from_ref;
use std::time::Instant;

use super::WRONG;
use crate::clients::Clients;
use crate::fixtures::*;
use crate::machine::cpu_seconds;
use crate::meter::{Cost, MEMORY_NOISE, median, memory};
use crate::report::{Report, time};
use crate::subject;
use crate::tenants::{Downstream, PROMPTLY, add_tenant, count_wrong, names};
use crate::writes::{Awaited, time_until_written};

/// Several times what the controller holds at once, so it has to fetch more.
const CLEARED_BEFORE_STOPPING: usize = 2_000;
const NEW_TRIGGERS: usize = 10;
/// In MiB, for a page of requests and those in hand.
const WORKING_MEMORY: f64 = 8.0;

pub fn run(size: usize, report: &mut Report) {
    let mut cluster = subject::started();
    let settings = Downstream::config_map("settings");
    cluster.policy("settings", [settings.data_rule()]);
    cluster.settle();
    let peak_without = memory(&cluster).peak;
    cluster.stop();
    let leftovers: Vec<_> = names("ur", 0..size).iter().map(|name| UPDATE_REQUEST.at(OWN_NAMESPACE, name)).collect();
    let clients = Clients::administrator(&cluster);
    clients.each(&leftovers, |api, request| drop(api.create(request, for_vanished_trigger(&request.name))));

    let (mark, start) = (cluster.audit().mark(), Instant::now());
    cluster.start();
    // The controller does not fall silent here, so each row counts from its start.
    let so_far = || Cost {
        time: start.elapsed(),
        calls: cluster.audit().since(mark),
        cpu_seconds: cpu_seconds(cluster.controller().process.id()),
        memory: memory(&cluster),
    };
    let serve =
        |tenant: &String| time_until_written(&cluster, &[settings.at(tenant)], || add_tenant(&cluster.api, tenant));
    report.phase("From the start until ready", &so_far());
    let tenants = names("tenant", 0..1 + NEW_TRIGGERS);
    let mut latencies = vec![serve(&tenants[0])];
    report.phase("Until a new trigger is served", &so_far());

    let mut cleared = Awaited::since(&cluster, mark, &leftovers);
    cleared.wait_for(1);
    let (clearing_since, head_start) = (Instant::now(), cleared.written());
    for (step, tenant) in tenants.iter().enumerate().skip(1) {
        latencies.push(serve(tenant));
        cleared.wait_for(size.min(CLEARED_BEFORE_STOPPING) * step / NEW_TRIGGERS);
    }
    let (count, end) = (cleared.written(), so_far());
    let rate = (count - head_start) as f64 / clearing_since.elapsed().as_secs_f64();
    report.phase(&format!("Until {count} are cleared"), &end);
    report.note(format!("Cleared per second: {rate:.0}"));

    let slowest = *latencies.iter().max().unwrap();
    let (typical, worst) = (time(median(latencies)), time(slowest));
    report.check(slowest <= PROMPTLY, format!("New triggers are served in {typical} (median), {worst} at worst"));
    report.check_growth("Peak memory with the requests", peak_without, end.memory.peak, MEMORY_NOISE + WORKING_MEMORY);
    report.check_none(count_wrong(&cluster.api, from_ref(&settings), &tenants), WRONG);
}

/// For a rule that exists, so the controller has to look before it may clear the request.
fn for_vanished_trigger(name: &str) -> Value {
    let trigger = json!({"apiVersion": "v1", "kind": "Namespace", "name": name, "uid": name});
    json!({"spec": {
        "requestType": "generate",
        "policy": "settings",
        "ruleContext": [{"rule": "settings-configmaps", "trigger": trigger, "deleteDownstream": false}],
        "rule": "",
        "resource": {},
        "context": {},
        "deleteDownstream": false,
    }})
}
