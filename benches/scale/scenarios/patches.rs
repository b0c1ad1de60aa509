//! A mutate rule patches one target in each namespace: when it is applied, and when each namespace changes.

use crate::clients::Clients;
use crate::fixtures::*;
use crate::meter::Cost;
use crate::report::Report;
use crate::subject;
use crate::tenants::{TENANT, add_tenants, names};
use crate::writes::time_until_written;

pub fn run(size: usize, report: &mut Report) {
    let (cluster, tenants) = (subject::started(), names("tenant", 0..size));
    let clients = Clients::administrator(&cluster);
    add_tenants(&clients, &tenants);
    let targets: Vec<_> = tenants.iter().map(|tenant| CONFIG_MAP.at(tenant, "target")).collect();
    clients.each(&targets, |api, target| drop(api.create(target, json!({"data": {"value": "runs: "}}))));
    let triggers = json!({"kinds": ["Namespace"], "selector": {"matchLabels": {TENANT: "true"}}});
    let target = CONFIG_MAP.at("{{ request.object.metadata.name }}", "target").as_target();
    let rule = Rule::patching("append", triggers, target).append("x").on_policy_update();
    cluster.settle();

    let submit = || drop(cluster.submit_policy("append", [rule]));
    report.phase("The policy is applied", &Cost::of(&cluster, || time_until_written(&cluster, &targets, submit)));

    let labels = json!({"metadata": {"labels": {"tier": "gold"}}});
    let change = || clients.each(&tenants, |api, name| drop(api.patch(&NAMESPACE.named(name), labels.clone())));
    report.phase("Each trigger changes", &Cost::of(&cluster, || time_until_written(&cluster, &targets, change)));

    let patched_twice =
        cluster.api.list(CONFIG_MAP, "").into_iter().filter(|found| found["data"]["value"] == "runs: xx");
    report.check_none(size - patched_twice.count(), "Targets that were not patched exactly twice");
}
