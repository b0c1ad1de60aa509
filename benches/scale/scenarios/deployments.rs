//! Rules that select or list Deployments, of which each namespace has one.

use std::time::Instant;

use super::WRONG;
use crate::clients::Clients;
use crate::fixtures::*;
use crate::meter::Cost;
use crate::report::Report;
use crate::subject;
use crate::tenants::{Downstream, add_tenants, addresses, count_wrong, names};
use crate::writes::time_until_written;

fn with_deployments(tenants: &[String]) -> (Cluster, Clients) {
    let mut cluster = subject::stopped();
    // A namespace's labels are no event on a Deployment, so the deletions that they cause would wait behind the brake.
    cluster.launch.flags = vec![format!("--mass-deletion-limit={}", tenants.len())];
    cluster.start();
    let clients = Clients::administrator(&cluster);
    add_tenants(&clients, tenants);
    clients.each(tenants, |_, tenant| drop(cluster.deployment(tenant, "web", Value::Null)));
    (cluster, clients)
}

/// Each namespace comes to match the rule's `namespaceSelector`, and then stops.
pub fn run_namespace_selector(size: usize, report: &mut Report) {
    let (tenants, wanted) = (names("tenant", 0..size), [Downstream::config_map("out")]);
    let (cluster, clients) = with_deployments(&tenants);
    let triggers = json!({"kinds": ["Deployment"], "namespaceSelector": {"matchLabels": {"tier": "gold"}}});
    cluster.policy("gold", [Rule::for_objects("rule", triggers).config_map("out", "out").generate_existing()]);
    cluster.settle();

    for (phase, tier, served) in [("They come to match", "gold", &tenants[..]), ("They stop matching", "tin", &[])] {
        let labels = json!({"metadata": {"labels": {"tier": tier}}});
        let relabel = || clients.each(&tenants, |api, name| drop(api.patch(&NAMESPACE.named(name), labels.clone())));
        let cost = Cost::of(&cluster, || time_until_written(&cluster, &addresses(&wanted, &tenants), relabel));
        report.phase(phase, &cost);
        report.check_none(count_wrong(&cluster.api, &wanted, served), WRONG);
    }
}

/// Each namespace is told how many Deployments of the whole cluster are paused.
pub fn run_listing_lookups(size: usize, report: &mut Report) {
    let tenants = names("tenant", 0..size);
    let (cluster, clients) = with_deployments(&tenants);
    let count = |value: &str| [Downstream::new(CONFIG_MAP, "paused", json!({"data": {"value": value}}))];
    let call = json!({"urlPath": DEPLOYMENT.path(""), "jmesPath": "items[?spec.paused] | length(@)"});
    let rule =
        count("{{ to_string(paused) }}")[0].data_rule().with("context", json!([{"name": "paused", "apiCall": call}]));
    let all = addresses(&count(""), &tenants);
    cluster.settle();

    let submit = || drop(cluster.submit_policy("paused", [rule]));
    report.phase("Backfill", &Cost::of(&cluster, || time_until_written(&cluster, &all, submit)));

    let churn = Cost::of(&cluster, || {
        let start = Instant::now();
        clients.each(&tenants, |api, tenant| {
            drop(api.patch_status(&DEPLOYMENT.at(tenant, "web"), json!({"replicas": 1})))
        });
        start.elapsed()
    });
    report.phase("Each Deployment's status is written", &churn);
    report.check_no_calls(&churn.calls, "Calls that the statuses cause");

    let pause = || drop(cluster.api.patch(&DEPLOYMENT.at(&tenants[0], "web"), json!({"spec": {"paused": true}})));
    report.phase("One is paused", &Cost::of(&cluster, || time_until_written(&cluster, &all, pause)));
    report.check_none(count_wrong(&cluster.api, &count("1"), &tenants), WRONG);
}
