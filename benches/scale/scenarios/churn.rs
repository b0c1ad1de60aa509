//! Triggers come and go in rounds, each under a new name: memory must level off.

use crate::clients::{Clients, visit_downstreams};
use crate::fixtures::*;
use crate::meter::Cost;
use crate::report::Report;
use crate::subject;
use crate::tenants::names;
use crate::writes::time_until_written;

const ROUNDS: usize = 12;
/// Tables and buffers reach their working size in these.
const WARM_UP_ROUNDS: usize = 3;
/// In MiB. At the default size, a leak of 400 bytes per trigger exceeds it.
const ALLOWED_GROWTH: f64 = 1.0;
const HOME: &str = "jobs";

pub fn run(size: usize, report: &mut Report) {
    let cluster = subject::started();
    let clients = Clients::administrator(&cluster);
    cluster.namespace(HOME, &[]);
    let triggers = json!({"kinds": ["ConfigMap"], "selector": {"matchLabels": {"job": "true"}}});
    let rule = Rule::for_objects("results", triggers)
        .config_map("{{ request.object.metadata.name }}-result", "{{ request.object.data.value }}");
    let policy = cluster.policy("results", [rule]);
    cluster.settle();

    let (mut resident, mut surplus_writes) = (Vec::new(), 0);
    for round in 1..=ROUNDS {
        let jobs = names(&format!("job-{round}"), 0..size / ROUNDS);
        let results: Vec<_> = jobs.iter().map(|job| CONFIG_MAP.at(HOME, &format!("{job}-result"))).collect();
        let body = |job: &str| json!({"metadata": {"labels": {"job": "true"}}, "data": {"value": job}});
        let create = || clients.each(&jobs, |api, job| drop(api.create(&CONFIG_MAP.at(HOME, job), body(job))));
        let delete = || clients.each(&jobs, |api, job| api.delete(&CONFIG_MAP.at(HOME, job)));
        let cost = Cost::of(&cluster, || {
            time_until_written(&cluster, &results, create) + time_until_written(&cluster, &results, delete)
        });
        report.phase(&format!("Round {round}"), &cost);
        resident.push(cost.memory.now);
        surplus_writes += cost.calls.downstream_writes().count() - 2 * jobs.len();
    }

    let mut left = cluster.records(&policy, "failure").len();
    visit_downstreams(&cluster.api, CONFIG_MAP, |object| left += usize::from(object["metadata"]["namespace"] == HOME));
    report.check_none(left, "Downstreams and failure records left");
    report.check_none(surplus_writes, "Writes beyond one create and one delete per trigger");
    let what = format!("Resident memory after rounds {WARM_UP_ROUNDS} and {ROUNDS}");
    report.check_growth(&what, resident[WARM_UP_ROUNDS - 1], resident[ROUNDS - 1], ALLOWED_GROWTH);
}
